#pragma once

#include <vector>

#include "kernels/math_number.h"

namespace toposc::math {

// A polynomial close to a function on an interval. It is fitted on first use, in extended precision, so
// that the source states what is approximated and holds no table of coefficients.
class Polynomial {
 public:
  using Function = long double (*)(long double);
  struct Degrees {
    int f32 = 0;
    int f64 = 0;
  };

  // Minimises the squares of error times `weight` at Chebyshev points, which is close to minimax.
  Polynomial(Function function, double low, double high, Degrees degrees, Function weight = nullptr);

  Number operator()(Number x) const;

 private:
  std::vector<double> f32_;  // The constant term first.
  std::vector<double> f64_;
};

}  // namespace toposc::math
