#pragma once

#include "loaded_plan.h"

namespace toposc::api {

// A session that a caller drives. What breaks a rule of toposc.h is an Error with ExitStatus::BadUsage.
class Instance {
 public:
  Instance(const LoadedPlan& plan, int device);

  void bind(size_t port, std::span<std::byte> memory);
  void write(size_t port, std::span<std::byte> memory);
  void read(size_t port, std::span<std::byte> memory);
  void step();
  void reset();

 private:
  struct Slot {
    std::span<std::byte> bound;
    bool is_copied = false;  // At each step, because the device cannot use the bound memory.
    bool has_own_value = false;
  };

  const Port& port_at(size_t port) const { return session_->ports()[port]; }
  Tensor view(size_t port, std::span<std::byte> memory) const;
  void check_bindings() const;

  const LoadedPlan& plan_;
  std::unique_ptr<Session> session_;
  std::vector<Slot> slots_;  // By port.
  std::vector<size_t> inputs_;
  std::vector<size_t> outputs_;
  bool bindings_are_checked_ = false;
};

template <typename... Parts>
[[noreturn]] void refuse_call(const Parts&... parts) {
  throw Error(cat(parts...), {}, ExitStatus::BadUsage);
}

}  // namespace toposc::api
