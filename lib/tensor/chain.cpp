#include "tensor/chain.h"

#include <algorithm>

#include "base/lists.h"

namespace toposc::tensor {
namespace {

// A chain is given up after this many statements in a row that cannot join it.
constexpr int kLongestGap = 16;
constexpr int kLookahead = 12;
constexpr int64_t kSmallRatio = 16;
// Overlaps add up, so longer chains of windows recompute too much.
constexpr size_t kMostWindows = 12;

using expr::kAxes;

std::optional<Sweep> sweep_along(Algebra& algebra, std::span<const Index> indices, int axis, int64_t extent) {
  const auto varies = [&](Index index) { return (algebra[index].variables & only(axis)) != 0; };
  if (std::ranges::count_if(indices, varies) != 1) return std::nullopt;
  const auto index = std::ranges::find_if(indices, varies);
  const int64_t stride = algebra.stride(*index, axis).value_or(0);
  ShortList<expr::Term> base;
  ShortList<expr::Term> within;
  for (const expr::Term& term : algebra[*index].terms) {
    const VariableSet variables = algebra[term.atom].variables;
    if (variables != only(axis)) ((variables & kAxes) == 0 ? base : within).push_back(term);
  }
  const expr::Sum& rest = algebra[algebra.sum(within.items(), algebra[*index].constant)];
  if (rest.min < 0 || rest.max >= stride) return std::nullopt;
  return Sweep{static_cast<int>(index - indices.begin()), stride * extent, algebra.sum(base.items(), 0)};
}

// The long axes that a mask ends early, as a causal one does the keys. Cut into tiles, they could not be.
VariableSet masked_axes_of(const Algebra& algebra, const Nest& nest) {
  std::vector<Expr> parts = nest.walk_reductions(algebra);
  append(parts, nest.walk_stores(algebra));
  VariableSet axes = 0;
  for (const Expr part : parts) {
    const expr::Node& node = algebra[part];
    for (int axis = 0; node.kind == expr::Node::Kind::NonNegative && axis < nest.rank(); ++axis) {
      const bool ends =
          algebra.stride(node.indices[0], axis) == -1 && algebra[node.indices[0]].min < -expr::kLimitStep;
      if (!ends || node.variables == only(axis)) continue;
      axes |= only(axis);
      // Nor is a tile of queries that is already narrow worth cutting away from the sums that it feeds.
      for (int other = 0; (node.variables & ~kAxes) != 0 && other < nest.rank(); ++other) {
        if (nest.axes[other].extent <= expr::kLimitStep) axes |= node.variables & only(other);
      }
    }
  }
  return axes;
}

std::vector<Access> accesses_of(Program& program, const Nest& nest) {
  std::vector<Access> accesses;
  const auto add = [&](ValueId value, const std::vector<Index>& indices, bool is_store) {
    Access& access = accesses.emplace_back(Access{value, is_store});
    for (const Index index : indices) access.variables |= program.algebra[index].variables;
    if (!indices.empty() && (program.algebra[indices[0]].variables & kAxes) == 0) access.slot = indices[0];
    const Type& type = program.values[value].type;
    access.bytes = std::min(type.count(), nest.points(access.variables)) * size_of(type.dtype);
    access.sweeps.reserve(nest.rank());
    for (int axis = 0; axis < nest.rank(); ++axis)
      access.sweeps.push_back(sweep_along(program.algebra, indices, axis, nest.axes[axis].extent));
  };
  for (const Expr load : nest.loads(program.algebra))
    add(program.algebra[load].source, program.algebra[load].indices, false);
  for (const expr::Store& store : nest.stores) add(store.target, store.indices, true);
  return accesses;
}

}  // namespace

ChainFinder::ChainFinder(Program& program, const Block& block, const Dataflow& flow)
    : program_(program), block_(block), flow_(flow) {
  for (const Statement& statement : block) {
    accesses_.push_back(statement.stage() != nullptr ? accesses_of(program, statement.stage()->nest)
                                                     : std::vector<Access>());
    masked_axes_.push_back(
        statement.stage() != nullptr ? masked_axes_of(program.algebra, statement.stage()->nest) : 0);
    bytes_made_.push_back(0);
    for (const Access& access : accesses_.back()) bytes_made_.back() += access.is_store ? access.bytes : 0;
  }
}

bool ChainFinder::can_tile(int position, int axis) const {
  const Stage* stage = block_[position].stage();
  return stage != nullptr && axis >= 0 && stage->nest.axes[axis].extent > 1 &&
         stage->nest.axes[axis].kind != Axis::Kind::Serial &&
         (stage->nest.softmax_depth == 0 || stage->nest.axes[axis].kind == Axis::Kind::Parallel) &&
         std::ranges::count(stage->short_tiles, axis, &Stage::ShortTile::axis) == 0 &&
         (masked_axes_[position] & only(axis)) == 0;
}

// The sweep that all the stage's loads, or its store, of the value agree on.
std::optional<Sweep> ChainFinder::sweep_of(int position, int axis, ValueId value, bool is_store) const {
  std::optional<Sweep> common;
  for (const Access& access : accesses_[position]) {
    if (access.value != value || access.is_store != is_store) continue;
    if (!access.sweeps[axis] || (common && common != access.sweeps[axis])) return std::nullopt;
    common = access.sweeps[axis];
  }
  return common;
}

int ChainFinder::axis_matching(int position, ValueId value, bool is_store,
                               const std::optional<Sweep>& sweep) const {
  const Stage* stage = block_[position].stage();
  for (int axis = 0; sweep && stage != nullptr && axis < stage->nest.rank(); ++axis) {
    if (can_tile(position, axis) && sweep_of(position, axis, value, is_store) == sweep) return axis;
  }
  return -1;
}

std::optional<int> ChainFinder::writer_in(const Chain& chain, ValueId value) const {
  const std::vector<int>& writers = flow_.usages.at(value).writers;
  for (auto writer = std::ranges::lower_bound(writers, chain.first); writer != writers.end(); ++writer) {
    const int link = *writer - chain.first;
    if (link < chain.links.size() && chain.links[link].role == Link::Role::Tiled) return link;
  }
  return std::nullopt;
}

std::optional<Sweep> ChainFinder::sweep_if_local(const Chain& chain, ValueId value, int last) const {
  const Dataflow::Usage& usage = flow_.usages.at(value);
  if (!usage.is_made_once() || usage.first() < chain.first || usage.last() > last) return std::nullopt;
  const Link& writer = chain.links[usage.first() - chain.first];
  const auto is_inside = [&](int reader) { return chain.links[reader - chain.first].is_inside(); };
  if (writer.role != Link::Role::Tiled || !std::ranges::all_of(usage.readers, is_inside)) return std::nullopt;
  const std::optional<Sweep> sweep = sweep_of(usage.first(), writer.axis, value, true);
  return sweep && sweep->span == program_.values[value].type.shape[sweep->value_axis] ? sweep : std::nullopt;
}

// The axis along which the stage reads each of the chain's values as it is written, or -1.
int ChainFinder::follow(const Chain& chain, int position) const {
  int axis = -1;
  for (const ValueId value : flow_.effects[position].reads) {
    const std::optional<int> writer = writer_in(chain, value);
    if (!writer) continue;
    const int wanted = axis_matching(position, value, false,
                                     sweep_of(chain.first + *writer, chain.links[*writer].axis, value, true));
    if (wanted < 0 || (axis >= 0 && wanted != axis)) return -1;
    axis = wanted;
  }
  return axis;
}

// For a stage that needs nothing of the chain: the axis, if any, along which later links will read it.
int ChainFinder::axis_wanted_later(const Chain& chain, int position) const {
  Chain guess = chain;
  const int end = std::min(position + kLookahead, static_cast<int>(block_.size()));
  guess.links.emplace_back();
  for (int later = position + 1; later < end; ++later) {
    const int axis = follow(guess, later);
    const bool is_parallel = axis >= 0 && block_[later].stage()->nest.axes[axis].kind == Axis::Kind::Parallel;
    guess.links.push_back({is_parallel ? Link::Role::Tiled : Link::Role::Before, axis});
  }
  for (int later = end - 1; later > position; --later) {
    const int axis = guess.links[later - chain.first].axis;
    if (axis < 0) continue;
    for (const ValueId value : flow_.effects[later].reads) {
      const int writer = flow_.usages.at(value).first();
      if (writer < position || writer >= later || guess.links[writer - chain.first].axis >= 0) continue;
      guess.links[writer - chain.first].axis =
          axis_matching(writer, value, true, sweep_of(later, axis, value, false));
    }
  }
  return guess.links[position - chain.first].axis;
}

// Totals that are larger than the operands they would let go are better made in one piece, after the loop.
bool ChainFinder::is_worth_summing(const Chain& chain, int position) const {
  const Nest& nest = block_[position].stage()->nest;
  int64_t operand_bytes = 0;
  for (const Access& access : accesses_[position])
    operand_bytes += !access.is_store && writer_in(chain, access.value) ? access.bytes : 0;
  return 2 * nest.points(nest.variables_of(Axis::Kind::Parallel)) * int64_t{sizeof(float)} <= operand_bytes;
}

// Whether the stage may store to a place that the one before it uses.
bool ChainFinder::overwrites(int position, int before) const {
  for (const Access& store : accesses_[position]) {
    const auto may_meet = [&](const Access& other) {
      return other.value == store.value &&
             !(store.slot && other.slot && program_.algebra.always_differ(*store.slot, *other.slot));
    };
    if (store.is_store && std::ranges::any_of(accesses_[before], may_meet)) return true;
  }
  return false;
}

Link ChainFinder::link_for(const Chain& chain, int position) const {
  bool depends = false;
  bool is_overwriting = false;
  for (const int before : flow_.predecessors[position]) {
    if (before < chain.first) continue;
    const Link::Role role = chain.links[before - chain.first].role;
    if (role == Link::Role::After || role == Link::Role::Summed) return {Link::Role::After};
    if (role != Link::Role::Tiled) continue;
    depends = true;
    is_overwriting |= overwrites(position, before);
  }
  // What is small goes ahead of the loop, where a sum of it, such as a count of labels, blocks nothing.
  if (!depends && bytes_made_[position] * kSmallRatio < chain.largest_bytes) return {Link::Role::Before};
  const int axis = depends ? follow(chain, position) : axis_wanted_later(chain, position);
  if (axis < 0) return {depends ? Link::Role::After : Link::Role::Before};
  if (block_[position].stage()->nest.axes[axis].kind == Axis::Kind::Reduced)
    return is_worth_summing(chain, position) ? Link{Link::Role::Summed, axis} : Link{Link::Role::After};
  return is_overwriting ? Link{Link::Role::After} : Link{Link::Role::Tiled, axis};
}

Chain ChainFinder::grow(int first, int axis, int longest) const {
  const auto extent_of = [&](int position, int along) {
    return block_[position].stage()->nest.axes[along].extent;
  };
  Chain chain = {first, extent_of(first, axis), {{Link::Role::Tiled, axis, extent_of(first, axis)}}};
  chain.largest_bytes = bytes_made_[first];
  size_t length = 1;
  for (int position = first + 1;
       position < block_.size() && chain.links.size() < std::min<size_t>(longest, length + kLongestGap);
       ++position) {
    chain.links.push_back(link_for(chain, position));
    if (!chain.links.back().is_inside()) continue;
    chain.links.back().span = extent_of(position, chain.links.back().axis);
    length = chain.links.size();
    chain.largest_bytes = std::max(chain.largest_bytes, bytes_made_[position]);
  }
  chain.links.resize(length);
  return chain;
}

// Makes the window cover what a tile of the reader needs of the value.
bool ChainFinder::widen(Link& window, int& value_axis, ValueId value, const Nest& reader,
                        const Link& read_along) const {
  Algebra& algebra = program_.algebra;
  for (const Expr load : reader.loads(algebra)) {
    const ListView<Index> indices = algebra[load].indices;
    if (algebra[load].source != value) continue;
    const auto varies = [&](Index index) { return (algebra[index].variables & only(read_along.axis)) != 0; };
    if (std::ranges::count_if(indices, varies) != 1) return false;
    const auto index = std::ranges::find_if(indices, varies);
    const int64_t stride = algebra.stride(*index, read_along.axis).value_or(0);
    const expr::Sum& rest = algebra[algebra.add(
        *index, algebra.variable(read_along.axis, reader.axes[read_along.axis].extent), -stride)];
    const int64_t offset = (stride * read_along.offset) + rest.min;
    const int64_t end = (stride * (read_along.offset + read_along.extra - 1)) + rest.max + 1;
    if (window.span == 0) {
      window = {Link::Role::Tiled, -1, stride * read_along.span, offset, end - offset, true};
      value_axis = static_cast<int>(index - indices.begin());
    }
    if (stride <= 0 || window.span != stride * read_along.span || value_axis != index - indices.begin() ||
        (rest.variables & ~kAxes) != 0)
      return false;
    const int64_t widest_end = std::max(end, window.offset + window.extra);
    window.offset = std::min(window.offset, offset);
    window.extra = widest_end - window.offset;
  }
  return true;
}

// For the statement just before the chain, if it makes one value, and for the chain alone.
std::optional<Link> ChainFinder::window_for(const Chain& chain) const {
  const int position = chain.first - 1;
  const Stage* stage = position >= 0 ? block_[position].stage() : nullptr;
  if (stage == nullptr || stage->nest.stores.size() != 1) return std::nullopt;
  const expr::Store& store = stage->nest.stores[0];
  const Dataflow::Usage& usage = flow_.usages.at(store.target);
  if (!usage.is_made_once() || usage.last() >= chain.first + chain.links.size()) return std::nullopt;
  if (usage.readers.empty()) return std::nullopt;
  Link window;
  int value_axis = 0;
  for (const int reader : usage.readers) {
    if (reader < chain.first || !widen(window, value_axis, store.target, block_[reader].stage()->nest,
                                       chain.links[reader - chain.first]))
      return std::nullopt;
  }
  const int64_t size = program_.values[store.target].type.shape[value_axis];
  window.axis =
      axis_matching(position, store.target, true, Sweep{value_axis, size, program_.algebra.constant(0)});
  return window.axis >= 0 && stage->nest.axes[window.axis].extent == size ? std::optional(window)
                                                                          : std::nullopt;
}

std::vector<Chain> ChainFinder::grow_backward(int last, int axis) const {
  const int64_t extent = block_[last].stage()->nest.axes[axis].extent;
  Chain chain = {last, extent, {{Link::Role::Tiled, axis, extent}}};
  const auto overwrites = [&](ValueId value) { return contains(flow_.effects[chain.first].reads, value); };
  std::vector<Chain> chains;
  while (chain.links.size() <= kMostWindows) {
    const std::optional<Link> window = window_for(chain);
    if (!window) break;
    chain.links.insert(chain.links.begin(), *window);
    --chain.first;
    if (std::ranges::any_of(flow_.effects[last].writes, overwrites)) break;
    if (window->extra > 0) chains.push_back(chain);
  }
  return chains;
}

}  // namespace toposc::tensor
