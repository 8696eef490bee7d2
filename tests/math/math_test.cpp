#include "kernels/math.h"

#include <doctest/doctest.h>

#include <cmath>
#include <limits>
#include <random>

#include "base/error.h"

namespace toposc {
namespace {

// One op expanded by `math::apply`, and an interpreter for the scalar loop IR that results.
class Expansion {
 public:
  Expansion(ScalarOp op, DType from, DType to) {
    loop::Builder builder(DType::I32);
    const int input = builder.add_memory({.dtype = from, .count = 2});
    const int output = builder.add_memory({.dtype = to, .count = 1, .written = true});
    std::vector<loop::Value> operands(arity(op));
    for (int i = 0; i < arity(op); ++i) operands[i] = builder.load(input, builder.index(0), i);
    builder.store(output, builder.index(0), 0, math::apply(builder, op, to, operands));
    function_ = std::move(builder).finish();
    values_.resize(function_.instructions.size());
    variables_.resize(function_.variables.size());
  }

  Scalar operator()(std::span<const Scalar> inputs, bool is_fused = true) {
    inputs_ = inputs;
    is_fused_ = is_fused;
    run(function_.body);
    return output_;
  }

 private:
  void run(const loop::Block& block) {
    for (const loop::Value value : block) values_[value] = run(value, function_.instructions[value]);
  }

  Scalar run(loop::Value self, const loop::Instruction& instruction) {
    std::array<Scalar, 3> operands;
    for (size_t i = 0; i < instruction.operands.size(); ++i) operands[i] = values_[instruction.operands[i]];
    const DType dtype = instruction.type.dtype;
    switch (instruction.opcode) {
      case loop::Opcode::Constant:
        return Scalar::from_bits(dtype, instruction.immediate);
      case loop::Opcode::Load:
        return inputs_[instruction.immediate];
      case loop::Opcode::Store:
        return output_ = operands[1];
      case loop::Opcode::Get:
        return variables_[instruction.immediate];
      case loop::Opcode::Set:
        return variables_[instruction.immediate] = operands[0];
      case loop::Opcode::For:
        for (int64_t i = operands[0].as_integer(); i < operands[1].as_integer(); ++i) {
          values_[self] = Scalar::integer(dtype, i);
          run(instruction.blocks[0]);
        }
        return {};
      default:
        return apply(instruction.op, dtype, {operands.data(), instruction.operands.size()});
    }
  }

  Scalar apply(ScalarOp op, DType dtype, std::span<const Scalar> operands) const {
    ensure(!is_elementary(op) && op != ScalarOp::Scale && (op != ScalarOp::Rem || !is_float(dtype)),
           "only native ops are left");
    if (op != ScalarOp::MulAdd || is_fused_) return evaluate(op, dtype, operands);
    const Scalar product = evaluate(ScalarOp::Mul, dtype, operands.first(2));
    return evaluate(ScalarOp::Add, dtype, std::array{product, operands[2]});
  }

  loop::Function function_;
  std::vector<Scalar> values_;
  std::vector<Scalar> variables_;
  std::span<const Scalar> inputs_;
  Scalar output_;
  bool is_fused_ = true;
};

// How many floats lie between the two; infinite if they differ in sign or in being NaN.
double units_apart(Scalar a, Scalar b) {
  const double x = a.as_real();
  const double y = b.as_real();
  if (std::isnan(x) && std::isnan(y)) return 0;
  if (std::isnan(x) || std::isnan(y) || std::signbit(x) != std::signbit(y)) return HUGE_VAL;
  return static_cast<double>(std::max(a.bits(), b.bits()) - std::min(a.bits(), b.bits()));
}

std::vector<Scalar> special_values(DType dtype) {
  std::vector<Scalar> values;
  for (const double size : {0.0, 0.5, 1.0, 2.0, 3.0, 2.5, 88.7, 89.0, 103.0, 709.7, 744.0, 1e-40, 1e-310,
                            3e38, 1e308, 16777215.0, HUGE_VAL, std::numeric_limits<double>::quiet_NaN()}) {
    values.push_back(Scalar::real(dtype, size));
    values.push_back(Scalar::real(dtype, -size));
  }
  return values;
}

// Any bit pattern, or a number of an everyday size.
Scalar random_value(DType dtype, std::mt19937_64& random) {
  if (random() % 4 == 0 && dtype != DType::Bool) return Scalar::from_bits(dtype, random());
  const int exponent = static_cast<int>(random() % 4 == 0 ? random() % 64 : random() % 10) - 2;
  return Scalar::real(dtype, std::ldexp(std::uniform_real_distribution(-1.0, 1.0)(random), exponent));
}

std::vector<std::vector<Scalar>> operand_samples(ScalarOp op, DType dtype, int count) {
  std::vector<std::vector<Scalar>> samples;
  for (const Scalar a : special_values(dtype)) {
    if (arity(op) == 1) samples.push_back({a});
    for (const Scalar b : arity(op) == 2 ? special_values(dtype) : std::vector<Scalar>()) {
      samples.push_back({a, b});
    }
  }
  std::mt19937_64 random(1);
  for (int i = 0; i < count; ++i) {
    samples.emplace_back(arity(op));
    for (Scalar& operand : samples.back()) operand = random_value(dtype, random);
  }
  return samples;
}

void check_accuracy(ScalarOp op, DType dtype, double allowed, double largest_input = HUGE_VAL) {
  Expansion expansion(op, dtype, dtype);
  double worst = 0;
  std::string where;
  for (const std::vector<Scalar>& operands : operand_samples(op, dtype, 4000)) {
    const double size = std::abs(operands[0].as_real());
    if (size > largest_input && std::isfinite(size)) continue;
    for (const bool is_fused : {true, false}) {
      const double error = units_apart(expansion(operands, is_fused), evaluate(op, dtype, operands));
      if (error > worst) where = join(operands);
      worst = std::max(worst, error);
    }
  }
  INFO(cat(name_of(op), "(", where, ") in ", dtype));
  CHECK(worst <= allowed);
}

TEST_CASE("elementary functions are within a few units of libm's") {
  using enum ScalarOp;
  for (const DType dtype : {DType::F32, DType::F64}) {
    for (const ScalarOp op : {Exp, Expm1, Log, Log1p, Atan}) check_accuracy(op, dtype, 2);
    for (const ScalarOp op : {Tanh, Erf}) check_accuracy(op, dtype, 4);
    for (const ScalarOp op : {Sin, Cos}) check_accuracy(op, dtype, 2, dtype == DType::F32 ? 2.6e7 : 7e15);
    check_accuracy(Pow, dtype, dtype == DType::F32 ? 4 : 20);
  }
}

TEST_CASE("the sine of a huge number is still a sine") {
  Expansion sine(ScalarOp::Sin, DType::F32, DType::F32);
  for (int exponent = 24; exponent < 128; ++exponent) {
    CHECK(std::abs(sine(std::array{Scalar::real(DType::F32, std::ldexp(1.3, exponent))}).as_real()) <= 1);
  }
}

TEST_CASE("remainder and scale are exact") {
  for (const DType dtype : {DType::F32, DType::F64}) {
    check_accuracy(ScalarOp::Rem, dtype, 0);
    check_accuracy(ScalarOp::Scale, dtype, 0);
  }
}

TEST_CASE("casts to and from the narrow floats round once") {
  const auto check_cast = [](DType from, DType to) {
    Expansion cast(ScalarOp::Cast, from, to);
    std::vector<std::vector<Scalar>> samples = operand_samples(ScalarOp::Cast, from, 300);
    // Just past a tie, by less than f32 can tell.
    for (const double value : {0x1.01000001p30, -0x1.02fffffcp30, 0x1.00200001p0}) {
      samples.push_back({Scalar::real(from, value)});
    }
    for (const std::vector<Scalar>& operands : samples) {
      INFO(cat(operands[0], " from ", from, " to ", to));
      CHECK(units_apart(cast(operands), operands[0].cast(to)) == 0);
    }
  };
  for (const DType narrow : {DType::F16, DType::BF16}) {
    for (int other = 0; other < kDTypeCount; ++other) {
      check_cast(narrow, static_cast<DType>(other));
      check_cast(static_cast<DType>(other), narrow);
    }
  }
}

}  // namespace
}  // namespace toposc
