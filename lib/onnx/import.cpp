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

bool has_same_weights(const Written& a, const Written& b) {
  return std::ranges::equal(a.weights, b.weights, [](const NamedTensor& x, const NamedTensor& y) {
    return x.tensor.data() == y.tensor.data() || std::ranges::equal(x.tensor.bytes(), y.tensor.bytes());
  });
}

// A mapped tensor is not held, so that its pages are resident only while it is in use.
std::function<Tensor()> loader_of(const Model& model, const Tensor& tensor) {
  const auto found = model.mappings.find(tensor.data());
  if (found == model.mappings.end()) return [tensor] { return tensor; };
  return [bytes = found->second, type = tensor.type()] { return bytes.tensor(type, 0, ""); };
}

}  // namespace

Imported import_model(const std::filesystem::path& path, const ImportOptions& options) {
  const Model model = read_model(path);
  const auto import_at = [&](const Sizes& dims, Loops loops) {
    Draft draft;
    const std::vector<NamedTerm> outputs = translate(model, dims, loops, draft);
    simplify(draft, outputs);
    return write_graph(draft, outputs, path.stem().string(), options.weights_file);
  };
  const auto try_import = [&](const Sizes& dims, Loops loops) -> std::optional<Written> {
    try {
      return import_at(dims, loops);
    } catch (const Error&) {
      return std::nullopt;
    }
  };
  Written written;
  try {
    written = import_at(options.dims, Loops::Kept);
  } catch (const Error& error) {
    // What a loop computes may be needed as a constant, which only unrolling gives.
    const auto unrolled = has_control_flow(model) ? try_import(options.dims, Loops::Unrolled) : std::nullopt;
    if (!unrolled) throw file_error(path, error.what());
    written = *unrolled;
  }
  Imported imported{written.graph};
  for (const NamedTensor& weight : written.weights)
    imported.weights.push_back({weight.name, loader_of(model, weight.tensor)});
  if (!options.names_sizes || options.dims.empty() || has_control_flow(model)) return imported;
  imported.graph = with_named_sizes(written.graph, options.dims, [&](const Sizes& dims) {
    const std::optional<Written> other = try_import(dims, Loops::Kept);
    return other && has_same_weights(*other, written) ? std::optional(other->graph) : std::nullopt;
  });
  return imported;
}

}  // namespace toposc::onnx
