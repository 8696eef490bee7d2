// The processes of a training job.
#pragma once

#include <memory>

#include "runtime/network.h"

namespace toposc {

// As it is, a job of one process. Every rank makes the same calls in the same order, and each call waits for
// the others. A rank that fails only has to exit without `leave`: the launcher then ends the rest.
class Ranks : public Network {
 public:
  virtual int rank() const { return 0; }
  virtual int count() const { return 1; }
  // How many ranks, this one included, were given the same processors.
  virtual int neighbours() const { return 1; }

  virtual void sum(std::span<double> /*values*/) {}
  virtual void broadcast(std::span<std::byte> /*bytes*/, int /*from*/) {}
  virtual void leave() {}

  void start_sum(const Type& /*type*/, std::byte* /*data*/) override {}
  size_t advance() override { return 0; }

  bool leads() const { return rank() == 0; }
  // The lowest rank on which it holds, or -1.
  int first_where(bool holds);
  bool any(bool holds) { return first_where(holds) >= 0; }
  void wait_for_all() { any(false); }
  std::string text_from(int from, std::string text);
};

// Joins the job that mpirun started.
std::unique_ptr<Ranks> join_mpi_job();

// What the module that holds MPI offers. It is built with the program, so C++ types may cross over.
using JoinFunction = void(std::unique_ptr<Ranks>& ranks);
inline constexpr const char* kJoinSymbol = "toposc_join_mpi";

}  // namespace toposc
