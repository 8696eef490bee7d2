#pragma once

#include <span>
#include <string>

namespace toposc {

// 32 hexadecimal digits, which tell contents apart but are no defence against a forger.
std::string digest(std::span<const std::byte> bytes);
inline std::string digest(std::string_view text) { return digest(std::as_bytes(std::span(text))); }

}  // namespace toposc
