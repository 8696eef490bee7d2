#include <algorithm>
#include <iostream>

#include "base/suggest.h"
#include "commands.h"
#include "io/convert.h"
#include "io/file.h"
#include "model/inputs.h"
#include "model/verify.h"
#include "model_arguments.h"
#include "print.h"
#include "reference/gradient_check.h"

namespace toposc {
namespace {

void load_state(Session& session, const std::filesystem::path& path) {
  std::map<std::string, size_t> ports;
  std::vector<std::string> names;
  for (size_t index = 0; index < session.ports().size(); ++index) {
    if (session.ports()[index].kind != Port::Kind::State) continue;
    names.push_back(session.ports()[index].name);
    ports[names.back()] = index;
  }
  for (const TensorFile::Entry& entry : open_tensor_file(path).entries) {
    const std::string name = entry.name.empty() && names.size() == 1 ? names[0] : entry.name;
    if (!ports.contains(name))
      throw file_error(path, cat("the model has no state named '", name, "'", hint_among(name, names)));
    session.write(ports.at(name), fit_input(session.ports()[ports.at(name)], entry.load()));
  }
}

void check_gradients(Model& model, const TensorMap& inputs) {
  const Graph& graph = model.graph();
  model.check_weights();
  std::vector<std::string> wrong;
  int checked = 0;
  for (const Output& output : graph.outputs) {
    if (!is_float(graph.type_of(output.node).dtype)) continue;
    for (const auto& check :
         reference::check_gradients(graph, output.node, model.values(inputs), model.seed())) {
      const std::string derivative = cat("d ", output.name, " / d ", check.variable);
      std::cout << (check.agrees ? "ok      " : "DIFFERS ") << printable(derivative) << ": "
                << check.derivative << ", and by finite differences " << check.difference << '\n';
      if (!check.agrees) wrong.push_back(derivative);
      ++checked;
    }
  }
  if (checked == 0)
    fail("no float output depends on a float input or parameter, so there is no gradient to check");
  if (!wrong.empty())
    throw Error(cat("finite differences disagree with ", quote_some(wrong)), {}, ExitStatus::ResultsDiffer);
}

class RunCommand : public Command {
 public:
  void declare(Arguments& arguments) override {
    declare_inputs(arguments, inputs_);
    declare_nodes(arguments, options_);
    arguments.option("--steps", "N", store_integer(steps_, 1),
                     "Take this many steps, carrying the state along (default 1)");
    arguments.option("-o,--output", "FILE", store(output_), "Save the outputs as .safetensors, .npz or .npy");
    arguments.flag("--json", json_, "Print the outputs as JSON");
    arguments.option("--load-state", "FILE", store(initial_state_), "Start from the state in this file");
    arguments.option("--save-state", "FILE", store(final_state_), "Save the state after the last step");
    arguments.flag("--verify", verify_, "Compare each step with the reference interpreter");
    arguments.flag("--check-gradients", check_gradients_,
                   "Instead of running, compare derivatives with finite differences in f64");
    for (const char* other : {"--output", "--json", "--verify", "--steps", "--load-state", "--save-state"}) {
      arguments.at_most_one_of({"--check-gradients", other});
    }
    declare_model(arguments, options_);
  }

  void run() override {
    Model model(options_);
    std::vector<std::string> sources = inputs_;
    for (const std::filesystem::path& path : model.weight_files()) sources.push_back(path);
    for (const std::filesystem::path& path : {output_, final_state_}) check_not_read(path, options_, sources);
    if (model.options().graph.purpose == Purpose::Training) {
      throw file_error(options_.path, "the plan was built with --train; 'train', 'bench' and 'plan' take it");
    }
    TensorMap inputs = complete_inputs(model, load_inputs(model, inputs_));
    if (check_gradients_) return check_gradients(model, inputs);
    const std::unique_ptr<Session> session = model.open();
    check_destination(*session, output_, Port::Kind::Output);
    check_destination(*session, final_state_, Port::Kind::State);
    if (!initial_state_.empty()) load_state(*session, initial_state_);
    write_inputs(*session, inputs);
    if (!verify_) inputs.clear();
    for (int64_t step = 0; step < steps_; ++step)
      verify_ ? verified_step(model, *session, inputs) : session->step();
    session->finish();
    if (verify_) std::cerr << "the results agree with the reference interpreter\n";
    deliver(*session);
  }

 private:
  static void check_destination(const Session& session, const std::filesystem::path& path, Port::Kind kind) {
    if (!path.empty()) check_tensor_destination(path, std::ranges::count(session.ports(), kind, &Port::kind));
  }

  void deliver(Session& session) const {
    const std::vector<NamedTensor> outputs = read_ports(session, Port::Kind::Output);
    if (!output_.empty()) save_tensors(output_, outputs);
    if (!final_state_.empty()) save_tensors(final_state_, read_ports(session, Port::Kind::State));
    if (json_) print_tensors_as_json(std::cout, outputs);
    if (!json_ && output_.empty()) print_tensors(std::cout, outputs);
  }

  ModelOptions options_;
  std::vector<std::string> inputs_;
  int64_t steps_ = 1;
  std::filesystem::path output_;
  std::filesystem::path initial_state_;
  std::filesystem::path final_state_;
  bool json_ = false;
  bool verify_ = false;
  bool check_gradients_ = false;
};

}  // namespace

std::unique_ptr<Command> make_run_command() { return std::make_unique<RunCommand>(); }

}  // namespace toposc
