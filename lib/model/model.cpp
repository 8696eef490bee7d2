#include "model/model.h"

#include <malloc.h>

#include <algorithm>
#include <iostream>

#include "io/file.h"
#include "model/built_options.h"
#include "model/plan_file.h"
#include "object/object.h"
#include "onnx/import.h"
#include "reference/interpreter.h"
#include "report/budget.h"

namespace toposc {

// What a model's variants share.
struct Model::Source {
  std::shared_ptr<const SourceFile> text;
  std::optional<PlanFile> plan_file;
  // The variables that the model's own file holds, if it is a plan or an ONNX model.
  std::optional<TensorFile> variables;
  bool is_imported = false;  // The importer has applied the dims, and the text has none.
  std::optional<GraphFile> file;
  std::optional<Weights> weights;

  std::optional<Tensor> find_variable(const std::string& name) const {
    const auto found = std::ranges::find(variables->entries, name, &TensorFile::Entry::name);
    return found != variables->entries.end() ? std::optional(found->load()) : std::nullopt;
  }
};

Model::Model(ModelOptions options) : options_(std::move(options)) {
  load_source();
  if (!source_->plan_file) return;
  const ModelOptions built = built_options(*source_->plan_file);
  is_built_ = !options_.rebuild && options_.compile.device != Device::Reference;
  if (is_built_) {
    Plan plan = source_->plan_file->plan();
    check_against_built(options_, built, plan);
    if (options_.compile.budget_bytes > 0) plan.budget_bytes = options_.compile.budget_bytes;
    is_reseeded_ = options_.seed && options_.seed != built.seed;
    scheduled_ = std::make_shared<Scheduled>(Scheduled{std::move(plan), nullptr});
  }
  options_ = over_built(std::move(options_), built);
}

void Model::load_source() {
  const std::filesystem::path& path = options_.path;
  source_ = std::make_shared<Source>();
  if (options_.text) {
    source_->text = options_.text;
  } else if (PlanFile::is_plan(path)) {
    source_->variables = source_->plan_file.emplace(path).variables();
  } else if (path.extension() == ".onnx" || path.extension() == ".ONNX") {
    onnx::Imported imported = onnx::import_model(path, {.dims = options_.graph.dims});
    source_->text = std::make_shared<SourceFile>(SourceFile{path.string(), std::move(imported.graph)});
    source_->is_imported = true;
    source_->variables = TensorFile{std::move(imported.weights)};
  } else {
    source_->text = std::make_shared<SourceFile>(SourceFile{path.string(), read_file(path, kMaxJsonBytes)});
  }
}

Model Model::variant(GraphOptions graph, CompileOptions compile) const {
  Model other;
  other.options_ = options_;
  other.options_.graph = std::move(graph);
  other.options_.compile = std::move(compile);
  other.source_ = source_;
  if (source_->is_imported && other.options_.graph.dims != options_.graph.dims) other.load_source();
  return other;
}

Model Model::with_batch(const std::set<std::string>& inputs, int64_t rows) {
  GraphOptions graph = options_.graph;
  if (source_->is_imported) {
    if (std::optional<Model> reimported = reimported_with_batch(*inputs.begin(), rows)) return *reimported;
  }
  // An input that only the loss declares takes its size from the prediction.
  std::set<std::string> spellings;
  for (const std::string& input : inputs) {
    if (const auto spelling = file().batch_spelling(input)) spellings.insert(*spelling);
  }
  if (!source_->is_imported && spellings.size() == 1 && file().dim(*spellings.begin(), graph.dims)) {
    graph.dims[*spellings.begin()] = rows;
  } else {
    graph.rebatch = {inputs, rows_of(*inputs.begin()), rows, built_graph().shaped};
  }
  return variant(std::move(graph));
}

// An imported graph has only numbers for sizes, so the batch is whichever of the dims given moves the input.
std::optional<Model> Model::reimported_with_batch(const std::string& input, int64_t rows) {
  for (const auto& [name, size] : options_.graph.dims) {
    if (size != rows_of(input)) continue;
    GraphOptions graph = options_.graph;
    graph.dims[name] = rows;
    if (Model other = variant(std::move(graph)); other.rows_of(input) == rows) return other;
  }
  return std::nullopt;
}

int64_t Model::rows_of(const std::string& input) {
  return graph().type_of(graph().variables[index_of(input)].node).shape[0];
}

int Model::index_of(const std::string& variable) {
  built_graph();
  return variable_index_.at(variable);
}

const GraphFile& Model::file() const {
  if (!source_->file)
    source_->file.emplace(source_->plan_file ? source_->plan_file->source() : source_->text);
  return *source_->file;
}

const BuiltGraph& Model::built_graph() {
  if (built_graph_) return *built_graph_;
  GraphOptions options = options_.graph;
  if (source_->is_imported) options.dims.clear();
  built_graph_ = std::make_shared<BuiltGraph>(file().build(options));
  for (const Variable& variable : built_graph_->graph.variables)
    variable_index_.emplace(variable.name, variable_index_.size());
  if (variable_index_.size() != built_graph_->graph.variables.size()) {
    throw file_error(options_.path,
                     "a variable has a name that toposc keeps for the optimiser or for random nodes");
  }
  return *built_graph_;
}

std::vector<std::filesystem::path> Model::weight_files() const {
  std::vector<std::filesystem::path> paths = options_.weights;
  if (!paths.empty() || source_->variables) return paths;
  for (const std::string& name : file().weights()) paths.push_back(options_.path.parent_path() / name);
  return paths;
}

const Weights& Model::weights() const {
  if (source_->weights) return *source_->weights;
  Weights weights;
  if (source_->variables && options_.weights.empty())
    weights.add(options_.path.string(), *source_->variables);
  for (const std::filesystem::path& path : weight_files()) weights.add(path.string(), open_tensor_file(path));
  return source_->weights.emplace(std::move(weights));
}

const Plan& Model::plan() {
  if (options_.compile.device == Device::Reference) {
    throw Error("the reference interpreter has no plan; use --device cpu or vulkan", {},
                ExitStatus::BadUsage);
  }
  if (!scheduled_) scheduled_ = std::make_shared<Scheduled>(schedule(graph(), options_.compile));
  return scheduled_->plan;
}

const std::vector<KernelCode>& Model::code() {
  if (code_) return *code_;
  const Plan& scheduled = plan();
  if (scheduled.budget_bytes > 0 && scheduled.total_bytes() > scheduled.budget_bytes) {
    report::require_within_budget(scheduled, graph());
  }
  return code_.emplace(is_built_ ? source_->plan_file->code() : generate_code(*scheduled_, options_.compile));
}

std::vector<Port> Model::inputs() {
  std::vector<Port> ports;
  if (is_built_) {
    for (const Plan::BoundPort& bound : plan().ports) {
      if (bound.port.kind == Port::Kind::Input) ports.push_back(bound.port);
    }
    return ports;
  }
  const std::vector<bool> live = live_nodes(graph());
  for (const Variable& variable : graph().variables) {
    if (variable.role == Role::Input && live[variable.node])
      ports.push_back({variable.name, Port::Kind::Input, graph().type_of(variable.node)});
  }
  return ports;
}

std::optional<Tensor> Model::default_input(const std::string& name) {
  if (is_built_) return source_->find_variable(name);
  return value_of(index_of(name));
}

std::vector<std::string> Model::check_weights(const TensorMap& given) {
  if (is_built_) return {};
  return weights().check(built_graph(), given, options_.graph.purpose != Purpose::Inference);
}

std::optional<Tensor> Model::value_of(int variable, const TensorMap& given) {
  const Variable& declared = graph().variables[variable];
  const auto found = given.find(declared.name);
  if (found == given.end()) return weights().value_of(graph(), variable, seed());
  const Type& type = graph().type_of(declared.node);
  if (found->second.type() != type) {
    throw Error(cat("expected '", declared.name, "' to be ", type, ", found ", found->second.type()),
                graph().origin_of(declared.node).location);
  }
  return found->second;
}

VariableValues Model::values(const TensorMap& given) {
  return [this, &given](int variable) {
    std::optional<Tensor> value = value_of(variable, given);
    if (!value) fail("no value for '", graph().variables[variable].name, "'");
    return *value;
  };
}

void Model::write_state(Session& session, const TensorMap& given) {
  std::map<std::string_view, const TensorFile::Entry*> stored;
  if (is_built_ && !is_reseeded_) {
    for (const TensorFile::Entry& entry : source_->variables->entries) stored[entry.name] = &entry;
  }
  for (size_t index = 0; index < session.ports().size(); ++index) {
    const Port& port = session.ports()[index];
    if (port.kind != Port::Kind::State) continue;
    if (const auto found = given.find(port.name); found != given.end() && found->second.type() == port.type) {
      session.write(index, found->second);
    } else if (found == given.end() && stored.contains(port.name)) {
      session.write(index, stored.at(port.name)->load());
    } else {
      session.write(index, values(given)(index_of(port.name)));
    }
  }
  // The allocator would keep what those values took, for as long as the model runs.
  malloc_trim(0);
}

std::unique_ptr<Session> Model::open(const TensorMap& given) {
  check_weights(given);
  if (options_.compile.device == Device::Reference) return reference::open(graph(), values(given));
  const std::vector<KernelCode>& kernels = code();
  const auto read_weight = [this](const Plan::Weight& weight, std::byte* destination) {
    source_->plan_file->read_weight(weight, destination);
  };
  const WeightFiller fill =
      is_built_ ? WeightFiller(read_weight) : weights_from(graph(), plan(), values(given));
  std::unique_ptr<Session> session = toposc::open(plan(), kernels, fill, options_.compile);
  write_state(*session, given);
  return session;
}

void Model::save(const std::filesystem::path& path) {
  const TensorMap none;
  check_weights();
  ModelOptions options = options_;
  if (source_->is_imported) options.graph.dims.clear();
  save_plan_file(path, {file().source(), options, graph(), plan(), code(), values(none)});
}

Plan Model::save_object(const std::filesystem::path& path) {
  const TensorMap none;
  check_weights();
  Scheduled scheduled = object::schedule(graph(), options_.compile);
  report::require_within_budget(scheduled.plan, graph());
  object::save(path, graph(), values(none), scheduled, options_.compile);
  return std::move(scheduled.plan);
}

void report_fresh_weights(Model& model, const TensorMap& given) {
  const std::vector<std::string> fresh = model.check_weights(given);
  if (!fresh.empty())
    std::cerr << "note: the weights lack " << printable(quote_some(fresh))
              << ", so these start from \"init\"\n";
}

std::vector<NamedTensor> read_ports(Session& session, Port::Kind kind) {
  std::vector<NamedTensor> tensors;
  for (size_t index = 0; index < session.ports().size(); ++index) {
    const Port& port = session.ports()[index];
    if (port.kind == kind) tensors.push_back({port.name, session.read(index)});
  }
  return tensors;
}

TensorMap read_state(Session& session) {
  TensorMap state;
  for (const auto& [name, tensor] : read_ports(session, Port::Kind::State)) state[name] = copy_of(tensor);
  return state;
}

Tensor copy_of(const Tensor& tensor) {
  Tensor copy(tensor.type());
  std::ranges::copy(tensor.bytes(), copy.data());
  return copy;
}

}  // namespace toposc
