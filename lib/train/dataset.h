#pragma once

#include "model/model.h"

namespace toposc {

// The inputs of a run. Those whose files have another number of rows than the graph's batch are its columns:
// they stay mapped in their own dtype, and are cut into batches. The rest are the same at every step.
class Dataset {
 public:
  // A step takes a batch for each of the ranks.
  Dataset(Model& model, const TensorMap& given, bool drop_last = false, int ranks = 1);

  const TensorMap& given() const { return given_; }  // The rest, where they are not left to their default.
  const TensorMap& columns() const { return columns_; }
  std::set<std::string> column_names() const;

  // Without columns, there is one row for each rank.
  int64_t rows() const { return rows_; }
  int64_t batch_rows() const { return batch_rows_; }
  int64_t step_rows() const { return batch_rows_ * ranks_; }
  int64_t steps() const { return drops_last_ ? rows_ / step_rows() : ceil_div(rows_, step_rows()); }
  // The rows of a last batch that is not full, or 0. Ranks take full batches while the rows last.
  int64_t short_rows() const { return drops_last_ ? 0 : rows_ % batch_rows_; }

 private:
  void add_column(const Port& input, const Tensor& tensor);
  void check_fixed_inputs(Model& model) const;

  TensorMap given_;
  TensorMap columns_;
  int ranks_;
  int64_t rows_;
  int64_t batch_rows_ = 1;
  bool drops_last_;
};

// Which rows each step takes. It depends only on the seed and the step, so a resumed run sees the same.
class Batches {
 public:
  // Without a seed, the rows keep their order.
  Batches(const Dataset& dataset, std::optional<uint64_t> seed) : dataset_(dataset), seed_(seed) {}

  // Good until the rows of another epoch are asked for.
  std::span<const int64_t> rows_of(int64_t step);
  // Those of the following step, or none if that would start to read the data set again.
  std::span<const int64_t> rows_after(int64_t step);

 private:
  const Dataset& dataset_;
  std::optional<uint64_t> seed_;
  int64_t epoch_ = -1;
  std::vector<int64_t> order_;
};

// Copies the rows of a column into `batch`, converting them to its dtype.
void gather_rows(const Tensor& column, std::span<const int64_t> rows, const Tensor& batch);

}  // namespace toposc
