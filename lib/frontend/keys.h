// The keys that each object of a graph file may have. The parser and the JSON Schema both read these tables.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "io/json.h"

namespace toposc::frontend {

struct Key {
  std::string_view name;
  std::string_view schema;  // The name of one of the schema's definitions.
  std::string_view doc;
};
using Keys = std::vector<Key>;

const Keys& file_keys();
const Keys& function_keys();
const Keys& input_keys();
const Keys& parameter_keys();
const Keys& state_keys();
const Keys& node_keys();  // Besides its op's attributes.
const Keys& call_keys();
const Keys& scan_keys();

std::vector<std::string> names_of(const Keys& keys);

// Fails on a member of `json` that is not among the names; `owner` is "an input", say.
void check_keys(const JsonDocument& document, const Json& json, const std::vector<std::string>& names,
                std::string_view owner);

}  // namespace toposc::frontend
