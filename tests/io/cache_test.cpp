#include "io/cache.h"

#include <doctest/doctest.h>

#include "io/digest.h"
#include "io/file.h"
#include "scratch.h"

namespace toposc {
namespace {

TEST_CASE_FIXTURE(Scratch, "the cache makes room by dropping what was used longest ago") {
  setenv("XDG_CACHE_HOME", folder().c_str(), 1);
  // These share a 256th of the cache, and five of them do not fit there.
  std::vector<std::string> keys;
  for (int i = 0; keys.size() < 5; ++i) {
    if (digest(cat(i)).starts_with("00")) keys.push_back(cat(i));
  }
  const std::string value(kCacheBytes / 256 * 2 / 9, 'x');
  for (size_t i = 0; i < keys.size(); ++i) {
    REQUIRE(write_cache(keys[i], value));
    std::filesystem::last_write_time(
        folder() / "toposc/00" / digest(keys[i]),
        std::filesystem::file_time_type::clock::now() + std::chrono::hours(i == 1 ? 1 : 2));
  }
  for (size_t i = 0; i < keys.size(); ++i) CHECK((read_cache(keys[i]) == value) == (i != 1));
}

TEST_CASE_FIXTURE(Scratch, "a file has no name until it is whole") {
  write("old", "before");
  for (const std::string name : {"old", "new"}) {
    const auto count = [&] { return std::distance(std::filesystem::directory_iterator(folder()), {}); };
    AtomicFile file(*this / name);
    file.write("after");
    CHECK(count() == 1);
    CHECK(read(name) != "after");
    file.commit();
    CHECK(read(name) == "after");
    CHECK(count() == (name == "old" ? 1 : 2));
  }
}

}  // namespace
}  // namespace toposc
