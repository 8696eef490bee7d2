#include <unistd.h>

#include <iostream>

#include "commands.h"
#include "io/file.h"
#include "model/plan_file.h"
#include "model_arguments.h"
#include "runtime/team.h"
#include "train/trainer.h"

namespace toposc {
namespace {

// Drops progress and notes while it lives, since one rank's are enough.
class Silence {
 public:
  explicit Silence(bool is_wanted) {
    if (is_wanted) std::cerr.setstate(std::ios::failbit);
  }
  Silence(const Silence&) = delete;
  Silence& operator=(const Silence&) = delete;
  ~Silence() { std::cerr.clear(); }
};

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
    options_.graph.purpose = Purpose::Training;
    if (options_.graph.distributed) return run_as_rank();
    if (const char* ranks = std::getenv("OMPI_COMM_WORLD_SIZE");
        ranks != nullptr && ranks != std::string_view("1"))
      std::cerr << "note: without --distributed, each of mpirun's processes trains alone\n";
    Ranks alone;
    run_on(alone);
  }

 private:
  void run_as_rank() {
    if (options_.compile.device != Device::Cpu) fail_usage("--distributed works only with --device cpu");
    const std::unique_ptr<Ranks> ranks = join_mpi_job();
    if (options_.compile.threads == 0 && !PlanFile::is_plan(options_.path))
      options_.compile.threads = std::max(1, available_threads() / ranks->neighbours());
    try {
      const Silence silence(!ranks->leads());
      run_on(*ranks);
    } catch (const Error& error) {
      throw Error(cat(error.what(), "\nnote: on rank ", ranks->rank(), " of ", ranks->count()),
                  error.location, error.status);
    }
    ranks->leave();
  }

  void run_on(Ranks& ranks) {
    if (ranks.leads()) check_destinations();
    Model model(options_);
    if (job_.output.empty() && job_.checkpoint.empty())
      std::cerr << "note: the weights will not be saved; -o FILE.safetensors saves them\n";
    const std::string summary = train(std::move(model), job_, ranks);
    if (ranks.leads())
      (standard_descriptor(job_.log) == STDOUT_FILENO ? std::cerr : std::cout) << summary << '\n';
  }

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
