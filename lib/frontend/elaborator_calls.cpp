// The elaborator's function calls: plain, repeated and scanned.
#include <algorithm>

#include "frontend/elaborator.h"
#include "graph/algebra.h"
#include "graph/scan.h"

namespace toposc::frontend {
namespace {

std::string_view result_name(const Expression& result) { return *result.json->as<std::string>(); }

struct ScanSettings {
  ScanSettings(const Sizes& sizes, const Expression& scan) {
    const auto size_at = [&](std::string_view key) {
      const Json* json = scan.json->find(key);
      return json != nullptr ? std::optional(sizes.size(*json)) : std::nullopt;
    };
    length = size_at("length");
    carries = size_at("carries").value_or(1);
    sequences = size_at("sequences").value_or(length ? 0 : 1);
    axis = size_at("axis").value_or(0);
    if (const Json* json = scan.json->find("reverse")) reverse = sizes.document().boolean(*json);
    const int64_t results = std::ssize(scan.function->results);
    if (carries > std::ssize(scan.operands) - sequences || carries > results) {
      fail("expected operands for ", carries, " carries and ", sequences,
           " sequences, and a result for each carry; found ", scan.operands.size(), " operands and ", results,
           " results");
    }
    if (sequences == 0 && !length) fail("a scan over no sequence needs a 'length'");
  }

  int axis_of(Value sequence) const {
    if (axis >= sequence.rank()) fail("expected a sequence with an axis ", axis, ", found ", sequence.type());
    return static_cast<int>(axis);
  }

  std::optional<int64_t> length;
  int64_t carries = 0;
  int64_t sequences = 0;
  int64_t axis = 0;
  bool reverse = false;
};

}  // namespace

Value Elaborator::tensor_of(const Operand& operand) {
  if (!operand.value && !operand.number) fail("expected a value, found null");
  return operand.number ? builder_.scalar(operand.number->cast(DType::F32)) : operand.value;
}

Elaborator::Operands Elaborator::invoke(const Frame& caller, const Expression& expression,
                                        const std::string& name, const std::string& shown_name,
                                        Operands arguments) {
  const Block& function = *expression.function;
  const TextPosition position = expression.json->position;
  if (name.size() > kMaxNameBytes)
    document_.fail_at(position, cat("a call's whole name may have at most ", kMaxNameBytes, " bytes"));
  Dims dims;
  for (const std::string& dim : function.dims)
    dims[dim] = caller.sizes.integer(*expression.json->find("dims")->find(dim));
  const Sizes sizes(document_, std::move(dims), &file_sizes_);
  Frame frame{function, sizes, name + ".", shown_name, std::move(arguments)};
  try {
    return expand_block(frame);
  } catch (const Error& error) {
    throw Error(cat(error.what(), "\nnote: '", name, "' calls ", function.name, " on line ", position.line),
                error.location);
  }
}

// With "repeat", each call's results replace the first operands of the next.
Value Elaborator::call(const Frame& frame, const Expression& expression, const std::string& name,
                       const std::string& shown_name, Operands operands) {
  const Block& function = *expression.function;
  const TextPosition position = expression.json->position;
  const Json* repeat = expression.json->find("repeat");
  if (repeat == nullptr) {
    operands = invoke(frame, expression, name, shown_name, std::move(operands));
  } else if (function.results.size() > operands.size()) {
    document_.fail_at(repeat->position,
                      cat("a repeated function needs an operand for each result; ", function.name, " has ",
                          operands.size(), " for ", function.results.size()));
  } else {
    for (int64_t i = 0, count = frame.sizes.size(*repeat); i < count; ++i) {
      const int64_t before = expanded_;
      const std::string each = cat(name, ".", i);
      std::ranges::copy(invoke(frame, expression, each, i + 1 == count ? shown_name : each, operands),
                        operands.begin());
      const int64_t to_come = std::min(count - 1 - i, kMaxExpandedNodes) * (expanded_ - before);
      check_expanded_size(document_, expanded_ + to_come, repeat->position);
    }
    for (size_t i = 0; i < function.results.size(); ++i) {
      const std::string result = cat(name, ".", result_name(function.results[i]));
      if (operands[i].value && !find(result)) bind(result, operands[i].value, position);
    }
  }
  if (operands[0].value) return operands[0].value;
  return within({shown_name, "const", document_.locate(position)}, [&] { return tensor_of(operands[0]); });
}

// Of a body's names, only its variables mean anything outside it.
void Elaborator::hide_names_from(size_t first) {
  for (const std::string* inner : std::span(bound_).subspan(first)) {
    const Value value = find(*inner);
    if (value && builder_.variable_of(value) == nullptr) names_[*inner] = kNoNode;
  }
}

Value Elaborator::scan(const Frame& frame, const Expression& expression, const std::string& name,
                       const Operands& operands) {
  const ScanSettings settings(frame.sizes, expression);
  Values carries;
  Values sequences;
  for (int64_t i = 0; i < settings.carries + settings.sequences; ++i) {
    const Value value = tensor_of(operands[i]);
    if (i < settings.carries) carries.push_back(value);
    if (i >= settings.carries) sequences.push_back(lang::move_axis(value, settings.axis_of(value), 0));
  }
  const auto body = [&](const Values& carried, const Values& slices) {
    Operands arguments = operands;
    std::ranges::copy(lang::joined(carried, slices), arguments.begin());
    lang::ScanValues step;
    for (const Operand& result : invoke(frame, expression, name, "", arguments)) {
      (step.carries.size() < carries.size() ? step.carries : step.outputs).push_back(tensor_of(result));
    }
    return step;
  };
  const size_t first_bound = bound_.size();
  const int64_t length = settings.length ? *settings.length : sequences[0].size(0);
  lang::ScanValues last = lang::scan(builder_, length, carries, sequences, body, settings.reverse);
  hide_names_from(first_bound);

  for (Value& stack : last.outputs) stack = lang::move_axis(stack, 0, settings.axis_of(stack));
  const Values results = lang::joined(last.carries, last.outputs);
  for (size_t i = 0; i < results.size(); ++i) {
    bind(cat(name, i < carries.size() ? ".last." : ".", result_name(expression.function->results[i])),
         results[i], expression.json->position);
  }
  return last.outputs.empty() ? last.carries[0] : last.outputs[0];
}

}  // namespace toposc::frontend
