#include "report/nodes.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "report/format.h"

namespace toposc::report {
namespace {

std::string label_of(const Origin& origin) {
  constexpr std::array kPrefixes = {"", "grad:", "update:"};
  return kPrefixes[static_cast<size_t>(origin.phase)] + (origin.name.empty() ? origin.op : origin.name);
}

std::optional<Scalar> scalar_value(const Graph& graph, NodeId id) {
  const auto* constant = graph.nodes[graph.resolve(id)].as<primitive::Constant>();
  if (constant == nullptr || !constant->value.shape().empty()) return std::nullopt;
  return constant->value.at(0);
}

// Reads a file from front to back, so that many places on one long line cost one pass.
class SourceCursor {
 public:
  explicit SourceCursor(const SourceFile* file) : file_(file) {}

  const SourceFile* file() const { return file_; }

  std::string excerpt_at(int line, int column) {
    constexpr size_t kLongest = 100;
    const std::string_view text = file_->text;
    while (at_ < text.size() && std::pair(line_, column_) < std::pair(line, column)) {
      if (text[at_] == '\n') std::tie(line_, column_) = std::pair(line_ + 1, 0);
      at_ = next_character(text, at_);
      ++column_;
    }
    // A place near a line's start is shown with that start, which holds the node's name.
    size_t start = at_;
    if (column_ <= kLongest / 4) start = at_ == 0 ? 0 : text.rfind('\n', at_ - 1) + 1;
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
      nodes_[index].in_graph = true;
    }
    link(live);
    std::vector<int> of_plan;
    of_plan.reserve(plan.nodes.size());
    for (const Provenance& node : plan.nodes) of_plan.push_back(node_of(node));
    describe_named_values();
    add_excerpts();
    return {std::move(nodes_), std::move(of_plan), std::move(of_variable_)};
  }

 private:
  int add(Node node, const Location& at) {
    if (at.file) node.source = at.line > 0 ? cat(at.file->path, ":", at.line, ":", at.column) : at.file->path;
    const auto index = static_cast<int>(nodes_.size());
    if (at.file && at.line > 0) places_.emplace_back(at.file.get(), at.line, at.column, index);
    nodes_.push_back(std::move(node));
    return index;
  }

  int node_of(int origin_index) {
    const Origin& origin = graph_.origins[origin_index];
    int& index = of_origin_[origin_index];
    if (index == kNone) index = add({origin.name, label_of(origin), origin.op}, origin.location);
    return index;
  }

  // A node in a scan's body has the scan's origin, but a name of its own.
  int node_of(const Provenance& node) {
    if (node.origin == kNone) return add({node.name, node.name, node.op}, {});
    const Origin& origin = graph_.origins.at(node.origin);
    if (origin.name.empty() || node.name == label_of(origin)) return node_of(node.origin);
    return add({origin.name, node.name, node.op}, {origin.location.file, node.line, node.column});
  }

  // A variable has a node to itself even if it was made on another's behalf, as an optimiser's state is.
  int owner(NodeId id) {
    const auto* source = graph_.nodes[id].as<primitive::Source>();
    if (source == nullptr) return node_of(graph_.nodes[id].origin);
    const std::string& name = graph_.variables[source->variable].name;
    const Origin& origin = graph_.origin_of(id);
    const auto [entry, added] = of_variable_.try_emplace(name);
    if (added) {
      entry->second = origin.node == id
                          ? node_of(graph_.nodes[id].origin)
                          : add({name, name, "state", "", "", graph_.type_of(id)}, origin.location);
    }
    return entry->second;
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
    std::sort(places_.begin(), places_.end());
    SourceCursor cursor(nullptr);
    for (const auto& [file, line, column, node] : places_) {
      if (file != cursor.file()) cursor = SourceCursor(file);
      nodes_[node].excerpt = cursor.excerpt_at(line, column);
    }
  }

  const Graph& graph_;
  std::vector<int> of_origin_;
  std::map<std::string, int> of_variable_;
  std::vector<Node> nodes_;
  std::vector<std::tuple<const SourceFile*, int, int, int>> places_;  // With line, column and node.
};

}  // namespace

NamedNodes gather_nodes(const Graph& graph, const Plan& plan) { return Gatherer(graph).run(plan); }

}  // namespace toposc::report
