#include "train/interruption.h"

#include <atomic>
#include <csignal>

namespace toposc {
namespace {

std::atomic<int> pending_signal = 0;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

void handle_signals_with(void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

}  // namespace

Interruption::Interruption() {
  handle_signals_with([](int signal) { pending_signal = signal; });
}

Interruption::~Interruption() {
  handle_signals_with(SIG_DFL);
  if (is_pending()) std::raise(pending_signal);
}

bool Interruption::is_pending() { return pending_signal != 0; }

}  // namespace toposc
