#include "print.h"

#include <algorithm>
#include <ostream>

#include "io/json.h"

namespace toposc {
namespace {

constexpr int64_t kMostElementsInFull = 1000;
constexpr int64_t kItemsAtEachEnd = 3;

struct ListStyle {
  bool is_json = false;
  bool abridges = false;
};

// Prints the part of the tensor that is numbered `part` among those at this axis.
void print_part(std::ostream& out, const Tensor& tensor, ListStyle style, int axis, int64_t part) {
  const int rank = tensor.type().rank();
  if (axis == rank) {
    std::string number = json_scalar(tensor.at(part));
    if (!style.is_json) std::erase(number, '"');
    out << number;
    return;
  }
  const int64_t size = tensor.shape()[axis];
  const std::string separator = style.is_json || axis + 1 == rank ? ", " : ",\n" + std::string(axis + 1, ' ');
  out << '[';
  for (int64_t i = 0; i < size; ++i) {
    if (i > 0) out << separator;
    if (style.abridges && i == kItemsAtEachEnd && size > 2 * kItemsAtEachEnd) {
      out << "..." << separator;
      i = size - kItemsAtEachEnd;
    }
    print_part(out, tensor, style, axis + 1, (part * size) + i);
  }
  out << ']';
}

}  // namespace

void print_tensors(std::ostream& out, std::span<const NamedTensor> tensors) {
  for (const auto& [name, tensor] : tensors) {
    out << printable(name) << ": " << tensor.type() << (tensor.type().rank() > 1 ? " =\n" : " = ");
    print_part(out, tensor, {.abridges = tensor.count() > kMostElementsInFull || tensor.count() == 0}, 0, 0);
    out << '\n';
  }
}

void print_tensors_as_json(std::ostream& out, std::span<const NamedTensor> tensors) {
  out << '{';
  for (const NamedTensor& named : tensors) {
    const Tensor& tensor = named.tensor;
    out << (&named == tensors.data() ? "" : ",\n ") << json_string(named.name) << R"(: {"dtype": ")"
        << tensor.dtype() << R"(", "shape": )" << to_string(tensor.shape()) << R"(, "value": )";
    print_part(out, tensor, {.is_json = true}, 0, 0);
    out << '}';
  }
  out << "}\n";
}

}  // namespace toposc
