#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace toposc {

class Network;

struct Port {
  enum class Kind : uint8_t { Input, State, Output };  // Parameters that a step updates are State.
  std::string name;
  Kind kind = Kind::Input;
  Type type;
};

// A model, ready to step on one device. Its fixed weights were given when it was opened.
class Session {
 public:
  virtual ~Session() = default;

  // Only what a step reads or writes has a port. An output may share its name with an input or a state.
  virtual const std::vector<Port>& ports() const = 0;
  // `value` has the port's type. It is copied, and stays until it is written again or a step updates it.
  virtual void write(size_t port, const Tensor& value) = 0;
  // A tensor to fill and then `write`, as often as needed. Where it can be the input's own memory it is, and
  // writing it then copies nothing.
  virtual Tensor input_buffer(size_t port) { return Tensor(ports()[port].type); }
  // Makes steps use the caller's `memory` for an input or an output, or with null their own again. It is
  // aligned for the dtype, and no byte outside it is touched. False if the device cannot use such memory.
  virtual bool bind(size_t /*port*/, std::byte* /*memory*/) { return false; }
  // Waits for the steps so far. The tensor may share the session's memory: it is good until the next step.
  virtual Tensor read(size_t port) = 0;

  // Starts one step; a device may still be working on it when this returns.
  virtual void step() = 0;
  // Waits for the steps so far. A failed check, such as an index out of range, is thrown as an Error by
  // `step`, `read` or `finish`, whichever learns of it first.
  virtual void finish() {}

  // If so, a caller may write and start a step while the one before it runs, and keep the device busy.
  virtual bool overlaps_steps() const { return false; }
  // Then this gives a scalar output of the step before the latest, and waits only for that step.
  virtual Tensor read_previous(size_t /*port*/) { throw std::logic_error("steps do not overlap here"); }

  // From now on, steps carry out the plan's exchanges. The network must outlive the session.
  virtual void join(Network& /*network*/) { throw std::logic_error("only a CPU plan has exchanges"); }

  // Runs one step, and gives the seconds that each of the plan's launches took, over all its iterations.
  virtual std::vector<double> profile_step() = 0;
};

}  // namespace toposc
