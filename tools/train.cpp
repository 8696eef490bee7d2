#include <unistd.h>

#include <iostream>

#include "commands.h"
#include "io/file.h"
#include "model_arguments.h"
#include "train/trainer.h"

namespace toposc {
namespace {

class TrainCommand : public Command {
 public:
  void declare(Arguments& arguments) override {
    declare_inputs(arguments, job_.inputs);
    arguments.repeatable("--validation", "[NAME=]FILE", append_to(job_.validation),
                         "Inputs to measure the loss and metrics on after each epoch");
    arguments.option("-o,--output", "FILE", store(job_.output), "Save the weights as .safetensors or .npz");
    arguments.option("--log", "FILE", store(job_.log), "Write a line of JSON for each step");
    arguments.option("--html", "FILE", store(job_.page), "Write a page of the loss and metrics");
    arguments.option("--checkpoint", "FILE", store(job_.checkpoint), "Keep all that resuming needs here");
    arguments.option("--checkpoint-every", "N", store_integer(job_.checkpoint_every, 1),
                     "In steps (default: every few seconds)");
    arguments.flag("--resume", job_.resume, "Continue from the checkpoint, if there is one");
    arguments.flag("--no-shuffle", [this] { job_.shuffle = false; }, "Keep the rows in their order");
    arguments.flag("--drop-last", job_.drop_last, "Leave out each epoch's last batch if it is short");
    declare_model(arguments, options_);
    declare_train_settings(arguments, options_, /*with_length=*/true);
  }

  void run() override {
    if (job_.checkpoint.empty() && (job_.resume || job_.checkpoint_every > 0))
      fail_usage("--resume and --checkpoint-every need --checkpoint FILE");
    check_destinations();
    options_.graph.purpose = Purpose::Training;
    Model model(options_);
    if (job_.output.empty() && job_.checkpoint.empty())
      std::cerr << "note: the weights will not be saved; -o FILE.safetensors saves them\n";
    const std::string summary = train(std::move(model), job_);
    (standard_descriptor(job_.log) == STDOUT_FILENO ? std::cerr : std::cout) << summary << '\n';
  }

 private:
  void check_destinations() const {
    std::set<std::filesystem::path> seen;
    for (const std::filesystem::path& path : {job_.output, job_.log, job_.page, job_.checkpoint}) {
      if (path.empty()) continue;
      if (!seen.insert(std::filesystem::absolute(path).lexically_normal()).second)
        fail_usage("two options would write ", path.string());
      check_not_read(path, options_, job_.inputs);
      check_not_read(path, options_, job_.validation);
      check_writable(path);
    }
    if (job_.output.extension() == ".npy") fail_usage("weights are saved by name, in .safetensors or .npz");
    if (!job_.output.empty()) check_tensor_destination(job_.output, 1);
  }

  ModelOptions options_;
  TrainJob job_;
};

}  // namespace

std::unique_ptr<Command> make_train_command() { return std::make_unique<TrainCommand>(); }

}  // namespace toposc
