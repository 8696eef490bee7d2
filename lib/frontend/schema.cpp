#include "frontend/schema.h"

#include <array>

#include "frontend/initializer.h"
#include "frontend/syntax.h"
#include "frontend/train_config.h"
#include "ops/registry.h"

namespace toposc {
namespace {

using frontend::Keys;

std::string reference_to(std::string_view definition) {
  return cat(R"({"$ref": "#/$defs/)", definition, "\"}");
}
std::string list_of(std::string_view item) {
  return cat(R"({"type": "array", "items": )", reference_to(item), "}");
}
std::string map_of(const std::string& value) {
  return cat(R"({"type": "object", "additionalProperties": )", value, "}");
}
std::string any_of(const std::vector<std::string>& choices) {
  return cat(R"({"anyOf": [)", join(choices), "]}");
}
std::string one_or_list_of(std::string_view item) { return any_of({reference_to(item), list_of(item)}); }
std::string of_type(std::string_view type) { return cat(R"({"type": ")", type, "\"}"); }

template <typename Names>
std::string quoted_list(const Names& names) {
  std::vector<std::string> quoted;
  quoted.reserve(names.size());
  for (const auto& name : names) quoted.push_back(json_string(name));
  return cat("[", join(quoted), "]");
}

template <typename Names>
std::string enum_of(const Names& names) {
  return cat(R"({"enum": )", quoted_list(names), "}");
}

std::string property(const frontend::Key& key) {
  return cat(json_string(key.name), R"(: {"$ref": "#/$defs/)", key.schema, R"(", "description": )",
             json_string(key.doc), "}");
}

// The members of a closed object's schema, without its braces.
std::string closed(const Keys& keys, const std::vector<std::string_view>& required,
                   std::vector<std::string> properties = {}) {
  for (const frontend::Key& key : keys) properties.push_back(property(key));
  return cat(R"("type": "object", "additionalProperties": false, "required": )", quoted_list(required),
             R"(, "properties": {)", join(properties), "}");
}

std::string object_of(const Keys& keys, const std::vector<std::string_view>& required = {}) {
  return cat("{", closed(keys, required), "}");
}

std::string when_op(std::string_view op, const std::string& schema) {
  return cat(R"({"if": {"properties": {"op": {"const": )", json_string(op), R"(}}}, "then": )", schema, "}");
}

// A function may hide an op, so a call's keys are allowed beside any op's attributes.
std::string op_schema(const lang::Op& op) {
  constexpr std::array kByKind = {"boolean",  "size",  "real",  "string",
                                  "integers", "reals", "dtype", "tensor"};
  std::vector<std::string> properties;
  for (const lang::AttributeSpec& spec : op.attributes) {
    const std::string value =
        spec.choices.empty() ? reference_to(kByKind[static_cast<size_t>(spec.kind)]) : enum_of(spec.choices);
    properties.push_back(cat(json_string(spec.name), ": ", any_of({value, of_type("null")})));
  }
  for (const frontend::Key& key : frontend::call_keys()) {
    if (op.find_attribute(key.name) == nullptr) properties.push_back(cat(json_string(key.name), ": true"));
  }
  return when_op(op.name,
                 cat(R"({"description": )", json_string(op.doc), ", ", closed({}, {}, properties), "}"));
}

std::string node_schema(const std::vector<std::string_view>& op_names) {
  std::vector<std::string> properties;
  for (const frontend::Key& key : frontend::node_keys()) properties.push_back(property(key));
  std::vector<std::string> cases = {cat(R"({"if": {"properties": {"op": )", enum_of(op_names),
                                        R"(}}, "else": )", object_of(frontend::call_keys()), "}"),
                                    when_op("scan", object_of(frontend::scan_keys(), {"function"}))};
  for (const lang::Op* op : lang::all_ops()) cases.push_back(op_schema(*op));
  return cat(R"({"type": "object", "required": ["op"], "properties": {)", join(properties),
             "}, \"allOf\": [\n      ", join(cases, ",\n      "), "]}");
}

}  // namespace

std::string graph_schema() {
  std::vector<std::string_view> dtypes(kDTypeCount);
  for (int i = 0; i < kDTypeCount; ++i) dtypes[i] = name_of(static_cast<DType>(i));
  std::vector<std::string_view> ops = {"scan"};
  for (const lang::Op* op : lang::all_ops()) ops.push_back(op->name);
  const std::string initializers = enum_of(frontend::initializer_names());
  const std::vector<std::pair<std::string_view, std::string>> definitions = {
      {"version", cat(R"({"const": )", frontend::kGraphFormatVersion, "}")},
      {"string", of_type("string")},
      {"strings", one_or_list_of("string")},
      {"boolean", of_type("boolean")},
      {"number", R"({"type": "number", "minimum": 0})"},
      {"pair", R"({"type": "array", "items": {"type": "number"}, "minItems": 2, "maxItems": 2})"},
      {"count", R"({"type": "integer", "minimum": 0})"},
      {"size", R"({"type": ["integer", "string"]})"},
      {"sizes", list_of("size")},
      {"integers", one_or_list_of("size")},
      {"real", R"({"type": ["number", "string", "boolean"]})"},
      {"reals", one_or_list_of("real")},
      {"tensor", any_of({reference_to("real"), list_of("tensor")})},
      {"dtype", enum_of(dtypes)},
      {"dims", map_of(reference_to("size"))},
      {"init",
       any_of(
           {R"({"type": ["number", "boolean"]})", R"({"enum": ["inf", "-inf", "nan"]})", initializers,
            cat(R"({"type": "object", "required": ["kind"], "properties": {"kind": )", initializers, "}}")})},
      {"inputs", map_of(object_of(frontend::input_keys()))},
      {"params", map_of(object_of(frontend::parameter_keys()))},
      {"states", map_of(object_of(frontend::state_keys()))},
      {"functions", map_of(object_of(frontend::function_keys(), {"nodes", "out"}))},
      {"optimizer", enum_of(Optimizer::kNames)},
      {"schedule", enum_of(LrSchedule::kNames)},
      {"train", object_of({train_keys().begin(), train_keys().end()})},
      {"op", any_of({enum_of(ops), of_type("string")})},
      {"operand", any_of({reference_to("real"), of_type("null"), reference_to("node")})},
      {"operands", one_or_list_of("operand")},
      {"nodes", map_of(reference_to("node"))},
      {"node", node_schema(ops)}};
  std::vector<std::string> lines;
  lines.reserve(definitions.size());
  for (const auto& [name, schema] : definitions)
    lines.push_back(cat("    ", json_string(name), ": ", schema));
  return cat(
      "{\n  \"$schema\": \"https://json-schema.org/draft/2020-12/schema\",\n  \"title\": \"toposc graph\",\n "
      " ",
      closed(frontend::file_keys(), {"toposc", "nodes", "outputs"}), ",\n  \"$defs\": {\n",
      join(lines, ",\n"), "\n  }\n}\n");
}

}  // namespace toposc
