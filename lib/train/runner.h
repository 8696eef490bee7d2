#pragma once

#include "graph/ranks.h"
#include "ranks/ranks.h"
#include "train/dataset.h"

namespace toposc {

// Steps a model over a data set's batches. Shapes are static, so a short last batch has a plan of its own,
// and the state is handed from one session to the other. All ranks are given all of a step's rows, and each
// runs its own part of them.
class BatchRunner {
 public:
  // Fails now if the model cannot take the short batch.
  BatchRunner(Model& model, const Dataset& dataset, Ranks& ranks);

  // Starts again, with these values in place of the model's own.
  void start(TensorMap given);
  // Closes the sessions, to free their memory. The state is kept, and the next step opens them again.
  void suspend();

  // Gives the graph's outputs, each of which has one element, as means over the ranks. `following` promises
  // that the next call is `step` with those rows, so that a device can start on them while these are read.
  const std::vector<double>& step(std::span<const int64_t> rows, std::span<const int64_t> following = {});

  // What the steps have updated, and else what `start` was given. It is good only until the next step.
  TensorMap state();
  // The model that takes these rows, and all of its inputs for them.
  Model& model_for(std::span<const int64_t> rows) { return lane_for(rows).model; }
  TensorMap inputs_for(std::span<const int64_t> rows);

  // Whether the plan is too large, or too tightly budgeted, for another session to be open beside it.
  bool must_run_alone() const { return must_run_alone_; }

 private:
  struct Feed {
    size_t port = 0;
    const Tensor* column = nullptr;
    Tensor batch;
  };
  // One batch size.
  struct Lane {
    Model& model;
    std::unique_ptr<Session> session;
    std::vector<Feed> feeds;
    std::vector<size_t> outputs;
    std::optional<size_t> rank_rows;  // The port.
  };

  RankRows part_of(std::span<const int64_t> rows) const;
  std::span<const int64_t> own_rows(std::span<const int64_t> rows);
  void average_results(const Lane& lane, const RankRows& part);
  Lane& lane_for(std::span<const int64_t> rows);
  void enter(Lane& lane);
  void launch(Lane& lane, std::span<const int64_t> rows);
  void open(Lane& lane, const TensorMap& values);

  const Dataset& dataset_;
  Ranks& ranks_;
  std::vector<int64_t> idle_rows_;
  std::optional<Model> short_model_;
  std::vector<Lane> lanes_;
  Lane* current_ = nullptr;  // The one that has the state. If none has, `given_` does.
  TensorMap given_;
  std::vector<double> results_;
  bool is_ahead_ = false;  // The following step has been started.
  bool must_run_alone_ = false;
};

// In the order of the values that a step gives.
std::vector<std::string> output_names(const Graph& graph, const std::string& prefix = "");

}  // namespace toposc
