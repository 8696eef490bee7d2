#include "onnx/import.h"

#include "io/file.h"
#include "onnx/simplify.h"
#include "onnx/translator.h"
#include "onnx/writer.h"

namespace toposc::onnx {

Imported import_model(const std::filesystem::path& path, const ImportOptions& options) {
  const Model model = read_model(path);
  try {
    Draft draft;
    const std::vector<NamedTerm> outputs = translate(model, options.dims, draft);
    simplify(draft, outputs);
    return write_graph(draft, outputs, path.stem().string(), options.weights_file);
  } catch (const Error& error) {
    throw file_error(path, error.what());
  }
}

}  // namespace toposc::onnx
