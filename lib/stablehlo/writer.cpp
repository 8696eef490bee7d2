#include "stablehlo/writer.h"

#include <cmath>
#include <iomanip>
#include <numeric>

#include "base/text.h"

namespace toposc::stablehlo {
namespace {

constexpr size_t kFlushBytes = 1 << 20;

void append_hex(std::string& text, unsigned char byte) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  text += kDigits[byte >> 4];
  text += kDigits[byte & 15];
}

template <typename Item, typename Spell>
std::string joined_by(const std::vector<Item>& items, const Spell& spell) {
  std::string text;
  for (const Item& item : items) text += cat(text.empty() ? "" : ", ", std::invoke(spell, item));
  return text;
}

std::string literal_of(Scalar value) {
  if (!is_float(value.dtype())) return cat(value);
  if (!std::isfinite(value.as_real())) return cat("0x", std::hex, std::uppercase, value.bits());
  return cat(std::scientific, std::setprecision(value.dtype() == DType::F64 ? 16 : 8), value.as_real());
}

}  // namespace

std::string spelling_of(const Type& type) {
  std::string text = "tensor<";
  for (const int64_t size : type.shape) text += cat(size, "x");
  if (is_unsigned_integer(type.dtype)) return cat(text, "ui", 8 * size_of(type.dtype), ">");
  return cat(text, type.dtype == DType::Bool ? "i1" : name_of(type.dtype), ">");
}

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char letter : text) {
    const bool is_plain = letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
    literal += is_plain ? letter : '\\';
    if (!is_plain) append_hex(literal, letter);
  }
  return literal + '"';
}

std::string list_of(const Shape& numbers) { return cat("[", join(numbers), "]"); }

std::string array_of(const Shape& numbers) {
  return cat("array<i64", numbers.empty() ? "" : ": ", join(numbers), ">");
}

Shape counting(int64_t first, int64_t end) {
  Shape numbers(end - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

std::vector<Type> types_of(const Values& values) {
  std::vector<Type> types;
  for (const Value& value : values) types.push_back(value.type);
  return types;
}

void Writer::text(std::string_view text) {
  pending_ += text;
  if (pending_.size() >= kFlushBytes) flush();
}

void Writer::flush() {
  sink_(pending_);
  pending_.clear();
}

void Writer::begin_line() { pending_.append(size_t{2} * depth_, ' '); }

void Writer::write_region(const Region& region) {
  Values arguments;
  for (const Type& type : region.arguments) arguments.push_back(fresh(type));
  text("{\n");
  if (!arguments.empty()) {
    const auto declare = [](const Value& value) { return cat(value.name, ": ", spelling_of(value.type)); };
    begin_line();
    text(cat("^bb0(", joined_by(arguments, declare), "):\n"));
  }
  ++depth_;
  end_block("stablehlo.return", region.body(arguments));
  --depth_;
  begin_line();
  text("}");
}

Values Writer::op(std::string_view name, const Values& operands, const std::vector<Type>& results,
                  const std::string& attributes, const std::vector<Region>& regions) {
  const std::string location = location_;
  Values values;
  for (const Type& type : results) values.push_back(fresh(type));
  begin_line();
  text(cat(joined_by(values, &Value::name), " = \"stablehlo.", name, "\"(", joined_by(operands, &Value::name),
           ")"));
  for (const Region& region : regions) {
    text(&region == &regions.front() ? " (" : ", ");
    write_region(region);
  }
  text(cat(regions.empty() ? "" : ")", attributes.empty() ? "" : cat(" {", attributes, "}"), " : (",
           joined_by(types_of(operands), spelling_of), ") -> (", joined_by(results, spelling_of), ")",
           location, "\n"));
  return values;
}

void Writer::end_block(std::string_view terminator, const Values& results) {
  begin_line();
  text(cat("\"", terminator, "\"(", joined_by(results, &Value::name), ") : (",
           joined_by(types_of(results), spelling_of), ") -> ()\n"));
}

Value Writer::constant(const Tensor& tensor) {
  if (tensor.count() <= 1)
    return full(tensor.shape(), tensor.count() == 1 ? tensor.at(0) : Scalar().cast(tensor.dtype()));
  // Versions of MLIR differ in how they pack the bytes of an i1.
  const Value raw = fresh({tensor.dtype() == DType::Bool ? DType::U8 : tensor.dtype(), tensor.shape()});
  begin_line();
  text(cat(raw.name, R"( = "stablehlo.constant"() {value = dense<"0x)"));
  for (const std::byte byte : tensor.bytes()) {
    append_hex(pending_, static_cast<unsigned char>(byte));
    if (pending_.size() >= kFlushBytes) flush();
  }
  text(cat("\"> : ", spelling_of(raw.type), "} : () -> ", spelling_of(raw.type), location_, "\n"));
  return convert(raw, tensor.dtype());
}

Value Writer::full(const Shape& shape, Scalar value) {
  const Type type = {value.dtype(), shape};
  return op("constant", {}, type, cat("value = dense<", literal_of(value), "> : ", spelling_of(type)));
}

Value Writer::iota(const Type& type, int64_t axis) {
  return op("iota", {}, type, cat("iota_dimension = ", axis, " : i64"));
}

Value Writer::compare(const Value& a, std::string_view direction, const Value& b) {
  return op("compare", {a, b}, {DType::Bool, a.shape()},
            cat("comparison_direction = #stablehlo<comparison_direction ", direction, ">"));
}

Value Writer::convert(const Value& x, DType dtype) {
  return x.dtype() == dtype ? x : op("convert", {x}, {dtype, x.shape()});
}

Value Writer::reshape(const Value& x, const Shape& shape) {
  return x.shape() == shape ? x : op("reshape", {x}, {x.dtype(), shape});
}

Value Writer::spread(const Value& x, const Shape& shape, const Shape& axes) {
  if (axes.size() < shape.size())
    return op("broadcast_in_dim", {x}, {x.dtype(), shape}, "broadcast_dimensions = " + array_of(axes));
  Shape sources(axes.size());
  for (int64_t axis = 0; axis < std::ssize(axes); ++axis) sources[axes[axis]] = axis;
  if (sources == counting(0, std::ssize(axes))) return x;
  return op("transpose", {x}, {x.dtype(), shape}, "permutation = " + array_of(sources));
}

}  // namespace toposc::stablehlo
