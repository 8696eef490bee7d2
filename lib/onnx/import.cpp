#include "onnx/import.h"

#include <algorithm>

#include "io/file.h"
#include "onnx/named_sizes.h"
#include "onnx/simplify.h"
#include "onnx/translator.h"
#include "onnx/writer.h"

namespace toposc::onnx {
namespace {

// Trying a few sizes cannot show that a branch or a loop does the same at all of them.
bool has_control_flow(const Model& model) {
  const auto branches = [](const GraphDef& graph) {
    return std::ranges::any_of(graph.nodes, [](const NodeDef& node) {
      return node.op == "If" || node.op == "Loop" || node.op == "Scan";
    });
  };
  return branches(model.graph) ||
         std::ranges::any_of(model.functions, [&](const auto& entry) { return branches(entry.second.body); });
}

bool has_same_weights(const Imported& a, const Imported& b) {
  return std::ranges::equal(a.weights, b.weights, [](const NamedTensor& x, const NamedTensor& y) {
    return x.tensor.data() == y.tensor.data() || std::ranges::equal(x.tensor.bytes(), y.tensor.bytes());
  });
}

}  // namespace

Imported import_model(const std::filesystem::path& path, const ImportOptions& options) {
  const Model model = read_model(path);
  const auto import_at = [&](const Sizes& dims) {
    Draft draft;
    const std::vector<NamedTerm> outputs = translate(model, dims, draft);
    simplify(draft, outputs);
    return write_graph(draft, outputs, path.stem().string(), options.weights_file);
  };
  Imported imported;
  try {
    imported = import_at(options.dims);
  } catch (const Error& error) {
    throw file_error(path, error.what());
  }
  if (!options.names_sizes || options.dims.empty() || has_control_flow(model)) return imported;
  imported.graph =
      with_named_sizes(imported.graph, options.dims, [&](const Sizes& dims) -> std::optional<std::string> {
        try {
          const Imported other = import_at(dims);
          return has_same_weights(other, imported) ? std::optional(other.graph) : std::nullopt;
        } catch (const Error&) {
          return std::nullopt;
        }
      });
  return imported;
}

}  // namespace toposc::onnx
