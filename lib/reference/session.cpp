#include "reference/arrays.h"
#include "reference/interpreter.h"

namespace toposc::reference {
namespace {

class ReferenceSession final : public Session {
 public:
  ReferenceSession(Graph graph, const Variables& initial)
      : graph_(std::move(graph)), values_(graph_.variables.size()) {
    const std::vector<bool> live = live_nodes(graph_);
    for (int index = 0; index < std::ssize(graph_.variables); ++index) {
      const Variable& variable = graph_.variables[index];
      if (!live[variable.node]) continue;
      const Type& type = graph_.type_of(variable.node);
      const bool is_input = variable.role == Role::Input;
      values_[index] = is_input ? Tensor(type) : initial(index);
      if (is_input || variable.next != kNoNode) {
        add_port({variable.name, is_input ? Port::Kind::Input : Port::Kind::State, type}, index,
                 variable.next);
      }
    }
    for (const Output& output : graph_.outputs) {
      const Type& type = graph_.type_of(output.node);
      add_port({output.name, Port::Kind::Output, type}, values_.size(), output.node);
      values_.emplace_back(type);
    }
  }

  const std::vector<Port>& ports() const override { return ports_; }

  void write(size_t port, const Tensor& value) override {
    ensure(value.type() == ports_[port].type, "a port is written with its own type");
    values_[slot_of_port_[port]] = copy_of(value);
  }

  Tensor read(size_t port) override { return values_[slot_of_port_[port]]; }

  void step() override {
    const std::vector<Tensor> results =
        evaluate(graph_, computed_, [&](int index) { return values_[index]; });
    for (size_t i = 0; i < results.size(); ++i) values_[slot_of_computed_[i]] = results[i];
  }

  std::vector<double> profile_step() override {
    step();
    return {};
  }

 private:
  void add_port(Port port, size_t slot, NodeId computed) {
    ports_.push_back(std::move(port));
    slot_of_port_.push_back(slot);
    if (computed == kNoNode) return;
    computed_.push_back(computed);
    slot_of_computed_.push_back(slot);
  }

  Graph graph_;
  std::vector<Tensor> values_;  // A slot for each variable, and then for each output.
  std::vector<Port> ports_;
  std::vector<size_t> slot_of_port_;
  std::vector<NodeId> computed_;
  std::vector<size_t> slot_of_computed_;
};

}  // namespace

std::unique_ptr<Session> open(const Graph& graph, const Variables& variables) {
  return std::make_unique<ReferenceSession>(graph, variables);
}

}  // namespace toposc::reference
