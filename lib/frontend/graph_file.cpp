#include "frontend/graph_file.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>

#include "base/suggest.h"
#include "frontend/elaborator.h"
#include "frontend/literal.h"
#include "graph/precision.h"
#include "ops/registry.h"

namespace toposc {
namespace {

using frontend::Elaborator;

// Where a setting is written, unless an option overrides it.
TextPosition setting_position(const JsonDocument& document, const GraphOptions& options,
                              const std::string& key) {
  const Json* block = document.root().find("train");
  const Json* setting = block != nullptr && !options.train.contains(key) ? block->find(key) : nullptr;
  return setting != nullptr ? setting->position : TextPosition{};
}

// "f(a, b)" is f, a and b.
std::vector<std::string> words_of_call(const std::string& text) {
  std::vector<std::string> words;
  for (size_t at = 0; (at = text.find_first_not_of("(,) ", at)) != std::string::npos;
       at += words.back().size()) {
    words.push_back(text.substr(at, text.find_first_of("(,) ", at) - at));
  }
  return words;
}

// A model that was exported without a loss has no input for the target, so a new name declares one.
lang::Value loss_from_call(Elaborator& elaborator, const std::string& text, const Location& location) {
  const std::vector<std::string> words = words_of_call(text);
  if (words.size() != 3)
    throw Error(cat("expected a loss such as 'cross_entropy(logits,label)', found '", text, "'"), location);
  const lang::Op* op = lang::find_op(words[0]);
  if (op == nullptr) throw Error(cat("unknown op '", words[0], "' in the loss"), location);
  const lang::Value prediction = elaborator.named(words[1], {location.line, location.column});
  lang::Value target = elaborator.find(words[2]);
  if (!target) {
    Type type = prediction.type();
    const bool takes_classes =
        op->operands.size() > 1 && op->operands[1].kind != lang::OperandSpec::Kind::Data;
    if (takes_classes && type.rank() > 0) type = {DType::I64, {type.shape.begin(), type.shape.end() - 1}};
    target = elaborator.within({words[2], "input", location},
                               [&] { return elaborator.builder().declare({.name = words[2]}, type); });
  }
  return elaborator.within({"loss", words[0], location},
                           [&] { return elaborator.builder().call(*op, {prediction, target}); });
}

lang::Value find_loss(Elaborator& elaborator, const std::string& loss, const Location& location) {
  if (const lang::Value value = elaborator.find(loss.empty() ? "loss" : loss)) return value;
  if (loss.empty()) {
    throw Error(
        "the graph has no loss: name a node with --loss NAME or in \"train\", or make one, as in --loss "
        "'cross_entropy(logits,label)'",
        location);
  }
  if (loss.ends_with(')')) return loss_from_call(elaborator, loss, location);
  return elaborator.named(loss, {location.line, location.column});
}

void freeze_matching(Graph& graph, const std::string& pattern, const Location& location) {
  std::vector<std::string> names;
  bool matches = false;
  for (Variable& variable : graph.variables) {
    if (variable.role != Role::Parameter) continue;
    names.push_back(variable.name);
    // "features" stands for "features.*" too.
    if (variable.name == pattern || fnmatch(pattern.c_str(), variable.name.c_str(), 0) == 0 ||
        variable.name.starts_with(pattern + ".")) {
      variable.frozen = matches = true;
    }
  }
  if (!matches)
    throw Error(
        cat("no parameter matches '", pattern, "', which is to be frozen", hint_among(pattern, names)),
        location);
}

// The file's own settings are excused when an option has chosen another optimiser or schedule.
void check_settings_are_used(const JsonDocument& document, const GraphOptions& options,
                             const TrainConfig& config) {
  const TrainConfig written = read_train_config(document);
  for (const TrainKey& key : train_keys()) {
    const std::string name(key.name);
    const std::string reason = why_unused(config, name);
    if (reason.empty()) continue;
    if (options.train.contains(name)) throw Error(reason, {}, ExitStatus::BadUsage);
    const TextPosition position = setting_position(document, options, name);
    if (position.line > 0 && !why_unused(written, name).empty()) document.fail_at(position, reason);
  }
}

void add_objective(const JsonDocument& document, const GraphOptions& options, TrainConfig config,
                   Elaborator& elaborator) {
  Graph& graph = elaborator.builder().graph();
  const auto locate = [&](const std::string& key) {
    return document.locate(setting_position(document, options, key));
  };
  const auto report = [&](const std::string& name, lang::Value value, const std::string& key) {
    if (value.count() != 1)
      throw Error(cat("expected '", name, "' to have one element, found ", value.type()), locate(key));
    elaborator.builder().output(name, value);
  };
  const lang::Value loss = find_loss(elaborator, config.loss, locate("loss"));
  report("loss", loss, "loss");
  for (const std::string& metric : config.metrics) {
    if (metric == "loss" || metric == "lr" || metric == "step" || metric == "epoch") {
      throw Error(cat("the log has a '", metric, "' of its own, so a metric needs another name"),
                  locate("metrics"));
    }
    report(metric, elaborator.named(metric, setting_position(document, options, "metrics")), "metrics");
  }
  if (options.purpose != Purpose::Training) return;

  check_settings_are_used(document, options, config);

  for (const std::string& pattern : config.freeze) freeze_matching(graph, pattern, locate("freeze"));
  LrSchedule& schedule = config.settings.schedule;
  // The length changes no kernel and no buffer, so any will do for a step that is only planned or timed.
  const int64_t run_length = options.planned_steps > 0 ? options.planned_steps : config.steps.value_or(0);
  if (schedule.total_steps == 0) schedule.total_steps = std::max(run_length, schedule.warmup_steps + 1);
  try {
    const TrainingNodes nodes = add_training_step(graph, loss.id(), config.settings);
    if (schedule.kind != LrSchedule::Kind::Constant || schedule.warmup_steps > 0)
      graph.outputs.push_back({"lr", nodes.lr});
  } catch (const Error& error) {
    throw Error(error.what(), error.location.file ? error.location : locate("loss"));
  }
}

void check_distinct_outputs(const JsonDocument& document, const Graph& graph) {
  std::set<std::string_view> seen;
  for (const Output& output : graph.outputs) {
    if (!seen.insert(output.name).second)
      document.fail_at({}, cat("the output '", output.name, "' is repeated"));
  }
}

}  // namespace

GraphFile::GraphFile(std::shared_ptr<const SourceFile> source)
    : document_(std::move(source)), syntax_(std::make_unique<frontend::Syntax>(document_)) {
  weights();
  train_config({});
}

GraphFile::~GraphFile() = default;

std::vector<std::string> GraphFile::weights() const {
  const Json* files = document_.root().find("weights");
  return files != nullptr ? frontend::read_names(document_, *files) : std::vector<std::string>();
}

TrainConfig GraphFile::train_config(const TrainOverrides& overrides) const {
  TrainConfig config = read_train_config(document_);
  apply_overrides(config, overrides);
  return config;
}

std::optional<int64_t> GraphFile::dim(const std::string& name, const Dims& overrides) const {
  return frontend::Sizes::of_file(document_, overrides).find(name);
}

std::optional<std::string> GraphFile::batch_spelling(const std::string& input) const {
  const auto found = syntax_->top.index.find(input);
  if (found == syntax_->top.index.end()) return std::nullopt;
  const Json* shape = syntax_->top.definitions[found->second].json->find("shape");
  if (shape == nullptr || document_.list(*shape).empty()) return "";
  const auto* spelling = document_.list(*shape).front().as<std::string>();
  return spelling != nullptr ? *spelling : "";
}

BuiltGraph GraphFile::build(const GraphOptions& options) const {
  try {
    return elaborate(options);
  } catch (const Error&) {
    if (!options.rebatch) throw;
  }
  // A count that only happens to equal the batch must stay, so repeats are resized only if they have to be.
  GraphOptions resizing = options;
  resizing.rebatch->resizes_repeats = true;
  return elaborate(resizing);
}

BuiltGraph GraphFile::elaborate(const GraphOptions& options) const {
  BuiltGraph built;
  Graph& graph = built.graph;
  const Json* name = document_.root().find("name");
  graph.name =
      name != nullptr ? document_.string(*name) : std::filesystem::path(source().path).stem().string();
  graph.training = options.purpose == Purpose::Training;
  graph.distributed = graph.training && options.distributed;
  graph.precision = options.precision.value_or(DType::F32);
  Elaborator elaborator(document_, options, built);
  const lang::Values outputs = elaborator.expand(syntax_->top);
  if (options.purpose != Purpose::Inference) {
    add_objective(document_, options, train_config(options.train), elaborator);
  } else if (options.nodes.empty()) {
    for (size_t i = 0; i < outputs.size(); ++i)
      elaborator.builder().output(document_.string(*syntax_->top.results[i].json), outputs[i]);
  } else {
    for (const std::string& node : options.nodes)
      elaborator.builder().output(node, elaborator.named(node, {}));
  }
  check_distinct_outputs(document_, graph);
  round_products(graph);
  return built;
}

}  // namespace toposc
