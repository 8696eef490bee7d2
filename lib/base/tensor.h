#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/scalar.h"
#include "base/shape.h"

namespace toposc {

// A row-major array in host memory. Copies share their elements.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(Type type);  // All zeros.
  // Adopts memory that `data` keeps alive, such as part of a mapped file. It need not be aligned.
  Tensor(Type type, std::shared_ptr<std::byte> data) : type_(std::move(type)), data_(std::move(data)) {}
  static Tensor filled(const Shape& shape, Scalar value);

  const Type& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int64_t count() const { return type_.count(); }
  std::byte* data() const { return data_.get(); }
  std::span<std::byte> bytes() const { return {data(), static_cast<size_t>(type_.bytes())}; }

  Scalar at(int64_t index) const;
  void set(int64_t index, Scalar value) const;  // Casts to the tensor's dtype.

  Tensor reshaped(Shape shape) const;
  Tensor cast(DType dtype) const;

 private:
  Type type_;
  std::shared_ptr<std::byte> data_;
};

}  // namespace toposc
