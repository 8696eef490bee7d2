// Runs other programs, such as a C compiler, in a folder of the test's own.
#pragma once

#include <doctest/doctest.h>

#include "scratch.h"

namespace toposc {

class Workshop : public Scratch {
 public:
  // The script goes through Bash, in which $SOURCE and $BUILD are this project's folders and `toposc` is the
  // one just built. What it prints is in the files "out" and "err".
  bool succeeds(const std::string& script) const {
    write("script",
          cat("set -e -o pipefail\ncd \"$(dirname \"$0\")\"\nexec >out 2>err\nPATH=$BUILD:$PATH\n", script));
    setenv("SOURCE", TOPOSC_SOURCE_DIR, 1);
    setenv("BUILD", TOPOSC_BINARY_DIR, 1);
    setenv("SCRIPT", (*this / "script").c_str(), 1);
    return std::system("bash \"$SCRIPT\" </dev/null") == 0;
  }

  // Requires success, and gives standard output.
  std::string output_of(const std::string& script) const {
    const bool has_succeeded = succeeds(script);
    REQUIRE_MESSAGE(has_succeeded, cat(script, "\n", read("err")));
    return read("out");
  }

  // Requires failure, and gives standard error.
  std::string complaint_of(const std::string& script) const {
    REQUIRE_FALSE_MESSAGE(succeeds(script), script);
    return read("err");
  }
};

}  // namespace toposc
