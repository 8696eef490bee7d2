#include "report/nodes.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "report/format.h"

namespace toposc::report {
namespace {

std::string source_of(const std::string& file, int line, int column) {
  return line > 0 ? cat(file, ":", line, ":", column) : file;
}

std::string label_of(const Origin& origin) {
  const std::string& name = origin.name.empty() ? origin.op : origin.name;
  if (origin.phase == Phase::Forward) return name;
  return cat(origin.phase == Phase::Backward ? "grad(" : "update(", name, ")");
}

std::optional<Scalar> scalar_value(const Graph& graph, NodeId id) {
  const auto* constant = graph.nodes[graph.resolve(id)].as<primitive::Constant>();
  if (constant == nullptr || !constant->value.shape().empty()) return std::nullopt;
  return constant->value.at(0);
}

// Reads a file from front to back, so that many places on one long line cost one pass.
class SourceCursor {
 public:
  explicit SourceCursor(const SourceFile* file = nullptr) : file_(file) {}

  std::string excerpt_at(const Location& location) {
    constexpr size_t kLongest = 100;
    if (location.file.get() != file_) *this = SourceCursor(location.file.get());
    const std::string_view text = file_->text;
    while (at_ < text.size() && std::pair(line_, column_) < std::pair(location.line, location.column)) {
      if (text[at_] == '\n') std::tie(line_, column_) = std::pair(line_ + 1, 0);
      at_ = next_character(text, at_);
      ++column_;
    }
    // A line of its own is shown from its start, which holds the node's name.
    size_t start = at_;
    if (column_ <= kLongest / 2) start = at_ == 0 ? 0 : text.rfind('\n', at_ - 1) + 1;
    std::string_view rest = text.substr(start, 8 * kLongest);
    rest = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(std::min(rest.size(), rest.find_first_not_of(" \t")));
    return elide(rest, kLongest);
  }

 private:
  const SourceFile* file_;
  size_t at_ = 0;
  int line_ = 1;
  int column_ = 1;
};

class Gatherer {
 public:
  explicit Gatherer(const Graph& graph) : graph_(graph), of_origin_(graph.origins.size(), kNone) {}

  NamedNodes run(const Plan& plan) && {
    const std::vector<bool> live = live_nodes(graph_);
    for (NodeId id = 0; id < std::ssize(live); ++id) {
      if (!live[id]) continue;
      const int index = owner(id);
      nodes_[index].type = graph_.type_of(id);
    }
    link(live);
    std::vector<int> of_plan;
    for (const Provenance& node : plan.nodes) {
      of_plan.push_back(node.origin >= 0 ? node_of(node.origin) : add_unwritten(node));
    }
    describe_named_values();
    add_excerpts();
    return {std::move(nodes_), std::move(of_plan)};
  }

 private:
  int node_of(int origin_index) {
    int& index = of_origin_[origin_index];
    if (index != kNone) return index;
    const Origin& origin = graph_.origins[origin_index];
    const Location& at = origin.location;
    index = static_cast<int>(nodes_.size());
    nodes_.push_back({origin.name, label_of(origin), origin.op});
    if (at.file) nodes_.back().source = source_of(at.file->path, at.line, at.column);
    return index;
  }

  int owner(NodeId id) { return node_of(graph_.nodes[id].origin); }

  int add_unwritten(const Provenance& node) {
    nodes_.push_back({node.name, node.name, node.op, source_of(node.file, node.line, node.column)});
    return static_cast<int>(nodes_.size()) - 1;
  }

  void link(const std::vector<bool>& live) {
    // A named op's operands come first, so that they keep the order in which they were written.
    std::vector<std::vector<NodeId>> reads(nodes_.size());
    for (const bool named : {true, false}) {
      for (NodeId id = 0; id < std::ssize(live); ++id) {
        if (!live[id] || (named && graph_.origin_of(id).node != id)) continue;
        const std::span<const NodeId> inputs = named ? graph_.nodes[id].inputs : graph_.dependencies(id);
        std::ranges::copy_if(inputs, std::back_inserter(reads[owner(id)]), [&](NodeId i) { return live[i]; });
      }
    }
    std::vector<int> last_reader(nodes_.size(), kNone);
    for (int reader = 0; reader < std::ssize(reads); ++reader) {
      for (const NodeId id : reads[reader]) {
        const int input = owner(id);
        if (input == reader || std::exchange(last_reader[input], reader) == reader) continue;
        nodes_[reader].inputs.push_back(input);
        ++nodes_[input].consumers;
      }
    }
    for (const Output& output : graph_.outputs) nodes_[owner(output.node)].output = true;
    for (const Variable& variable : graph_.variables) {
      if (!live[variable.node]) continue;
      Node& node = nodes_[owner(variable.node)];
      node.role = variable.role;
      if (variable.next != kNoNode) node.next = owner(variable.next);
    }
  }

  void describe_named_values() {
    for (int origin = 0; origin < std::ssize(of_origin_); ++origin) {
      const NodeId id = graph_.origins[origin].node;
      if (of_origin_[origin] == kNone || id == kNoNode) continue;
      Node& node = nodes_[of_origin_[origin]];
      node.type = graph_.type_of(id);
      node.value = scalar_value(graph_, id);
      for (const NodeId operand : graph_.nodes[id].inputs) {
        const std::optional<Scalar> number = scalar_value(graph_, operand);
        if (number && graph_.nodes[operand].origin == origin) node.numbers.push_back(*number);
      }
    }
  }

  void add_excerpts() {
    std::vector<std::tuple<const SourceFile*, int, int, int>> places;
    for (int origin = 0; origin < std::ssize(of_origin_); ++origin) {
      const Location& at = graph_.origins[origin].location;
      if (of_origin_[origin] != kNone && at.file && at.line > 0) {
        places.emplace_back(at.file.get(), at.line, at.column, origin);
      }
    }
    std::sort(places.begin(), places.end());
    SourceCursor cursor;
    for (const auto& [file, line, column, origin] : places) {
      nodes_[of_origin_[origin]].excerpt = cursor.excerpt_at(graph_.origins[origin].location);
    }
  }

  const Graph& graph_;
  std::vector<int> of_origin_;
  std::vector<Node> nodes_;
};

}  // namespace

NamedNodes gather_nodes(const Graph& graph, const Plan& plan) { return Gatherer(graph).run(plan); }

}  // namespace toposc::report
