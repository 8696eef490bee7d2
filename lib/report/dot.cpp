#include <algorithm>
#include <unordered_map>

#include "report/format.h"
#include "report/render.h"

namespace toposc::report {
namespace {

// Within a record's label, where braces, bars and angle brackets are structure and entities are decoded.
std::string record_text(std::string_view text) {
  constexpr size_t kLongest = 1000;  // Graphviz refuses a string of more than 16,384 bytes.
  std::string escaped;
  for (const char c : elide(printable(text), kLongest)) {
    if (std::string_view("\\\"{}|<> ").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
    if (c == '&') escaped += "amp;";
  }
  return escaped;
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
    for (int i = 0; i < std::ssize(report.blocks); ++i) {
      if (report.blocks[i].kind != Buffer::Kind::Scratch) block_of_[report.blocks[i].node] = i;
    }
    for (const Step& step : report.steps) {
      for (const Step::Value& value : step.values) {
        if (value.block != kNone) block_of_[value.node] = value.block;
      }
    }
  }

  std::string write(DotView view) && {
    out_ << "digraph plan {\n"
            "  graph [fontname=Helvetica, fontsize=10, labeljust=l, color=\"#888888\", style=rounded];\n"
            "  node [shape=record, style=filled, fontname=Helvetica, fontsize=10];\n"
            "  edge [color=\"#666666\", arrowsize=0.7];\n";
    if (view == DotView::Written) {
      write_as_written();
    } else {
      write_as_compiled();
    }
    out_ << edges_.str() << "}\n";
    return std::move(out_).str();
  }

 private:
  static std::string written_id(int node) { return cat("n", node); }
  static std::string compiled_id(int step, int node) {
    return step == kNone ? written_id(node) : cat("s", step, "_n", node);
  }

  void write_as_written() {
    for (int index = 0; index < std::ssize(report_.nodes); ++index) {
      const Node& node = report_.nodes[index];
      if (!node.type) continue;
      write_record(written_id(index), {index, block_of_[index]});
      for (const int input : node.inputs) write_edge(written_id(input), written_id(index));
      if (node.next != kNone) write_edge(written_id(node.next), written_id(index), true);
    }
  }

  void write_as_compiled() {
    std::vector<bool> drawn(report_.nodes.size());
    for (int index = 0; index < std::ssize(report_.steps); ++index) {
      write_cluster(index);
      for (const Step::Input& input : report_.steps[index].inputs) {
        if (input.producer != kNone || drawn[input.node]) continue;
        drawn[input.node] = true;
        write_record(written_id(input.node), {input.node, input.block});
        write_loop_back(input);
      }
    }
  }

  // A block that is read before it is written carries a value from the previous step or iteration.
  void write_loop_back(const Step::Input& input) {
    const std::vector<int>& writers = report_.blocks[input.block].writers;
    if (writers.empty()) return;
    for (const Step::Value& value : report_.steps[writers.back()].values) {
      if (value.block == input.block)
        write_edge(compiled_id(writers.back(), value.node), written_id(input.node), true);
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
    for (const auto& [node, value] : members) {
      write_record(compiled_id(index, node), value);
      for (const int input : report_.nodes[node].inputs) {
        reader_of.emplace(input, node);
        if (members.contains(input)) write_edge(compiled_id(index, input), compiled_id(index, node));
      }
    }
    out_ << "  }\n";
    for (const Step::Input& input : step.inputs) {
      const auto reader = reader_of.find(input.node);
      write_edge(compiled_id(input.producer, input.node),
                 compiled_id(index, reader != reader_of.end() ? reader->second : members.begin()->first));
    }
  }

  void write_record(const std::string& id, const Step::Value& value) {
    constexpr std::array kRoleNames = {"input", "parameter", "state"};
    constexpr std::array kRoleColours = {"#1a7f37", "#0b5cad", "#8250df"};
    const Node& node = report_.nodes[value.node];
    std::vector<std::string> operands;
    for (const int input : node.inputs) operands.push_back(cat("#", input));
    for (const Scalar number : node.numbers) operands.push_back(cat(number));
    const std::string type = node.type ? cat(*node.type) : type_of(report_, value);
    out_ << "  " << id << " [label=\"{{#" << value.node << "|" << record_text(node.label) << "}|{"
         << record_text(node.role ? kRoleNames[static_cast<size_t>(*node.role)] : node.op) << "|"
         << record_text(node.value ? cat(type, " = ", *node.value) : type) << "}|{"
         << (operands.empty() ? "" : record_text("in " + join(operands)) + "|")
         << counted(node.consumers, "consumer") << "}|" << (node.output ? "output, " : "")
         << place_of(value.block) << "}\", fillcolor=\""
         << (value.block == kNone ? "white" : colours_[value.block]) << "\"";
    if (node.role || node.output) {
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

  // Edges follow all clusters, since naming a node inside one would pull it in.
  void write_edge(const std::string& from, const std::string& to, bool loops_back = false) {
    edges_ << "  " << from << " -> " << to << (loops_back ? " [style=dashed, constraint=false];\n" : ";\n");
  }

  const Report& report_;
  std::vector<std::string_view> colours_;
  std::vector<int> block_of_;
  std::ostringstream out_;
  std::ostringstream edges_;
};

}  // namespace

std::string dot(const Report& report, DotView view) { return DotWriter(report).write(view); }

}  // namespace toposc::report
