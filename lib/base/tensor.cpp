#include "base/tensor.h"

#include <cstdlib>
#include <cstring>

#include "base/error.h"

namespace toposc {

Tensor::Tensor(Type type) : type_(std::move(type)) {
  // calloc, because pages that are never written then cost no memory.
  data_.reset(static_cast<std::byte*>(std::calloc(type_.bytes() + 1, 1)), std::free);
  if (!data_) fail("out of memory for a tensor of ", format_bytes(type_.bytes()), ", ", type_);
}

Tensor Tensor::filled(const Shape& shape, Scalar value) {
  Tensor tensor({value.dtype(), shape});
  if (value.bits() == 0) return tensor;
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) tensor.set(i, value);
  return tensor;
}

Scalar Tensor::at(int64_t index) const {
  uint64_t bits = 0;
  const int size = size_of(dtype());
  std::memcpy(&bits, data() + (index * size), size);
  return Scalar::from_bits(dtype(), bits);
}

void Tensor::set(int64_t index, Scalar value) const {
  const uint64_t bits = (value.dtype() == dtype() ? value : value.cast(dtype())).bits();
  const int size = size_of(dtype());
  std::memcpy(data() + (index * size), &bits, size);
}

Tensor Tensor::reshaped(Shape shape) const {
  ensure(element_count(shape) == count(), "a reshape keeps the element count");
  return {{dtype(), std::move(shape)}, data_};
}

Tensor Tensor::cast(DType dtype) const {
  if (dtype == type_.dtype) return *this;
  Tensor result({dtype, shape()});
  for (int64_t i = 0, n = count(); i < n; ++i) result.set(i, at(i));
  return result;
}

}  // namespace toposc
