#include <algorithm>
#include <unordered_map>
#include <utility>

#include "report/markup.h"
#include "report/render.h"

namespace toposc::report {
namespace {

// Graphviz expands backslash sequences even in a table's cells.
std::string cell_text(std::string_view text) {
  constexpr size_t kLongest = 400;  // It also refuses a token of more than 16,384 bytes.
  std::string escaped;
  for (const char c : escape_html(elide(printable(text), kLongest))) escaped.append(c == '\\' ? 2 : 1, c);
  return escaped;
}

// Records are tables, since Graphviz loses edges between neighbours of shape=record.
std::string record_row(const std::string& left, const std::string& right) {
  if (left.empty() || right.empty())
    return cat("<tr><td colspan='2'>", cell_text(left + right), "</td></tr>");
  return cat("<tr><td>", cell_text(left), "</td><td>", cell_text(right), "</td></tr>");
}

// A colour for each block. Arena blocks whose bytes overlap take the colour of the largest among them.
std::vector<std::string_view> colours_of(const Report& report) {
  constexpr std::array<std::string_view, 10> kPalette = {"#c6dbf7", "#fbd9b5", "#c9e9c4", "#e3d0f3",
                                                         "#f9c9cf", "#bfe9e6", "#f3eeb0", "#ddd0c0",
                                                         "#f7d0ea", "#d3dba8"};
  std::vector<std::pair<int64_t, int>> by_size;
  for (int i = 0; i < std::ssize(report.blocks); ++i) {
    if (report.blocks[i].space == Space::Arena) by_size.emplace_back(-report.blocks[i].bytes, i);
  }
  std::sort(by_size.begin(), by_size.end());
  std::vector<std::string_view> colours(report.blocks.size(), "#e8e8e8");
  std::map<int64_t, int> regions;  // The blocks that gave their colour, by where they end.
  for (const auto& [size, i] : by_size) {
    const Block& block = report.blocks[i];
    const auto next = regions.upper_bound(block.offset);
    if (next != regions.end() && report.blocks[next->second].offset < block.offset + block.bytes) {
      colours[i] = colours[next->second];
    } else {
      colours[i] = kPalette[regions.size() % kPalette.size()];
      regions.emplace(block.offset + block.bytes, i);
    }
  }
  return colours;
}

class DotWriter {
 public:
  explicit DotWriter(const Report& report)
      : report_(report), colours_(colours_of(report)), block_of_(report.nodes.size(), kNone) {
    // A node may be stored several times over. Its home is outside the arena if it has one there, else its
    // last.
    const auto consider = [&](int node, int block) {
      if (block == kNone || report.blocks[block].is_flag) return;
      if (block_of_[node] == kNone || report.blocks[block_of_[node]].space == Space::Arena)
        block_of_[node] = block;
    };
    for (const Step& step : report.steps) {
      for (const Step::Input& input : step.inputs) {
        if (input.producer == kNone) consider(input.node, input.block);
      }
      for (const Step::Value& value : step.values) consider(value.node, value.block);
    }
  }

  std::string write(DotView view) && {
    out_ << "digraph plan {\n"
            "  graph [fontname=Helvetica, fontsize=10, labeljust=l, color=\"#888888\", style=rounded];\n"
            "  node [shape=box, style=filled, margin=0, fontname=Helvetica, fontsize=10];\n"
            "  edge [color=\"#666666\", arrowsize=0.7];\n";
    if (view == DotView::Written) {
      write_as_written();
    } else {
      write_as_compiled();
    }
    write_edges();
    out_ << "}\n";
    return std::move(out_).str();
  }

 private:
  struct Record {
    int position = 0;
    int node = 0;
    bool has_edge = false;
  };
  // One that loops back is laid out as a forward edge, which keeps the graph free of cycles.
  struct Edge {
    std::string from;
    std::string to;
    bool loops_back = false;
  };

  static std::string written_id(int node) { return cat("n", node); }
  static std::string compiled_id(int step, int node) { return cat("s", step, "_n", node); }
  static std::string source_id(const Step::Input& input) {
    return input.producer == kNone ? cat("b", input.block) : compiled_id(input.producer, input.node);
  }

  void write_as_written() {
    for (int index = 0; index < std::ssize(report_.nodes); ++index) {
      const Node& node = report_.nodes[index];
      if (!node.in_graph) continue;
      write_record(written_id(index), {index, block_of_[index]}, node.type ? cat(*node.type) : "",
                   node.output);
      for (const int input : node.inputs) add_edge(written_id(input), written_id(index));
    }
    for (int index = 0; index < std::ssize(report_.nodes); ++index) {
      if (report_.nodes[index].next != kNone)
        add_loop(written_id(report_.nodes[index].next), written_id(index));
    }
  }

  void write_as_compiled() {
    std::vector<bool> drawn(report_.blocks.size());
    for (int index = 0; index < std::ssize(report_.steps); ++index) {
      write_cluster(index);
      for (const Step::Input& input : report_.steps[index].inputs) {
        if (input.producer != kNone || drawn[input.block]) continue;
        drawn[input.block] = true;
        write_compiled_record(source_id(input), {input.node, input.block});
        write_loop_back(input);
      }
    }
  }

  // A block that is read before it is written carries a value from the previous step or iteration.
  void write_loop_back(const Step::Input& input) {
    const std::vector<int>& writers = report_.blocks[input.block].writers;
    if (writers.empty()) return;
    for (const Step::Value& value : report_.steps[writers.back()].values) {
      if (value.block == input.block) add_loop(compiled_id(writers.back(), value.node), source_id(input));
    }
  }

  void write_cluster(int index) {
    const Step& step = report_.steps[index];
    out_ << "  subgraph cluster_" << index << " {\n  label=\"step " << index
         << (step.repeats > 1 ? cat(", ", counted(step.repeats, "time")) : "")
         << (step.recomputed ? ", recomputed" : "") << "\";\n";
    std::map<int, Step::Value> members;
    for (const Step::Value& value : step.values) members.emplace(value.node, value);
    std::unordered_map<int, int> reader_of;
    for (const auto& [id, value] : members) {
      const Node& node = report_.nodes[id];
      write_compiled_record(compiled_id(index, id), value);
      if (members.contains(node.next)) add_edge(compiled_id(index, node.next), compiled_id(index, id));
      for (const int input : node.inputs) {
        reader_of.emplace(input, id);
        if (members.contains(input) && !report_.nodes[input].role)
          add_edge(compiled_id(index, input), compiled_id(index, id));
      }
    }
    out_ << "  }\n";
    for (const Step::Input& input : step.inputs) {
      const auto reader = reader_of.find(input.node);
      add_edge(source_id(input), compiled_id(index, reader != reader_of.end() ? reader->second : step.node));
    }
  }

  void write_compiled_record(const std::string& id, const Step::Value& value) {
    write_record(id, value, type_of(report_, value),
                 value.block != kNone && report_.blocks[value.block].space == Space::Output);
  }

  void write_record(const std::string& id, const Step::Value& value, const std::string& type, bool output) {
    constexpr std::array kRoleNames = {"input", "parameter", "state"};
    constexpr std::array kRoleColours = {"#1a7f37", "#0b5cad", "#8250df"};
    const Node& node = report_.nodes[value.node];
    records_.emplace(id, Record{static_cast<int>(records_.size()), value.node});
    std::vector<std::string> operands;
    for (const int input : node.inputs) operands.push_back(cat("#", input));
    for (const Scalar number : node.numbers) operands.push_back(cat(number));
    out_ << "  " << id
         << " [label=<<table border='0' cellspacing='0' cellpadding='3' rows='*' columns='*' color='#999999'>"
         << record_row(cat("#", value.node), node.label)
         << record_row(node.role ? kRoleNames[static_cast<size_t>(*node.role)] : node.op,
                       node.value ? cat(type, " = ", *node.value) : type)
         << record_row(operands.empty() ? "" : "in " + join(operands), counted(node.consumers, "consumer"))
         << record_row(place_of(value.block), "") << "</table>>, fillcolor=\""
         << (value.block == kNone ? "white" : colours_[value.block]) << "\"";
    if (node.role || output) {
      out_ << ", penwidth=2.5, color=\""
           << (node.role ? kRoleColours[static_cast<size_t>(*node.role)] : "#cf222e") << "\"";
    }
    out_ << "];\n";
  }

  std::string place_of(int index) const {
    if (index == kNone) return "not stored";
    const Block& block = report_.blocks[index];
    return cat(kSpaceNames[static_cast<size_t>(block.space)], "+", block.offset, ", ",
               format_bytes(block.bytes));
  }

  void add_edge(const std::string& from, const std::string& to) { edges_.push_back({from, to}); }
  void add_loop(const std::string& from, const std::string& to) { edges_.push_back({to, from, true}); }

  // Graphviz takes minutes over many long edges, so in a large graph each starts from a tag with its source's
  // id instead. Edges follow all clusters, since naming a node inside one would pull it in.
  void write_edges() {
    constexpr size_t kLargeGraph = 200;
    constexpr int kLongEdge = 60;
    const bool is_large = records_.size() > kLargeGraph;
    out_ << (is_large ? "  graph [nslimit=1, mclimit=0.1, splines=line];\n" : "  graph [newrank=true];\n");
    for (size_t i = 0; i < edges_.size(); ++i) {
      const Edge& edge = edges_[i];
      Record& from = records_.at(edge.from);
      const bool is_long = records_.at(edge.to).position - from.position > kLongEdge;
      const bool is_tagged = std::exchange(from.has_edge, true) && is_large && is_long;
      if (is_tagged) out_ << "  t" << i << " [shape=plain, style=solid, label=\"#" << from.node << "\"];\n";
      out_ << "  " << (is_tagged ? cat("t", i) : edge.from) << " -> " << edge.to
           << (edge.loops_back ? " [dir=back, style=dashed];\n" : ";\n");
    }
  }

  const Report& report_;
  std::vector<std::string_view> colours_;
  std::vector<int> block_of_;
  std::ostringstream out_;
  std::unordered_map<std::string, Record> records_;
  std::vector<Edge> edges_;
};

}  // namespace

std::string dot(const Report& report, DotView view) { return DotWriter(report).write(view); }

}  // namespace toposc::report
