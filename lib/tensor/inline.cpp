// Stages are judged last to first, so that all the places that read one are known, in terms of the stages
// that will remain. Then each remaining stage has the others substituted into it.
#include <algorithm>
#include <unordered_map>

#include "base/lists.h"
#include "tensor/axes.h"
#include "tensor/passes.h"

namespace toposc::tensor {
namespace {

// Bounds a kernel's compile time, and the depth of recursion over an expression.
constexpr size_t kLargestExpression = 160;
// Storing an element and loading it again costs about this many operations.
constexpr double kRoundTripCost = 10;
// And this many when the tensor is too large for a cache, or would be kept for long.
constexpr double kFarRoundTripCost = 24;
constexpr double kLargeCount = 1 << 18;
// With this many reductions between a stage and its reader, keeping its operands instead of it matters.
constexpr int kFarReductions = 4;
constexpr int kDeepestInlinedDivision = 3;

class Inliner {
 public:
  Inliner(Program& program, const Machine& machine)
      : program_(program),
        machine_(machine),
        algebra_(program.algebra),
        definitions_(program.values.size()) {}

  void run() {
    survey(program_.body);
    for (Site& site : sites_)
      site.follows_reduction =
          std::ranges::any_of(site.loads, [&](Expr load) { return is_sole_reader_of_reduction(site, load); });
    for (size_t i = sites_.size(); i-- > 0;) judge(static_cast<int>(i));
    for (Site& site : sites_) {
      if (site.is_inlined) continue;
      std::unordered_map<Expr, Expr> expanded;
      Rewriter rewriter(algebra_);
      site.stage->nest.rewrite(rewriter.on_leaf(expansion_rule(expanded)));
      refine_axes(algebra_, site.stage->nest);
      sort_unique(site.stage->nodes);
    }
    for (const Site& site : sites_) {
      if (site.is_inlined) site.stage->nest.stores.clear();
    }
    remove_dead_stores(program_);
  }

 private:
  struct Site {
    Stage* stage = nullptr;
    const Block* block = nullptr;
    int reductions_before = 0;
    std::vector<Expr> loads;
    size_t size = 0;
    bool is_inlined = false;
    bool is_contraction = false;
    double own_cost = 0;
    // Were the light stages before it inlined too: the cost, and the values that would be read.
    double chain_cost = 0;
    std::vector<ValueId> sources;
    bool is_light = false;
    bool follows_reduction = false;  // As its only reader, so that it can be its epilogue.
  };

  struct Definition {
    int site = -1;
    int writers = 0;
    int readers = 0;
    std::vector<std::pair<int, Expr>> reads;  // A remaining stage, and a load in its variables.
  };

  void survey(Block& block) {
    for (Statement& statement : block) {
      if (Repeat* repeat = statement.repeat()) {
        survey(repeat->body);
        continue;
      }
      const Nest& nest = statement.stage()->nest;
      Site site = {statement.stage(), &block, reductions_, nest.loads(algebra_)};
      site.is_contraction = is_contraction(algebra_, nest);
      reductions_ += nest.reductions.empty() ? 0 : 1;
      measure(site);
      for (const Expr load : site.loads) ++definitions_[algebra_[load].source].readers;
      Definition& definition = definitions_[nest.stores[0].target];
      definition.site = static_cast<int>(sites_.size());
      ++definition.writers;
      sites_.push_back(std::move(site));
    }
  }

  // Masks on positions are nearly free: they are hoisted, or become part of a load.
  bool is_position_logic(const expr::Node& node) const {
    if (node.kind == expr::Node::Kind::NonNegative) return true;
    if (node.is(ScalarOp::And))
      return is_position_logic(algebra_[node.operands[0]]) && is_position_logic(algebra_[node.operands[1]]);
    return node.is(ScalarOp::Select) && is_position_logic(algebra_[node.operands[0]]);
  }

  void measure(Site& site) {
    const Nest& nest = site.stage->nest;
    const std::vector<Expr> exprs = nest.walk_stores(algebra_);
    site.size = exprs.size();
    for (const Expr expr : exprs)
      site.own_cost += is_position_logic(algebra_[expr]) ? 0 : cost_of(algebra_[expr]);
    site.own_cost += std::max(0.0, static_cast<double>(site.loads.size()) - 2);
    site.chain_cost = site.own_cost;
    for (const Expr load : site.loads) {
      const int producer = definitions_[algebra_[load].source].site;
      if (producer >= 0 && sites_[producer].is_light) {
        site.chain_cost += sites_[producer].chain_cost;
        append(site.sources, sites_[producer].sources);
      } else {
        site.sources.push_back(algebra_[load].source);
      }
    }
    sort_unique(site.sources);
    site.is_light =
        nest.reductions.empty() && site.chain_cost <= kRoundTripCost && !reads_more_than_it_holds(site);
  }

  bool is_sole_reader_of_reduction(const Site& site, Expr load) const {
    const Definition& source = definitions_[algebra_[load].source];
    if (source.site < 0 || source.readers != 1 ||
        program_.values[algebra_[load].source].type.count() != site.stage->nest.points())
      return false;
    return sites_[source.site].follows_reduction || !sites_[source.site].stage->nest.reductions.empty();
  }

  bool reads_more_than_it_holds(const Site& site) const {
    int64_t bytes = 0;
    for (const ValueId source : site.sources) bytes += program_.values[source].type.bytes();
    const Type& type = program_.values[site.stage->nest.stores[0].target].type;
    // A mask is judged as the floats that it selects between.
    return 2 * bytes > (3 * type.count() * std::max(size_of(type.dtype), 4)) + 128;
  }

  void judge(int position) {
    Site& site = sites_[position];
    Definition& definition = definitions_[site.stage->nest.stores[0].target];
    sort_unique(definition.reads);
    site.is_inlined = may_inline(site, definition) && should_inline(site, definition);
    if (!site.is_inlined) {
      for (const Expr load : site.loads)
        definitions_[algebra_[load].source].reads.emplace_back(position, load);
      return;
    }
    for (const auto& [reader, read] : definition.reads) {
      sites_[reader].size += site.size - 1;
      append(sites_[reader].stage->nodes, site.stage->nodes);
      Rewriter at_read(algebra_);
      at_read.bind(algebra_[read].indices);
      for (const Expr load : site.loads) {
        const Expr moved = at_read(load);
        definitions_[algebra_[moved].source].reads.emplace_back(reader, moved);
      }
    }
  }

  bool may_inline(const Site& site, const Definition& definition) const {
    const Nest& nest = site.stage->nest;
    const Value& value = program_.values[nest.stores[0].target];
    if (definition.writers != 1 || value.space != Space::Arena || !nest.reductions.empty()) return false;
    std::unordered_map<int, size_t> growth;
    return std::ranges::all_of(definition.reads, [&](const auto& read) {
      const Site& reader = sites_[read.first];
      const auto is_deep = [&](Index index) { return algebra_[index].nesting > kDeepestInlinedDivision; };
      return reader.block == site.block &&
             reader.size + (growth[read.first] += site.size) <= kLargestExpression &&
             std::ranges::none_of(algebra_[read.second].indices, is_deep) &&
             (!reader.is_contraction || suits_contraction(site));
    });
  }

  // A contraction's inner loop has room for loads alone, or for widening a weight that is stored narrow.
  bool suits_contraction(const Site& site) const {
    const expr::Node& body = algebra_[site.stage->nest.stores[0].value];
    if (site.loads.size() != 1) return false;
    if (body.kind == expr::Node::Kind::Load) return true;
    if (is_free_to_stage(site)) return true;
    return body.is(ScalarOp::Cast) && body.operands[0] == site.loads[0] &&
           program_.values[algebra_[site.loads[0]].source].space == Space::Weight;
  }

  // Whether it only pads or widens one value, on a machine that does either as it loads.
  bool is_free_to_stage(const Site& site) const {
    const expr::Node& body = algebra_[site.stage->nest.stores[0].value];
    if (!machine_.stages_operands || site.loads.size() != 1) return false;
    if (!body.is(ScalarOp::Cast)) return is_position_logic(body) && site.own_cost == 0;
    return body.operands[0] == site.loads[0] && size_of(algebra_[site.loads[0]].dtype) < size_of(body.dtype);
  }

  bool should_inline(const Site& site, const Definition& definition) const {
    const auto count = static_cast<double>(site.stage->nest.points());
    double evaluations = 0;
    bool is_far = false;
    for (const auto& [reader, read] : definition.reads) {
      evaluations += static_cast<double>(sites_[reader].stage->nest.points());
      is_far |= sites_[reader].reductions_before - site.reductions_before > kFarReductions;
    }
    if ((site.own_cost == 0 && site.loads.size() <= 1) || is_free_to_stage(site)) return true;
    // An epilogue is nearly free, and leaves a reader that pads or pools with less to do.
    if (site.follows_reduction && (definition.reads.size() != 1 || evaluations != count)) return false;
    if (evaluations <= 1.5 * count) return !(is_far && reads_more_than_it_holds(site));
    return site.is_light &&
           (count == 1 || site.chain_cost * (evaluations / count - 1) <=
                              (is_far || count >= kLargeCount ? kFarRoundTripCost : kRoundTripCost));
  }

  Rewriter::LeafRule expansion_rule(std::unordered_map<Expr, Expr>& expanded) {
    return [this, &expanded](const expr::Node& leaf, ListView<Index> indices) -> std::optional<Expr> {
      if (leaf.kind != expr::Node::Kind::Load) return std::nullopt;
      const int producer = definitions_[leaf.source].site;
      if (producer < 0 || !sites_[producer].is_inlined) return std::nullopt;
      const Expr load = program_.load(leaf.source, indices);
      if (const auto known = expanded.find(load); known != expanded.end()) return known->second;
      Rewriter rewriter(algebra_);
      const Expr body = rewriter.bind(indices).on_leaf(expansion_rule(expanded))(
          sites_[producer].stage->nest.stores[0].value);
      return expanded[load] = body;
    };
  }

  Program& program_;
  const Machine& machine_;
  Algebra& algebra_;
  std::vector<Site> sites_;
  std::vector<Definition> definitions_;
  int reductions_ = 0;
};

}  // namespace

void inline_maps(Program& program, const Machine& machine) { Inliner(program, machine).run(); }

}  // namespace toposc::tensor
