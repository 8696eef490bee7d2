// A cache by content, in $XDG_CACHE_HOME/toposc. It is only ever an aid: an entry that is damaged or cannot
// be written is a miss, and the folder may be shared by several processes or deleted at any time.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace toposc {

// Beyond about this much, the entries that were used longest ago are removed.
inline constexpr int64_t kCacheBytes = int64_t{256} << 20;

std::optional<std::string> read_cache(std::string_view key);
bool write_cache(std::string_view key, std::string_view value);  // False if it could not.

}  // namespace toposc
