#include "train/trainer.h"

#include <chrono>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <utility>

#include "io/file.h"
#include "model/inputs.h"
#include "report/training_page.h"
#include "train/agreement.h"
#include "train/checkpoint.h"
#include "train/divergence.h"
#include "train/interruption.h"
#include "train/progress.h"
#include "train/runner.h"
#include "train/validator.h"

namespace toposc {
namespace {

constexpr double kSecondsBetweenRedraws = 0.1;
// Checkpoints are at least this far apart, and further if writing them would take over 2% of the time.
constexpr double kSecondsBetweenCheckpoints = 5;
constexpr double kCheckpointSpacing = 50;
constexpr int64_t kReportsWithoutEpochs = 10;

class Trainer {
 public:
  Trainer(Model& model, const Dataset& dataset, const TrainJob& job, Ranks& ranks, int64_t total_steps)
      : model_(model),
        dataset_(dataset),
        job_(job),
        ranks_(ranks),
        total_steps_(total_steps),
        period_(dataset.columns().empty() ? ceil_div(total_steps, kReportsWithoutEpochs) : dataset.steps()),
        batches_(dataset, job.shuffle ? std::optional(model.seed()) : std::nullopt),
        runner_(model, dataset, ranks),
        latest_{output_names(model.graph()), {}} {
    if (!job.validation.empty()) validator_.emplace(model, dataset, job.validation);
  }

  std::string run() {
    begin();
    const int64_t first_step = step_;
    StepLog log(job_.log, step_);
    ProgressBar bar(step_, total_steps_);
    std::optional<Interruption> interruption(std::in_place);
    for (double next_redraw = 0; step_ < total_steps_ && !is_interrupted_;) {
      if (!advance(log, bar)) {
        log.flush();
        bar.clear();
        interruption.reset();
        std::cerr << "step " << step_ << " is not finite; looking for the cause\n";
        explain_divergence(runner_, batches_, ranks_, last_checkpoint(), step_);
      }
      if (const double now = seconds(); now >= next_redraw) {
        next_redraw = now + kSecondsBetweenRedraws;
        log.flush();
        bar.draw(step_, now, period_means());
      }
    }
    bar.clear();
    log.flush();
    const bool is_whole = step_ == total_steps_;
    if (is_whole) {
      save_results();
    } else {
      std::cerr << "interrupted after step " << step_
                << (job_.checkpoint.empty() ? "\n" : "; continue with --resume\n");
    }
    // A rank that a signal now ends takes the others with it.
    ranks_.wait_for_all();
    if (!is_whole) return "";
    return cat("trained ", step_ - first_step, " steps in ", std::fixed, std::setprecision(2), seconds(),
               " s", summary_.empty() ? "" : ": ", summary_);
  }

 private:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  Metadata run_notes() const {
    const Optimizer::Kind optimizer =
        model_.file().train_config(model_.options().graph.train).settings.optimizer.kind;
    const bool states_differ = ranks_.count() > 1 && !states_of_one_rank(model_.graph()).empty();
    return {{"seed", cat(model_.seed())},
            {"number of rows", cat(dataset_.rows())},
            {"batch size", cat(dataset_.step_rows())},
            {"number of batches", cat(dataset_.steps())},
            {"number of ranks with a state of their own", cat(states_differ ? ranks_.count() : 0)},
            {"order of rows", job_.shuffle ? "shuffled" : "fixed"},
            {"optimizer", std::string(Optimizer::kNames[static_cast<size_t>(optimizer)])}};
  }

  Checkpoint last_checkpoint() const {
    if (!has_checkpoint_) return {};
    const Graph& graph = model_.graph();
    return share_checkpoint(
        ranks_, graph, ranks_.leads() ? load_checkpoint(job_.checkpoint, run_notes(), graph) : Checkpoint());
  }

  void check_ranks_agree() {
    require_agreement(
        ranks_, {{"graph or its settings", digest_of_graph(model_)},
                 {"seed", cat(model_.seed())},
                 {"data", digest_of_data(dataset_)},
                 {"validation data", validator_ ? digest_of_data(validator_->dataset()) : ""},
                 {"order of rows", cat(job_.shuffle, job_.drop_last)},
                 {"number of steps", cat(total_steps_)},
                 {"checkpoint options", cat(job_.checkpoint.empty(), job_.resume, job_.checkpoint_every)}});
  }

  void begin() {
    if (ranks_.count() > 1) check_ranks_agree();
    const bool exists =
        ranks_.any(ranks_.leads() && !job_.checkpoint.empty() && std::filesystem::exists(job_.checkpoint));
    has_checkpoint_ = exists && job_.resume;
    Checkpoint checkpoint = last_checkpoint();
    if (checkpoint.step > total_steps_)
      fail("the checkpoint is at step ", checkpoint.step, ", past this run's end at step ", total_steps_);
    report_fresh_weights(model_, checkpoint.values);
    if (ranks_.count() > 1 && !has_checkpoint_)
      require_agreement(ranks_, {{"weights", digest_of_weights(model_)}});
    if (job_.resume)
      std::cerr << (exists ? cat("resuming after step ", checkpoint.step)
                           : "note: there is no checkpoint yet, so this run starts afresh")
                << '\n';
    step_ = checkpoint.step;
    runner_.start(std::move(checkpoint.values));
  }

  // Unless `pauses`, the device may go on to the following step, and the state is not to be read.
  void take_step(bool pauses) {
    const std::span<const int64_t> rows = batches_.rows_of(step_);
    try {
      latest_.values = pauses ? runner_.step(rows) : runner_.step(rows, batches_.rows_after(step_));
    } catch (const Error& error) {
      if (error.status != ExitStatus::Failed) throw;
      throw Error(cat(error.what(), "\nnote: training stopped in step ", step_ + 1), error.location);
    }
    ++step_;
    means_.add(latest_.values, std::ssize(rows));
  }

  // Takes a step and does what falls due after it. False if it finds a NaN.
  bool advance(StepLog& log, ProgressBar& bar) {
    const int64_t step = step_ + 1;
    // Signals and clocks differ from rank to rank.
    std::array<double, 2> votes = {Interruption::is_pending() ? 1.0 : 0.0,
                                   ranks_.leads() && seconds() >= next_checkpoint_ ? 1.0 : 0.0};
    ranks_.sum(votes);
    is_interrupted_ = votes[0] > 0;
    const bool is_last = step == total_steps_ || is_interrupted_;
    const bool ends_period = step % period_ == 0 || step == total_steps_;
    const bool is_due = job_.checkpoint_every > 0 ? step % job_.checkpoint_every == 0 : votes[1] > 0;
    const bool saves = !job_.checkpoint.empty() && (is_due || is_last);
    take_step(/*pauses=*/is_last || ends_period || saves);

    const bool is_finite = std::isfinite(latest_.values[0]);
    const Figures validation = is_finite && ends_period ? end_period(bar) : Figures();
    log.add(step_, latest_, validation);
    if (!job_.page.empty()) record(validation);
    if (!is_finite || ((saves || is_last) && ranks_.any(any_has_nan(runner_.state())))) return false;
    if (saves) {
      log.flush();
      write_checkpoint();
    }
    return true;
  }

  Figures period_means() const {
    Figures figures{latest_.names, means_.means()};
    if (figures.names.back() == "lr" && !figures.values.empty())
      figures.values.back() = latest_.values.back();
    return figures;
  }

  Figures end_period(ProgressBar& bar) {
    Figures validation;
    if (validator_ && runner_.must_run_alone()) runner_.suspend();
    if (validator_) validation = validator_->evaluate(runner_.state(), ranks_);
    summary_ = cat(format_figures(period_means()), validator_ ? "  " : "", format_figures(validation));
    means_ = {};
    bar.clear();
    const bool ends_epoch = !dataset_.columns().empty() && step_ % period_ == 0;
    std::cerr << cat(ends_epoch ? cat("epoch ", step_ / period_, "  ") : "", "step ", step_, "/",
                     total_steps_, "  ", summary_, "\n");
    return validation;
  }

  // Validation's figures share the panels of training's.
  void record(const Figures& validation) {
    size_t index = 0;
    for (const Figures* figures : {&std::as_const(latest_), &validation}) {
      for (size_t i = 0; i < figures->values.size(); ++i, ++index) {
        if (index == series_.size()) series_.push_back({figures->names[i], latest_.names[i], {}});
        series_[index].points.emplace_back(step_, figures->values[i]);
      }
    }
  }

  // Every parameter and state that has a value, trained or not, so that the file alone can run the model.
  TensorMap variables(const TensorMap& state, bool with_internal) {
    const Graph& graph = model_.graph();
    TensorMap values;
    for (int index = 0; index < std::ssize(graph.variables); ++index) {
      const Variable& variable = graph.variables[index];
      if (variable.role == Role::Input || (variable.internal && !with_internal)) continue;
      if (std::optional<Tensor> value = model_.value_of(index, state)) values[variable.name] = *value;
    }
    return values;
  }

  // Forgetting --resume must not cost the run that it would have continued.
  void keep_earlier_checkpoint() const {
    if (has_checkpoint_ || !std::filesystem::is_regular_file(job_.checkpoint)) return;
    const std::string kept = job_.checkpoint.string() + ".old";
    std::filesystem::rename(job_.checkpoint, kept);
    std::cerr << "note: without --resume, the earlier checkpoint is kept as " << printable(kept) << '\n';
  }

  void write_checkpoint() {
    const double start = seconds();
    const TensorMap state = runner_.state();
    TensorMap values = ranks_.leads() ? variables(state, /*with_internal=*/true) : TensorMap();
    gather_own_states(ranks_, model_.graph(), state, values);
    if (ranks_.leads()) {
      keep_earlier_checkpoint();
      save_checkpoint(job_.checkpoint, {step_, std::move(values)}, run_notes());
    }
    has_checkpoint_ = true;
    next_checkpoint_ =
        seconds() + std::max(kSecondsBetweenCheckpoints, kCheckpointSpacing * (seconds() - start));
  }

  void save_results() {
    if (!job_.output.empty()) {
      std::vector<NamedTensor> weights;
      for (const auto& [name, tensor] : variables(runner_.state(), /*with_internal=*/false))
        weights.push_back({name, tensor});
      save_tensors(job_.output, weights);
    }
    if (!job_.page.empty()) write_file(job_.page, report::training_page(model_.graph().name, series_));
  }

  Model& model_;
  const Dataset& dataset_;
  const TrainJob& job_;
  Ranks& ranks_;
  int64_t total_steps_;
  int64_t period_;  // Steps between reports: an epoch, where there is a data set.
  Batches batches_;
  BatchRunner runner_;
  std::optional<Validator> validator_;

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  int64_t step_ = 0;
  bool is_interrupted_ = false;
  bool has_checkpoint_ = false;
  double next_checkpoint_ = kSecondsBetweenCheckpoints;
  Figures latest_;
  RunningMeans means_;
  std::string summary_;
  std::vector<report::Series> series_;
};

}  // namespace

std::string train(Model model, TrainJob job, Ranks& ranks) {
  if (!ranks.leads()) job.log = job.page = job.output = "";
  const Dataset dataset(model, load_inputs(model, job.inputs), job.drop_last, ranks.count());
  const TrainConfig config = model.file().train_config(model.options().graph.train);
  int64_t total_steps = 0;
  if (__builtin_mul_overflow(config.epochs.value_or(1), dataset.steps(), &total_steps))
    fail("there are too many epochs to count");
  total_steps = config.steps.value_or(total_steps);
  if (config.ends_with_run() && !model.is_built()) {
    GraphOptions options = model.options().graph;
    options.planned_steps = total_steps;
    model = model.variant(options);
  }
  return Trainer(model, dataset, job, ranks, total_steps).run();
}

}  // namespace toposc
