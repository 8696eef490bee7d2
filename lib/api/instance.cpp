#include "instance.h"

#include <algorithm>

#include "base/lists.h"

namespace toposc::api {

Instance::Instance(const LoadedPlan& plan, int device)
    : plan_(plan), session_(plan.open(device)), slots_(session_->ports().size()) {
  for (size_t port = 0; port < slots_.size(); ++port) {
    if (port_at(port).kind == Port::Kind::Output) outputs_.push_back(port);
    if (port_at(port).kind != Port::Kind::Input) continue;
    inputs_.push_back(port);
    const std::optional<Tensor> value = plan.stored_value(port_at(port).name);
    if (value) session_->write(port, *value);
    slots_[port].has_own_value = value || port_at(port).type.count() == 0;
  }
  reset();
}

void Instance::reset() {
  for (size_t port = 0; port < slots_.size(); ++port) {
    if (port_at(port).kind == Port::Kind::State)
      session_->write(port, plan_.stored_value(port_at(port).name).value());
  }
}

Tensor Instance::view(size_t port, std::span<std::byte> memory) const {
  const Port& wanted = port_at(port);
  if (std::ssize(memory) != wanted.type.bytes()) {
    refuse_call("expected ", wanted.type.bytes(), " bytes for '", wanted.name, "', which is ", wanted.type,
                ", found ", memory.size());
  }
  if (memory.data() == nullptr && !memory.empty()) refuse_call("the data of '", wanted.name, "' is NULL");
  return {wanted.type, std::shared_ptr<std::byte>(std::shared_ptr<void>(), memory.data())};
}

void Instance::bind(size_t port, std::span<std::byte> memory) {
  const Port& bound = port_at(port);
  if (bound.kind == Port::Kind::State)
    refuse_call("'", bound.name, "' is state, which is copied with toposc_read and toposc_write");
  if (memory.data() == nullptr) {
    memory = {};
  } else if (reinterpret_cast<uintptr_t>(view(port, memory).data()) % size_of(bound.type.dtype) != 0) {
    refuse_call("the data of '", bound.name, "' is not aligned for ", bound.type.dtype);
  }
  Slot& slot = slots_[port];
  slot.bound = memory;
  slot.is_copied = !session_->bind(port, memory.data()) && !memory.empty();
  if (slot.is_copied) slot.has_own_value = false;
  bindings_are_checked_ = false;
}

void Instance::write(size_t port, std::span<std::byte> memory) {
  const Port& written = port_at(port);
  if (written.kind == Port::Kind::Output)
    refuse_call("'", written.name, "' is an output, which only a step writes");
  if (!slots_[port].bound.empty()) refuse_call("'", written.name, "' is bound, so write to its buffer");
  session_->write(port, view(port, memory));
  slots_[port].has_own_value = true;
}

void Instance::read(size_t port, std::span<std::byte> memory) {
  const Port& wanted = port_at(port);
  const Tensor destination = view(port, memory);
  if (wanted.kind == Port::Kind::Input) refuse_call("'", wanted.name, "' is an input, which cannot be read");
  if (!slots_[port].bound.empty()) refuse_call("'", wanted.name, "' is bound, so read its buffer");
  if (wanted.kind == Port::Kind::Output && !slots_[port].has_own_value && !memory.empty())
    refuse_call("no step has written '", wanted.name, "' yet");
  pack(session_->read(port), {}, destination.data());
}

// At a step and not as each is bound, so that a caller may swap two buffers.
void Instance::check_bindings() const {
  for (const size_t port : inputs_) {
    if (slots_[port].bound.empty() && !slots_[port].has_own_value)
      refuse_call("the input '", port_at(port).name, "' has no value; bind it or write it");
  }
  std::vector<size_t> ports = inputs_;
  append(ports, outputs_);
  std::erase_if(ports, [&](size_t port) { return slots_[port].bound.empty(); });
  const auto start = [&](size_t port) { return reinterpret_cast<uintptr_t>(slots_[port].bound.data()); };
  const auto end = [&](size_t port) { return start(port) + slots_[port].bound.size(); };
  const auto is_output = [&](size_t port) { return port_at(port).kind == Port::Kind::Output; };
  std::ranges::sort(ports, {}, start);
  for (size_t next = 1, furthest = 0; next < ports.size(); ++next) {
    const size_t earlier = ports[furthest];
    const size_t later = ports[next];
    if (start(later) < end(earlier) && (is_output(earlier) || is_output(later)))
      refuse_call("the buffers of '", port_at(earlier).name, "' and '", port_at(later).name, "' overlap");
    if (end(later) > end(earlier)) furthest = next;
  }
}

void Instance::step() {
  if (!bindings_are_checked_) check_bindings();
  bindings_are_checked_ = true;
  for (const size_t port : inputs_) {
    if (slots_[port].is_copied) session_->write(port, view(port, slots_[port].bound));
  }
  session_->step();
  session_->finish();
  for (const size_t port : outputs_) {
    Slot& slot = slots_[port];
    slot.has_own_value = slot.bound.empty();
    if (slot.is_copied) pack(session_->read(port), {}, slot.bound.data());
  }
}

}  // namespace toposc::api
