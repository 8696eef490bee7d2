#include <doctest/doctest.h>

#include <fstream>

#include "ops/registry.h"

namespace toposc::testing {

TEST_CASE("the manual's page is current") {
  const std::string page = lang::op_reference();
  const std::string fresh = TOPOSC_BINARY_DIR "/toposc-ops.7.md";
  std::ofstream(fresh) << page;
  const bool is_current = cat(std::ifstream(TOPOSC_SOURCE_DIR "/man/toposc-ops.7.md").rdbuf()) == page;
  CHECK_MESSAGE(is_current, "copy ", fresh, " to man/");
}

}  // namespace toposc::testing
