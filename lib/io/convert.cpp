#include "io/convert.h"

#include <cstring>

#include "base/error.h"

namespace toposc {
namespace {

template <typename From, typename To, typename Function>
void convert_each(const std::byte* source, std::byte* destination, int64_t count, Function function) {
  for (int64_t i = 0; i < count; ++i) {
    From element;
    std::memcpy(&element, source + (i * sizeof(From)), sizeof(From));
    const To result = function(element);
    std::memcpy(destination + (i * sizeof(To)), &result, sizeof(To));
  }
}

template <typename From, typename To>
bool cast_each(const std::byte* source, std::byte* destination, int64_t count) {
  convert_each<From, To>(source, destination, count, [](From x) { return static_cast<To>(x); });
  return true;
}

// The conversions that data sets and weights commonly need, as loops that the compiler vectorises.
bool convert_quickly(const std::byte* source, DType from, std::byte* destination, DType to, int64_t count) {
  if (to == DType::F32 && from == DType::U8) return cast_each<uint8_t, float>(source, destination, count);
  if (to == DType::F32 && from == DType::F64) return cast_each<double, float>(source, destination, count);
  if (to == DType::I64 && from == DType::U8) return cast_each<uint8_t, int64_t>(source, destination, count);
  if (to == DType::I64 && from == DType::I32) return cast_each<int32_t, int64_t>(source, destination, count);
  if (to == DType::F32 && from == DType::BF16) {
    convert_each<uint16_t, uint32_t>(source, destination, count, [](uint32_t x) { return x << 16; });
    return true;
  }
  if (to == DType::Bool && from == DType::Bool) {  // A file may spell true with any byte but 0.
    convert_each<uint8_t, bool>(source, destination, count, [](uint8_t x) { return x != 0; });
    return true;
  }
  if (to == from && count > 0) std::memcpy(destination, source, count * size_of(to));
  return to == from;
}

bool holds_value(DType dtype, Scalar value) {
  const Scalar held = value.cast(dtype);
  return held.cast(value.dtype()) == value && held.as_real() == value.as_real();
}

}  // namespace

void check_convertible(const Tensor& tensor, DType dtype, const std::string& subject) {
  const DType from = tensor.dtype();
  if (from == dtype || from == DType::Bool || (is_float(from) && is_float(dtype))) return;
  if (is_float(from))
    fail(subject, ": expected ", dtype, ", found ", from, "; floats convert only to floats");
  if (holds_value(dtype, Scalar::lowest(from)) && holds_value(dtype, Scalar::highest(from))) return;
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    if (!holds_value(dtype, tensor.at(i)))
      fail(subject, ": element ", i, " is ", tensor.at(i), ", which ", dtype, " cannot hold");
  }
}

void convert_elements(const std::byte* source, DType from, std::byte* destination, DType to, int64_t count) {
  if (convert_quickly(source, from, destination, to, count)) return;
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
