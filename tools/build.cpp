#include <algorithm>
#include <iostream>

#include "base/suggest.h"
#include "commands.h"
#include "io/file.h"
#include "model_arguments.h"
#include "object/object.h"
#include "stablehlo/save.h"

namespace toposc {
namespace {

// What --emit can name.
struct Product {
  std::string_view name;
  std::string_view extension;
  // Refuses what it cannot make before any work is done, and settles the options that it fixes.
  void (*prepare)(ModelOptions& options, const std::filesystem::path& output);
  // Gives a few words on what it wrote.
  std::string (*save)(Model& model, const std::filesystem::path& output);
};

void prepare_file(ModelOptions& /*options*/, const std::filesystem::path& output) { check_writable(output); }

std::string save_plan(Model& model, const std::filesystem::path& output) {
  model.save(output);
  return cat("runs in ", format_bytes(model.plan().total_bytes()));
}

void prepare_object(ModelOptions& options, const std::filesystem::path& output) {
  if (options.compile.device != Device::Cpu || options.compile.threads > 1 || options.graph.distributed)
    fail_usage("an object runs on one thread of a CPU; for more, build a plan and use the runtime library");
  if (options.graph.distributed) fail_usage("an object cannot be distributed");
  options.device_is_given = true;
  object::check_destination(output);
}

std::string save_object(Model& model, const std::filesystem::path& output) {
  const Plan plan = model.save_object(output);
  return cat("runs on ", plan.target, " in ", format_bytes(plan.total_bytes()), ", of which its arena is ",
             format_bytes(object::arena_bytes(plan)), "; see ", object::header_path(output).string());
}

void prepare_stablehlo(ModelOptions& options, const std::filesystem::path& output) {
  if (options.graph.distributed) fail_usage("a distributed step cannot be exported to StableHLO");
  if (options.compile.budget_bytes > 0)
    fail_usage("StableHLO has no plan of its memory, so it takes no --budget");
  for (const std::filesystem::path& weights : options.weights) {
    check_not_read(stablehlo::arguments_path(output), {.path = weights}, {});
  }
  check_writable(output);
}

std::string save_stablehlo(Model& model, const std::filesystem::path& output) {
  model.check_weights();
  const bool has_arguments =
      stablehlo::save(output, model.graph(), [&](int variable) { return model.value_of(variable); });
  return has_arguments ? cat("its arguments start from ", stablehlo::arguments_path(output).string())
                       : "written";
}

constexpr std::array kProducts = {Product{"plan", ".plan", prepare_file, save_plan},
                                  Product{"obj", ".o", prepare_object, save_object},
                                  Product{"stablehlo", ".mlir", prepare_stablehlo, save_stablehlo}};

std::vector<std::string> product_names() {
  std::vector<std::string> names;
  for (const Product& product : kProducts) names.emplace_back(product.name);
  return names;
}

class BuildCommand : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.option("-o,--output", "FILE", store(output_),
                     "Default: the model's name with .plan, .o or .mlir");
    arguments.option(
        "--emit", "KIND", [this](const std::string& name) { choose_product(name); },
        "plan (the default); obj, an object file and a C header; or stablehlo");
    arguments.suggest("--emit", product_names());
    arguments.flag("--tune", options_.compile.tunes,
                   "Time each kernel's schedules on the Vulkan device, and keep the fastest");
    declare_model(arguments, options_);
    declare_step_choice(arguments, options_);
  }

  void run() override {
    const Product& product = product_ != nullptr ? *product_ : product_for_extension();
    if (output_.empty()) output_ = std::filesystem::path(options_.path).replace_extension(product.extension);
    const bool rebuilds_plan = options_.path.extension() == ".plan" && &product == kProducts.data();
    if (!rebuilds_plan) check_not_read(output_, options_, {});
    product.prepare(options_, output_);
    options_.rebuild = true;
    Model model(options_);
    if (model.options().graph.purpose == Purpose::Training) {
      const TrainConfig config = model.file().train_config(model.options().graph.train);
      if (config.ends_with_run() && !config.steps)
        fail("a built plan must know where its schedule ends: give --total-steps");
      report_fresh_weights(model);
    }
    const std::string summary = product.save(model, output_);
    std::cerr << printable(cat(output_.string(), ": ", summary)) << '\n';
  }

 private:
  void choose_product(const std::string& name) {
    product_ = std::ranges::find(kProducts, name, &Product::name);
    if (product_ == kProducts.end()) fail("unknown kind '", name, "'", hint_among(name, product_names()));
  }

  const Product& product_for_extension() const {
    const auto* found = std::ranges::find(kProducts, output_.extension().string(), &Product::extension);
    return found != kProducts.end() ? *found : kProducts.front();
  }

  ModelOptions options_;
  std::filesystem::path output_;
  const Product* product_ = nullptr;
};

}  // namespace

std::unique_ptr<Command> make_build_command() { return std::make_unique<BuildCommand>(); }

}  // namespace toposc
