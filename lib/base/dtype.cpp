#include "base/dtype.h"

#include <array>
#include <ostream>

namespace toposc {
namespace {

struct DTypeRecord {
  std::string_view name;
  int size;
};

constexpr std::array<DTypeRecord, kDTypeCount> kDTypes = {{{"bool", 1},
                                                           {"i8", 1},
                                                           {"i16", 2},
                                                           {"i32", 4},
                                                           {"i64", 8},
                                                           {"u8", 1},
                                                           {"u16", 2},
                                                           {"u32", 4},
                                                           {"u64", 8},
                                                           {"f16", 2},
                                                           {"bf16", 2},
                                                           {"f32", 4},
                                                           {"f64", 8}}};

}  // namespace

std::string_view name_of(DType dtype) { return kDTypes[static_cast<size_t>(dtype)].name; }
int size_of(DType dtype) { return kDTypes[static_cast<size_t>(dtype)].size; }
std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace toposc
