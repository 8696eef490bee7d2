// RNN, GRU and LSTM. The usual forms are the language's ops; those with peepholes, clipping, other
// activations or sequences of several lengths are scans of a cell that is written out.
#include <algorithm>

#include "onnx/node.h"
#include "onnx/scan.h"

namespace toposc::onnx {
namespace {

enum RecurrentInput : uint8_t { kX, kW, kR, kB, kLengths, kFirstState, kPeepholes = 7 };

struct Cell {
  std::string op;
  Ints gates;  // Where each of PyTorch's gates is among ONNX's.
  Strings activations;
  size_t states = 1;
};

// One direction of a layer, with its gates in PyTorch's order.
class Direction {
 public:
  Direction(Node& node, const Cell& cell, int64_t index, bool reverse)
      : node_(node),
        cell_(cell),
        reverse_(reverse),
        batch_first_(node.flag("layout")),
        hidden_(node[kR].size(2)),
        x_(batch_first_ ? move_axis(node[kX], 0, 1) : node[kX]),
        input_weight_(reordered(pick(node[kW], 0, index))),
        hidden_weight_(reordered(pick(node[kR], 0, index))),
        activations_(cell.activations) {
    if (node.optional(kB)) {
      const Term biases = reshape(pick(node[kB], 0, index), {2, input_weight_.size(0)});
      input_bias_ = reordered(pick(biases, 0, 0));
      hidden_bias_ = reordered(pick(biases, 0, 1));
    }
    for (size_t i = 0; i < cell.states; ++i) {
      const Term given = node.optional(kFirstState + i);
      first_.push_back(given ? pick(given, batch_first_ ? 1 : 0, index) : Term());
    }
    if (node.optional(kPeepholes)) peepholes_ = pick(node[kPeepholes], 0, index);
    const Strings named = node.has("activations") ? node.get<Strings>("activations") : Strings{};
    for (size_t i = 0, at = index * activations_.size(); i < activations_.size() && at < named.size();
         ++i, ++at) {
      if (named[at] != "Sigmoid" && named[at] != "Tanh" && named[at] != "Relu")
        fail("the activation ", named[at], " is not supported");
      activations_[i] = named[at];
      activations_[i][0] = static_cast<char>(std::tolower(named[at][0]));
    }
  }

  // Every step's hidden state, and then each state's last value.
  Terms run() {
    const bool is_usual =
        activations_ == cell_.activations || (cell_.op == "rnn" && activations_[0] == "relu");
    return is_usual && !peepholes_ && !node_.has("clip") && has_one_length() ? run_named() : run_as_scan();
  }

 private:
  Term gate(Term gates, int64_t index, int64_t axis = 1) const {
    return gates ? slice(gates, axis, index * hidden_, (index + 1) * hidden_) : gates;
  }

  Term reordered(Term gates) const {
    Terms parts;
    for (const int64_t index : cell_.gates) parts.push_back(gate(gates, index, 0));
    return concat(parts, 0);
  }

  bool has_one_length() const {
    if (!node_.optional(kLengths)) return true;
    const std::optional<Tensor> lengths = node_.draft.evaluate(node_[kLengths]);
    return lengths && integers_of(*lengths) == Ints(lengths->count(), x_.size(0));
  }

  Terms run_named() {
    Terms operands{x_, input_weight_, hidden_weight_, input_bias_, hidden_bias_};
    operands.insert(operands.end(), first_.begin(), first_.end());
    Attributes attributes{{"reverse", reverse_}};
    if (cell_.op == "rnn") attributes["nonlinearity"] = activations_[0];
    if (cell_.op == "gru") attributes["reset_after"] = node_.flag("linear_before_reset");
    const Term steps = node_.draft.call(cell_.op, operands, attributes);
    const auto last = [&](const std::string& state) {
      attributes["result"] = state;
      return node_.draft.call(cell_.op, operands, attributes);
    };
    Terms results{steps, steps.size(0) > 0 ? pick(steps, 0, reverse_ ? 0 : -1) : last("hidden")};
    if (cell_.states == 2) results.push_back(last("cell"));
    return results;
  }

  Term activate(size_t index, Term x) {
    const double limit = node_.real("clip", kInfinity);
    return op(activations_[index], {limit < kInfinity ? op("clip", {x, -limit, limit}) : x});
  }

  Terms lstm_step(Term gates, Term cell) {
    // ONNX's peepholes are those of the input, output and forget gates.
    const auto opening = [&](int64_t index, int64_t peephole, Term seen) {
      return activate(
          0, peepholes_ ? gate(gates, index) + gate(peepholes_, peephole, 0) * seen : gate(gates, index));
    };
    const Term next = opening(1, 2, cell) * cell + opening(0, 0, cell) * activate(1, gate(gates, 2));
    return {opening(3, 1, next) * op(activations_[2], {next}), next};
  }

  Terms step(Term projected, const Terms& state) {
    const Term recalled = op("linear", {state[0], hidden_weight_, hidden_bias_});
    if (cell_.op == "rnn") return {activate(0, projected + recalled)};
    if (cell_.op == "lstm") return lstm_step(projected + recalled, state[1]);
    const Term reset = activate(0, gate(projected, 0) + gate(recalled, 0));
    const Term update = activate(0, gate(projected, 1) + gate(recalled, 1));
    const Term kept =
        node_.flag("linear_before_reset")
            ? reset * gate(recalled, 2)
            : op("linear", {reset * state[0], gate(hidden_weight_, 2, 0), gate(hidden_bias_, 2, 0)});
    const Term candidate = activate(1, gate(projected, 2) + kept);
    return {candidate + update * (state[0] - candidate)};
  }

  // Gives the next state and then the step's output. A sequence that has ended keeps its state, and gives
  // zeros.
  Terms step_until_ends(const Terms& state, Term projected, Term time) {
    Terms next = step(projected, state);
    next.push_back(next[0]);
    if (!node_.optional(kLengths)) return next;
    const Term running = op("greater", {along(cast(node_[kLengths], DType::I64), 0, 2), time});
    for (size_t part = 0; part < state.size(); ++part) next[part] = where(running, next[part], state[part]);
    next.back() = where(running, next.back(), 0);
    return next;
  }

  Terms run_as_scan() {
    const auto directed = [&](Term steps) { return reverse_ ? flip(steps, 0) : steps; };
    Terms first = first_;
    for (Term& part : first)
      part = part ? part : node_.draft.full({x_.size(1), hidden_}, Scalar::integer(x_.dtype(), 0));
    const Terms sequences = {directed(op("linear", {x_, input_weight_, input_bias_})),
                             directed(arange(node_.draft, x_.size(0)))};
    const Terms last = scan(first, sequences, [&](const Terms& arguments) {
      const auto slices = arguments.end() - 2;
      return step_until_ends({arguments.begin(), slices}, slices[0], slices[1]);
    });
    Terms results = {directed(last.back())};
    results.insert(results.end(), last.begin(), last.end() - 1);
    return results;
  }

  Node& node_;
  const Cell& cell_;
  bool reverse_;
  bool batch_first_;
  int64_t hidden_;
  Term x_, input_weight_, hidden_weight_, input_bias_, hidden_bias_, peepholes_;
  Terms first_;
  Strings activations_;
};

Term convert_recurrent(Node& node, const Cell& cell) {
  // The weights give the size, and none of the supported activations has a setting.
  for (const char* name : {"hidden_size", "activation_alpha", "activation_beta"}) node.ignore(name);
  if (node.flag("input_forget")) fail("'input_forget' is not supported");
  const size_t direction = node.choice("direction", {"forward", "reverse", "bidirectional"});
  std::vector<Terms> runs{Direction(node, cell, 0, direction == 1).run()};
  if (direction == 2) runs.push_back(Direction(node, cell, 1, true).run());
  const bool batch_first = node.flag("layout");
  for (size_t output = 0; output <= cell.states; ++output) {
    const int64_t axis = output == 0 ? 1 : 0;
    Terms parts;
    for (const Terms& run : runs) parts.push_back(insert_axis(run[output], axis));
    const Term joined = concat(parts, axis);
    node.give(output, batch_first ? move_axis(joined, axis + 1, 0) : joined);
  }
  return {};
}

}  // namespace

Converters recurrent_converters() {
  return {
      {"GRU", [](Node& n) { return convert_recurrent(n, {"gru", {1, 0, 2}, {"sigmoid", "tanh"}}); }},
      {"LSTM",
       [](Node& n) { return convert_recurrent(n, {"lstm", {0, 2, 3, 1}, {"sigmoid", "tanh", "tanh"}, 2}); }},
      {"RNN", [](Node& n) { return convert_recurrent(n, {"rnn", {0}, {"tanh"}}); }},
  };
}

}  // namespace toposc::onnx
