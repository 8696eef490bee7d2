// A model as the user names it, taken as far as a command needs: to a graph, a plan, or a session.
// Each stage is made when it is first asked for, so `plan` reads no weights and a built plan no graph.
#pragma once

#include "model/options.h"
#include "model/weights.h"

namespace toposc {

class Model {
 public:
  // A built plan keeps the options that it was built with, and refuses others unless it is being rebuilt.
  explicit Model(ModelOptions options);

  // The same file and weights, compiled afresh under other options.
  Model variant(GraphOptions graph) const { return variant(std::move(graph), options_.compile); }
  Model variant(GraphOptions graph, CompileOptions compile) const;
  // A variant in which the first axis of these inputs has `rows` rows.
  Model with_batch(const std::set<std::string>& inputs, int64_t rows);

  const ModelOptions& options() const { return options_; }
  uint64_t seed() const { return options_.seed.value_or(0); }
  bool is_built() const { return is_built_; }

  const GraphFile& file() const;
  std::vector<std::filesystem::path> weight_files() const;  // Other than the model's own file.
  const Graph& graph() { return built_graph().graph; }
  // It may be over its budget; `open` and `save` refuse it then.
  const Plan& plan();

  // The inputs that a step reads, and the value of one that has a default.
  std::vector<Port> inputs();
  std::optional<Tensor> default_input(const std::string& name);

  // Fails on weights that are missing or misshapen. In training, a parameter that the files lack starts from
  // its initialiser, as a new head does: this gives their names.
  std::vector<std::string> check_weights(const TensorMap& given = {});
  // A variable's first value: from `given`, the weights or its initialiser. Empty if there is none.
  std::optional<Tensor> value_of(int variable, const TensorMap& given = {});
  // The same, for variables that must have one. `given` must outlive the result.
  VariableValues values(const TensorMap& given);

  // Compiles once, however many sessions are opened. Their inputs are zeros.
  std::unique_ptr<Session> open(const TensorMap& given = {});
  void write_state(Session& session, const TensorMap& given);
  void save(const std::filesystem::path& path);
  // Plans afresh, as an object file must, and gives that plan.
  Plan save_object(const std::filesystem::path& path);

 private:
  struct Source;

  Model() = default;
  void load_source();
  int64_t rows_of(const std::string& input);
  std::optional<Model> reimported_with_batch(const std::string& input, int64_t rows);
  const BuiltGraph& built_graph();
  int index_of(const std::string& variable);
  const Weights& weights() const;
  const std::vector<KernelCode>& code();

  ModelOptions options_;
  std::shared_ptr<Source> source_;
  bool is_built_ = false;
  bool is_reseeded_ = false;
  std::shared_ptr<const BuiltGraph> built_graph_;
  std::shared_ptr<const Scheduled> scheduled_;
  std::optional<std::vector<KernelCode>> code_;
  std::map<std::string, int, std::less<>> variable_index_;
};

// Checks the weights, and says which parameters start from their initialisers because the files lack them.
void report_fresh_weights(Model& model, const TensorMap& given = {});

// Deep copies of all that a step updates.
TensorMap read_state(Session& session);
// Shares the session's memory, and so is good only until its next step.
std::vector<NamedTensor> read_ports(Session& session, Port::Kind kind);
Tensor copy_of(const Tensor& tensor);

}  // namespace toposc
