#include "train/runner.h"

#include <algorithm>

#include "model/inputs.h"

namespace toposc {
namespace {

// Below this, opening a session again at each epoch would cost more than its memory is worth.
constexpr int64_t kSmallPlanBytes = int64_t{32} << 20;

void check_same_variables(const Graph& full, const Graph& brief) {
  if (full.variables.size() != brief.variables.size())
    fail("the number of its variables depends on the batch");
  for (size_t i = 0; i < full.variables.size(); ++i) {
    const Variable& variable = full.variables[i];
    const bool resizes = full.type_of(variable.node) != brief.type_of(brief.variables[i].node);
    if (resizes && variable.role != Role::Input) {
      throw Error(cat("the shape of '", variable.name, "' depends on the batch"),
                  full.origin_of(variable.node).location);
    }
  }
}

void check_same_exchanges(const Plan& full, const Plan& brief) {
  if (!std::ranges::equal(full.exchanges, brief.exchanges, {}, &Exchange::type, &Exchange::type))
    fail("what the ranks exchange depends on the batch");
}

Model short_variant(Model& model, const Dataset& dataset) {
  try {
    Model brief = model.with_batch(dataset.column_names(), dataset.short_rows());
    check_same_variables(model.graph(), brief.graph());
    if (brief.graph().distributed) check_same_exchanges(model.plan(), brief.plan());
    for (const Port& input : brief.inputs()) {
      if (dataset.given().contains(input.name)) fit_input(input, dataset.given().at(input.name));
    }
    return brief;
  } catch (const Error& error) {
    throw Error(cat("the last batch has ", dataset.short_rows(), " rows, and the graph takes only ",
                    dataset.batch_rows(), ": ", error.what(),
                    "\nnote: write the batch as a dim, choose one that divides ", dataset.rows(),
                    ", or leave those rows out with --drop-last"),
                error.location);
  }
}

}  // namespace

BatchRunner::BatchRunner(Model& model, const Dataset& dataset, Ranks& ranks)
    : dataset_(dataset), ranks_(ranks) {
  lanes_.push_back({model});
  const bool has_short_batch =
      dataset.short_rows() > 0 && dataset.rows() / dataset.batch_rows() % ranks.count() == ranks.rank();
  if (has_short_batch) lanes_.push_back({short_model_.emplace(short_variant(model, dataset))});
  const CompileOptions& options = model.options().compile;
  must_run_alone_ = options.device != Device::Reference &&
                    (options.budget_bytes > 0 || model.plan().total_bytes() > kSmallPlanBytes);
}

void BatchRunner::start(TensorMap given) {
  for (Lane& lane : lanes_) lane.session.reset();
  current_ = nullptr;
  is_ahead_ = false;
  given_ = std::move(given);
}

void BatchRunner::suspend() {
  if (current_ == nullptr) return;
  TensorMap values = read_state(*current_->session);
  values.merge(given_);
  start(std::move(values));
}

TensorMap BatchRunner::state() {
  TensorMap values = given_;
  if (current_ == nullptr) return values;
  for (const auto& [name, tensor] : read_ports(*current_->session, Port::Kind::State)) values[name] = tensor;
  return values;
}

RankRows BatchRunner::part_of(std::span<const int64_t> rows) const {
  const int64_t first = ranks_.rank() * dataset_.batch_rows();
  return {first, std::clamp<int64_t>(std::ssize(rows) - first, 0, dataset_.batch_rows()), std::ssize(rows)};
}

// A rank that has none still takes part in the exchanges, so it runs a batch that counts for nothing.
std::span<const int64_t> BatchRunner::own_rows(std::span<const int64_t> rows) {
  if (const RankRows part = part_of(rows); part.own > 0) return rows.subspan(part.first, part.own);
  idle_rows_.assign(dataset_.batch_rows(), rows.front());
  return idle_rows_;
}

BatchRunner::Lane& BatchRunner::lane_for(std::span<const int64_t> rows) {
  return std::ssize(own_rows(rows)) == dataset_.batch_rows() ? lanes_.front() : lanes_.back();
}

TensorMap BatchRunner::inputs_for(std::span<const int64_t> rows) {
  Model& model = model_for(rows);
  TensorMap inputs = dataset_.given();
  for (const Port& input : model.inputs()) {
    const auto column = dataset_.columns().find(input.name);
    if (column != dataset_.columns().end())
      gather_rows(column->second, own_rows(rows), inputs[input.name] = Tensor(input.type));
  }
  return complete_inputs(model, inputs);
}

void BatchRunner::open(Lane& lane, const TensorMap& values) {
  lane.session = lane.model.open(values);
  if (ranks_.count() > 1) lane.session->join(ranks_);
  lane.feeds.clear();
  lane.outputs.clear();
  const std::vector<Port>& ports = lane.session->ports();
  for (size_t port = 0; port < ports.size(); ++port) {
    const std::string& name = ports[port].name;
    if (ports[port].kind == Port::Kind::Output) lane.outputs.push_back(port);
    if (ports[port].kind != Port::Kind::Input) continue;
    if (name == kRankRowsInput && ranks_.count() > 1) {
      lane.rank_rows = port;
    } else if (dataset_.columns().contains(name)) {
      lane.feeds.push_back({port, &dataset_.columns().at(name), lane.session->input_buffer(port)});
    } else {
      const auto given = dataset_.given().find(name);
      lane.session->write(port, given != dataset_.given().end()
                                    ? given->second
                                    : lane.model.default_input(name).value_or(Tensor()));
    }
  }
}

void BatchRunner::enter(Lane& lane) {
  if (must_run_alone_) suspend();
  const TensorMap values = state();
  if (!lane.session) {
    open(lane, values);
  } else {
    lane.model.write_state(*lane.session, values);
  }
  // The session has the state now, and a second copy would only take memory.
  for (const Port& port : lane.session->ports()) {
    if (port.kind == Port::Kind::State) given_.erase(port.name);
  }
  current_ = &lane;
}

void BatchRunner::launch(Lane& lane, std::span<const int64_t> rows) {
  for (const Feed& feed : lane.feeds) {
    gather_rows(*feed.column, own_rows(rows), feed.batch);
    lane.session->write(feed.port, feed.batch);
  }
  if (lane.rank_rows) lane.session->write(*lane.rank_rows, part_of(rows).as_tensor());
  lane.session->step();
}

void BatchRunner::average_results(const Lane& lane, const RankRows& part) {
  for (double& result : results_) result = part.own > 0 ? result * static_cast<double>(part.own) : 0;
  ranks_.sum(results_);
  for (size_t i = 0; i < results_.size(); ++i) {
    results_[i] /= static_cast<double>(part.total);
    const DType dtype = lane.session->ports()[lane.outputs[i]].type.dtype;
    if (is_float(dtype)) results_[i] = Scalar::real(dtype, results_[i]).as_real();
  }
}

const std::vector<double>& BatchRunner::step(std::span<const int64_t> rows,
                                             std::span<const int64_t> following) {
  Lane& lane = lane_for(rows);
  if (&lane != current_) enter(lane);
  Session& session = *lane.session;
  if (!is_ahead_) launch(lane, rows);
  is_ahead_ = following.size() == rows.size() && session.overlaps_steps();
  if (is_ahead_) launch(lane, following);
  results_.clear();
  for (const size_t port : lane.outputs)
    results_.push_back((is_ahead_ ? session.read_previous(port) : session.read(port)).at(0).as_real());
  if (ranks_.count() > 1) average_results(lane, part_of(rows));
  return results_;
}

std::vector<std::string> output_names(const Graph& graph, const std::string& prefix) {
  std::vector<std::string> names;
  names.reserve(graph.outputs.size());
  for (const Output& output : graph.outputs) names.push_back(prefix + output.name);
  return names;
}

}  // namespace toposc
