#include <array>
#include <map>
#include <utility>

#include "base/lists.h"
#include "tensor/exchange.h"
#include "tensor/folding.h"
#include "tensor/passes.h"
#include "tensor/stage_writer.h"
#include "tensor/windows.h"

namespace toposc::tensor {
namespace {

// Leaves variables free for the axes that later passes split off.
constexpr int kHighestRank = 32;
// A wider concat is a tree of stages, so that no expression grows without bound.
constexpr size_t kWidestConcat = 8;

// The nodes that only the next step of an optimiser's arithmetic reads. They would be half of all stages, and
// every one would be inlined.
std::vector<bool> steps_within_updates(const Graph& graph) {
  std::vector<int> readers(graph.nodes.size());
  std::vector<bool> is_step(graph.nodes.size());
  for (const Output& output : graph.outputs) ++readers[output.node];
  for (const Variable& variable : graph.variables) {
    if (variable.next != kNoNode) ++readers[variable.next];
  }
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    const bool is_update = graph.origin_of(id).phase == Phase::Update && node.as<primitive::Map>() != nullptr;
    for (const NodeId input : graph.dependencies(id))
      is_step[input] = ++readers[input] == 1 && is_update && graph.nodes[input].origin == node.origin;
  }
  return is_step;
}

// Lowers one graph, the model's or a scan's body, into one block.
class GraphLowering {
 public:
  // `outer` lowers the graph that holds this one as a scan's body.
  GraphLowering(Program& program, const Graph& graph, Block& block, const GraphLowering* outer)
      : program_(program),
        algebra_(program.algebra),
        graph_(graph),
        block_(block),
        writer_(program, block),
        outer_(outer),
        depth_(outer != nullptr ? outer->depth_ + 1 : 0),
        tensors_(graph.nodes.size()),
        unlisted_(graph.nodes.size()),
        provenances_(graph.origins.size(), -1),
        is_within_update_(steps_within_updates(graph)) {}

  void lower_model() {
    std::vector<std::pair<ValueId, NodeId>> updates;
    treatments_ = choose_treatments(graph_, true);
    for (const Variable& variable : graph_.variables) {
      sources_.emplace_back();
      if (treatments_[variable.node] != Treatment::Computed) continue;
      const bool is_input = variable.role == Role::Input;
      if (!is_input && variable.next == kNoNode) continue;
      const ValueId value =
          add_port(variable.name, is_input ? Port::Kind::Input : Port::Kind::State, variable.node);
      sources_.back() = writer_.whole(value);
      if (variable.next != kNoNode) updates.emplace_back(value, variable.next);
    }
    lower_nodes();
    for (const Output& output : graph_.outputs)
      assign(add_port(output.name, Port::Kind::Output, output.node), output.node);
    for (const auto& [state, next] : updates) assign(state, next);
  }

 private:
  void lower_nodes() {
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      if (treatments_[id] == Treatment::Unused) continue;
      const Node& node = graph_.nodes[id];
      if (node.type.rank() > kHighestRank) refuse(id, cat("has more than ", kHighestRank, " axes"));
      attribute_to(id);
      for (const NodeId input : graph_.dependencies(id))
        append(writer_.unlisted, std::exchange(unlisted_[input], {}));
      const size_t stages_before = block_.size();
      tensors_[id] = lower_node(id);
      // A node that made no stage, such as a view, is listed by the first stage that reads it.
      const bool is_named_view =
          block_.size() == stages_before && !node.inputs.empty() && node.call == nullptr;
      if (is_named_view) writer_.unlisted.push_back(provenance_of(id));
      unlisted_[id].swap(writer_.unlisted);
      if (unlisted_[id].size() > kWidestConcat) unlisted_[id].clear();
    }
  }

  Expr lower_node(NodeId id) {
    const Node& node = graph_.nodes[id];
    current_ = id;
    if (treatments_[id] == Treatment::Stored) return weight(id);
    const bool has_effects = node.as<primitive::Scan>() != nullptr || node.as<primitive::Check>() != nullptr;
    if (node.type.count() == 0 && !has_effects) return zero(node.type.dtype);
    return std::visit([&](const auto& primitive) { return lower(primitive, node); }, node.primitive);
  }

  [[noreturn]] void refuse(NodeId id, const std::string& reason) const {
    throw Error(cat("node '", graph_.origin_of(id).name, "' ", reason), graph_.origin_of(id).location);
  }

  int outermost_origin(NodeId id) const {
    return outer_ != nullptr ? outer_->outermost_origin(outer_->current_) : graph_.nodes[id].origin;
  }

  int provenance_of(NodeId id) {
    const Origin& origin = graph_.origin_of(id);
    if (origin.name.empty() && outer_ != nullptr)
      return outer_->provenances_[outer_->graph_.nodes[outer_->current_].origin];
    int& provenance = provenances_[graph_.nodes[id].origin];
    if (provenance >= 0) return provenance;
    provenance = static_cast<int>(program_.nodes.size());
    const Location& where = origin.location;
    const char* prefix = origin.phase == Phase::Backward ? "grad:" : "update:";
    program_.nodes.push_back({origin.phase == Phase::Forward ? origin.name : prefix + origin.name, origin.op,
                              where.file ? where.file->path : "", where.line, where.column,
                              outermost_origin(id)});
    return provenance;
  }

  void attribute_to(NodeId id) {
    writer_.attribute_to(provenance_of(id), graph_.origin_of(id).phase != Phase::Forward);
  }

  ValueId add_port(const std::string& name, Port::Kind kind, NodeId id) {
    constexpr std::array kSpaces = {Space::Input, Space::State, Space::Output};
    attribute_to(id);
    const ValueId value = writer_.add_value(graph_.type_of(id), kSpaces[static_cast<size_t>(kind)]);
    program_.ports.push_back({{name, kind, graph_.type_of(id)}, value});
    return value;
  }

  void assign(ValueId target, NodeId id) {
    if (graph_.type_of(id).count() == 0 || tensors_[id] == writer_.whole(target)) return;
    attribute_to(id);
    writer_.unlisted = std::exchange(unlisted_[id], {});
    writer_.append(program_.map_to(target, tensors_[id]));
    block_.back().stage()->is_update = program_.values[target].space != Space::Output;
  }

  Expr weight(NodeId id) {
    const ValueId value = writer_.add_value(graph_.type_of(id), Space::Weight);
    program_.values[value].recipe = id;
    return writer_.whole(value);
  }

  Expr zero(DType dtype) { return algebra_.literal(Scalar::integer(dtype, 0)); }
  Expr operand(const Node& node, size_t position) const { return tensors_[node.inputs[position]]; }
  const Shape& operand_shape(const Node& node, size_t position) const {
    return graph_.type_of(node.inputs[position]).shape;
  }
  Expr at(Expr tensor, std::span<const Index> indices) { return Rewriter(algebra_).bind(indices)(tensor); }

  // Arithmetic on f16 and bf16 is done in f32, and rounded after each op whether or not it is fused.
  Expr compute(ScalarOp op, DType result, std::vector<Expr> operands) {
    if (op == ScalarOp::Cast || op == ScalarOp::Bitcast || op == ScalarOp::Select)
      return algebra_.apply(op, result, operands);
    for (Expr& operand : operands) operand = algebra_.cast(operand, widened(algebra_[operand].dtype));
    return algebra_.cast(algebra_.apply(op, widened(result), operands), result);
  }

  Expr lower(const primitive::Source& source, const Node& /*node*/) { return sources_[source.variable]; }
  Expr lower(const primitive::Composite& composite, const Node& /*node*/) {
    return tensors_[composite.result];
  }
  Expr lower(const primitive::Result& result, const Node& node) {
    return scan_results_.at(node.inputs[0])[result.index];
  }

  Expr lower(const primitive::Constant& constant, const Node& /*node*/) {
    if (const auto value = uniform_value(constant.value)) return algebra_.literal(*value);
    const ValueId value = writer_.add_value(constant.value.type(), Space::Weight);
    program_.values[value].prepare = [tensor = constant.value](const Tensor& /*none*/) { return tensor; };
    return writer_.whole(value);
  }

  Expr lower(const primitive::Iota& /*iota*/, const Node& node) {
    return writer_.map(node.type.shape,
                       algebra_.position(algebra_.variable(0, node.type.shape[0]), node.type.dtype));
  }

  Expr lower(const primitive::Map& map, const Node& node) {
    std::vector<Expr> operands;
    for (const NodeId input : node.inputs) operands.push_back(tensors_[input]);
    const Expr body = compute(map.op, node.type.dtype, std::move(operands));
    // What varies along no axis is worth computing once.
    return is_within_update_[current_] && algebra_[body].variables != 0 ? body
                                                                        : writer_.map(node.type.shape, body);
  }

  Expr lower(const primitive::Reshape& /*reshape*/, const Node& node) {
    const Index flat = algebra_.flatten(algebra_.variables(node.type.shape), node.type.shape);
    return bounded(node, at(operand(node, 0), algebra_.unflatten(flat, operand_shape(node, 0))));
  }

  // Reshapes between transposes nest divisions ever deeper; a copy starts the index map afresh.
  Expr bounded(const Node& node, Expr tensor) {
    constexpr int kDeepestDivision = 4;
    const auto is_deep = [&](Index index) { return algebra_[index].nesting > kDeepestDivision; };
    if (std::ranges::none_of(algebra_[tensor].indices, is_deep)) return tensor;
    return writer_.whole(writer_.copy(node.type.shape, tensor));
  }

  Expr lower(const primitive::View& view, const Node& node) {
    return lower_view(algebra_, writer_, view, operand(node, 0), operand_shape(node, 0), node.type.shape);
  }

  Expr lower(const primitive::Fold& fold, const Node& node) {
    return lower_fold(algebra_, writer_, fold.window, operand(node, 0), operand_shape(node, 0),
                      node.type.shape);
  }

  Expr lower(const primitive::Concat& concat, const Node& node) {
    std::vector<std::pair<Expr, int64_t>> parts;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (const int64_t length = operand_shape(node, i)[concat.axis])
        parts.emplace_back(operand(node, i), length);
    }
    while (parts.size() > 1) {
      std::vector<std::pair<Expr, int64_t>> joined;
      for (size_t first = 0; first < parts.size(); first += kWidestConcat) {
        const size_t count = std::min(kWidestConcat, parts.size() - first);
        joined.push_back(join_parts(std::span(parts).subspan(first, count), node.type.shape, concat.axis));
      }
      parts = std::move(joined);
    }
    return parts[0].first;
  }

  std::pair<Expr, int64_t> join_parts(std::span<const std::pair<Expr, int64_t>> parts, Shape shape,
                                      int axis) {
    shape[axis] = 0;
    for (const auto& part : parts) shape[axis] += part.second;
    Index position = algebra_.variable(axis, shape[axis]);
    Expr joined = parts[0].first;
    for (const auto& [tensor, length] : parts) {
      joined = algebra_.select(algebra_.non_negative(position),
                               Rewriter(algebra_).bind(axis, position)(tensor), joined);
      position = algebra_.shift(position, -length);
    }
    return {writer_.map(shape, joined), shape[axis]};
  }

  Expr lower(const primitive::Reduce& reduce, const Node& node) {
    const Shape& shape = operand_shape(node, 0);
    Shape extents;
    std::vector<Index> indices;
    for (int axis = 0; axis < shape.size(); ++axis) {
      const auto reduced_before = static_cast<int>(extents.size());
      const bool is_reduced = contains(reduce.axes, axis);
      indices.push_back(algebra_.variable(
          is_reduced ? node.type.rank() + reduced_before : axis - reduced_before, shape[axis]));
      if (is_reduced) extents.push_back(shape[axis]);
    }
    return writer_.reduce(node.type.shape, extents, {reduce.op, at(operand(node, 0), indices)});
  }

  Expr lower(const primitive::Contract& contract, const Node& node) {
    const int rank = node.type.rank();
    const DType wide = widened(node.type.dtype);
    Shape extents;
    std::vector<Expr> factors;
    for (size_t side = 0; side < 2; ++side) {
      const std::vector<int>& labels = side == 0 ? contract.left : contract.right;
      const Shape& shape = operand_shape(node, side);
      std::vector<Index> indices;
      for (size_t axis = 0; axis < labels.size(); ++axis) {
        if (labels[axis] >= kHighestRank) refuse(current_, cat("has more than ", kHighestRank, " axes"));
        indices.push_back(algebra_.variable(labels[axis], shape[axis]));
        if (labels[axis] < rank) continue;
        extents.resize(std::max<size_t>(extents.size(), labels[axis] - rank + 1), 1);
        extents[labels[axis] - rank] = shape[axis];
      }
      factors.push_back(algebra_.cast(at(operand(node, side), indices), wide));
    }
    const Expr sum = writer_.reduce(
        node.type.shape, extents,
        {ScalarOp::Add,
         algebra_.apply(contract.skips_zeros ? ScalarOp::Scale : ScalarOp::Mul, wide, factors)});
    return writer_.map(node.type.shape, algebra_.cast(sum, node.type.dtype));
  }

  // Where in the table each element of a gather's result, or of a scatter's updates, lies; and whether it
  // does.
  std::pair<std::vector<Index>, Expr> table_place(const Node& node, int batch_rank,
                                                  const Shape& picked_shape) {
    const int64_t rows = operand_shape(node, 0)[batch_rank];
    const Expr pick = operand(node, 1);
    const Expr inside = algebra_.apply(
        ScalarOp::And, algebra_.apply(ScalarOp::LessEqual, zero(DType::I64), pick),
        algebra_.apply(ScalarOp::Less, pick, algebra_.literal(Scalar::integer(DType::I64, rows))));
    std::vector<Index> place = algebra_.variables(picked_shape);
    place.erase(place.begin() + batch_rank, place.begin() + std::ssize(operand_shape(node, 1)));
    place.insert(place.begin() + batch_rank,
                 algebra_.lookup(algebra_.select(inside, pick, zero(DType::I64)), rows));
    return {place, inside};
  }

  Expr lower(const primitive::Gather& gather, const Node& node) {
    if (element_count(operand_shape(node, 0)) == 0) return zero(node.type.dtype);
    const auto [place, inside] = table_place(node, gather.batch_rank, node.type.shape);
    return writer_.map(node.type.shape,
                       algebra_.select(inside, at(operand(node, 0), place), zero(node.type.dtype)));
  }

  Expr lower(const primitive::Scatter& scatter, const Node& node) {
    const Shape& shape = operand_shape(node, 2);
    if (element_count(shape) == 0) return operand(node, 0);
    const ValueId table = writer_.copy(node.type.shape, operand(node, 0));
    const auto [place, inside] = table_place(node, scatter.batch_rank, shape);
    Expr update = operand(node, 2);
    if (scatter.combine)
      update = compute(*scatter.combine, node.type.dtype, {program_.load(table, place), update});
    Nest nest = {.stores = {{table, place, update, inside}}};
    for (int axis = 0; axis < shape.size(); ++axis) {
      const bool picks = axis >= scatter.batch_rank && axis < operand_shape(node, 1).size();
      nest.axes.push_back({shape[axis], picks ? Axis::Kind::Serial : Axis::Kind::Parallel});
    }
    writer_.append(std::move(nest));
    return writer_.whole(table);
  }

  Expr lower(const primitive::Check& check, const Node& node) {
    const Expr holds = writer_.reduce({}, operand_shape(node, 1), {ScalarOp::And, operand(node, 1)});
    if (holds == algebra_.truth(true) || operand(node, 1) == algebra_.truth(true)) return operand(node, 0);
    const ValueId flag = writer_.add_value({DType::Bool, {}}, Space::State);
    program_.faults.push_back({flag, provenance_of(current_), check.message});
    const Expr fails = algebra_.apply(ScalarOp::Not, DType::Bool, {holds});
    writer_.append(program_.map_to(flag, algebra_.apply(ScalarOp::Or, writer_.whole(flag), fails)));
    return operand(node, 0);
  }

  Expr lower(const primitive::After& /*after*/, const Node& node) {
    return writer_.whole(writer_.copy(node.type.shape, operand(node, 0)));
  }

  Expr lower(const primitive::SumOverRanks& /*sum*/, const Node& node) {
    if (outer_ != nullptr) refuse(current_, "needs the other ranks' values, which a scan cannot have");
    std::vector<std::pair<Expr, Shape>> parts;
    for (size_t i = 0; i < node.inputs.size(); ++i)
      parts.emplace_back(operand(node, i), operand_shape(node, i));
    return writer_.whole(append_exchange(program_, block_, provenance_of(current_), parts));
  }

  Expr lower(const primitive::Scan& scan, const Node& node) {
    if (depth_ >= kDeepestLoop) refuse(current_, "is nested in too many scans");
    Repeat repeat = {.count = scan.length, .is_scan = true};
    GraphLowering body(program_, *scan.body, repeat.body, this);
    const Index counter = algebra_.variable(expr::kFirstCounter + depth_, scan.length);
    std::vector<Expr>& results = scan_results_[current_];
    for (int i = 0; i < node.inputs.size(); ++i) {
      const Shape& shape = operand_shape(node, i);
      Expr source = operand(node, i);
      if (i < scan.carries) {
        if (element_count(shape) != 0) source = writer_.whole(writer_.copy(shape, source));
        results.push_back(source);
      } else if (i < scan.carries + scan.sequences) {
        std::vector<Index> indices = algebra_.variables(std::span(shape).subspan(1));
        indices.insert(indices.begin(), counter);
        source = at(source, indices);
      }
      body.sources_.push_back(source);
    }
    if (scan.length == 0) return zero(node.type.dtype);
    body.lower_scan_body(scan, counter, results);
    block_.push_back({std::move(repeat)});
    return zero(node.type.dtype);
  }

  void lower_scan_body(const primitive::Scan& scan, Index counter, std::vector<Expr>& results) {
    treatments_ = choose_treatments(graph_, false);
    lower_nodes();
    for (size_t i = scan.carries; i < graph_.outputs.size(); ++i) {
      const NodeId id = graph_.outputs[i].node;
      Type type = graph_.type_of(id);
      Nest nest = {.stores = {{0, algebra_.variables(type.shape), tensors_[id]}}};
      for (const int64_t extent : type.shape) nest.axes.push_back({extent});
      type.shape.insert(type.shape.begin(), scan.length);
      attribute_to(id);
      expr::Store& store = nest.stores[0];
      store.target = writer_.add_value(type);
      store.indices.insert(store.indices.begin(), counter);
      results.push_back(writer_.whole(store.target));
      if (type.count() != 0) writer_.append(std::move(nest));
    }
    for (int i = 0; i < scan.carries; ++i) assign(algebra_[results[i]].source, graph_.outputs[i].node);
  }

  Program& program_;
  Algebra& algebra_;
  const Graph& graph_;
  Block& block_;
  StageWriter writer_;
  const GraphLowering* outer_;
  int depth_;
  NodeId current_ = kNoNode;
  std::vector<Treatment> treatments_;
  std::vector<Expr> sources_;  // By variable.
  std::vector<Expr> tensors_;  // By node.
  std::vector<std::vector<int>> unlisted_;
  std::vector<int> provenances_;        // By origin.
  std::vector<bool> is_within_update_;  // By node.
  std::map<NodeId, std::vector<Expr>> scan_results_;
};

}  // namespace

Program lower(const Graph& graph) {
  Program program;
  GraphLowering(program, graph, program.body, nullptr).lower_model();
  remove_dead_stores(program);
  return program;
}

}  // namespace toposc::tensor
