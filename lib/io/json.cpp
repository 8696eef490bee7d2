#include "io/json.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

namespace toposc {
namespace {

// Hands the parser its characters, and lets us see how many it has taken.
struct CountingReader {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  reference operator*() const { return **cursor; }
  CountingReader& operator++() {
    ++*cursor;
    return *this;
  }
  bool operator==(const CountingReader& other) const { return *cursor == *other.cursor; }

  const char** cursor;
};

// Builds the tree from the parser's events, whose names are the parser's.
class TreeBuilder {
 public:
  explicit TreeBuilder(const JsonDocument& document) : document_(document), text_(document.source()->text) {
    constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
    if (text_.starts_with(kByteOrderMark)) text_.remove_prefix(kByteOrderMark.size());
    taken_ = text_.data();
  }

  Json parse() {
    const char* end = text_.data() + text_.size();
    nlohmann::json::sax_parse(CountingReader{&taken_}, CountingReader{&end}, this);
    // The parser takes a zero byte for the end.
    if (taken_ != end) document_.fail_at(advance_to(taken_ - text_.data() - 1), "unexpected zero byte");
    return std::move(root_);
  }

  bool null() { return add({{}, token()}); }
  bool boolean(bool value) { return add({value, token()}); }
  bool number_integer(int64_t value) { return add({value, token()}); }
  bool number_unsigned(uint64_t value) {
    return std::in_range<int64_t>(value) ? number_integer(static_cast<int64_t>(value))
                                         : add({value, token()});
  }
  bool number_float(double value, const std::string& /*spelling*/) { return add({value, token()}); }
  bool string(std::string& value) { return add({value, token()}); }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_array(size_t /*size*/) { return open({Json::List(), token()}); }
  bool start_object(size_t /*size*/) { return open({Json::Object(), token()}); }
  bool key(std::string& name) {
    members().push_back({name, token(), {}});
    return true;
  }
  bool end_array() {
    Json closed = std::move(open_.back());
    open_.pop_back();
    return add(std::move(closed));
  }
  bool end_object() {
    reject_repeated_keys();
    return end_array();
  }

  bool parse_error(size_t /*offset*/, const std::string& /*token*/, const std::exception& error) {
    const size_t last = std::max<ptrdiff_t>(taken_ - text_.data(), 1) - 1;
    document_.fail_at(advance_to(std::max(last, scanned_)),
                      cat("invalid JSON: ", explain(error.what(), last)));
  }

 private:
  Json::Object& members() { return std::get<Json::Object>(open_.back().value); }

  std::string explain(std::string_view message, size_t offset) const {
    if (text_.starts_with("\xFF\xFE") || text_.starts_with("\xFE\xFF"))
      return "the file is UTF-16; save it as UTF-8";
    if (text_.substr(0, 16).find('\0') != std::string_view::npos) return "this is a binary file";
    const std::string_view rest = text_.substr(offset);
    const size_t previous = text_.substr(0, offset).find_last_not_of(" \t\r\n");
    const bool after_comma = previous != std::string_view::npos && text_[previous] == ',';
    if (after_comma && (rest.starts_with('}') || rest.starts_with(']')))
      return "a comma may not follow the last item";
    if (rest.starts_with('/') || rest.starts_with('#')) return "comments are not allowed";
    if (rest.starts_with('\'') || rest.starts_with("“")) return "strings take plain double quotes";
    if (rest.starts_with("NaN") || rest.starts_with("Infinity"))
      return R"(write "nan", "inf" or "-inf", in quotes)";
    // Drop the library's error number and position, and its echo of a token that may be long.
    const size_t dash = message.find(" - ");
    message.remove_prefix(dash == std::string_view::npos ? message.find("] ") + 2 : dash + 3);
    return std::string(message.substr(0, message.find("; last read")).substr(0, 200));
  }

  TextPosition advance_to(size_t offset) {
    for (; scanned_ < std::min(offset, text_.size()); ++scanned_) {
      if (text_[scanned_] == '\n') {
        position_ = {position_.line + 1, 1};
      } else if ((text_[scanned_] & 0xC0) != 0x80) {
        ++position_.column;
      }
    }
    return position_;
  }

  // Where the token that the parser has just read starts: past the punctuation after the one before.
  TextPosition token() {
    const TextPosition start = advance_to(text_.find_first_not_of(" \t\r\n,:]}", previous_end_));
    previous_end_ = taken_ - text_.data();
    return start;
  }

  bool open(Json container) {
    if (open_.size() == kMaxJsonDepth) {
      document_.fail_at(container.position, cat("values nest deeper than the limit of ", kMaxJsonDepth));
    }
    open_.push_back(std::move(container));
    return true;
  }

  bool add(Json json) {
    if (open_.empty()) {
      root_ = std::move(json);
    } else if (auto* list = std::get_if<Json::List>(&open_.back().value)) {
      list->push_back(std::move(json));
    } else {
      members().back().value = std::move(json);
    }
    return true;
  }

  void reject_repeated_keys() {
    sorted_.clear();
    for (const JsonMember& member : members()) sorted_.emplace_back(member.key, &member);
    std::sort(sorted_.begin(), sorted_.end());
    for (size_t i = 1; i < sorted_.size(); ++i) {
      if (sorted_[i - 1].first != sorted_[i].first) continue;
      document_.fail_at(sorted_[i].second->position,
                        cat("'", sorted_[i].first, "' is repeated: it is already on line ",
                            sorted_[i - 1].second->position.line));
    }
  }

  const JsonDocument& document_;
  std::string_view text_;
  const char* taken_ = nullptr;
  size_t previous_end_ = 0;
  size_t scanned_ = 0;
  TextPosition position_{1, 1};  // Of text_[scanned_].
  std::vector<Json> open_;
  std::vector<std::pair<std::string_view, const JsonMember*>> sorted_;
  Json root_;
};

}  // namespace

const Json* Json::find(std::string_view key) const {
  if (const auto* members = as<Object>()) {
    for (const JsonMember& member : *members) {
      if (member.key == key) return &member.value;
    }
  }
  return nullptr;
}

std::string Json::describe() const {
  if (const auto* flag = as<bool>()) return *flag ? "true" : "false";
  if (const auto* number = as<int64_t>()) return cat(*number);
  if (const auto* number = as<uint64_t>()) return cat(*number);
  if (const auto* number = as<double>()) return json_real(*number);
  if (const auto* text = as<std::string>()) return cat("the string ", json_string(text->substr(0, 80)));
  if (const auto* items = as<List>()) return cat("a list of ", items->size());
  return as<Object>() != nullptr ? "an object" : "null";
}

JsonDocument::JsonDocument(std::shared_ptr<const SourceFile> source) : source_(std::move(source)) {
  if (std::ssize(source_->text) > kMaxJsonBytes) {
    fail_at({}, cat("the JSON is larger than the limit of ", format_bytes(kMaxJsonBytes)));
  }
  root_ = TreeBuilder(*this).parse();
}

void JsonDocument::fail_at(TextPosition position, const std::string& message) const {
  throw Error(message, locate(position));
}

void JsonDocument::expected(std::string_view what, const Json& found) const {
  fail_at(found.position, cat("expected ", what, ", found ", found.describe()));
}

const Json::Object& JsonDocument::object(const Json& json) const {
  if (const auto* members = json.as<Json::Object>()) return *members;
  expected("an object", json);
}

const Json::List& JsonDocument::list(const Json& json) const {
  if (const auto* items = json.as<Json::List>()) return *items;
  expected("a list", json);
}

const std::string& JsonDocument::string(const Json& json) const {
  if (const auto* text = json.as<std::string>()) return *text;
  expected("a string", json);
}

bool JsonDocument::boolean(const Json& json) const {
  if (const auto* flag = json.as<bool>()) return *flag;
  expected("true or false", json);
}

int64_t JsonDocument::integer(const Json& json) const {
  if (const auto* number = json.as<int64_t>()) return *number;
  const auto* number = json.as<double>();
  if (number == nullptr || *number != std::trunc(*number) || std::abs(*number) > 0x1p53)
    expected("an integer", json);
  return static_cast<int64_t>(*number);
}

double JsonDocument::real(const Json& json) const {
  if (const auto* number = json.as<double>()) return *number;
  if (const auto* number = json.as<int64_t>()) return static_cast<double>(*number);
  if (const auto* number = json.as<uint64_t>()) return static_cast<double>(*number);
  if (const auto* text = json.as<std::string>()) {
    if (*text == "inf") return std::numeric_limits<double>::infinity();
    if (*text == "-inf") return -std::numeric_limits<double>::infinity();
    if (*text == "nan") return std::numeric_limits<double>::quiet_NaN();
  }
  expected("a number", json);
}

const Json& JsonDocument::member(const Json& json, std::string_view key) const {
  object(json);
  if (const Json* value = json.find(key)) return *value;
  fail_at(json.position, cat("expected the key '", key, "' in this object"));
}

std::string json_string(std::string_view text) {
  // JSON lets some control characters stand as they are, but a terminal might act on them.
  const bool only_ascii = printable(text) != text;
  return nlohmann::json(text).dump(-1, ' ', only_ascii, nlohmann::json::error_handler_t::replace);
}

std::string json_scalar(Scalar value) {
  const DType dtype = value.dtype();
  if (dtype == DType::Bool) return value.bits() != 0 ? "true" : "false";
  if (is_unsigned_integer(dtype)) return std::to_string(value.bits());
  if (is_signed_integer(dtype)) return std::to_string(value.as_integer());
  const double real = value.as_real();
  if (std::isnan(real)) return "\"nan\"";
  if (std::isinf(real)) return real > 0 ? "\"inf\"" : "\"-inf\"";
  if (real == 0 && std::signbit(real)) return "-0.0";  // Readers take "-0" for the integer.
  if (real == std::trunc(real) && std::abs(real) < 1e9)
    return std::to_string(value.as_integer());  // Not 1e+05.
  std::array<char, 32> digits{};
  char* const end = digits.data() + digits.size();
  return {digits.data(), dtype == DType::F64
                             ? std::to_chars(digits.data(), end, real).ptr
                             : std::to_chars(digits.data(), end, static_cast<float>(real)).ptr};
}

}  // namespace toposc
