#include "model/weights.h"

#include "base/suggest.h"
#include "io/convert.h"

namespace toposc {

void Weights::add(const std::string& file_name, const TensorFile& file) {
  file_names_.push_back(file_name);
  for (const TensorFile::Entry& entry : file.entries) tensors_[entry.name] = {file_name, entry.load};
}

const Weights::Stored* Weights::find(const Variable& variable) const {
  const auto found = tensors_.find(variable.name);
  return found != tensors_.end() && variable.role != Role::Input && !variable.internal ? &found->second
                                                                                       : nullptr;
}

std::optional<Tensor> Weights::value_of(const Graph& graph, int variable, uint64_t seed) const {
  const Variable& declared = graph.variables[variable];
  const Stored* stored = find(declared);
  if (stored == nullptr) return declared.initial ? std::optional(declared.initial(seed)) : std::nullopt;
  const Type& type = graph.type_of(declared.node);
  const Tensor tensor = stored->load();
  const std::string subject = cat("the weight '", declared.name, "' in ", stored->file_name);
  if (tensor.shape() != type.shape) {
    // Carried state, such as a cache, may be sized by a batch or a context that the weights do not depend on.
    if (declared.role == Role::State && declared.next != kNoNode && declared.initial)
      return declared.initial(seed);
    throw Error(cat(subject, ": expected ", type, ", found ", tensor.type()),
                graph.origin_of(declared.node).location);
  }
  check_convertible(tensor, type.dtype, subject);
  return converted(tensor, type.dtype);
}

std::string Weights::hint_for(const std::string& name) const {
  std::vector<std::string> names;
  for (const auto& [known, stored] : tensors_) {
    if (known.ends_with("." + name) || name.ends_with("." + known)) return cat("; there is a '", known, "'");
    names.push_back(known);
  }
  return did_you_mean(name, names);
}

std::vector<std::string> Weights::check(const BuiltGraph& built, const TensorMap& given,
                                        bool may_initialise) const {
  const Graph& graph = built.graph;
  const std::vector<bool> live = live_nodes(graph);
  std::vector<int> absent;
  bool any_is_stored = false;
  for (int index = 0; index < std::ssize(graph.variables); ++index) {
    const Variable& variable = graph.variables[index];
    const Stored* stored = find(variable);
    any_is_stored |= stored != nullptr;
    if (!live[variable.node] || variable.role == Role::Input || variable.internal ||
        given.contains(variable.name))
      continue;
    if (stored != nullptr) {
      // Only a tensor that is not plainly right is worth converting twice.
      if (stored->load().shape() != graph.type_of(variable.node).shape) value_of(graph, index, 0);
    } else if (!variable.initial || !(file_names_.empty() || built.self_sufficient.contains(variable.name))) {
      absent.push_back(index);
    }
  }
  std::vector<std::string> fresh;
  std::vector<std::string> missing;
  Location location;
  for (const int index : absent) {
    const Variable& variable = graph.variables[index];
    const bool starts_afresh = may_initialise && any_is_stored && variable.initial;
    if (!starts_afresh && missing.empty()) location = graph.origin_of(variable.node).location;
    (starts_afresh ? fresh : missing).push_back(variable.name);
  }
  if (missing.empty()) return fresh;
  if (file_names_.empty()) {
    throw Error(cat("no value for ", quote_some(missing),
                    ": give a file with --weights, or an \"init\" or a \"value\""),
                location);
  }
  throw Error(cat("no weight named ", quote_some(missing), " in ", join(file_names_), hint_for(missing[0])),
              location);
}

std::string quote_some(const std::vector<std::string>& names) {
  constexpr size_t kMostQuoted = 6;
  const std::span shown = std::span(names).first(std::min(names.size(), kMostQuoted));
  return cat("'", join(shown, "', '"), "'",
             names.size() > kMostQuoted ? cat(" and ", names.size() - kMostQuoted, " more") : "");
}

}  // namespace toposc
