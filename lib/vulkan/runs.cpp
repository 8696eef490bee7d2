#include "vulkan/runs.h"

#include <algorithm>
#include <bit>
#include <map>

#include "vulkan/spirv.h"

namespace toposc::vulkan {
namespace {

using loop::Instruction;
using loop::Opcode;
using loop::Value;

constexpr int kMostZeros = 8;

// For each integer, how many of its lowest bits are sure to be zero.
std::vector<int> trailing_zeros(const loop::Function& function) {
  std::vector<int> zeros;
  for (const Instruction& instruction : function.instructions) {
    int count = 0;
    if (instruction.opcode == Opcode::Constant) count = std::countr_zero<uint64_t>(instruction.immediate);
    if (instruction.opcode == Opcode::Apply && is_integer(instruction.type.dtype)) {
      using enum ScalarOp;
      const Value first = instruction.operands.front();
      const Value last = instruction.operands.back();
      const ScalarOp op = instruction.op;
      if (op == Mul) count = zeros[first] + zeros[last];
      if (op == Add || op == Sub || op == Min || op == Max) count = std::min(zeros[first], zeros[last]);
      if (op == Select) count = std::min(zeros[instruction.operands[1]], zeros[last]);
      if ((op == Cast || op == Bitcast) && is_integer(function.instructions[first].type.dtype))
        count = zeros[first];
    }
    zeros.push_back(std::min(count, kMostZeros));
  }
  return zeros;
}

class RunFinder {
 public:
  explicit RunFinder(const loop::Function& function)
      : function_(function), zeros_(trailing_zeros(function)) {}

  std::unordered_map<Value, Run> run() && {
    search(function_.body);
    return std::move(runs_);
  }

 private:
  // Accesses by their memory and index, and then by their offset.
  using Families = std::map<std::pair<int, Value>, std::map<int64_t, Value>>;

  // A load may move up, and a store down, past anything but an access that could see the difference.
  void search(const loop::Block& block) {
    Families fixed_loads;
    Families loads;
    Families stores;
    for (const Value value : block) {
      const Instruction& instruction = function_.instructions[value];
      const Opcode opcode = instruction.opcode;
      const bool is_fixed = opcode == Opcode::Load && !function_.memories[instruction.memory].written;
      const bool is_fence = !instruction.blocks.empty() || opcode == Opcode::Barrier ||
                            opcode == Opcode::LoadMatrix || opcode == Opcode::StoreMatrix;
      if (is_fence || opcode == Opcode::Store) settle(loads);
      if (is_fence || (opcode == Opcode::Load && !is_fixed)) settle(stores);
      for (const loop::Block& inner : instruction.blocks) search(inner);
      if (opcode != Opcode::Load && opcode != Opcode::Store) continue;
      Families& families = opcode == Opcode::Store ? stores : (is_fixed ? fixed_loads : loads);
      families[{instruction.memory, instruction.operands[0]}].emplace(instruction.immediate, value);
    }
    for (Families* families : {&fixed_loads, &loads, &stores}) settle(*families);
  }

  void settle(Families& families) {
    for (const auto& [key, members] : families) {
      const loop::Memory& memory = function_.memories[key.first];
      const int size = size_of(memory.dtype);
      const bool is_shared = memory.kind == loop::Memory::Kind::Shared;
      if (is_shared ? memory.dtype != DType::U32 : size != 2 && size != 4) continue;
      for (int bytes = kBufferAlignment; bytes >= (is_shared ? kBufferAlignment : 8); bytes /= 2) {
        if ((1 << zeros_[key.second]) >= bytes / size) take_runs(members, bytes / size);
      }
    }
    families.clear();
  }

  void take_runs(const std::map<int64_t, Value>& members, int length) {
    Run run;
    for (const auto& [offset, member] : members) {
      if (offset % length == 0 || !members.contains(offset - 1)) run.members.clear();
      if (runs_.contains(member) || (run.members.empty() && offset % length != 0)) continue;
      run.members.push_back(member);
      if (run.members.size() < length) continue;
      const auto [first, last] = std::ranges::minmax(run.members);
      run.leader = function_.instructions[member].opcode == Opcode::Load ? first : last;
      for (const Value each : run.members) runs_[each] = run;
    }
  }

  const loop::Function& function_;
  std::vector<int> zeros_;
  std::unordered_map<Value, Run> runs_;
};

}  // namespace

std::unordered_map<Value, Run> find_runs(const loop::Function& function) { return RunFinder(function).run(); }

}  // namespace toposc::vulkan
