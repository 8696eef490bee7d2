#include "loop/ir.h"

#include <array>

#include "base/text.h"

namespace toposc::loop {
namespace {

constexpr std::array kOpcodeNames = {
    "constant", "task",    "thread",   "counter",  "apply",       "splat",        "lanes",
    "shuffle",  "load",    "store",    "prefetch", "get",         "set",          "for",
    "if",       "barrier", "exchange", "pair",     "load_matrix", "store_matrix", "multiply_matrices"};

std::ostream& operator<<(std::ostream& out, Type type) {
  constexpr std::array kRoleNames = {"", " left", " right", " sum"};
  out << type.dtype << kRoleNames[static_cast<size_t>(type.role)];
  return type.lanes == 1 ? out : out << 'x' << type.lanes;
}

void print_block(std::ostream& out, const Function& function, const Block& block, size_t depth) {
  const std::string indent(2 * depth, ' ');
  for (const Value value : block) {
    const Instruction& instruction = function.instructions[value];
    const Opcode opcode = instruction.opcode;
    out << indent << '%' << value << ':' << instruction.type << " = "
        << kOpcodeNames[static_cast<size_t>(opcode)];
    if (opcode == Opcode::Apply) out << ' ' << name_of(instruction.op);
    if (opcode >= Opcode::Load && opcode <= Opcode::Prefetch) out << " @" << instruction.memory;
    if (instruction.strays) out << " strays";
    for (const Value operand : instruction.operands) out << " %" << operand;
    if (instruction.immediate != 0) out << " #" << instruction.immediate;
    for (const int lane : instruction.pattern) out << ' ' << lane;
    for (const Block& inner : instruction.blocks) {
      out << " {\n";
      print_block(out, function, inner, depth + 1);
      out << indent << '}';
    }
    out << '\n';
  }
}

}  // namespace

std::string to_string(const Function& function) {
  constexpr std::array kKindNames = {"argument", "private", "shared"};
  std::ostringstream out;
  out << "workgroup " << function.workgroup_size << " wave " << function.wave << '\n';
  if (function.matrices.rows != 0) out << "matrices " << function.matrices << '\n';
  for (size_t i = 0; i < function.memories.size(); ++i) {
    const Memory& memory = function.memories[i];
    out << '@' << i << " = " << kKindNames[static_cast<size_t>(memory.kind)] << ' ' << memory.dtype << '['
        << memory.count << (memory.written ? "] written" : "]")
        << (memory.is_exchanged ? " exchanged\n" : "\n");
  }
  for (size_t i = 0; i < function.variables.size(); ++i)
    out << "variable #" << i << ':' << function.variables[i] << '\n';
  print_block(out, function, function.body, 0);
  return std::move(out).str();
}

}  // namespace toposc::loop
