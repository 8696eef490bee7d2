#include "io/digest.h"

#include <iomanip>

#include "base/text.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace toposc {

std::string digest(std::span<const std::byte> bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return cat(std::hex, std::setfill('0'), std::setw(16), hash.high64, std::setw(16), hash.low64);
}

}  // namespace toposc
