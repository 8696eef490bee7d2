#include "onnx/named_sizes.h"

#include <algorithm>
#include <charconv>

#include "io/json.h"

namespace toposc::onnx {
namespace {

// Far apart, so that a threshold such as the end of a slice lies between them.
constexpr int64_t kSmallProbe = 2;
constexpr int64_t kLargeProbe = 65537;

// A string, a number or one other character of the writer's JSON.
struct Token {
  std::string_view text;
  std::optional<int64_t> size;  // Of an integer in a place where a size may be written.
};

size_t token_length(std::string_view text) {
  if (text[0] != '"') return std::max<size_t>(text.find_first_not_of("+-.0123456789e"), 1);
  size_t end = 1;
  while (text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return end + 1;
}

std::vector<Token> tokens_of(std::string_view text) {
  std::vector<Token> tokens;
  std::vector<bool> holds_operands{false};  // For each list and object that is open.
  std::string_view last_string;
  for (; !text.empty(); text.remove_prefix(tokens.back().text.size())) {
    Token token{text.substr(0, token_length(text))};
    if (text[0] == '"') last_string = token.text;
    if (text[0] == '[' || text[0] == '{') holds_operands.push_back(text[0] == '[' && last_string == "\"in\"");
    if (text[0] == ']' || text[0] == '}') holds_operands.pop_back();
    int64_t value = 0;
    const auto [end, error] = std::from_chars(token.text.begin(), token.text.end(), value);
    if (error == std::errc() && end == token.text.end() && !holds_operands.back()) token.size = value;
    tokens.push_back(token);
  }
  return tokens;
}

// The tokens that differ, if each has grown from `size` times some number to `probe` times that number.
std::optional<std::vector<size_t>> proportional_tokens(const std::vector<Token>& tokens, int64_t size,
                                                       const std::optional<std::string>& probed,
                                                       int64_t probe) {
  const std::vector<Token> others = probed ? tokens_of(*probed) : std::vector<Token>();
  if (others.size() != tokens.size()) return std::nullopt;
  std::vector<size_t> changed;
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i].text == others[i].text) continue;
    const std::optional<int64_t> before = tokens[i].size;
    const std::optional<int64_t> after = others[i].size;
    if (!before || !after || *before % size != 0 || *after % probe != 0 || *before / size != *after / probe) {
      return std::nullopt;
    }
    changed.push_back(i);
  }
  return changed;
}

bool is_identifier(const std::string& name) {
  const auto is_letter = [](unsigned char c) { return std::isalpha(c) != 0 || c == '_'; };
  return !name.empty() && is_letter(name[0]) && name != "inf" && name != "nan" &&
         std::ranges::all_of(name, [&](unsigned char c) { return is_letter(c) || std::isdigit(c) != 0; });
}

// A number as a factor times some dims.
struct Monomial {
  int64_t factor = 1;
  std::string dims;
};

}  // namespace

std::string with_named_sizes(const std::string& graph, const Sizes& dims, const Reimport& reimport) {
  const std::vector<Token> tokens = tokens_of(graph);
  std::map<size_t, Monomial> named;
  std::vector<std::string> kept;
  for (const auto& dim : dims) {
    const std::string& name = dim.first;
    const int64_t size = dim.second;
    // Dims share their names with values.
    if (size == 0 || !is_identifier(name) || std::ranges::count(tokens, json_string(name), &Token::text) > 0)
      continue;
    const auto changed_at = [&](int64_t probe) {
      Sizes other = dims;
      other[name] = probe == size ? probe + 1 : probe;
      return proportional_tokens(tokens, size, reimport(other), other[name]);
    };
    const std::optional<std::vector<size_t>> changed = changed_at(kSmallProbe);
    if (!changed || changed != changed_at(kLargeProbe)) continue;
    kept.push_back(cat(json_string(name), ": ", size));
    for (const size_t i : *changed) {
      Monomial& monomial = named.try_emplace(i, Monomial{tokens[i].size.value_or(0)}).first->second;
      if (monomial.factor % size != 0) return graph;
      monomial = {monomial.factor / size, monomial.dims + "*" + name};
    }
  }
  if (kept.empty()) return graph;
  std::string text;
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (const auto found = named.find(i); found != named.end()) {
      const auto& [factor, product] = found->second;
      text += json_string(factor == 1 ? product.substr(1) : cat(factor, product));
    } else {
      text += tokens[i].text;
    }
  }
  return text.insert(text.find("  \"inputs\""), cat("  \"dims\": {", join(kept), "},\n"));
}

}  // namespace toposc::onnx
