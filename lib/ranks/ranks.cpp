#include "ranks/ranks.h"

#include <dlfcn.h>

#include <algorithm>

#include "io/module.h"

namespace toposc {

int Ranks::first_where(bool holds) {
  std::vector<double> votes(count());
  votes[rank()] = holds ? 1 : 0;
  sum(votes);
  const auto first = std::ranges::find(votes, 1);
  return first != votes.end() ? static_cast<int>(first - votes.begin()) : -1;
}

std::string Ranks::text_from(int from, std::string text) {
  size_t size = text.size();
  broadcast(std::as_writable_bytes(std::span(&size, 1)), from);
  text.resize(size);
  broadcast(std::as_writable_bytes(std::span(text)), from);
  return text;
}

std::unique_ptr<Ranks> join_mpi_job() {
  const auto module = find_module("libtoposc-mpi.so");
  if (!module) fail("this toposc was built without MPI; install libopenmpi-dev and build it again");
  // MPI's own plug-ins look for its symbols.
  void* join =
      load_symbol(*module, RTLD_NOW | RTLD_GLOBAL, kJoinSymbol, "Open MPI, which --distributed needs");
  std::unique_ptr<Ranks> ranks;
  reinterpret_cast<JoinFunction*>(join)(ranks);
  return ranks;
}

}  // namespace toposc
