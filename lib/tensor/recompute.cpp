// Works in rounds. Each finds the peak, drops the values that wait through it and are cheapest to make
// again, and copies their stages to just before their next readers. Random numbers are a pure function of
// a counter, so a copy draws the same ones.
#include <algorithm>
#include <map>
#include <unordered_set>
#include <utility>

#include "base/lists.h"
#include "tensor/cost.h"

namespace toposc::tensor {
namespace {

constexpr int kMostRounds = 24;
// How many stages may be run again to get back one value, besides those of other dropped values.
constexpr size_t kMostStagesPerValue = 24;
// Along a longer run of values that nothing keeps, such as a residual stream, one is kept to start again
// from.
constexpr int kLongestUnkeptRun = 8;

// Such as a random stream's key.
constexpr int64_t kAlwaysKeptBytes = 64;

class RecomputeRound {
 public:
  RecomputeRound(Program& program, const Machine& machine, const MemoryGoal& goal)
      : program_(program),
        block_(program.body),
        machine_(machine),
        goal_(goal),
        flow_(program, block_, count_uses(program)),
        live_(flow_.live_bytes(program)),
        peak_(static_cast<int>(std::ranges::max_element(live_) - live_.begin())) {}

  bool run() {
    choose();
    if (!dropped_.empty()) rewrite();
    return !dropped_.empty();
  }

 private:
  struct Candidate {
    double price = 0;  // Seconds for each byte.
    ValueId value = 0;
    int wait = 0;                  // The statements from its last use before the peak to its next.
    std::vector<ValueId> sources;  // The values, live at the peak, that it is made from.
  };

  const Dataflow::Usage& usage(ValueId value) const { return flow_.usages.at(value); }
  int64_t bytes_of(ValueId value) const { return program_.values[value].type.bytes(); }
  bool is_gone_by_peak(ValueId value) const {
    return !usage(value).escapes && usage(value).last() < peak_ && !checkpoints_.contains(value) &&
           bytes_of(value) > kAlwaysKeptBytes;
  }

  void choose_checkpoints() {
    std::unordered_map<ValueId, int> runs;
    for (int position = 0; position < peak_; ++position) {
      int run = 1;
      for (const ValueId source : flow_.effects[position].reads) run = std::max(run, runs[source] + 1);
      for (const ValueId value : flow_.effects[position].writes) {
        if (!is_gone_by_peak(value)) continue;

        if (run > kLongestUnkeptRun) checkpoints_.insert(value);
        runs[value] = run > kLongestUnkeptRun ? 0 : run;
      }
    }
  }

  // The part of its stage that makes the value, if it is made by one stage alone. Where the stage also keeps
  // a step on the way, as a product does before its activation, the recipe starts from that.
  std::optional<Nest> recipe_for(ValueId value) const {
    const Stage* stage = block_[usage(value).first()].stage();
    if (!usage(value).is_made_once() || stage == nullptr) return std::nullopt;
    Algebra& algebra = program_.algebra;
    Nest nest = stage->nest;
    std::erase_if(nest.stores, [&](const expr::Store& store) { return store.target != value; });
    if (stage->nest.stores.size() != flow_.effects[usage(value).first()].writes.size()) return nest;
    Expr& body = nest.stores[0].value;
    Rewriter from_siblings(algebra);
    for (const expr::Store& store : stage->nest.stores) {
      const bool is_kept = usage(store.target).is_made_once() && usage(store.target).last() > peak_;
      if (is_kept && store.value != body)
        from_siblings.replace(store.value, program_.load(store.target, store.indices));
    }
    body = from_siblings(body);
    const auto is_sum = [&](Expr part) { return algebra[part].kind == expr::Node::Kind::Reduced; };
    if (std::ranges::any_of(nest.walk_stores(algebra), is_sum)) return nest;
    nest.reductions.clear();
    nest.softmax_depth = 0;
    for (Axis& axis : nest.axes) axis = axis.kind == Axis::Kind::Reduced ? Axis() : axis;
    return nest;
  }

  std::optional<Candidate> assess(ValueId value) const {
    const std::vector<int>& readers = usage(value).readers;
    const auto next = std::ranges::lower_bound(readers, peak_);
    if (usage(value).first() >= peak_ || next == readers.end() || *next == peak_) return std::nullopt;
    if (std::ranges::any_of(next, readers.end(),
                            [&](int reader) { return block_[reader].stage() == nullptr; }))
      return std::nullopt;
    Candidate candidate = {0, value,
                           *next - (next == readers.begin() ? usage(value).first() : *std::prev(next))};
    std::vector<ValueId> needed = {value};
    for (size_t i = 0; i < needed.size(); ++i) {
      const std::optional<Nest> recipe = recipe_for(needed[i]);
      if (!recipe || needed.size() > kMostStagesPerValue) return std::nullopt;
      candidate.price +=
          (stage_seconds(program_, machine_, *recipe) / machine_.threads + machine_.launch_seconds) /
          static_cast<double>(bytes_of(value));
      for (const ValueId source : program_.effects(*recipe).reads) {
        const auto is_too_early = [&](int writer) {
          const bool is_sibling = writer == usage(needed[i]).first() && usage(source).is_made_once();
          return writer >= usage(needed[i]).first() && writer < *next && !is_sibling;
        };
        if (std::ranges::any_of(usage(source).writers, is_too_early)) return std::nullopt;
        std::vector<ValueId>& list = is_gone_by_peak(source) ? needed : candidate.sources;
        if (!contains(list, source)) list.push_back(source);
      }
    }
    return candidate;
  }

  ValueId segment_of(ValueId value) {
    while (segment_parent_.at(value) != value)
      value = segment_parent_[value] = segment_parent_[segment_parent_[value]];
    return value;
  }

  // Dropped values that are made from each other all come back at once, so such a segment must stay small.
  bool join_segment(const Candidate& candidate, int64_t limit) {
    std::vector<ValueId> segments = dropped_readers_[candidate.value];
    std::ranges::copy_if(candidate.sources, std::back_inserter(segments),
                         [&](ValueId source) { return dropped_.contains(source); });
    for (ValueId& segment : segments) segment = segment_of(segment);
    sort_unique(segments);
    int64_t bytes = bytes_of(candidate.value);
    for (const ValueId segment : segments) bytes += segment_bytes_[segment];
    if (!segments.empty() && bytes > limit) return false;
    segments.push_back(candidate.value);
    for (const ValueId segment : segments) segment_parent_[segment] = candidate.value;
    segment_bytes_[candidate.value] = bytes;
    for (const ValueId source : candidate.sources) dropped_readers_[source].push_back(candidate.value);
    return true;
  }

  void choose() {
    int64_t excess = live_[peak_] - goal_.target_bytes;
    if (excess <= 0) return;
    if (goal_.target_bytes > 0) choose_checkpoints();
    std::vector<Candidate> candidates;
    for (const auto& [value, uses] : flow_.usages) {
      // What is too small to matter is not worth a kernel.
      if (uses.escapes || bytes_of(value) * 8 * std::ssize(block_) < live_[peak_]) continue;
      if (auto candidate = assess(value); candidate && candidate->price <= goal_.byte_price)
        candidates.push_back(std::move(*candidate));
    }
    std::ranges::sort(candidates, {}, [](const Candidate& candidate) {
      return std::pair(candidate.price / candidate.wait, candidate.value);
    });
    for (const Candidate& candidate : candidates) {
      if (excess <= 0) break;
      if (!join_segment(candidate, goal_.target_bytes > 0 ? goal_.target_bytes / 2 : live_[peak_] / 8))
        continue;
      dropped_.insert(candidate.value);
      excess -= bytes_of(candidate.value);
      for (const ValueId source : candidate.sources) {
        if (checkpoints_.contains(source) && dropped_readers_[source].size() == 1) excess += bytes_of(source);
      }
    }
  }

  void read_copies(Nest& nest) {
    Rewriter rewriter(program_.algebra);
    nest.rewrite(
        rewriter.on_leaf([&](const expr::Node& leaf, ListView<Index> indices) -> std::optional<Expr> {
          const auto copy = leaf.kind == expr::Node::Kind::Load ? copies_.find(leaf.source) : copies_.end();
          return copy != copies_.end() ? std::optional(program_.load(copy->second, indices)) : std::nullopt;
        }));
  }

  // Appends the stages that make again whatever the statement at `position` lacks.
  void restore_for(int position, Block& result) {
    // By stage, and within one by expression, which puts a value after the siblings that it is made from.
    std::map<std::tuple<int, Expr, ValueId>, Nest> recipes;
    std::vector<ValueId> pending = flow_.effects[position].reads;
    while (!pending.empty()) {
      const ValueId value = pending.back();
      pending.pop_back();
      if (copies_.contains(value) || !(dropped_.contains(value) || is_gone_by_peak(value))) continue;
      copies_[value] = program_.add_temporary(program_.values[value].type, value);
      const int writer = usage(value).first();
      const Expr body =
          std::ranges::find(block_[writer].stage()->nest.stores, value, &expr::Store::target)->value;
      const Nest& recipe = recipes[{writer, body, value}] = recipe_for(value).value_or(Nest());
      append(pending, program_.effects(recipe).reads);
      // What a sum makes along with it comes free.
      if (recipe.reductions.empty()) continue;
      std::ranges::copy_if(flow_.effects[writer].writes, std::back_inserter(pending),
                           [&](ValueId sibling) { return dropped_.contains(sibling); });
    }
    int last_writer = -1;
    for (auto& [key, recipe] : recipes) {
      read_copies(recipe);
      for (expr::Store& store : recipe.stores) store.target = copies_.at(store.target);
      const int writer = std::get<0>(key);
      if (std::exchange(last_writer, writer) == writer && join(result.back().stage()->nest, recipe)) continue;
      result.push_back(
          {Stage{.nest = std::move(recipe), .nodes = block_[writer].stage()->nodes, .recomputed = true}});
    }
  }

  // Adds a later recipe from the same stage to an earlier one, unless only the later needs the stage's sums.
  bool join(Nest& earlier, Nest later) {
    if (earlier.reductions.empty() && !later.reductions.empty()) return false;
    Rewriter forward(program_.algebra);
    for (const expr::Store& store : earlier.stores)
      forward.replace(program_.load(store.target, store.indices), store.value);
    later.rewrite(forward);
    append(earlier.stores, later.stores);
    return true;
  }

  void rewrite() {
    Block result(block_.begin(), block_.begin() + peak_ + 1);
    for (int position = peak_ + 1; position < block_.size(); ++position) {
      Statement statement = block_[position];
      if (std::ranges::any_of(flow_.effects[position].reads,
                              [&](ValueId value) { return dropped_.contains(value); })) {
        restore_for(position, result);
        read_copies(statement.stage()->nest);
      }
      result.push_back(std::move(statement));
    }
    block_ = std::move(result);
    remove_dead_stores(program_);
  }

  Program& program_;
  Block& block_;
  const Machine& machine_;
  MemoryGoal goal_;
  Dataflow flow_;
  std::vector<int64_t> live_;
  int peak_;
  std::unordered_set<ValueId> checkpoints_;
  std::unordered_set<ValueId> dropped_;
  std::unordered_map<ValueId, std::vector<ValueId>> dropped_readers_;
  std::unordered_map<ValueId, ValueId> segment_parent_;
  std::unordered_map<ValueId, int64_t> segment_bytes_;
  std::unordered_map<ValueId, ValueId> copies_;
};

}  // namespace

void recompute(Program& program, const Machine& machine, const MemoryGoal& goal) {
  for (int round = 0; round < kMostRounds && !program.body.empty(); ++round) {
    if (!RecomputeRound(program, machine, goal).run()) break;
  }
}

}  // namespace toposc::tensor
