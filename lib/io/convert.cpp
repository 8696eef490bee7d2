#include "io/convert.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "base/error.h"

namespace toposc {
namespace {

struct Elements {
  const std::byte* source;
  std::byte* destination;
  int64_t count;
};

template <typename From, typename To, typename Function>
bool convert_each(Elements elements, Function function) {
  for (int64_t i = 0; i < elements.count; ++i) {
    From element;
    std::memcpy(&element, elements.source + (i * sizeof(From)), sizeof(From));
    const To result = function(element);
    std::memcpy(elements.destination + (i * sizeof(To)), &result, sizeof(To));
  }
  return true;
}

template <typename From, typename To>
bool cast_each(Elements elements) {
  return convert_each<From, To>(elements, [](From x) { return static_cast<To>(x); });
}

template <typename To>
bool cast_integers(DType from, Elements elements) {
  switch (from) {
    case DType::U8:
      return cast_each<uint8_t, To>(elements);
    case DType::U16:
      return cast_each<uint16_t, To>(elements);
    case DType::I16:
      return cast_each<int16_t, To>(elements);
    case DType::I32:
      return cast_each<int32_t, To>(elements);
    case DType::I64:
      return cast_each<int64_t, To>(elements);
    default:
      return false;
  }
}

bool widen_halves(Elements elements) {
  static const std::vector<float> kValues = [] {
    std::vector<float> values(1 << 16);
    for (size_t bits = 0; bits < values.size(); ++bits)
      values[bits] = static_cast<float>(Scalar::from_bits(DType::F16, bits).as_real());
    return values;
  }();
  return convert_each<uint16_t, float>(elements, [](uint16_t bits) { return kValues[bits]; });
}

// The conversions that data sets and weights commonly need, as loops that the compiler vectorises.
bool convert_quickly(DType from, DType to, Elements elements) {
  // A file may spell true with any byte but 0.
  if (from == DType::Bool) return to == DType::Bool && cast_each<uint8_t, bool>(elements);
  if (from == to) {
    std::copy_n(elements.source, elements.count * size_of(to), elements.destination);
    return true;
  }
  if (to == DType::I32) return cast_integers<int32_t>(from, elements);
  if (to == DType::I64) return cast_integers<int64_t>(from, elements);
  if (to != DType::F32) return false;
  if (from == DType::F64) return cast_each<double, float>(elements);
  if (from == DType::F16) return widen_halves(elements);
  if (from == DType::BF16)
    return convert_each<uint16_t, uint32_t>(elements, [](uint32_t x) { return x << 16; });
  return cast_integers<float>(from, elements);
}

bool holds_value(DType dtype, Scalar value) {
  const Scalar held = value.cast(dtype);
  // The highest integer is odd, but a float that rounds it up would saturate back to it.
  if (is_float(dtype) && size_of(value.dtype()) == 8 && value == Scalar::highest(value.dtype())) return false;
  return held.cast(value.dtype()) == value && held.as_real() == value.as_real();
}

// Whether the dtype holds the least and the greatest of these integers, and all between them. A float that
// holds an odd integer holds all from 0 to it, and the even one past it too.
bool holds_range(DType dtype, const Tensor& tensor, int64_t first, std::span<int64_t> block) {
  convert_elements(tensor.data() + (first * size_of(tensor.dtype())), tensor.dtype(),
                   std::as_writable_bytes(block).data(), DType::I64, std::ssize(block));
  const auto [least, greatest] = std::ranges::minmax(block);
  if (least < 0 && !is_signed_integer(tensor.dtype())) return false;
  const int64_t odd = is_float(dtype) ? 1 : 0;
  return holds_value(dtype, Scalar::integer(DType::I64, least | odd)) &&
         holds_value(dtype, Scalar::integer(DType::I64, greatest | odd));
}

}  // namespace

void check_convertible(const Tensor& tensor, DType dtype, const std::string& subject) {
  const DType from = tensor.dtype();
  if (from == dtype || from == DType::Bool || (is_float(from) && is_float(dtype))) return;
  if (is_float(from))
    fail(subject, ": expected ", dtype, ", found ", from, "; floats convert only to floats");
  if (holds_value(dtype, Scalar::lowest(from)) && holds_value(dtype, Scalar::highest(from))) return;
  std::array<int64_t, 1024> block{};
  for (int64_t first = 0, count = tensor.count(); first < count; first += std::ssize(block)) {
    const int64_t end = std::min(first + std::ssize(block), count);
    if (holds_range(dtype, tensor, first, std::span(block).first(end - first))) continue;
    for (int64_t i = first; i < end; ++i) {
      if (!holds_value(dtype, tensor.at(i)))
        fail(subject, ": element ", i, " is ", tensor.at(i), ", which ", dtype, " cannot hold");
    }
  }
}

void convert_elements(const std::byte* source, DType from, std::byte* destination, DType to, int64_t count) {
  if (convert_quickly(from, to, {source, destination, count})) return;
  const int64_t from_size = size_of(from);
  const int64_t to_size = size_of(to);
  for (int64_t i = 0; i < count; ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, source + (i * from_size), from_size);
    bits = Scalar::from_bits(from, from == DType::Bool ? uint64_t{bits != 0} : bits).cast(to).bits();
    std::memcpy(destination + (i * to_size), &bits, to_size);
  }
}

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype && dtype != DType::Bool) return tensor;
  Tensor result({dtype, tensor.shape()});
  convert_elements(tensor.data(), tensor.dtype(), result.data(), dtype, tensor.count());
  return result;
}

}  // namespace toposc
