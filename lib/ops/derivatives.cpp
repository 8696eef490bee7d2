#include "autodiff/derivative.h"
#include "ops/family.h"

namespace toposc::lang {
namespace {

void expect_differentiable(const Call& call) {
  if (!is_float(call[0].dtype()) || !is_float(call[1].dtype())) {
    fail("expected 'y' and 'x' to be floats, found ", call[0].type(), " and ", call[1].type());
  }
}

// The third operand, in the type of `like`.
Value direction_like(const Call& call, std::string_view name, Value like) {
  expect_differentiable(call);
  if (!is_float(call[2].dtype())) fail("expected '", name, "' to be floats, found ", call[2].type());
  expect_broadcasts_to(call[2], name, like.shape());
  return broadcast_to(cast(call[2], like.dtype()), like.shape());
}

Value expand_grad(Call& call) {
  expect_differentiable(call);
  const Value y = call[0];
  if (y.count() != 1)
    fail("expected 'y' to be one number, found ", y.type(), "; sum it, or use vjp or jacobian");
  return vjp(y, call[1], call.builder().full(y.shape(), Scalar::integer(y.dtype(), 1)));
}

Value expand_jacobian(Call& call) {
  expect_differentiable(call);
  return call[0].rank() == 0 ? expand_grad(call) : jacobian(call[0], call[1]);
}

}  // namespace

OpFamily derivative_ops() {
  // These take their operands as they are: a converted copy of x would be a value that y does not depend on.
  constexpr auto kFree = OperandSpec::Kind::Free;
  constexpr Domain kAny = Domain::Any;
  const std::vector<OperandSpec> pair = {{"y"}, {"x", kFree}};
  return {"Derivatives",
          {
              {"grad",
               "The gradient of the one number `y` with respect to `x`, which may be any float value. "
               "Derivatives nest to any order.",
               pair,
               {},
               kAny,
               expand_grad},
              {"vjp",
               "The gradient of `sum(y * cotangent)` with respect to `x`, with the cotangent held fixed.",
               joined(pair, {{"cotangent", kFree}}),
               {},
               kAny,
               [](Call& call) { return vjp(call[0], call[1], direction_like(call, "cotangent", call[0])); }},
              {"jvp",
               "How fast `y` changes as `x` moves along `tangent`.",
               joined(pair, {{"tangent", kFree}}),
               {},
               kAny,
               [](Call& call) { return jvp(call[0], call[1], direction_like(call, "tangent", call[1])); }},
              {"jacobian",
               "Each element of `y` differentiated by each of `x`: the axes of `y`, then those of `x`.",
               pair,
               {},
               kAny,
               expand_jacobian},
              {"hessian",
               "The Jacobian of the Jacobian.",
               pair,
               {},
               kAny,
               [](Call& call) { return jacobian(expand_jacobian(call), call[1]); }},
              unary("detach", "`x`, as a constant to every derivative.", kAny,
                    [](Call& call) { return detach(call[0]); }),
          }};
}

}  // namespace toposc::lang
