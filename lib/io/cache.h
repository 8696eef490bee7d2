// A cache by content, in $XDG_CACHE_HOME/toposc. It is only ever an aid: an entry that is damaged or cannot
// be written is a miss, and the folder may be shared by several processes or deleted at any time.
#pragma once

#include <optional>
#include <string>

namespace toposc {

std::optional<std::string> read_cache(std::string_view key);
void write_cache(std::string_view key, std::string_view value);

}  // namespace toposc
