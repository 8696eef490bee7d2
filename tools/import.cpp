#include "onnx/import.h"

#include <iostream>

#include "commands.h"
#include "io/file.h"
#include "model_arguments.h"

namespace toposc {
namespace {

class ImportCommand : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.positional("MODEL", model_, "An ONNX file");
    arguments.option("-o,--output", "FILE", store(output_),
                     "The graph file; its weights go beside it. Default: the model's name with .json");
    declare_dims(arguments, dims_);
  }

  void run() override {
    if (output_.empty()) output_ = std::filesystem::path(model_).replace_extension(".json");
    if (output_.extension() != ".json") fail_usage("expected -o to name a .json file, found ", output_);
    const std::filesystem::path weights = std::filesystem::path(output_).replace_extension(".safetensors");
    const onnx::Imported imported =
        onnx::import_model(model_, {dims_, weights.filename().string(), /*names_sizes=*/true});
    // The graph appears last, so that it never names weights that are not there.
    AtomicFile graph(output_);
    graph.write(imported.graph);
    std::vector<NamedTensor> tensors;
    tensors.reserve(imported.weights.size());
    for (const TensorFile::Entry& weight : imported.weights) tensors.push_back({weight.name, weight.load()});
    if (!tensors.empty()) save_safetensors(weights, tensors);
    graph.commit();
    int64_t bytes = 0;
    for (const NamedTensor& weight : tensors) bytes += weight.tensor.type().bytes();
    std::cerr << printable(output_.string()) << ": "
              << (imported.weights.empty()
                      ? "no weights"
                      : cat(format_bytes(bytes), " of weights in ", printable(weights.string())))
              << '\n';
  }

 private:
  std::filesystem::path model_;
  std::filesystem::path output_;
  Dims dims_;
};

}  // namespace

std::unique_ptr<Command> make_import_command() { return std::make_unique<ImportCommand>(); }

}  // namespace toposc
