#include "kernels/math_polynomial.h"

#include <numbers>
#include <valarray>

namespace toposc::math {

// Projects the function on the polynomials that are orthogonal under the weights, one degree at a time.
// Each of them is kept both as its weighted values at the points and as its coefficients.
Polynomial::Polynomial(Function function, double low, double high, Degrees degrees, Function weight) {
  using Row = std::valarray<long double>;
  constexpr int kPoints = 96;
  struct Basis {
    Row values;
    Row coefficients;
  };
  Row points(kPoints);
  for (int i = 0; i < kPoints; ++i) {
    points[i] = std::lerp(low, high, (1 + std::cos(std::numbers::pi * (i + 0.5) / kPoints)) / 2);
  }
  Basis next = {weight != nullptr ? Row(points.apply(weight)) : Row(1, kPoints), Row(degrees.f64 + 1)};
  next.coefficients[0] = 1;
  Row residual = points.apply(function) * next.values;
  Row total(degrees.f64 + 1);
  std::vector<Basis> bases;
  for (int degree = 0; degree <= degrees.f64; ++degree) {
    for (const Basis& earlier : bases) {
      const long double overlap = (next.values * earlier.values).sum();
      next.values -= overlap * earlier.values;
      next.coefficients -= overlap * earlier.coefficients;
    }
    const long double norm = std::sqrt((next.values * next.values).sum());
    const Basis& basis = bases.emplace_back(Basis{next.values / norm, next.coefficients / norm});
    const long double share = (residual * basis.values).sum();
    residual -= share * basis.values;
    total += share * basis.coefficients;
    if (degree == degrees.f32) f32_.assign(std::begin(total), std::begin(total) + degree + 1);
    next = {basis.values * points, basis.coefficients.shift(-1)};
  }
  f64_.assign(std::begin(total), std::end(total));
}

Number Polynomial::operator()(Number x) const {
  const std::vector<double>& coefficients = x.dtype() == DType::F32 ? f32_ : f64_;
  Number total = coefficients.back();
  for (size_t i = coefficients.size() - 1; i-- > 0;) total = mul_add(total, x, coefficients[i]);
  return total;
}

}  // namespace toposc::math
