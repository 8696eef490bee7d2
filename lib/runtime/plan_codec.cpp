#include "runtime/plan_codec.h"

#include <cstring>
#include <type_traits>

#include "base/error.h"

namespace toposc {
namespace {

// Each type's fields, listed once for both directions.
void fields(auto& io, Type& x) { io(x.dtype, x.shape); }
void fields(auto& io, Port& x) { io(x.name, x.kind, x.type); }
void fields(auto& io, Layout::Digit& x) { io(x.extent, x.stride, x.axis); }
void fields(auto& io, Layout& x) { io(x.shape, x.digits); }
void fields(auto& io, Provenance& x) { io(x.name, x.op, x.file, x.line, x.column, x.origin); }
void fields(auto& io, Buffer& x) {
  io(x.space, x.kind, x.node, x.type, x.layout, x.offset, x.bytes, x.copies, x.copy_stride, x.first, x.last);
}
void fields(auto& io, Launch::Argument& x) { io(x.buffer, x.read, x.written, x.node); }
void fields(auto& io, Launch& x) {
  io(x.kernel, x.arguments, x.tasks, x.nodes, x.recomputed, x.flops, x.bytes_moved, x.estimated_seconds);
}
void fields(auto& io, Loop& x) { io(x.first, x.last, x.count, x.workers, x.chunk); }
void fields(auto& io, Fault& x) { io(x.buffer, x.node, x.message); }
void fields(auto& io, Exchange& x) { io(x.buffer, x.type, x.start, x.due); }
void fields(auto& io, Plan::BoundPort& x) { io(x.port, x.buffer); }
void fields(auto& io, Plan::Weight& x) { io(x.buffer, x.graph_node); }
void fields(auto& io, Plan& x) {
  io(x.name, x.device, x.target, x.threads, x.training, x.nodes, x.buffers, x.launches, x.loops, x.ports,
     x.weights, x.faults, x.exchanges, x.space_bytes, x.unplanned_bytes, x.budget_bytes, x.concessions,
     x.unconstrained_seconds);
}

// Numbers are little-endian, as every target is, and a list is its length and then its items.
template <typename Stream>
struct Codec {
  void operator()(auto&... items) { (transfer(items), ...); }

  template <typename T>
  void transfer(T& item) {
    if constexpr (std::is_scalar_v<T>) {
      stream.move(&item, sizeof item);
    } else if constexpr (requires { item.resize(0); }) {
      uint64_t size = item.size();
      transfer(size);
      stream.expect(size);
      item.resize(size);
      for (auto& element : item) transfer(element);
    } else {
      fields(*this, item);
    }
  }

  Stream stream;
};

struct ByteWriter {
  void expect(uint64_t /*size*/) {}
  void move(const void* from, size_t size) { bytes.append(static_cast<const char*>(from), size); }
  std::string bytes;
};

struct ByteReader {
  void expect(uint64_t size) const {
    if (size > rest.size()) fail("the plan is cut short");
  }
  void move(void* to, size_t size) {
    expect(size);
    std::memcpy(to, rest.data(), size);
    rest = rest.subspan(size);
  }
  std::span<const std::byte> rest;
};

}  // namespace

std::string encode_plan(const Plan& plan) {
  Codec<ByteWriter> codec;
  Plan copy = plan;
  codec(copy);
  return std::move(codec.stream.bytes);
}

Plan decode_plan(std::span<const std::byte> bytes) {
  Codec<ByteReader> codec = {{bytes}};
  Plan plan;
  codec(plan);
  return plan;
}

}  // namespace toposc
