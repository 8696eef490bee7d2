#include "train/agreement.h"

#include "io/digest.h"

namespace toposc {
namespace {

constexpr int64_t kSampledRows = 256;

}  // namespace

void fail_if_any(Ranks& ranks, const std::optional<Error>& error) {
  const int reporter = ranks.first_where(error.has_value());
  if (error && reporter == ranks.rank()) throw Error(*error);
  if (reporter >= 0) ranks.wait_for_all();
}

void require_agreement(Ranks& ranks, const std::vector<std::pair<std::string, std::string>>& facts) {
  std::optional<Error> error;
  for (const auto& [name, own] : facts) {
    if (ranks.text_from(0, own) == own || error) continue;
    error = Error(cat("ranks 0 and ", ranks.rank(), " differ in their ", name,
                      "; every rank needs the same files and options"));
  }
  fail_if_any(ranks, error);
}

std::string digest_of_graph(Model& model) {
  std::ostringstream facts;
  const Graph& graph = model.graph();
  for (const Node& node : graph.nodes) {
    facts << node.primitive.index() << node.type << to_string({node.inputs.begin(), node.inputs.end()});
    if (const auto* constant = node.as<primitive::Constant>()) facts << digest(constant->value.bytes());
  }
  return digest(facts.str()) + digest(model.file().source().text);
}

std::string digest_of_weights(Model& model) {
  std::string digests;
  const Graph& graph = model.graph();
  const std::vector<bool> live = live_nodes(graph);
  for (int index = 0; index < std::ssize(graph.variables); ++index) {
    if (!live[graph.variables[index].node] || graph.variables[index].role == Role::Input) continue;
    if (const std::optional<Tensor> value = model.value_of(index)) digests += digest(value->bytes());
  }
  return digest(digests);
}

std::string digest_of_data(const Dataset& dataset) {
  std::string digests = cat(dataset.rows());
  for (const auto& [name, tensor] : dataset.given()) digests += name + digest(tensor.bytes());
  for (const auto& [name, column] : dataset.columns()) {
    const size_t row_bytes = column.bytes().size() / dataset.rows();
    digests += name;
    for (int64_t row = 0; row < dataset.rows(); row += ceil_div(dataset.rows(), kSampledRows))
      digests += digest(column.bytes().subspan(row * row_bytes, row_bytes));
  }
  return digest(digests);
}

}  // namespace toposc
