#include "model/inputs.h"

#include <algorithm>

#include "base/suggest.h"
#include "graph/ranks.h"
#include "io/convert.h"
#include "io/file.h"

namespace toposc {
namespace {

// With those that no step reads.
std::vector<std::string> declared_inputs(Model& model) {
  std::vector<std::string> names;
  for (const Variable& variable : model.graph().variables) {
    if (variable.role == Role::Input) names.push_back(variable.name);
  }
  return names;
}

class InputLoader {
 public:
  explicit InputLoader(Model& model) : model_(model) {
    for (const Port& port : model.inputs()) needed_.insert(port.name);
  }

  void load(const std::string& specification) {
    const size_t equals = specification.find('=');
    if (std::error_code ignored;
        equals == std::string::npos || std::filesystem::exists(specification, ignored)) {
      load_by_name(specification);
    } else {
      load_one(specification.substr(0, equals), specification.substr(equals + 1));
    }
  }

  TensorMap take() { return std::move(inputs_); }

 private:
  bool is_declared(const std::string& name) {
    return needed_.contains(name) || std::ranges::count(declared_inputs(model_), name) > 0;
  }

  void load_one(const std::string& name, const std::filesystem::path& path) {
    if (!is_declared(name))
      fail("the graph has no input named '", name, "'", hint_among(name, declared_inputs(model_)));
    const TensorFile file = open_tensor_file(path);
    const auto entry = file.entries.size() == 1
                           ? file.entries.begin()
                           : std::ranges::find(file.entries, name, &TensorFile::Entry::name);
    if (entry == file.entries.end())
      throw file_error(path, cat("expected one tensor, or one named '", name, "'"));
    if (needed_.contains(name)) inputs_[name] = entry->load();
  }

  void load_by_name(const std::filesystem::path& path) {
    const TensorFile file = open_tensor_file(path);
    std::vector<std::string> names;
    bool binds = false;
    for (const TensorFile::Entry& entry : file.entries) {
      names.push_back(entry.name);
      if (!needed_.contains(entry.name)) continue;
      inputs_[entry.name] = entry.load();
      binds = true;
    }
    if (binds || names.empty()) return;
    if (names[0].empty()) {
      std::vector<std::string> own(needed_.begin(), needed_.end());
      std::erase(own, kRankRowsInput);
      if (own.size() != 1) throw file_error(path, "an .npy file has no name of its own: write NAME=FILE");
      return load_one(own.front(), path);
    }
    const std::vector<std::string> declared = declared_inputs(model_);
    if (std::ranges::find_first_of(names, declared) != names.end()) return;
    throw file_error(path, cat("none of its tensors is an input: it has ", quote_some(names),
                               ", and the graph takes ", declared.empty() ? "none" : quote_some(declared)));
  }

  Model& model_;
  std::set<std::string> needed_;
  TensorMap inputs_;
};

}  // namespace

TensorMap load_inputs(Model& model, const std::vector<std::string>& specifications) {
  InputLoader loader(model);
  for (const std::string& specification : specifications) loader.load(specification);
  return loader.take();
}

Tensor fit_input(const Port& input, const Tensor& tensor) {
  const std::string subject =
      cat(input.kind == Port::Kind::State ? "the state '" : "the input '", input.name, "'");
  if (tensor.shape() != input.type.shape) {
    fail(subject, ": expected ", input.type, ", found ", tensor.type(),
         tensor.type().rank() == input.type.rank() ? "; shapes are static, and --dim sets the named sizes"
                                                   : "");
  }
  check_convertible(tensor, input.type.dtype, subject);
  return converted(tensor, input.type.dtype);
}

TensorMap complete_inputs(Model& model, const TensorMap& given,
                          const std::function<Tensor(const Port&)>& invent) {
  TensorMap inputs;
  std::vector<Port> missing;
  for (const Port& port : model.inputs()) {
    if (const auto found = given.find(port.name); found != given.end()) {
      inputs[port.name] = fit_input(port, found->second);
    } else if (std::optional<Tensor> value = model.default_input(port.name)) {
      inputs[port.name] = *value;
    } else if (invent) {
      inputs[port.name] = invent(port);
    } else {
      missing.push_back(port);
    }
  }
  if (missing.empty()) return inputs;
  std::vector<std::string> names;
  names.reserve(missing.size());
  for (const Port& port : missing) names.push_back(port.name);
  fail("no value for the input", names.size() > 1 ? "s " : " ", quote_some(names), "; give ", missing[0].type,
       " with --input ", names[0], "=FILE.npy");
}

void write_inputs(Session& session, const TensorMap& inputs) {
  for (size_t index = 0; index < session.ports().size(); ++index) {
    const Port& port = session.ports()[index];
    const auto found = inputs.find(port.name);
    if (port.kind == Port::Kind::Input && found != inputs.end()) session.write(index, found->second);
  }
}

}  // namespace toposc
