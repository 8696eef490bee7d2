#include "model_arguments.h"

#include <algorithm>

#include "base/cpu_target.h"
#include "base/suggest.h"

namespace toposc {
namespace {

constexpr int kMaxThreads = 1024;

void parse_device(const std::string& text, ModelOptions& options) {
  const size_t colon = text.find(':');
  const std::string name = text.substr(0, colon);
  const auto* found = std::ranges::find(kDeviceNames, name);
  if (found == kDeviceNames.end())
    fail("unknown device '", name, "'", hint_among(name, {kDeviceNames.begin(), kDeviceNames.end()}));
  options.compile.device = static_cast<Device>(found - kDeviceNames.begin());
  options.device_is_given = true;
  if (colon == std::string::npos) return;
  if (options.compile.device != Device::Vulkan) fail("only vulkan takes a number, found '", text, "'");
  options.compile.device_index = static_cast<int>(parse_integer(text.substr(colon + 1), 0, INT32_MAX));
}

DType parse_precision(const std::string& text) {
  const std::optional<DType> dtype = parse_dtype(text);
  if (!dtype || widened(*dtype) != DType::F32) fail("expected f32, f16 or bf16, found '", text, "'");
  return *dtype;
}

void parse_dim(const std::string& text, Dims& dims) {
  const size_t equals = text.rfind('=');
  if (equals == std::string::npos || equals == 0) fail("expected NAME=N, found '", text, "'");
  dims[text.substr(0, equals)] = parse_integer(text.substr(equals + 1), 0);
}

// Turns an option's text into the JSON of its key, given what earlier uses of the option made.
std::string setting_json(std::string_view schema, const std::string& text, const std::string& earlier) {
  if (schema == "number") return json_real(parse_real(text));
  if (schema == "count") return cat(parse_integer(text, 0));
  if (schema == "strings")
    return cat(earlier.empty() ? "[" : earlier.substr(0, earlier.size() - 1) + ",", json_string(text), "]");
  if (schema != "pair") return json_string(text);
  const size_t comma = text.find(',');
  if (comma == std::string::npos) fail("expected two numbers, as in 0.9,0.999, found '", text, "'");
  return cat("[", json_real(parse_real(text.substr(0, comma))), ",",
             json_real(parse_real(text.substr(comma + 1))), "]");
}

void declare_setting(Arguments& arguments, const TrainKey& key, TrainOverrides& overrides) {
  static const std::map<std::string_view, std::string> kValueNames = {
      {"number", "X"}, {"count", "N"}, {"pair", "X,Y"}, {"optimizer", "KIND"}, {"schedule", "KIND"}};
  const std::string name(key.name);
  std::string option = "--" + name;
  std::ranges::replace(option, '_', '-');
  const std::string help(key.doc.substr(0, key.doc.size() - 1));
  if (key.schema == "boolean")
    return arguments.flag(option, [&overrides, name] { overrides[name] = "true"; }, help);
  const auto handle = [&overrides, &key, name](const std::string& text) {
    overrides[name] = setting_json(key.schema, text, overrides[name]);
    TrainConfig trial;
    apply_overrides(trial, {{name, overrides[name]}});
  };
  arguments.repeatable(option, kValueNames.contains(key.schema) ? kValueNames.at(key.schema) : "NAME", handle,
                       help);
}

}  // namespace

void declare_dims(Arguments& arguments, Dims& dims) {
  arguments.repeatable(
      "--dim", "NAME=N", [&](const std::string& text) { parse_dim(text, dims); }, "Set a named size");
}

void declare_model_options(Arguments& arguments, ModelOptions& options) {
  CompileOptions& compile = options.compile;
  arguments.section("Model");
  declare_dims(arguments, options.graph.dims);
  arguments.repeatable("--weights", "FILE", append_to(options.weights),
                       "Load parameters from here instead of the model's own file");
  arguments.option("--seed", "N", store_integer(options.seed, 0),
                   "Seed initialisers, random nodes and shuffling (default 0)");
  arguments.option(
      "--precision", "DTYPE",
      [&](const std::string& text) { options.graph.precision = parse_precision(text); },
      "f32 (the default), f16 or bf16: what the operands of products are rounded to");
  arguments.suggest("--precision", std::array{"f32", "f16", "bf16"});
  arguments.section("Compiling");
  arguments.option(
      "--device", "DEVICE", [&](const std::string& text) { parse_device(text, options); },
      "cpu (the default), vulkan[:N] or reference");
  arguments.suggest("--device", kDeviceNames);
  arguments.option(
      "--budget", "SIZE", [&](const std::string& text) { compile.budget_bytes = parse_size(text); },
      "Fit the plan into this much memory: 64MiB, 1.5GB, 4096");
  arguments.option("--threads", "N", store_integer(compile.threads, 1, kMaxThreads),
                   "Default: as many as this process may use");
  arguments.option("--target", "NAME", store(compile.target),
                   "Compile for another processor or GPU, such as x86-64-v3 or vulkan1.3");
  arguments.suggest("--target", cpu_target_names());
  arguments.flag(
      "--no-cache", [&] { compile.use_cache = false; },
      "Neither read nor write the cache of compiled kernels");
  arguments.option("--dump-ir", "DIR", store(compile.dump_folder), "Write each level of IR into this folder");
}

void declare_model(Arguments& arguments, ModelOptions& options) {
  arguments.positional("MODEL", options.path, "A graph file, an .onnx file or a built .plan");
  declare_model_options(arguments, options);
}

void declare_nodes(Arguments& arguments, ModelOptions& options) {
  arguments.repeatable("--node", "NAME", append_to(options.graph.nodes),
                       "Compute this named value instead of the graph's outputs");
}

void declare_inputs(Arguments& arguments, std::vector<std::string>& specifications) {
  arguments.repeatable("--input", "[NAME=]FILE", append_to(specifications),
                       "An input's .npy file, or a .safetensors or .npz file of inputs");
}

void declare_train_settings(Arguments& arguments, ModelOptions& options, bool with_length) {
  arguments.section("Training");
  arguments.flag(
      "--distributed",
      [&] {
        options.graph.distributed = true;
        options.graph.purpose = Purpose::Training;
      },
      "Under mpirun, each rank takes one batch of every step");
  for (const TrainKey& key : train_keys()) {
    if (with_length || (key.name != "epochs" && key.name != "steps"))
      declare_setting(arguments, key, options.graph.train);
  }
  arguments.suggest("--optimizer", Optimizer::kNames);
  arguments.suggest("--schedule", LrSchedule::kNames);
  if (with_length) arguments.at_most_one_of({"--epochs", "--steps"});
}

void declare_step_choice(Arguments& arguments, ModelOptions& options) {
  arguments.section("Model");
  declare_nodes(arguments, options);
  arguments.flag(
      "--train", [&] { options.graph.purpose = Purpose::Training; },
      "Take the whole training step instead of the outputs");
  arguments.at_most_one_of({"--node", "--train"});
  declare_train_settings(arguments, options, /*with_length=*/false);
  arguments.at_most_one_of({"--node", "--distributed"});
}

void check_not_read(const std::filesystem::path& destination, const ModelOptions& options,
                    const std::vector<std::string>& inputs) {
  std::vector<std::filesystem::path> sources = {options.path};
  for (const std::string& input : inputs)
    sources.insert(sources.end(), {input, input.substr(input.find('=') + 1)});
  for (const std::filesystem::path& source : sources) {
    if (std::error_code ignored; std::filesystem::equivalent(source, destination, ignored)) {
      fail_usage("writing ", destination.string(), " would replace a file that this command reads");
    }
  }
}

}  // namespace toposc
