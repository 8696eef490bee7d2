// One layer and one direction each, with PyTorch's weights and order of gates.
#include "graph/scan.h"
#include "ops/family.h"

namespace toposc::lang {
namespace {

enum RecurrentOperand : uint8_t {
  kInput,
  kInputWeight,
  kHiddenWeight,
  kInputBias,
  kHiddenBias,
  kFirstHidden,
  kFirstCell
};

// What one step gets from outside the loop. The hidden bias is added there too, or else repeated for every
// step and sample. Its gradient is then summed after the loop, whose samples stay independent of one another.
struct StepInputs {
  Value projected;
  Value hidden_bias;  // Only where a reset gate scales it.
};

// Gives the next state, which begins with the hidden one.
using Cell = Values (*)(const Call& call, const Values& state, const StepInputs& step);

Value affine_map(Value x, Value weight, Value bias = {}) {
  return call(x.builder(), "linear", {x, weight, bias});
}

Value sum_of_present(Value a, Value b) {
  if (a && b) return a + b;
  return a ? a : b;
}

Value gate_of(const Call& call, Value gates, int index, int axis = 1) {
  const int64_t width = call[kHiddenWeight].size(1);
  return slice(gates, axis, index * width, width);
}

Values rnn_cell(const Call& call, const Values& state, const StepInputs& step) {
  return {apply_op(call.text("nonlinearity"), step.projected + affine_map(state[0], call[kHiddenWeight]))};
}

Values lstm_cell(const Call& call, const Values& state, const StepInputs& step) {
  const Value gates = step.projected + affine_map(state[0], call[kHiddenWeight]);
  const auto opening = [&](int index) { return apply_op("sigmoid", gate_of(call, gates, index)); };
  const Value cell = opening(1) * state[1] + opening(0) * tanh(gate_of(call, gates, 2));
  return {opening(3) * tanh(cell), cell};
}

Values gru_cell(const Call& call, const Values& state, const StepInputs& step) {
  const Value hidden = state[0];
  const Value recalled = sum_of_present(affine_map(hidden, call[kHiddenWeight]), step.hidden_bias);
  const auto opening = [&](int index) {
    return apply_op("sigmoid", gate_of(call, step.projected, index) + gate_of(call, recalled, index));
  };
  const Value reset = opening(0);
  const Value kept = call.flag("reset_after")
                         ? reset * gate_of(call, recalled, 2)
                         : affine_map(reset * hidden, gate_of(call, call[kHiddenWeight], 2, 0));
  const Value candidate = tanh(gate_of(call, step.projected, 2) + kept);
  return {candidate + opening(1) * (hidden - candidate)};
}

// StepInputs for all steps.
Values step_sequences(const Call& call, Value x) {
  if (!call[kHiddenBias] || !call.has("reset_after") || !call.flag("reset_after"))
    return {affine_map(x, call[kInputWeight], sum_of_present(call[kInputBias], call[kHiddenBias]))};
  const Value projected = affine_map(x, call[kInputWeight], call[kInputBias]);
  return {projected, broadcast_to(call[kHiddenBias], projected.shape())};
}

Value run_recurrence(const Call& call, int gates, int states, Cell cell) {
  if (call[kInput].rank() != 3 || call[kHiddenWeight].rank() != 2) {
    fail("expected 'x' to have three axes and 'weight_hh' two, found ", to_string(call[kInput].shape()),
         " and ", to_string(call[kHiddenWeight].shape()));
  }
  const Axes time_first = call.flag("batch_first") ? Axes{1, 0, 2} : Axes{0, 1, 2};
  const Value x = transpose(call[kInput], time_first);
  const int64_t width = call[kHiddenWeight].size(1);
  expect_shape(call[kInputWeight], "weight_ih", {gates * width, x.size(2)});
  expect_shape(call[kHiddenWeight], "weight_hh", {gates * width, width});
  expect_shape(call[kInputBias], "bias_ih", {gates * width});
  expect_shape(call[kHiddenBias], "bias_hh", {gates * width});
  const Type state_type{x.dtype(), {x.size(1), width}};
  Values first;
  for (int i = 0; i < states; ++i) {
    const Value given = call[kFirstHidden + i];
    expect_shape(given, i == 0 ? "h0" : "c0", state_type.shape);
    first.push_back(given ? given : call.builder().zeros(state_type));
  }
  const auto step = [&](const Values& state, const Values& slices) {
    const Values next = cell(call, state, {slices[0], slices.size() > 1 ? slices[1] : Value()});
    return ScanValues{next, {next[0]}};
  };
  const ScanValues last =
      scan(call.builder(), x.size(0), first, step_sequences(call, x), step, call.flag("reverse"));
  const std::string& result = call.text("result");
  return result == "output" ? transpose(last.outputs[0], time_first)
                            : last.carries[result == "hidden" ? 0 : 1];
}

}  // namespace

OpFamily recurrent_ops() {
  const std::vector<OperandSpec> operands = {{"x"},
                                             {"weight_ih"},
                                             {"weight_hh"},
                                             optional_operand("bias_ih"),
                                             optional_operand("bias_hh"),
                                             optional_operand("h0")};
  const std::vector<AttributeSpec> layout = {with_default("batch_first", false),
                                             with_default("reverse", false)};
  const AttributeSpec result = one_of("result", {"output", "hidden"});
  return {"Recurrent layers",
          {
              {"rnn",
               "One layer of PyTorch's `RNN` over `x` `[time, batch, in]`, from `h0` `[batch, hidden]` or "
               "zeros. `result` is every "
               "step's hidden state, or only the last.",
               operands, joined(layout, {result, one_of("nonlinearity", {"tanh", "relu"})}), Domain::Floats,
               [](Call& call) { return run_recurrence(call, 1, 1, rnn_cell); }},
              {"lstm",
               "As `rnn`, with the gates input, forget, cell and output stacked in the weights. `result` may "
               "also be the last cell state.",
               joined(operands, {optional_operand("c0")}),
               joined(layout, {one_of("result", {"output", "hidden", "cell"})}), Domain::Floats,
               [](Call& call) { return run_recurrence(call, 4, 2, lstm_cell); }},
              {"gru",
               "As `rnn`, with the gates reset, update and new. Without `reset_after`, the reset gate acts "
               "before the hidden weights, as in ONNX.",
               operands, joined(layout, {result, with_default("reset_after", true)}), Domain::Floats,
               [](Call& call) { return run_recurrence(call, 3, 1, gru_cell); }},
          }};
}

}  // namespace toposc::lang
