#include "train/dataset.h"

#include <algorithm>
#include <numeric>

#include "frontend/random.h"
#include "io/convert.h"
#include "model/inputs.h"

namespace toposc {
namespace {

constexpr int64_t kRowsAhead = 4;

bool differs_only_in_rows(const Shape& a, const Shape& b) {
  return !a.empty() && a.size() == b.size() && a[0] != b[0] &&
         std::equal(a.begin() + 1, a.end(), b.begin() + 1);
}

}  // namespace

Dataset::Dataset(Model& model, const TensorMap& given, bool drop_last, int ranks)
    : ranks_(ranks), rows_(ranks), drops_last_(drop_last) {
  TensorMap whole = given;
  for (const Port& input : model.inputs()) {
    const auto found = whole.find(input.name);
    if (found == whole.end() || !differs_only_in_rows(found->second.shape(), input.type.shape)) continue;
    add_column(input, found->second);
    found->second = Tensor(input.type);
  }
  given_ = complete_inputs(model, whole);
  std::erase_if(given_, [&](const auto& input) {
    return columns_.contains(input.first) || !given.contains(input.first);
  });
  if (steps() == 0) fail("the data set has ", rows_, " rows, too few for one batch of ", step_rows());
  check_fixed_inputs(model);
}

void Dataset::add_column(const Port& input, const Tensor& tensor) {
  const int64_t rows = tensor.shape()[0];
  const int64_t batch_rows = input.type.shape[0];
  if (batch_rows == 0) fail("the input '", input.name, "' has a batch of no rows");
  if (!columns_.empty() && (rows != rows_ || batch_rows != batch_rows_)) {
    fail("expected the inputs of a data set to agree, but '", columns_.begin()->first, "' has ", rows_,
         " rows in batches of ", batch_rows_, " and '", input.name, "' has ", rows, " in batches of ",
         batch_rows);
  }
  check_convertible(tensor, input.type.dtype, cat("the input '", input.name, "'"));
  columns_[input.name] = tensor;
  rows_ = rows;
  batch_rows_ = batch_rows;
}

// One batch of labels beside a whole data set of images would train on nonsense without complaint.
void Dataset::check_fixed_inputs(Model& model) const {
  if (columns_.empty()) return;
  const std::string& column = columns_.begin()->first;
  const std::string spelling = model.file().batch_spelling(column).value_or("");
  for (const auto& [name, tensor] : given_) {
    if (!tensor.shape().empty() && tensor.shape()[0] == batch_rows_ &&
        model.file().batch_spelling(name).value_or(spelling) == spelling) {
      fail("expected the inputs of a data set to agree, but '", column, "' has ", rows_, " rows and '", name,
           "' has ", batch_rows_);
    }
  }
}

std::set<std::string> Dataset::column_names() const {
  std::set<std::string> names;
  for (const auto& [name, column] : columns_) names.insert(name);
  return names;
}

std::span<const int64_t> Batches::rows_of(int64_t step) {
  const int64_t epoch = dataset_.columns().empty() ? 0 : step / dataset_.steps();
  if (epoch != epoch_) {
    epoch_ = epoch;
    order_.resize(dataset_.rows());
    std::iota(order_.begin(), order_.end(), 0);
    Random random(seed_.value_or(0), cat("epoch ", epoch));
    for (size_t i = order_.size(); seed_ && i > 1; --i) std::swap(order_[i - 1], order_[random.below(i)]);
  }
  const int64_t first = step % dataset_.steps() * dataset_.step_rows();
  return std::span(order_).subspan(first, std::min(dataset_.step_rows(), dataset_.rows() - first));
}

std::span<const int64_t> Batches::rows_after(int64_t step) {
  const bool ends_epoch = !dataset_.columns().empty() && (step + 1) % dataset_.steps() == 0;
  return ends_epoch ? std::span<const int64_t>() : rows_of(step + 1);
}

void gather_rows(const Tensor& column, std::span<const int64_t> rows, const Tensor& batch) {
  const int64_t width = column.count() / column.shape()[0];
  const int64_t source_bytes = width * size_of(column.dtype());
  const int64_t batch_bytes = width * size_of(batch.dtype());
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    // Shuffled rows are never in the cache, and the processor cannot guess the next.
    if (i + kRowsAhead < std::ssize(rows))
      __builtin_prefetch(column.data() + (rows[i + kRowsAhead] * source_bytes));
    convert_elements(column.data() + (rows[i] * source_bytes), column.dtype(),
                     batch.data() + (i * batch_bytes), batch.dtype(), width);
  }
}

}  // namespace toposc
