#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include "base/text.h"

namespace toposc {

struct SourceFile {
  std::string path;
  std::string text;
};

// Lines and columns count from 1; line 0 means the file as a whole.
struct Location {
  std::shared_ptr<const SourceFile> file;
  int line = 0;
  int column = 0;
};

enum class ExitStatus : uint8_t { Done, Failed, BadUsage, OverBudget, ResultsDiffer };

// Something that the user can put right. A bug of ours is a std::logic_error.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, Location location = {}, ExitStatus status = ExitStatus::Failed)
      : std::runtime_error(message), location(std::move(location)), status(status) {}

  Location location;
  ExitStatus status;
};

template <typename... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(cat(parts...));
}

// Checks one of the compiler's own invariants, in every build.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) throw std::logic_error(invariant);
}

}  // namespace toposc
