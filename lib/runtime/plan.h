// A plan is all that running a model takes but the weights and the machine code: buffers at fixed offsets,
// and the kernel launches that use them, in order.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/shape.h"
#include "runtime/session.h"

namespace toposc {

enum class Device : uint8_t { Cpu, Vulkan, Reference };

// Each space is one block of memory.
enum class Space : uint8_t { Weight, State, Input, Output, Arena };
inline constexpr int kSpaceCount = 5;

// The order of a tensor's elements in its buffer: nested loops, outermost first, each of which steps through
// the row-major tensor by a stride. A [6, 4] matrix in panels of two columns is {2, 2}, {6, 4}, {2, 1}.
// A digit may run past the end of its axis, to pad a panel: `pack` skips those, and no result depends on
// them. Empty means row-major.
struct Layout {
  struct Digit {
    int64_t extent = 1;
    int64_t stride = 1;
    int axis = 0;  // Of `shape`.
  };
  Shape shape;  // The tensor's elements, perhaps under a finer shape than its own.
  std::vector<Digit> digits;
};

// Where in the user's graph something comes from.
struct Provenance {
  std::string name;
  std::string op;
  std::string file;
  int line = 0;
  int column = 0;
  int origin = -1;  // In the model's Graph::origins; for a node in a scan, the scan's.
};

struct Buffer {
  enum class Kind : uint8_t { Activation, Gradient, Scratch, Variable };
  Space space = Space::Arena;
  Kind kind = Kind::Activation;
  int node = 0;   // In Plan::nodes: the first value that it holds.
  Type type;      // Of that value, or of the tile of it that a loop holds at a time.
  Layout layout;  // Outside the arena.
  int64_t offset = 0;
  int64_t bytes = 0;
  // Threads that work at once each have a copy; copy i starts at offset + i * copy_stride.
  int copies = 1;
  int64_t copy_stride = 0;
  // The launches between which an arena buffer is live, both included.
  int first = 0;
  int last = 0;
};

struct Launch {
  struct Argument {
    int buffer = 0;
    bool read = false;
    bool written = false;
    int node = 0;  // If written, in Plan::nodes: the value that the buffer then holds.
  };
  int kernel = 0;
  std::vector<Argument> arguments;
  // Independent pieces of work: what threads share out on a CPU, and workgroups on a GPU.
  int64_t tasks = 1;
  std::vector<int> nodes;  // In Plan::nodes: all that it computes, stored or not.
  bool recomputed = false;
  // Totals over every iteration of the loops around it.
  int64_t flops = 0;
  int64_t bytes_moved = 0;
  double estimated_seconds = 0;
};

// Repeats the launches `first` to `last`. Loops nest, and are listed outer before inner, in launch order.
// A kernel is given the counters of the loops around it, outermost first.
struct Loop {
  int first = 0;
  int last = 0;
  int64_t count = 1;
  // With more than one, iterations run at once, each whole on one thread and with its own copy of buffers.
  int workers = 1;
  // Worker w takes iterations [w * chunk, (w + 1) * chunk), so that sums add up in one order. 0: any.
  int64_t chunk = 0;
};

inline constexpr int kDeepestLoop = 8;

// A check of the graph's. Kernels set the first byte of its buffer when it fails, and never clear it.
struct Fault {
  int buffer = 0;
  int node = 0;
  std::string message;
};

// A sum over the ranks of a distributed job, in place. It starts before the launch `start`, and has to end
// before the launch `due`. Neither is inside a loop. With one rank there is nothing to do.
struct Exchange {
  int buffer = 0;
  Type type;
  int start = 0;
  int due = 0;
};

struct Plan {
  struct BoundPort {
    Port port;
    int buffer = 0;
  };
  // A buffer that is filled once, with the value of a graph node that depends on no input or state.
  struct Weight {
    int buffer = 0;
    int32_t graph_node = 0;
    // If set, it makes the contents from that value, or from nothing if the node is -1. A built plan has
    // only the contents.
    std::function<Tensor(const Tensor&)> prepare;
  };

  std::string name;
  Device device = Device::Cpu;
  std::string target;  // What the schedules were chosen for, as `--target` names it.
  int threads = 1;
  bool training = false;

  std::vector<Provenance> nodes;
  std::vector<Buffer> buffers;
  std::vector<Launch> launches;
  std::vector<Loop> loops;
  std::vector<BoundPort> ports;
  std::vector<Weight> weights;
  std::vector<Fault> faults;
  std::vector<Exchange> exchanges;

  std::vector<int64_t> space_bytes = std::vector<int64_t>(kSpaceCount);
  int64_t unplanned_bytes = 0;  // What the graph's intermediates would take if none shared memory.
  int64_t budget_bytes = 0;     // 0: none was given.
  // What was done to fit the budget, a sentence each, and the estimated time of the plan without it.
  std::vector<std::string> concessions;
  double unconstrained_seconds = 0;

  int64_t bytes_in(Space space) const { return space_bytes[static_cast<size_t>(space)]; }
  int64_t total_bytes() const;
  double estimated_seconds() const;
  // Arena bytes that are live at each launch. Their maximum is the arena's lower bound.
  std::vector<int64_t> live_bytes() const;
};

// One kernel's machine code, position-independent and with its constants, or its SPIR-V module.
struct KernelCode {
  std::vector<uint8_t> bytes;
  int64_t entry = 0;  // Offset of the first instruction.
};

// Writes one of the plan's weights, as laid out for the kernels, to `destination`.
using WeightFiller = std::function<void(const Plan::Weight& weight, std::byte* destination)>;

// What to throw when the fault's flag is found set.
Error error_for(const Plan& plan, const Fault& fault);

// Copies between a row-major tensor and a buffer with the given layout.
void pack(const Tensor& tensor, const Layout& layout, std::byte* buffer);
void unpack(const std::byte* buffer, const Layout& layout, const Tensor& tensor);

}  // namespace toposc
