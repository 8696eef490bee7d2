#include <algorithm>

#include "autodiff/derivative.h"
#include "autodiff/rules.h"
#include "graph/algebra.h"
#include "graph/scan.h"

namespace toposc::lang {
namespace {

// Adds outputs to the Scan, which leaves its other results as they were, and gives their stacks.
Values stack_carries(Value loop) {
  Builder& builder = loop.builder();
  auto& forward = std::get<primitive::Scan>(builder.graph().nodes[loop.id()].primitive);
  const auto body = std::make_shared<Graph>(*forward.body);
  forward.body = body;
  const int carries = forward.carries;
  const int64_t length = forward.length;
  Values stacks;
  for (int carry = 0; carry < carries; ++carry) {
    const NodeId node = body->variables[carry].node;
    std::vector<Output>& outputs = body->outputs;
    const auto index =
        std::ranges::find(outputs.begin() + carries, outputs.end(), node, &Output::node) - outputs.begin();
    if (index == std::ssize(outputs)) outputs.push_back({.node = node});
    const Type& type = body->type_of(node);
    stacks.push_back(builder.add(primitive::Result{static_cast<int>(index)}, {loop},
                                 {type.dtype, joined({length}, type.shape)}));
  }
  return stacks;
}

// The backward loop carries the cotangents of the forward loop's float carries, and running sums for the
// operands that it saw whole. It stacks the cotangents of the sequences.
class BackwardScan {
 public:
  BackwardScan(Value loop, Values cotangents, const std::vector<bool>& wanted)
      : builder_(loop.builder()), sequences_(stack_carries(loop)), cotangents_(std::move(cotangents)) {
    const Node& node = builder_.graph().nodes[loop.id()];
    forward_ = *node.as<primitive::Scan>();
    for (const NodeId id : node.inputs) operands_.push_back(builder_.value(id));
    cotangents_.resize(forward_.body->outputs.size());
    for (int i = 0; i < std::ssize(operands_); ++i) {
      if (is_sequence(i)) sequences_.push_back(operands_[i]);
      if (is_carry(i) ? is_float(operands_[i].dtype()) : wanted[i]) active_.push_back(i);
    }
    for (size_t i = forward_.carries; i < cotangents_.size(); ++i) {
      if (cotangents_[i]) sequences_.push_back(cotangents_[i]);
    }
  }

  Values run() const {
    Values first;
    for (const int i : active_) {
      if (is_sequence(i)) continue;
      first.push_back(is_carry(i) && cotangents_[i] ? cotangents_[i] : builder_.zeros(operands_[i].type()));
    }
    const ScanValues last = scan(
        builder_, forward_.length, first, sequences_,
        [&](const Values& carries, const Values& slices) { return iterate(carries, slices); }, true);
    Values cotangents(operands_.size());
    auto carry = last.carries.begin();
    auto stack = last.outputs.begin();
    for (const int i : active_) cotangents[i] = is_sequence(i) ? *stack++ : *carry++;
    return cotangents;
  }

 private:
  bool is_carry(int operand) const { return operand < forward_.carries; }
  bool is_sequence(int operand) const {
    return !is_carry(operand) && operand < forward_.carries + forward_.sequences;
  }

  ScanValues iterate(const Values& carries, const Values& slices) const {
    Values arguments;
    auto slice = slices.begin();
    // Aliased, so that one whole operand's cotangent does not run on into another that it was made from.
    for (int i = 0; i < std::ssize(operands_); ++i) {
      arguments.push_back(is_carry(i) || is_sequence(i) ? *slice++ : alias(operands_[i]));
    }
    Values seeds(cotangents_.size());
    Values xs;
    for (const int i : active_) {
      if (is_carry(i)) seeds[i] = carries[xs.size()];
      xs.push_back(arguments[i]);
    }
    for (size_t i = forward_.carries; i < seeds.size(); ++i) {
      if (cotangents_[i]) seeds[i] = *slice++;
    }
    const Values found = pull_back(inline_body(builder_, *forward_.body, arguments), seeds, xs);
    ScanValues next;
    for (size_t k = 0; k < xs.size(); ++k) {
      Value cotangent = found[k] ? found[k] : builder_.zeros(xs[k].type());
      if (!is_carry(active_[k]) && !is_sequence(active_[k]))
        cotangent = carries[next.carries.size()] + cotangent;
      (is_sequence(active_[k]) ? next.outputs : next.carries).push_back(cotangent);
    }
    return next;
  }

  Builder& builder_;
  Values sequences_;  // The stacked carries, the forward loop's sequences, and its stacks' cotangents.
  Values cotangents_;
  primitive::Scan forward_;
  Values operands_;
  std::vector<int> active_;  // The operands whose cotangents are computed.
};

}  // namespace

Values scan_cotangents(Value loop, const Values& cotangents, const std::vector<bool>& wanted) {
  return BackwardScan(loop, cotangents, wanted).run();
}

}  // namespace toposc::lang
