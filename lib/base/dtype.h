#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string_view>

namespace toposc {

enum class DType : uint8_t { Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64 };
inline constexpr int kDTypeCount = 13;

std::string_view name_of(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);
std::ostream& operator<<(std::ostream& out, DType dtype);

// Bytes in memory. A bool is one byte, 0 or 1.
int size_of(DType dtype);

constexpr bool is_float(DType dtype) { return dtype >= DType::F16; }
constexpr bool is_signed_integer(DType dtype) { return dtype >= DType::I8 && dtype <= DType::I64; }
constexpr bool is_unsigned_integer(DType dtype) { return dtype >= DType::U8 && dtype <= DType::U64; }
constexpr bool is_integer(DType dtype) { return is_signed_integer(dtype) || is_unsigned_integer(dtype); }
// f16 and bf16 are only stored: arithmetic on them is done in f32 and rounded back.
constexpr bool is_narrow_float(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
constexpr DType widened(DType dtype) { return is_narrow_float(dtype) ? DType::F32 : dtype; }

}  // namespace toposc
