#include "stablehlo/save.h"

#include "io/file.h"
#include "io/tensor_file.h"
#include "stablehlo/export.h"

namespace toposc::stablehlo {

std::filesystem::path arguments_path(std::filesystem::path module) {
  return module.replace_extension(".args.safetensors");
}

bool save(const std::filesystem::path& path, const Graph& graph,
          const std::function<std::optional<Tensor>(int)>& values) {
  const auto weight = [&](int index) {
    const std::optional<Tensor> value = values(index);
    if (!value) fail("no value for '", graph.variables[index].name, "'");
    return *value;
  };
  AtomicFile file(path);
  write_module(graph, weight, [&](std::string_view text) { file.write(text); });
  std::vector<NamedTensor> arguments;
  for (const int index : arguments_of(graph)) {
    if (const std::optional<Tensor> value = values(index))
      arguments.push_back({graph.variables[index].name, *value});
  }
  const bool has_arguments = !arguments.empty() && file.is_file();
  if (has_arguments) save_safetensors(arguments_path(path), arguments);
  file.commit();
  return has_arguments;
}

}  // namespace toposc::stablehlo
