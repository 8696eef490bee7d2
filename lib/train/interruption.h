#pragma once

namespace toposc {

// Holds back SIGINT and SIGTERM while it lives.
class Interruption {
 public:
  Interruption();
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();  // Ends the process by the signal, if one came.

  static bool is_pending();
};

}  // namespace toposc
