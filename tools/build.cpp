#include <iostream>

#include "commands.h"
#include "io/file.h"
#include "model_arguments.h"

namespace toposc {
namespace {

class BuildCommand : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.option("-o,--output", "FILE", store(output_), "Default: the model's name with .plan");
    declare_model(arguments, options_);
    declare_step_choice(arguments, options_);
  }

  void run() override {
    if (output_.empty()) output_ = std::filesystem::path(options_.path).replace_extension(".plan");
    if (options_.path.extension() != ".plan") check_not_read(output_, options_, {});
    check_writable(output_);
    options_.rebuild = true;
    Model model(options_);
    if (model.options().graph.purpose == Purpose::Training) {
      const TrainConfig config = model.file().train_config(model.options().graph.train);
      if (config.ends_with_run() && !config.steps)
        fail("a built plan must know where its schedule ends: give --total-steps");
      report_fresh_weights(model);
    }
    model.save(output_);
    std::cerr << printable(output_.string()) << ": runs in " << format_bytes(model.plan().total_bytes())
              << '\n';
  }

 private:
  ModelOptions options_;
  std::filesystem::path output_;
};

}  // namespace

std::unique_ptr<Command> make_build_command() { return std::make_unique<BuildCommand>(); }

}  // namespace toposc
