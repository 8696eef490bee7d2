// JSON in which every value and key knows its place in the text, so that errors can point at it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/scalar.h"

namespace toposc {

inline constexpr int64_t kMaxJsonBytes = int64_t{128} << 20;
inline constexpr size_t kMaxJsonDepth = 1024;

struct TextPosition {
  int line = 0;
  int column = 0;  // In characters.
};

struct JsonMember;

struct Json {
  using List = std::vector<Json>;
  using Object = std::vector<JsonMember>;  // In the text's order. No key appears twice.

  // uint64_t holds only what int64_t cannot.
  std::variant<std::monostate, bool, int64_t, uint64_t, double, std::string, List, Object> value;
  TextPosition position;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&value);
  }
  bool is_number() const {
    return as<int64_t>() != nullptr || as<uint64_t>() != nullptr || as<double>() != nullptr;
  }
  // Null if the key is absent, or if this is no object. Takes time in proportion to the object's size.
  const Json* find(std::string_view key) const;
  // For messages: `the string "a"`, `a list`.
  std::string describe() const;
};

struct JsonMember {
  std::string key;
  TextPosition position;
  Json value;
};

// A parsed file. Its accessors check a value's kind, and fail with its place and what was found instead.
class JsonDocument {
 public:
  explicit JsonDocument(std::shared_ptr<const SourceFile> source);

  const Json& root() const { return root_; }
  const std::shared_ptr<const SourceFile>& source() const { return source_; }
  Location locate(TextPosition position) const { return {source_, position.line, position.column}; }

  [[noreturn]] void fail_at(TextPosition position, const std::string& message) const;
  [[noreturn]] void expected(std::string_view what, const Json& found) const;

  const Json::Object& object(const Json& json) const;
  const Json::List& list(const Json& json) const;
  const std::string& string(const Json& json) const;
  bool boolean(const Json& json) const;
  int64_t integer(const Json& json) const;  // 2.0 is an integer too.
  double real(const Json& json) const;      // A number, "inf", "-inf" or "nan".
  const Json& member(const Json& json, std::string_view key) const;

 private:
  std::shared_ptr<const SourceFile> source_;
  Json root_;
};

// The text as a JSON string, with its quotes.
std::string json_string(std::string_view text);
// The shortest number that reads back as the same value; true or false; or "inf", "-inf" or "nan".
std::string json_scalar(Scalar value);
inline std::string json_real(double value) { return json_scalar(Scalar::real(DType::F64, value)); }

}  // namespace toposc
