// A complex number is two floats along a last axis. The transform is Cooley and Tukey's, with radices so
// large that each pass is a matrix product. Inside it, signals are [signals, length, 1 or 2].
#include <algorithm>
#include <bit>
#include <complex>
#include <numbers>

#include "ops/family.h"

namespace toposc::lang {
namespace {

constexpr int64_t kLargestRadix = 32;
// A longer factor that cannot be split has its transform done as a convolution.
constexpr int64_t kLargestPrimeRadix = 128;
constexpr int64_t kLongestTransform = int64_t{1} << 22;

using Complex = std::complex<double>;

// exp(-2 pi i * steps / period), exact where a part is 0 or 1.
Complex root_of_unity(int64_t steps, int64_t period) {
  const int64_t quarters = 4 * floor_mod(steps, period);
  const double rest = static_cast<double>(quarters % period) / static_cast<double>(period);
  Complex root = std::polar(1.0, -rest * std::numbers::pi / 2);
  for (int64_t turned = period; turned <= quarters; turned += period) root = {root.imag(), -root.real()};
  return root;
}

// [rows, columns, 2], of `entry(row, column)`.
Value complex_table(Value like, int64_t rows, int64_t columns,
                    const std::function<Complex(int64_t, int64_t)>& entry) {
  Floats parts;
  for (int64_t i = 0; i < rows * columns; ++i) {
    const Complex number = entry(i / columns, i % columns);
    parts.insert(parts.end(), {number.real(), number.imag()});
  }
  return reshape(real_vector(like.builder(), parts, like.dtype()), {rows, columns, 2});
}

Value complex_product(Value a, Value b) {
  const auto part = [](Value x, int index) { return slice(x, x.rank() - 1, index, 1); };
  const Value real = (part(a, 0) * part(b, 0)) - (part(a, 1) * part(b, 1));
  return concat({real, (part(a, 0) * part(b, 1)) + (part(a, 1) * part(b, 0))}, real.rank() - 1);
}

Value with_imaginary_part(Value x) { return slice(x, x.rank() - 1, 0, 2); }

// Swapping the parts before and after a transform gives the inverse's sums.
Value swapped_parts(Value x) { return flip(with_imaginary_part(x), x.rank() - 1); }

// Transforms x [signals, radix, others, 1 or 2] along its second axis.
Value transform_directly(Value x) {
  const int64_t radix = x.size(1);
  const int64_t parts = x.size(3);
  const Value matrix = complex_table(x, radix * parts, radix, [&](int64_t row, int64_t bin) {
    return root_of_unity(row / parts * bin, radix) * (row % parts == 0 ? Complex(1) : Complex(0, 1));
  });
  enum Label : uint8_t { kSignal, kSample, kOther, kPart, kBin, kNewPart };
  return contract(x, {kSignal, kSample, kOther, kPart}, reshape(matrix, {radix, parts, radix, 2}),
                  {kSample, kPart, kBin, kNewPart}, {kSignal, kBin, kOther, kNewPart});
}

// The factor to take first, which leaves the passes about equal; 1 if there is none that is small.
int64_t first_radix(int64_t length) {
  const double passes = std::ceil(std::log2(length) / std::log2(kLargestRadix));
  const double ideal = std::pow(length, 1 / std::max(passes, 1.0));
  const auto distance = [&](int64_t radix) { return std::abs(std::log(static_cast<double>(radix) / ideal)); };
  int64_t best = 1;
  for (int64_t radix = 2; radix <= kLargestPrimeRadix; ++radix) {
    if (length % radix == 0 && (best == 1 || distance(radix) < distance(best))) best = radix;
  }
  return best;
}

Value transform_signals(Value x);

// Bluestein's method: 2 j k = j^2 + k^2 - (k - j)^2 makes the transform a convolution with a chirp.
Value transform_by_chirp(Value x) {
  const int64_t length = x.size(1);
  const auto period = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>((2 * length) - 1)));
  const Value chirp =
      complex_table(x, 1, length, [&](int64_t, int64_t j) { return root_of_unity(j * j, 2 * length); });
  const Value filter = complex_table(x, 1, period, [&](int64_t, int64_t j) {
    const int64_t lag = std::min(j, period - j);
    return lag < length ? root_of_unity(-lag * lag, 2 * length) / static_cast<double>(period) : 0;
  });
  const Value spectrum =
      transform_signals(slice(complex_product(with_imaginary_part(x), chirp), 1, 0, period));
  const Value filtered =
      transform_signals(swapped_parts(complex_product(spectrum, transform_signals(filter))));
  return complex_product(slice(swapped_parts(filtered), 1, 0, length), chirp);
}

Value transform_signals(Value x) {
  const int64_t signals = x.size(0);
  const int64_t length = x.size(1);
  if (length == 1) return with_imaginary_part(x);
  const int64_t radix = first_radix(length);
  if (radix == 1) return transform_by_chirp(x);
  const int64_t rest = length / radix;
  const Value coarse = transform_directly(regroup(x, 1, 2, {radix, rest}));
  if (rest == 1) return regroup(coarse, 1, 3, {length});
  const Value twiddles =
      complex_table(x, radix, rest, [&](int64_t bin, int64_t j) { return root_of_unity(bin * j, length); });
  const Value fine = transform_signals(regroup(complex_product(coarse, twiddles), 0, 2, {signals * radix}));
  return reshape(transpose(regroup(fine, 0, 1, {signals, radix}), {0, 2, 1, 3}), {signals, length, 2});
}

Value expand_fft(Call& call) {
  const Value x = call[0];
  if (x.rank() < 2 || (x.size(-1) != 1 && x.size(-1) != 2))
    fail("expected 'x' to be [..., length, 1 or 2], found ", to_string(x.shape()));
  const int64_t length = x.size(-2);
  if (length > kLongestTransform) fail("expected a length of at most 2^22, found ", length);
  if (x.count() == 0) return with_imaginary_part(x);
  const Shape leading = sizes_of(x, axes_between(0, x.rank() - 2));
  const Value signals = regroup(x, 0, x.rank() - 2, {element_count(leading)});
  const Value result = call.flag("inverse")
                           ? swapped_parts(transform_signals(swapped_parts(signals))) / length
                           : transform_signals(signals);
  return regroup(result, 0, 1, leading);
}

}  // namespace

OpFamily fourier_ops() {
  return {"Fourier transforms",
          {{"fft",
            "The discrete Fourier transform of `x` `[..., length, 1 or 2]`, whose last axis holds real and "
            "perhaps imaginary parts. The result has both. `inverse` divides by the length.",
            {{"x"}},
            {with_default("inverse", false)},
            Domain::Floats,
            expand_fft}}};
}

}  // namespace toposc::lang
