// Named sizes, and arithmetic on them: + - * with parentheses, / where it is exact, // and % as in Python.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "io/json.h"

namespace toposc {

using Dims = std::map<std::string, int64_t, std::less<>>;

namespace frontend {

// The dims that one place in a file sees: its function's, and then the file's.
class Sizes {
 public:
  Sizes(const JsonDocument& document, Dims dims, const Sizes* outer = nullptr)
      : document_(document), dims_(std::move(dims)), outer_(outer) {}
  // The file's "dims", which may use one another in any order. An override must name one of them.
  static Sizes of_file(const JsonDocument& document, const Dims& overrides);

  const JsonDocument& document() const { return document_; }
  std::optional<int64_t> find(std::string_view name) const;
  std::vector<std::string> names() const;

  int64_t integer(const Json& json) const;  // An integer, or a string of arithmetic.
  int64_t size(const Json& json) const;     // The same, but not negative.

 private:
  const JsonDocument& document_;
  Dims dims_;
  const Sizes* outer_;
};

}  // namespace frontend
}  // namespace toposc
