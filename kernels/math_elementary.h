// The elementary functions in f32 and f64, with no branches. They are within a few units in the last place
// whether MulAdd rounds once or twice, and treat NaN, infinities, zeros and subnormals as C does.
#pragma once

#include "kernels/math_number.h"

namespace toposc::math {

Number exp(Number x);
Number expm1(Number x);
Number tanh(Number x);
Number erf(Number x);
Number log(Number x);
Number log1p(Number x);
// In f64 the error grows to about 20 units as the result nears overflow or underflow.
Number pow(Number x, Number y);
// Accurate for |x| up to 2.6e7 in f32 and 7e15 in f64, where neighbouring floats are a radian or more
// apart. Beyond that the result is some number in [-1, 1].
Number sin(Number x);
Number cos(Number x);
Number atan(Number x);

}  // namespace toposc::math
