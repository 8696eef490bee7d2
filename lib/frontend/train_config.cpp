#include "frontend/train_config.h"

#include <algorithm>
#include <cmath>

#include "frontend/literal.h"

namespace toposc {
namespace {

// What a key's reader is given, under names short enough for a table.
using C = TrainConfig&;
using D = const JsonDocument&;
using J = const Json&;

double amount(D document, J json) {
  const double value = document.real(json);
  if (!std::isfinite(value) || value < 0) document.expected("a number from 0 up", json);
  return value;
}

int64_t count_from(int64_t least, D document, J json) {
  const int64_t value = document.integer(json);
  if (value < least) document.expected(cat("an integer from ", least, " up"), json);
  return value;
}

template <auto Field>
void optimizer_amount(C config, D document, J json) {
  config.settings.optimizer.*Field = amount(document, json);
}

void read_optimizer(C config, D document, J json) {
  const size_t kind = frontend::read_choice(document, json, Optimizer::kNames, "optimizer");
  config.settings.optimizer.kind = static_cast<Optimizer::Kind>(kind);
}

void read_schedule(C config, D document, J json) {
  const size_t kind = frontend::read_choice(document, json, LrSchedule::kNames, "schedule");
  config.settings.schedule.kind = static_cast<LrSchedule::Kind>(kind);
}

void read_betas(C config, D document, J json) {
  const Json::List& betas = document.list(json);
  if (betas.size() != 2) document.expected("two numbers", json);
  config.settings.optimizer.beta1 = amount(document, betas[0]);
  config.settings.optimizer.beta2 = amount(document, betas[1]);
}

void read_key(C config, std::string_view name, D document, J json) {
  const auto key = std::ranges::find(train_keys(), name, &TrainKey::name);
  if (key == train_keys().end()) fail("unknown training setting '", name, "'");
  key->read(config, document, json);
}

// For each key that only some optimisers or schedules read: the key that chooses, and those choices.
const std::map<std::string_view, std::vector<std::string_view>>& keys_of_some() {
  static const std::map<std::string_view, std::vector<std::string_view>> kKeys = {
      {"betas", {"optimizer", "adam", "adamw"}},
      {"eps", {"optimizer", "adam", "adamw", "rmsprop", "adagrad"}},
      {"momentum", {"optimizer", "sgd", "rmsprop"}},
      {"dampening", {"optimizer", "sgd"}},
      {"nesterov", {"optimizer", "sgd"}},
      {"alpha", {"optimizer", "rmsprop"}},
      {"centered", {"optimizer", "rmsprop"}},
      {"min_lr", {"schedule", "linear", "cosine"}},
      {"total_steps", {"schedule", "linear", "cosine"}},
      {"step_size", {"schedule", "step"}},
      {"gamma", {"schedule", "step", "exponential"}}};
  return kKeys;
}

}  // namespace

std::string why_unused(const TrainConfig& config, std::string_view key) {
  const auto found = keys_of_some().find(key);
  if (found == keys_of_some().end()) return "";
  const std::string_view chooser = found->second.front();
  const std::span choices = std::span(found->second).subspan(1);
  const std::string_view chosen =
      chooser == "optimizer" ? Optimizer::kNames[static_cast<size_t>(config.settings.optimizer.kind)]
                             : LrSchedule::kNames[static_cast<size_t>(config.settings.schedule.kind)];
  if (std::ranges::count(choices, chosen) > 0) return "";
  return cat("'", key, "' is for ", join(choices, " or "), ", and the ", chooser, " is ", chosen);
}

const std::vector<TrainKey>& train_keys() {
  static const std::vector<TrainKey> kKeys = {
      {{"loss", "string", "The node to minimise, or a call such as 'cross_entropy(logits,label)'."},
       [](C c, D d, J j) { c.loss = d.string(j); }},
      {{"metrics", "strings", "Nodes of one element to report beside the loss."},
       [](C c, D d, J j) { c.metrics = frontend::read_names(d, j); }},
      {{"freeze", "strings", "Parameters to keep out of training; * and ? are wildcards."},
       [](C c, D d, J j) { c.freeze = frontend::read_names(d, j); }},
      {{"epochs", "count", "Passes over the data set."},
       [](C c, D d, J j) { std::tie(c.epochs, c.steps) = std::pair(count_from(0, d, j), std::nullopt); }},
      {{"steps", "count", "Steps in all, instead of epochs."},
       [](C c, D d, J j) { std::tie(c.steps, c.epochs) = std::pair(count_from(0, d, j), std::nullopt); }},
      {{"optimizer", "optimizer", "sgd, adam, adamw (the default), rmsprop or adagrad."}, read_optimizer},
      {{"lr", "number", "The learning rate."}, optimizer_amount<&Optimizer::lr>},
      {{"weight_decay", "number", "Weight decay."}, optimizer_amount<&Optimizer::weight_decay>},
      {{"eps", "number", "What adaptive optimisers add to their divisor."},
       optimizer_amount<&Optimizer::eps>},
      {{"betas", "pair", "Adam's two decay rates."}, read_betas},
      {{"momentum", "number", "For sgd and rmsprop."}, optimizer_amount<&Optimizer::momentum>},
      {{"dampening", "number", "For sgd."}, optimizer_amount<&Optimizer::dampening>},
      {{"nesterov", "boolean", "For sgd."},
       [](C c, D d, J j) { c.settings.optimizer.nesterov = d.boolean(j); }},
      {{"alpha", "number", "For rmsprop."}, optimizer_amount<&Optimizer::alpha>},
      {{"centered", "boolean", "For rmsprop."},
       [](C c, D d, J j) { c.settings.optimizer.centered = d.boolean(j); }},
      {{"schedule", "schedule", "constant (the default), linear, cosine, step or exponential."},
       read_schedule},
      {{"warmup_steps", "count", "Steps over which the rate first rises."},
       [](C c, D d, J j) { c.settings.schedule.warmup_steps = count_from(0, d, j); }},
      {{"total_steps", "count", "Where a linear or cosine schedule ends. Default: the run's end."},
       [](C c, D d, J j) { c.settings.schedule.total_steps = count_from(1, d, j); }},
      {{"min_lr", "number", "The rate at which it ends."},
       [](C c, D d, J j) { c.settings.schedule.min_lr = amount(d, j); }},
      {{"step_size", "count", "Steps between the cuts of a step schedule."},
       [](C c, D d, J j) { c.settings.schedule.step_size = count_from(1, d, j); }},
      {{"gamma", "number", "The factor of a step or exponential schedule."},
       [](C c, D d, J j) { c.settings.schedule.gamma = amount(d, j); }},
      {{"clip_norm", "number", "A limit on the norm of all gradients together."},
       [](C c, D d, J j) { c.settings.clip_norm = amount(d, j); }},
      {{"clip_value", "number", "A limit on each element of a gradient."},
       [](C c, D d, J j) { c.settings.clip_value = amount(d, j); }}};
  return kKeys;
}

void apply_overrides(TrainConfig& config, const TrainOverrides& overrides) {
  for (const auto& [name, text] : overrides) {
    try {
      const JsonDocument document(std::make_shared<SourceFile>(SourceFile{"", text}));
      read_key(config, name, document, document.root());
    } catch (const Error& error) {
      throw Error(error.what());
    }
  }
}

TrainConfig read_train_config(const JsonDocument& document) {
  TrainConfig config;
  const Json* block = document.root().find("train");
  if (block == nullptr) return config;
  frontend::check_keys(document, *block, frontend::names_of({train_keys().begin(), train_keys().end()}),
                       "\"train\"");
  if (block->find("epochs") != nullptr && block->find("steps") != nullptr) {
    document.fail_at(block->position, "expected 'epochs' or 'steps', found both");
  }
  for (const JsonMember& member : document.object(*block))
    read_key(config, member.key, document, member.value);
  return config;
}

}  // namespace toposc
