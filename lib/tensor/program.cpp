#include "tensor/program.h"

#include <algorithm>

#include "base/lists.h"

namespace toposc::tensor {

ValueId Program::add_value(Value value) {
  value.whole_bytes = value.type.bytes();
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size()) - 1;
}

ValueId Program::add_temporary(Type type, ValueId model) {
  return add_value(
      {.type = std::move(type), .node = values[model].node, .is_gradient = values[model].is_gradient});
}

Expr Program::load(ValueId value, ListView<Index> indices) {
  return algebra.load(value, values[value].type.dtype, indices);
}

Nest Program::map_to(ValueId target, Expr body) {
  const Shape& shape = values[target].type.shape;
  Nest nest = {.stores = {{target, algebra.variables(shape), body}}};
  nest.axes.reserve(shape.size());
  for (const int64_t extent : shape) nest.axes.push_back({extent});
  return nest;
}

void Program::add_sources(Expr root, std::vector<ValueId>& sources) const {
  const auto id = static_cast<size_t>(root);
  if (id >= source_ranges_.size()) source_ranges_.resize(id + 1, {-1, -1});
  auto& [first, end] = source_ranges_[id];
  if (first < 0) {
    first = static_cast<int>(sources_.size());
    for (const Expr part : algebra.walk({&root, 1})) {
      if (algebra[part].kind == expr::Node::Kind::Load) sources_.push_back(algebra[part].source);
    }
    end = static_cast<int>(sources_.size());
  }
  sources.insert(sources.end(), sources_.begin() + first, sources_.begin() + end);
}

Effects Program::effects(const Nest& nest) const {
  Effects effects;
  effects.reads.reserve(16);
  effects.writes.reserve(nest.stores.size());
  for (const expr::Reduction& reduction : nest.reductions) add_sources(reduction.body, effects.reads);
  for (const expr::Store& store : nest.stores) {
    effects.writes.push_back(store.target);
    add_sources(store.value, effects.reads);
    if (store.condition) add_sources(*store.condition, effects.reads);
    if (std::ranges::none_of(store.indices, [&](Index index) { return algebra[index].has_lookup; })) continue;
    for (const Expr part : algebra.walk({}, store.indices)) add_sources(part, effects.reads);
  }
  sort_unique(effects.reads);
  sort_unique(effects.writes);
  return effects;
}

Effects Program::effects(const Statement& statement) const {
  if (const Stage* stage = statement.stage()) return effects(stage->nest);
  Effects all;
  for (const Statement& inner : statement.repeat()->body) {
    const Effects part = effects(inner);
    append(all.reads, part.reads);
    append(all.writes, part.writes);
  }
  sort_unique(all.reads);
  sort_unique(all.writes);
  return all;
}

void for_each_stage(Block& block, const std::function<void(Stage&)>& visit) {
  for (Statement& statement : block) {
    if (Stage* stage = statement.stage()) {
      visit(*stage);
    } else {
      for_each_stage(statement.repeat()->body, visit);
    }
  }
}

void for_each_block(Block& block, const std::function<void(Block&)>& visit) {
  for (Statement& statement : block) {
    if (Repeat* repeat = statement.repeat()) for_each_block(repeat->body, visit);
  }
  visit(block);
}

void remove_dead_stores(Program& program) {
  std::vector<Stage*> stages;
  std::vector<int> readers(program.values.size());
  const auto count_reads = [&](const Stage& stage, int change) {
    if (stage.nest.stores.empty()) return;
    for (const ValueId value : program.effects(stage.nest).reads) readers[value] += change;
  };
  for_each_stage(program.body, [&](Stage& stage) {
    stages.push_back(&stage);
    count_reads(stage, 1);
  });
  const auto is_dead = [&](const expr::Store& store) {
    return program.values[store.target].space == Space::Arena && readers[store.target] == 0;
  };
  for (auto stage = stages.rbegin(); stage != stages.rend(); ++stage) {
    std::vector<expr::Store>& stores = (*stage)->nest.stores;
    if (std::ranges::none_of(stores, is_dead)) continue;
    const Stage before = **stage;
    std::erase_if(stores, is_dead);
    count_reads(before, -1);
    count_reads(**stage, 1);
  }
  for_each_block(program.body, [](Block& block) {
    std::erase_if(block, [](const Statement& statement) {
      return statement.stage() != nullptr ? statement.stage()->nest.stores.empty()
                                          : statement.repeat()->body.empty();
    });
  });
}

namespace {

void print_block(std::ostream& out, const Program& program, const Block& block) {
  for (const Statement& statement : block) {
    if (const Repeat* repeat = statement.repeat()) {
      out << "repeat " << repeat->count << " on " << repeat->workers << " {\n";
      print_block(out, program, repeat->body);
      out << "}\n";
      continue;
    }
    const Nest& nest = statement.stage()->nest;
    for (const expr::Store& store : nest.stores) {
      const Value& value = program.values[store.target];
      out << "# t" << store.target << ": " << value.type << ' ' << printable(program.nodes[value.node].name)
          << '\n';
    }
    out << nest.to_string(program.algebra);
  }
}

}  // namespace

std::string to_string(const Program& program) {
  std::ostringstream out;
  print_block(out, program, program.body);
  return std::move(out).str();
}

}  // namespace toposc::tensor
