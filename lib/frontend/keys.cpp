#include "frontend/keys.h"

#include <algorithm>

#include "base/suggest.h"

namespace toposc::frontend {
namespace {

constexpr Key kDocKey{"doc", "string", "A note for the reader."};
constexpr Key kDTypeKey{"dtype", "dtype", "The type of the elements. Default f32."};
constexpr Key kShapeKey{"shape", "sizes", "The size of each axis."};
constexpr Key kValueKey{"value", "tensor", "Nested lists, or one number to fill the shape."};
constexpr Key kInitKey{"init", "init", "A number, or a seeded initialiser."};
constexpr Key kParamsKey{"params", "params", "Trainable tensors."};
constexpr Key kStateKey{"state", "states", "Tensors carried from step to step."};
constexpr Key kNodesKey{"nodes", "nodes", "Named computations, in any order."};
constexpr Key kCallDimsKey{"dims", "dims", "The value of each of the function's dims."};

Keys node_keys_and(const Keys& more) {
  Keys keys = node_keys();
  keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

}  // namespace

const Keys& file_keys() {
  static const Keys kKeys = {{"toposc", "version", "The format's version."},
                             {"$schema", "string", "Where editors find this schema."},
                             {"name", "string", "The model's name in reports."},
                             kDocKey,
                             {"dims", "dims", "Named sizes, which --dim overrides."},
                             {"inputs", "inputs", "Tensors given at run time."},
                             kParamsKey,
                             kStateKey,
                             {"weights", "strings", "Safetensors files, relative to this one."},
                             {"functions", "functions", "Reusable blocks, called like ops."},
                             kNodesKey,
                             {"outputs", "strings", "The names of the values to compute."},
                             {"train", "train", "The loss, the optimiser and its settings."}};
  return kKeys;
}

const Keys& function_keys() {
  static const Keys kKeys = {kDocKey,
                             {"dims", "strings", "The sizes that each call gives."},
                             {"in", "strings", "The names of the operands."},
                             kParamsKey,
                             kStateKey,
                             kNodesKey,
                             {"out", "strings", "The name of the result, or a list of several."}};
  return kKeys;
}

const Keys& input_keys() {
  static const Keys kKeys = {kDTypeKey, kShapeKey, kValueKey, kDocKey};
  return kKeys;
}

const Keys& parameter_keys() {
  static const Keys kKeys = {
      kDTypeKey, kShapeKey, kInitKey, kValueKey, {"frozen", "boolean", "Keeps it out of training."}, kDocKey};
  return kKeys;
}

const Keys& state_keys() {
  static const Keys kKeys = {
      kDTypeKey, kShapeKey, kInitKey, kValueKey, {"next", "operand", "Its value in the following step."},
      kDocKey};
  return kKeys;
}

const Keys& node_keys() {
  static const Keys kKeys = {{"op", "op", "An op, or one of the file's functions."},
                             {"in", "operands", "Names, numbers or nested nodes."},
                             kDocKey};
  return kKeys;
}

const Keys& call_keys() {
  static const Keys kKeys = node_keys_and({kCallDimsKey, {"repeat", "size", "Chains this many calls."}});
  return kKeys;
}

const Keys& scan_keys() {
  static const Keys kKeys = node_keys_and(
      {{"function", "string", "The loop's body."},
       kCallDimsKey,
       {"carries", "size", "How many operands, from the first, each iteration passes on. Default 1."},
       {"sequences", "size", "How many of the next operands are cut into slices."},
       {"axis", "size", "The axis that is cut and stacked. Default 0."},
       {"length", "size", "The number of iterations, where there is no sequence."},
       {"reverse", "boolean", "Runs from the end of the sequences."}});
  return kKeys;
}

std::vector<std::string> names_of(const Keys& keys) {
  std::vector<std::string> names;
  names.reserve(keys.size());
  for (const Key& key : keys) names.emplace_back(key.name);
  return names;
}

void check_keys(const JsonDocument& document, const Json& json, const std::vector<std::string>& names,
                std::string_view owner) {
  for (const JsonMember& member : document.object(json)) {
    if (std::ranges::find(names, member.key) != names.end()) continue;
    document.fail_at(member.position,
                     cat("unknown key '", member.key, "' in ", owner, hint_among(member.key, names)));
  }
}

}  // namespace toposc::frontend
