#include "frontend/sizes.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/shape.h"
#include "base/suggest.h"
#include "frontend/order.h"

namespace toposc::frontend {
namespace {

constexpr std::string_view kSizeSymbols = "+-*/%()";
constexpr std::string_view kSizeBreaks = "+-*/%() ";
constexpr size_t kMaxSizeTokens = 256;

std::vector<std::string_view> size_tokens(std::string_view text) {
  std::vector<std::string_view> tokens;
  for (size_t at = 0; (at = text.find_first_not_of(' ', at)) != std::string_view::npos;
       at += tokens.back().size()) {
    const std::string_view rest = text.substr(at);
    const size_t symbol_length = rest.starts_with("//") ? 2 : 1;
    const bool is_symbol = kSizeSymbols.find(rest[0]) != std::string_view::npos;
    tokens.push_back(rest.substr(0, is_symbol ? symbol_length : rest.find_first_of(kSizeBreaks)));
    if (tokens.size() > kMaxSizeTokens) break;
  }
  return tokens;
}

class SizeExpression {
 public:
  SizeExpression(const Sizes& sizes, const Json& json)
      : sizes_(sizes), json_(json), tokens_(size_tokens(*json.as<std::string>())) {}

  int64_t evaluate() {
    if (tokens_.size() > kMaxSizeTokens)
      reject("a size may have at most ", kMaxSizeTokens, " terms and operators");
    const int64_t value = sum();
    if (!peek().empty()) unexpected("an operator");
    return value;
  }

 private:
  template <typename... Parts>
  [[noreturn]] void reject(const Parts&... parts) const {
    sizes_.document().fail_at(json_.position, cat(parts...));
  }
  [[noreturn]] void unexpected(std::string_view wanted) const {
    reject("expected ", wanted, " in this size, found ", peek().empty() ? "its end" : cat("'", peek(), "'"));
  }
  std::string_view peek() const { return next_ < tokens_.size() ? tokens_[next_] : ""; }
  bool take(std::string_view token) {
    const bool found = peek() == token;
    next_ += found ? 1 : 0;
    return found;
  }

  int64_t apply(std::string_view op, int64_t a, int64_t b) const {
    int64_t result = 0;
    bool overflows = false;
    if (op == "+") {
      overflows = __builtin_add_overflow(a, b, &result);
    } else if (op == "-") {
      overflows = __builtin_sub_overflow(a, b, &result);
    } else if (op == "*") {
      overflows = __builtin_mul_overflow(a, b, &result);
    } else {
      if (b <= 0) reject("expected a positive divisor, found ", b);
      if (op == "/" && a % b != 0) reject(a, " is not a multiple of ", b, "; '//' rounds down");
      result = op == "%" ? (a % b) + (a % b < 0 ? b : 0) : floor_div(a, b);
    }
    if (overflows) reject("this size overflows");
    return result;
  }

  int64_t sum() {
    int64_t value = product();
    for (std::string_view op = peek(); take("+") || take("-"); op = peek())
      value = apply(op, value, product());
    return value;
  }

  int64_t product() {
    int64_t value = factor();
    for (std::string_view op = peek(); take("*") || take("/") || take("//") || take("%"); op = peek()) {
      value = apply(op, value, factor());
    }
    return value;
  }

  int64_t factor() {
    if (take("-")) return apply("-", 0, factor());
    if (take("(")) {
      const int64_t value = sum();
      if (!take(")")) unexpected("')'");
      return value;
    }
    const std::string_view word = peek();
    if (word.empty() || kSizeSymbols.find(word[0]) != std::string_view::npos)
      unexpected("an integer or a dim");
    int64_t value = 0;
    if (const auto dim = sizes_.find(word)) {
      value = *dim;
    } else if (std::isdigit(static_cast<unsigned char>(word[0])) == 0) {
      reject("unknown dim '", word, "'", hint_among(word, sizes_.names()));
    } else if (const auto read = std::from_chars(word.begin(), word.end(), value);
               read.ec != std::errc() || read.ptr != word.end()) {
      unexpected("an integer or a dim");
    }
    ++next_;
    return value;
  }

  const Sizes& sizes_;
  const Json& json_;
  std::vector<std::string_view> tokens_;
  size_t next_ = 0;
};

}  // namespace

Sizes Sizes::of_file(const JsonDocument& document, const Dims& overrides) {
  const Json* section = document.root().find("dims");
  const Json::Object none;
  const Json::Object& members = section != nullptr ? document.object(*section) : none;
  Dims indices;
  for (const JsonMember& member : members) indices.emplace(member.key, indices.size());
  for (const auto& [name, value] : overrides) {
    if (indices.contains(name)) continue;
    document.fail_at({}, cat("--dim names '", name, "', which is not one of the graph's dims",
                             hint_among(name, Sizes(document, indices).names())));
  }
  std::vector<Dependent> items;
  for (const JsonMember& member : members) {
    items.push_back({member.key, member.position, {}});
    const auto* text = member.value.as<std::string>();
    for (const std::string_view token : size_tokens(text != nullptr ? std::string_view(*text) : "")) {
      const auto found = indices.find(token);
      if (found != indices.end()) items.back().needs.push_back(static_cast<int>(found->second));
    }
  }
  Sizes sizes(document, overrides);
  for (const int index : dependency_order(document, items)) {
    const JsonMember& member = members[index];
    if (!overrides.contains(member.key)) sizes.dims_.emplace(member.key, sizes.size(member.value));
  }
  return sizes;
}

std::optional<int64_t> Sizes::find(std::string_view name) const {
  if (const auto found = dims_.find(name); found != dims_.end()) return found->second;
  return outer_ != nullptr ? outer_->find(name) : std::nullopt;
}

std::vector<std::string> Sizes::names() const {
  std::vector<std::string> names = outer_ != nullptr ? outer_->names() : std::vector<std::string>();
  for (const auto& [name, value] : dims_) names.push_back(name);
  return names;
}

int64_t Sizes::integer(const Json& json) const {
  const auto* text = json.as<std::string>();
  if (text == nullptr) return document_.integer(json);
  // An imported dim's name may hold spaces or operators.
  if (const auto dim = find(*text)) return *dim;
  return SizeExpression(*this, json).evaluate();
}

int64_t Sizes::size(const Json& json) const {
  const int64_t value = integer(json);
  if (value < 0) {
    document_.fail_at(json.position,
                      cat("expected a size from 0 up, found ", value,
                          "; shapes are static, so name a size in \"dims\" and set it with --dim"));
  }
  return value;
}

}  // namespace toposc::frontend
