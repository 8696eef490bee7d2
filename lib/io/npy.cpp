// A magic string, a version, a length, then a Python dict such as
// {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }, then the elements.
#include <algorithm>
#include <charconv>
#include <cstring>

#include "io/formats.h"

namespace toposc {
namespace {

// NumPy's name without its byte order: "f4".
std::string npy_code(DType dtype) {
  if (dtype == DType::Bool) return "b1";
  return cat(name_of(dtype)[0], size_of(dtype));
}

DType npy_dtype(std::string_view code) {
  for (int i = 0; i < kDTypeCount; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (dtype != DType::BF16 && npy_code(dtype) == code) return dtype;
  }
  fail("expected an array of bools, integers or floats, found NumPy's dtype '", code.substr(0, 40), "'");
}

// The dict from the start of the key's value on.
std::string_view npy_field(std::string_view dict, std::string_view key) {
  const size_t colon = dict.find(':', dict.find(key));
  const size_t start = colon == std::string_view::npos ? colon : dict.find_first_not_of(' ', colon + 1);
  if (start == std::string_view::npos) fail("the .npy header has no '", key, "'");
  return dict.substr(start);
}

Shape npy_shape(std::string_view tuple) {
  Shape shape;
  const size_t close = tuple.find(')');
  if (!tuple.starts_with('(') || close == std::string_view::npos) fail("the .npy header's shape is damaged");
  // Python 2 ends long integers with an L.
  for (size_t at = 1; (at = tuple.find_first_not_of(" ,L", at)) < close;) {
    const auto [end, error] = std::from_chars(&tuple[at], &tuple[close], shape.emplace_back());
    if (error != std::errc()) fail("the .npy header's shape is damaged");
    at = end - tuple.data();
  }
  return shape;
}

Tensor to_native_order(const Tensor& stored, bool fortran_order, bool big_endian) {
  Tensor result(stored.type());
  if (result.count() == 0) return result;
  const Shape& shape = stored.shape();
  const std::vector<int64_t> strides = row_major_strides(shape);
  const int64_t size = size_of(stored.dtype());
  Shape index(shape.size());
  int64_t target = 0;
  for (int64_t i = 0, count = stored.count(); i < count; ++i) {
    std::byte* element = result.data() + (size * (fortran_order ? target : i));
    std::memcpy(element, stored.data() + (size * i), size);
    if (big_endian) std::reverse(element, element + size);
    for (size_t axis = 0; fortran_order && axis < shape.size(); ++axis) {
      target += strides[axis];
      if (++index[axis] < shape[axis]) break;
      target -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
  return result;
}

}  // namespace

Tensor decode_npy(const Tensor& bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.count());
  constexpr size_t kLengthAt = kNpyMagic.size() + 2;
  if (!text.starts_with(kNpyMagic)) fail("expected an .npy array");
  if (text.size() < kLengthAt + 4) fail("the file is truncated: it ends inside its header");
  const int version = static_cast<unsigned char>(text[kNpyMagic.size()]);
  if (version < 1 || version > 3) fail("expected .npy version 1, 2 or 3, found ", version);
  const size_t dict_start = kLengthAt + (version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, &text[kLengthAt], dict_start - kLengthAt);
  if (length > text.size() - dict_start) fail("the file is truncated: it ends inside its header");

  const std::string_view dict = text.substr(dict_start, length);
  const std::string_view descr = npy_field(dict, "descr");
  if (descr.size() < 2 || descr[0] == '[')
    fail("expected an array of bools, integers or floats, found records");
  const Type type{npy_dtype(descr.substr(2, descr.find(descr[0], 2) - 2)),
                  npy_shape(npy_field(dict, "shape"))};
  const size_t start = dict_start + length;
  if (type.bytes() > static_cast<int64_t>(text.size() - start)) {
    fail("the file is truncated: ", type, " takes ", type.bytes(), " bytes, and it has ",
         text.size() - start);
  }
  Tensor stored(type, std::shared_ptr<std::byte>(std::make_shared<Tensor>(bytes), bytes.data() + start));
  const bool fortran_order = npy_field(dict, "fortran_order").starts_with("True");
  const bool big_endian = descr[1] == '>';
  return fortran_order || big_endian ? to_native_order(stored, fortran_order, big_endian) : stored;
}

std::string npy_header(const Type& type) {
  constexpr int64_t kPrefixBytes = kNpyMagic.size() + 4;
  constexpr int64_t kAlignment = 64;
  std::string dict =
      cat("{'descr': '", size_of(type.dtype) == 1 ? '|' : '<', npy_code(type.dtype),
          "', 'fortran_order': False, 'shape': (", join(type.shape), type.rank() == 1 ? "," : "", "), }");
  dict.resize(round_up(kPrefixBytes + std::ssize(dict) + 1, kAlignment) - kPrefixBytes, ' ');
  dict.back() = '\n';
  return cat(kNpyMagic, '\1', '\0', static_cast<char>(dict.size() & 0xFF),
             static_cast<char>(dict.size() >> 8), dict);
}

}  // namespace toposc
