// Carries out a plan's exchanges while its launches run.
#pragma once

#include <span>

#include "runtime/plan.h"

namespace toposc {

// The other ranks of a job, as a plan sees them. Only the thread that steps the session calls it.
class Network {
 public:
  virtual ~Network() = default;

  // Starts to replace each element, an f32 or f64, with its sum over the ranks. Sums end in order.
  virtual void start_sum(const Type& type, std::byte* data) = 0;
  // Moves the sums along without waiting, and gives how many have not ended.
  virtual size_t advance() = 0;
};

class Exchanger {
 public:
  // `places` has the address of each exchange's buffer.
  Exchanger(Network& network, std::span<const Exchange> exchanges, std::vector<std::byte*> places)
      : network_(network), exchanges_(exchanges), places_(std::move(places)) {}

  void begin_step() { started_ = ended_ = 0; }
  // Starts the sums that are ready by this launch, and waits for those that it needs.
  void reach(int launch);

 private:
  Network& network_;
  std::span<const Exchange> exchanges_;
  std::vector<std::byte*> places_;
  size_t started_ = 0;
  size_t ended_ = 0;
};

}  // namespace toposc
