#pragma once

#include "frontend/graph_file.h"
#include "io/tensor_file.h"

namespace toposc {

using TensorMap = std::map<std::string, Tensor>;

// The tensors that parameters and state load from, by name.
class Weights {
 public:
  // A name that several files have is the last one's.
  void add(const std::string& file_name, const TensorFile& file);

  // The variable's value from the files, or else from its initialiser. Empty if it has neither.
  std::optional<Tensor> value_of(const Graph& graph, int variable, uint64_t seed) const;

  // Fails, naming them, on the variables that a step needs and that are misshapen or missing. Once there is
  // a file, an initialiser no longer stands in for a weight, unless `may_initialise`: then this gives the
  // names of those that start afresh.
  std::vector<std::string> check(const BuiltGraph& built, const TensorMap& given, bool may_initialise) const;

 private:
  struct Stored {
    std::string file_name;
    std::function<Tensor()> load;
  };

  const Stored* find(const Variable& variable) const;
  std::string hint_for(const std::string& name) const;

  std::vector<std::string> file_names_;
  std::map<std::string, Stored> tensors_;
};

// "'a', 'b' and 3 more".
std::string quote_some(const std::vector<std::string>& names);

}  // namespace toposc
