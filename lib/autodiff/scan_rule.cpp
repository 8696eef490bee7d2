// The derivative of a Scan is a loop in the other direction, whose body recomputes the forward body from
// that iteration's carries and pulls the cotangents back through it.
#include <algorithm>

#include "autodiff/derivative.h"
#include "autodiff/rules.h"
#include "graph/algebra.h"
#include "graph/scan.h"

namespace toposc::lang {
namespace {

// The body's contractions that are cheaper to keep than to recompute: as many as fit in a few times the
// size of the carries, which are kept anyway. An LSTM's gates do, and a transformer layer's scores don't.
std::vector<NodeId> contractions_to_keep(const primitive::Scan& loop) {
  const Graph& body = *loop.body;
  int64_t room = 0;
  for (int carry = 0; carry < loop.carries; ++carry)
    room += 4 * body.type_of(body.variables[carry].node).count();
  const std::vector<bool> live = live_nodes(body);
  std::vector<NodeId> kept;
  for (NodeId id = 0; id < std::ssize(body.nodes); ++id) {
    const Node& node = body.nodes[id];
    if (!live[id] || node.as<primitive::Contract>() == nullptr || node.type.count() > room) continue;
    room -= node.type.count();
    kept.push_back(id);
  }
  return kept;
}

// Makes the body's nodes outputs of the Scan, which leaves its other results as they were.
Values stacks_of(Value loop, const std::vector<NodeId>& nodes) {
  Builder& builder = loop.builder();
  auto& forward = std::get<primitive::Scan>(builder.graph().nodes[loop.id()].primitive);
  const auto body = std::make_shared<Graph>(*forward.body);
  forward.body = body;
  const int carries = forward.carries;
  const int64_t length = forward.length;
  std::vector<Output>& outputs = body->outputs;
  Values stacks;
  for (const NodeId node : nodes) {
    const auto index =
        std::ranges::find(outputs.begin() + carries, outputs.end(), node, &Output::node) - outputs.begin();
    if (index == std::ssize(outputs)) outputs.push_back({.node = node});
    const Type& type = body->type_of(node);
    stacks.push_back(builder.add(primitive::Result{static_cast<int>(index)}, {loop},
                                 {type.dtype, joined({length}, type.shape)}));
  }
  return stacks;
}

// Has the derivative of `computed`, which need not be computed, because `kept` has its value.
Value recalled(Value computed, Value kept) {
  static const Op kRecalled{.name = "recalled",
                            .operands = {{"computed"}, {"kept"}},
                            .expand = [](Call& call) { return call[1]; },
                            .derivative = [](const Call&, Value cotangent) { return Values{cotangent}; }};
  return computed.builder().call(kRecalled, {computed, kept});
}

// Whether the sum of this over the iterations is better made by one contraction of its stacked operands
// after the loop, as a weight's gradient is. A view may be far larger than what it shows.
bool is_deferrable(Value term) {
  const Graph& graph = term.builder().graph();
  const Node& node = graph.nodes[term.id()];
  return node.as<primitive::Contract>() != nullptr && std::ranges::none_of(node.inputs, [&](NodeId id) {
           return graph.nodes[id].as<primitive::View>() != nullptr;
         });
}

Value contract_stacks(Value term, Value left, Value right) {
  const primitive::Contract labels = *term.builder().graph().nodes[term.id()].as<primitive::Contract>();
  constexpr int kIteration = -1;
  return contract(left, joined({kIteration}, labels.left), right, joined({kIteration}, labels.right),
                  axes_between(0, term.rank()), labels.skips_zeros);
}

// The backward loop carries the cotangents of the forward loop's float carries, and running sums for the
// operands that it saw whole. It stacks the cotangents of the sequences.
class BackwardScan {
 public:
  BackwardScan(Value loop, Values cotangents, const std::vector<bool>& wanted)
      : builder_(loop.builder()),
        forward_(*builder_.graph().nodes[loop.id()].as<primitive::Scan>()),
        kept_(contractions_to_keep(forward_)),
        cotangents_(std::move(cotangents)) {
    for (const NodeId id : builder_.graph().nodes[loop.id()].inputs) operands_.push_back(builder_.value(id));
    cotangents_.resize(forward_.body->outputs.size());
    std::vector<NodeId> stacked = kept_;
    for (int i = 0; i < forward_.carries; ++i) stacked.push_back(forward_.body->variables[i].node);
    sequences_ = stacks_of(loop, stacked);
    for (int i = 0; i < std::ssize(operands_); ++i) {
      if (is_sequence(i)) sequences_.push_back(operands_[i]);
      if (is_carry(i) ? is_float(operands_[i].dtype()) : wanted[i]) active_.push_back({.operand = i});
    }
    for (size_t i = forward_.carries; i < cotangents_.size(); ++i) {
      if (cotangents_[i]) sequences_.push_back(cotangents_[i]);
    }
  }

  Values run() {
    Values first;
    for (Active& active : active_) {
      const int i = active.operand;
      if (is_sequence(i)) continue;
      active.carry = first.size();
      first.push_back(is_carry(i) && cotangents_[i] ? cotangents_[i] : builder_.zeros(operands_[i].type()));
    }
    const ScanValues last = scan(
        builder_, forward_.length, first, sequences_,
        [&](const Values& carries, const Values& slices) { return iterate(carries, slices); }, true);
    Values cotangents(operands_.size());
    for (const auto& [operand, carry, stacks, deferred] : active_) {
      if (deferred) {
        cotangents[operand] = contract_stacks(deferred, last.outputs[stacks[0]], last.outputs[stacks[1]]);
      } else {
        cotangents[operand] = is_sequence(operand) ? last.outputs[stacks[0]] : last.carries[carry];
      }
    }
    return cotangents;
  }

 private:
  // An operand whose cotangent is wanted, and where the backward loop has it.
  struct Active {
    int operand = 0;
    size_t carry = 0;
    std::vector<size_t> stacks;
    Value deferred;
  };

  bool is_carry(int operand) const { return operand < forward_.carries; }
  bool is_sequence(int operand) const {
    return !is_carry(operand) && operand < forward_.carries + forward_.sequences;
  }

  // One iteration's cotangent for each active operand.
  Values pull_back_body(const Values& carries, const Values& slices) const {
    auto slice = slices.begin() + std::ssize(kept_);
    Values arguments;
    // Aliased, so that one whole operand's cotangent does not run on into another that it was made from.
    for (int i = 0; i < std::ssize(operands_); ++i)
      arguments.push_back(is_carry(i) || is_sequence(i) ? *slice++ : alias(operands_[i]));
    Values seeds(cotangents_.size());
    Values xs;
    for (const Active& active : active_) {
      if (is_carry(active.operand)) seeds[active.operand] = carries[active.carry];
      xs.push_back(arguments[active.operand]);
    }
    for (size_t i = forward_.carries; i < seeds.size(); ++i) {
      if (cotangents_[i]) seeds[i] = *slice++;
    }
    const Values outputs = inline_body(builder_, *forward_.body, arguments, [&](NodeId original, Value copy) {
      const auto kept = std::ranges::lower_bound(kept_, original);
      return kept != kept_.end() && *kept == original ? recalled(copy, slices[kept - kept_.begin()]) : copy;
    });
    return pull_back(outputs, seeds, xs);
  }

  ScanValues iterate(const Values& carries, const Values& slices) {
    const Values found = pull_back_body(carries, slices);
    ScanValues next{.carries = carries};
    std::unordered_map<NodeId, size_t> stack_of;
    const auto stacked = [&](NodeId id) {
      const auto [place, is_new] = stack_of.try_emplace(id, next.outputs.size());
      if (is_new) next.outputs.push_back(builder_.value(id));
      return place->second;
    };
    for (size_t k = 0; k < active_.size(); ++k) {
      Active& active = active_[k];
      Type type = operands_[active.operand].type();
      if (is_sequence(active.operand)) type.shape.erase(type.shape.begin());
      const Value cotangent = found[k] ? found[k] : builder_.zeros(type);
      if (is_carry(active.operand)) {
        next.carries[active.carry] = cotangent;
      } else if (is_sequence(active.operand)) {
        active.stacks = {stacked(cotangent.id())};
      } else if (is_deferrable(cotangent)) {
        active.deferred = cotangent;
        for (const NodeId factor : builder_.graph().nodes[cotangent.id()].inputs)
          active.stacks.push_back(stacked(factor));
      } else {
        next.carries[active.carry] = carries[active.carry] + cotangent;
      }
    }
    return next;
  }

  Builder& builder_;
  primitive::Scan forward_;
  std::vector<NodeId> kept_;
  Values cotangents_;  // Of the forward loop's results.
  Values operands_;
  Values sequences_;  // The stacks of `kept_` and of the carries, the sequences, and the stacks' cotangents.
  std::vector<Active> active_;
};

}  // namespace

Values scan_cotangents(Value loop, const Values& cotangents, const std::vector<bool>& wanted) {
  return BackwardScan(loop, cotangents, wanted).run();
}

}  // namespace toposc::lang
