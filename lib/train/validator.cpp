#include "train/validator.h"

#include "model/inputs.h"
#include "train/progress.h"

namespace toposc {
namespace {

Model validation_variant(const Model& model) {
  GraphOptions options = model.options().graph;
  options.purpose = Purpose::Validation;
  return model.variant(options);
}

// Inputs that stay the same beside the training data need not be given again.
TensorMap with_fixed_inputs(TensorMap given, const Dataset& training) {
  if (!training.columns().empty()) given.insert(training.given().begin(), training.given().end());
  return given;
}

}  // namespace

Validator::Validator(const Model& trained, const Dataset& training, const std::vector<std::string>& inputs)
    : model_(validation_variant(trained)),
      dataset_(model_, with_fixed_inputs(load_inputs(model_, inputs), training)),
      runner_(model_, dataset_, alone_) {}

Figures Validator::evaluate(TensorMap weights, Ranks& ranks) {
  runner_.start(std::move(weights));
  Batches batches(dataset_, std::nullopt);
  RunningMeans means;
  for (int64_t batch = ranks.rank(); batch < dataset_.steps(); batch += ranks.count()) {
    const std::span<const int64_t> rows = batches.rows_of(batch);
    const bool pauses = batch + 1 == dataset_.steps() || ranks.count() > 1;
    means.add(pauses ? runner_.step(rows) : runner_.step(rows, batches.rows_after(batch)), std::ssize(rows));
  }
  runner_.start({});
  means.pool(ranks, model_.graph().outputs.size());
  return {output_names(model_.graph(), "val_"), means.means()};
}

}  // namespace toposc
