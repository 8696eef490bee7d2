#include "expr/nest.h"

#include <algorithm>
#include <array>

#include "base/shape.h"
#include "base/text.h"

namespace toposc::expr {
namespace {

struct Roots {
  ShortList<Expr> exprs;
  ShortList<Index> indices;

  Roots& add(const std::vector<Reduction>& reductions) {
    for (const Reduction& reduction : reductions) exprs.push_back(reduction.body);
    return *this;
  }
  Roots& add(const std::vector<Store>& stores) {
    for (const Store& store : stores) {
      exprs.push_back(store.value);
      if (store.condition) exprs.push_back(*store.condition);
      for (const Index index : store.indices) indices.push_back(index);
    }
    return *this;
  }
  std::vector<Expr> walk(const Algebra& algebra) { return algebra.walk(exprs.items(), indices.items()); }
};

}  // namespace

VariableSet Nest::variables_of(Axis::Kind kind) const {
  VariableSet variables = 0;
  for (int axis = 0; axis < rank(); ++axis) {
    if (axes[axis].kind == kind) variables |= only(axis);
  }
  return variables;
}

int64_t Nest::points(VariableSet variables) const {
  int64_t product = 1;
  for (int axis = 0; axis < rank(); ++axis) {
    if ((variables & only(axis)) != 0) product *= axes[axis].extent;
  }
  return product;
}

std::vector<Expr> Nest::walk_reductions(const Algebra& algebra) const {
  return Roots().add(reductions).walk(algebra);
}
std::vector<Expr> Nest::walk_stores(const Algebra& algebra) const {
  return Roots().add(stores).walk(algebra);
}

std::vector<Expr> Nest::loads(const Algebra& algebra) const {
  std::vector<Expr> found = Roots().add(reductions).add(stores).walk(algebra);
  std::erase_if(found, [&](Expr expr) { return algebra[expr].kind != Node::Kind::Load; });
  return found;
}

void Nest::rewrite(Rewriter& rewriter) {
  for (Axis& axis : axes) {
    if (axis.limit) axis.limit = rewriter(*axis.limit);
  }
  for (Reduction& reduction : reductions) reduction.body = rewriter(reduction.body);
  for (Store& store : stores) {
    for (Index& index : store.indices) index = rewriter(index);
    store.value = rewriter(store.value);
    if (store.condition) store.condition = rewriter(*store.condition);
  }
}

std::string Nest::to_string(const Algebra& algebra) const {
  constexpr std::array kKindNames = {"", " reduced", " serial"};
  std::ostringstream out;
  out << "for";
  for (int axis = 0; axis < rank(); ++axis) {
    out << " i" << axis << '<' << axes[axis].extent << kKindNames[static_cast<size_t>(axes[axis].kind)];
    if (const auto limit = axes[axis].limit) out << " until " << algebra.to_string(*limit);
  }
  if (softmax_depth != 0) out << " softmax of sums over i" << kDepthVariable << '<' << softmax_depth;
  Roots roots;
  roots.add(reductions).add(stores);
  out << '\n' << algebra.listing(roots.exprs.items(), roots.indices.items());
  for (size_t i = 0; i < reductions.size(); ++i) {
    out << "  r" << i << " = " << toposc::name_of(reductions[i].op) << " of " << name_of(reductions[i].body)
        << '\n';
  }
  for (const Store& store : stores) {
    out << "  t" << store.target;
    for (const Index index : store.indices) out << " [" << algebra.to_string(index) << ']';
    out << " = " << name_of(store.value) << (store.condition ? " if " + name_of(*store.condition) : "")
        << '\n';
  }
  return std::move(out).str();
}

std::optional<Factors> factors_of(const Algebra& algebra, const Nest& nest) {
  if (nest.reductions.size() != 1 || nest.reductions[0].op != ScalarOp::Add) return std::nullopt;
  const Node& body = algebra[nest.reductions[0].body];
  if (!body.is_product()) return std::nullopt;
  const VariableSet parallel = nest.variables_of(Axis::Kind::Parallel);
  const VariableSet left = algebra[body.operands[0]].variables & parallel;
  const VariableSet right = algebra[body.operands[1]].variables & parallel;
  return Factors{body.operands[0], body.operands[1], left & ~right, right & ~left, body.is(ScalarOp::Scale)};
}

int64_t softmax_multiply_adds(const Algebra& algebra, const Nest& nest) {
  return (nest.points(algebra[nest.reductions[kProducts].body].variables) * nest.softmax_depth) +
         nest.points();
}

int64_t elements_reached(const Algebra& algebra, const Nest& nest, ListView<Index> indices) {
  double box = 1;
  VariableSet variables = 0;
  for (const Index index : indices) {
    int64_t side = 1;
    for (const Term& term : algebra[index].terms) {
      const Atom& atom = algebra[term.atom];
      if ((atom.variables & kAxes) != 0) side += std::abs(term.scale) * (atom.max - atom.min);
    }
    box *= static_cast<double>(side);
    variables |= algebra[index].variables;
  }
  return static_cast<int64_t>(std::min(box, static_cast<double>(nest.points(variables))));
}

int lanes_for(const Algebra& algebra, const Nest& nest, int vector_bytes) {
  const Expr main = nest.reductions.empty() ? nest.stores[0].value : nest.reductions[0].body;
  return vector_bytes / std::max(size_of(algebra[main].dtype), 4);
}

std::optional<int64_t> lane_stride(Algebra& algebra, const Nest& nest, Index address, int axis, int lanes) {
  if (const auto plain = algebra.stride(address, axis)) return plain;
  const Index vector = algebra.variable(axis, ceil_div(nest.axes[axis].extent, lanes));
  return algebra.stride(
      Rewriter(algebra).bind(axis, algebra.add(algebra.variable(kLane, lanes), vector, lanes))(address),
      kLane);
}

int cost_of(const Node& node) {
  if (node.kind == Node::Kind::Position || node.kind == Node::Kind::NonNegative) return 1;
  if (node.kind != Node::Kind::Apply || node.op == ScalarOp::Bitcast) return 0;
  if (node.op == ScalarOp::Pow) return 60;
  if (is_elementary(node.op)) return 16;
  if (node.op == ScalarOp::Div || node.op == ScalarOp::Rem || node.op == ScalarOp::Sqrt) return 8;
  return 1;
}

}  // namespace toposc::expr
