// Changes the table's calls at random. Whatever the call, an op either refuses it with an Error or expands
// to primitives that can be run and differentiated. The first round also goes through the compiler.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <random>

#include "autodiff/derivative.h"
#include "table.h"

namespace toposc::testing {
namespace {

class Mutator {
 public:
  void mutate(TableCall& call, Model& model) {
    const std::vector<lang::AttributeSpec>& specs = lang::find_op(call.op)->attributes;
    if (below(2) == 0 && !specs.empty()) {
      const lang::AttributeSpec& spec = specs[below(specs.size())];
      call.attributes[std::string(spec.name)] = any_attribute(spec);
    } else if (below(4) == 0) {
      resize_everywhere(call, model);
    } else if (!call.operands.empty()) {
      lang::Operand& operand = call.operands[below(call.operands.size())];
      operand =
          operand.value && below(8) != 0 ? model.input(cat(changed(operand.value.type()))) : lang::Operand(1);
    }
  }

 private:
  size_t below(size_t bound) { return random_() % bound; }
  DType any_dtype() { return static_cast<DType>(below(kDTypeCount)); }

  int64_t any_integer() {
    constexpr std::array kExtremes = {std::numeric_limits<int64_t>::min(),
                                      std::numeric_limits<int64_t>::max(), kMaxElements, -kMaxElements};
    return below(8) == 0 ? kExtremes[below(kExtremes.size())] : static_cast<int64_t>(below(9)) - 3;
  }

  double any_real() {
    return below(8) == 0 ? std::numeric_limits<double>::quiet_NaN() : static_cast<double>(any_integer()) / 2;
  }

  lang::Attribute any_attribute(const lang::AttributeSpec& spec) {
    if (!spec.choices.empty()) return std::string(spec.choices[below(spec.choices.size())]);
    if (spec.kind == lang::AttributeKind::Bool) return below(2) == 0;
    if (spec.kind == lang::AttributeKind::DType) return any_dtype();
    if (spec.kind == lang::AttributeKind::Float || spec.kind == lang::AttributeKind::Floats)
      return any_real();
    if (spec.kind == lang::AttributeKind::String) {
      std::string equation(below(8), ' ');
      std::ranges::generate(equation, [&] { return std::string_view("iijk.,")[below(6)]; });
      return below(2) == 0 ? equation : equation + "->i";
    }
    if (spec.kind != lang::AttributeKind::Ints || below(2) == 0) return any_integer();
    lang::Ints list(below(5));
    std::ranges::generate(list, [&] { return any_integer(); });
    return list;
  }

  Type changed(Type type) {
    Shape& shape = type.shape;
    const size_t change = below(shape.empty() ? 2 : 5);
    if (change == 0) type.dtype = any_dtype();
    if (change == 1) shape.insert(shape.begin(), static_cast<int64_t>(below(3)));
    if (change == 2) shape.resize(below(shape.size()));
    if (change > 2) shape[below(shape.size())] = static_cast<int64_t>(below(4));
    return type;
  }

  // Makes one size 0 or 1 in all the operands, which often leaves the call right.
  void resize_everywhere(TableCall& call, Model& model) {
    const auto from = static_cast<int64_t>(2 + below(4));
    const auto to = static_cast<int64_t>(below(2));
    for (lang::Operand& operand : call.operands) {
      if (!operand.value) continue;
      Type type = operand.value.type();
      std::ranges::replace(type.shape, from, to);
      operand = model.input(cat(type));
    }
  }

  std::mt19937_64 random_{1};
};

bool is_small(const Graph& graph) {
  return std::ranges::all_of(graph.nodes, [](const Node& node) {
    return node.type.count() < 10'000 &&
           std::ranges::all_of(node.type.shape, [](int64_t size) { return size < 10'000; });
  });
}

// Whether the op accepted the call.
bool survives(const TableCall& call, Model& model, bool compiles) {
  try {
    const lang::Value y = model.op(call.op, call.operands, call.attributes);
    if (!is_small(model.graph)) return true;
    model.builder.output("y", y);
    for (const lang::Operand& x : call.operands) {
      if (!x.value || !is_float(x.value.dtype()) || !is_float(y.dtype())) continue;
      const lang::Value gradient = vjp(y, x.value, model.input(cat(y.type())));
      if (is_small(model.graph)) model.builder.output(cat("gradient", model.graph.outputs.size()), gradient);
    }
    const Results wanted = model.run(Device::Reference);
    if (compiles) CHECK_NOTHROW(CHECK(mismatch(model.run(device_under_test()), wanted, 1e-3, 1e-4) == ""));
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

TEST_CASE("a changed call is refused or runs") {
  constexpr int kRounds = 8;
  Mutator mutator;
  int accepted = 0;
  for (int round = 0; round < kRounds; ++round) {
    for (Row& row : table_rows()) {
      INFO(row.place(), ", round ", round);
      Model model;
      TableCall call = row.prepare(model);
      for (int change = 0; change <= round % 2; ++change) mutator.mutate(call, model);
      CHECK_NOTHROW(accepted += survives(call, model, round == 0) ? 1 : 0);
    }
  }
  CHECK(accepted > std::ssize(table_rows()));
}

}  // namespace toposc::testing
