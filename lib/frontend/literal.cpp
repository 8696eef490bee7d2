#include "frontend/literal.h"

#include <algorithm>
#include <cmath>

#include "base/suggest.h"

namespace toposc::frontend {
namespace {

// Calls `visit` on each number, after checking that the lists around it have the shape's sizes.
template <typename Visit>
void for_each_element(const JsonDocument& document, const Json& json, std::span<const int64_t> shape,
                      const Visit& visit) {
  if (shape.empty()) return visit(json);
  const auto* items = json.as<Json::List>();
  if (items == nullptr || std::ssize(*items) != shape[0])
    document.expected(cat("a list of ", shape[0]), json);
  for (const Json& item : *items) for_each_element(document, item, shape.subspan(1), visit);
}

double read_real(const Sizes& sizes, const Json& json) {
  return read_scalar(sizes, json, DType::F64).as_real();
}

DType tensor_attribute_dtype(const JsonDocument& document, const lang::Op& op, const Json& node) {
  if (const Json* dtype = node.find("dtype")) return read_dtype(document, *dtype);
  const lang::AttributeSpec* spec = op.find_attribute("dtype");
  return spec != nullptr && spec->fallback ? std::get<DType>(*spec->fallback) : DType::F32;
}

lang::Attribute read_attribute(const Sizes& sizes, const lang::AttributeSpec& spec, const Json& json,
                               DType tensor_dtype) {
  using Kind = lang::AttributeKind;
  const JsonDocument& document = sizes.document();
  lang::Ints integers;
  lang::Floats reals;
  switch (spec.kind) {
    case Kind::Bool:
      return document.boolean(json);
    case Kind::Int:
      return sizes.integer(json);
    case Kind::Float:
      return read_real(sizes, json);
    case Kind::String:
      if (!spec.choices.empty()) read_choice(document, json, spec.choices, spec.name);
      return document.string(json);
    case Kind::Ints:
      for (const Json& item : one_or_many(json)) integers.push_back(sizes.integer(item));
      return integers;
    case Kind::Floats:
      for (const Json& item : one_or_many(json)) reals.push_back(read_real(sizes, item));
      return reals;
    case Kind::DType:
      return read_dtype(document, json);
    default:
      return read_tensor(sizes, json, {tensor_dtype, literal_shape(json)});
  }
}

}  // namespace

std::span<const Json> one_or_many(const Json& json) {
  if (const auto* items = json.as<Json::List>()) return *items;
  return {&json, 1};
}

std::vector<std::string> read_names(const JsonDocument& document, const Json& json) {
  std::vector<std::string> names;
  for (const Json& item : one_or_many(json)) names.push_back(document.string(item));
  return names;
}

size_t read_choice(const JsonDocument& document, const Json& json, std::span<const std::string_view> choices,
                   std::string_view what) {
  const std::string& text = document.string(json);
  const auto found = std::ranges::find(choices, text);
  if (found != choices.end()) return found - choices.begin();
  document.fail_at(json.position, cat("unknown ", what, " '", text, "'",
                                      hint_among(text, {choices.begin(), choices.end()})));
}

DType read_dtype(const JsonDocument& document, const Json& json) {
  std::array<std::string_view, kDTypeCount> names;
  for (int i = 0; i < kDTypeCount; ++i) names[i] = name_of(static_cast<DType>(i));
  return static_cast<DType>(read_choice(document, json, names, "dtype"));
}

Shape read_shape(const Sizes& sizes, const Json& json) {
  Shape shape;
  for (const Json& size : sizes.document().list(json)) shape.push_back(sizes.size(size));
  return shape;
}

std::optional<Scalar> as_number(const JsonDocument& document, const Json& json) {
  if (const auto* flag = json.as<bool>()) return Scalar::integer(DType::I64, *flag ? 1 : 0);
  if (const auto* number = json.as<int64_t>()) return Scalar::integer(DType::I64, *number);
  if (const auto* number = json.as<uint64_t>()) return Scalar::from_bits(DType::U64, *number);
  const auto* text = json.as<std::string>();
  const bool is_spelled = text != nullptr && (*text == "inf" || *text == "-inf" || *text == "nan");
  if (is_spelled || json.as<double>() != nullptr) return Scalar::real(DType::F64, document.real(json));
  return std::nullopt;
}

Scalar read_scalar(const Sizes& sizes, const Json& json, DType dtype) {
  const JsonDocument& document = sizes.document();
  std::optional<Scalar> number = as_number(document, json);
  if (!number && json.as<std::string>() == nullptr) document.expected("a number", json);
  if (!number) number = Scalar::integer(DType::I64, sizes.integer(json));
  const Scalar held = number->cast(dtype);
  if (!is_float(dtype) && held.as_real() != number->as_real())
    document.expected(cat("a value that ", dtype, " can hold"), json);
  return held;
}

Shape literal_shape(const Json& json) {
  Shape shape;
  for (const auto* items = json.as<Json::List>(); items != nullptr;) {
    shape.push_back(std::ssize(*items));
    items = items->empty() ? nullptr : items->front().as<Json::List>();
  }
  return shape;
}

Tensor read_tensor(const Sizes& sizes, const Json& json, const Type& type) {
  // Ragged lists are refused before memory is taken for the shape that their first items suggest.
  for_each_element(sizes.document(), json, type.shape, [](const Json& /*element*/) {});
  Tensor tensor(type);
  int64_t index = 0;
  for_each_element(sizes.document(), json, type.shape, [&](const Json& element) {
    tensor.set(index++, read_scalar(sizes, element, type.dtype));
  });
  return tensor;
}

lang::Attributes read_attributes(const Sizes& sizes, const lang::Op& op, const Json& node) {
  lang::Attributes attributes;
  for (const lang::AttributeSpec& spec : op.attributes) {
    const Json* json = node.find(spec.name);
    // As Python's None, null stands for the default.
    if (json == nullptr || json->as<std::monostate>() != nullptr) continue;
    const bool is_tensor = spec.kind == lang::AttributeKind::Tensor;
    const DType dtype = is_tensor ? tensor_attribute_dtype(sizes.document(), op, node) : DType::F32;
    attributes.emplace(spec.name, read_attribute(sizes, spec, *json, dtype));
  }
  return attributes;
}

}  // namespace toposc::frontend
