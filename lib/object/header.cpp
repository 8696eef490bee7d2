#include "object/header.h"

#include <array>
#include <cctype>
#include <iomanip>

#include "base/cpu_target.h"
#include "cpu/module.h"
#include "object/object.h"
#include "runtime/pages.h"

namespace toposc::object {
namespace {

// By DType. f16 and bf16 are their bits.
constexpr std::array<std::string_view, kDTypeCount> kCTypes = {
    "bool",     "int8_t",   "int16_t",  "int32_t",  "int64_t", "uint8_t", "uint16_t",
    "uint32_t", "uint64_t", "uint16_t", "uint16_t", "float",   "double"};

// A string literal that is safe in a comment too: it can end neither, and holds no trigraph.
std::string c_string(std::string_view text) {
  std::string literal = "\"";
  for (const unsigned char byte : text) {
    const bool is_plain =
        std::isprint(byte) != 0 && std::string_view("\"\\?*").find(byte) == std::string::npos;
    literal += is_plain ? cat(byte) : cat("\\", std::oct, std::setfill('0'), std::setw(3), int{byte});
  }
  return literal + '"';
}

class HeaderWriter {
 public:
  HeaderWriter(const Plan& plan, const Names& names) : plan_(plan), names_(names), prefix_(names.prefix()) {}

  std::string run() && {
    const CpuTarget& target = find_cpu_target(plan_.target);
    const std::string guard = names_.macro("TOPOSC_H");
    out_ << kHeaderStart << " for " << target.name << ": the processor must have " << target.features
         << ". */\n"
         << "#ifndef " << guard << "\n#define " << guard
         << "\n\n#include <stdbool.h>\n#include <stdint.h>\n\n"
         << "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n";
    write_sizes();
    write_run();
    if (!ports_of(Port::Kind::State).empty()) write_state();
    write_messages();
    out_ << "#ifdef __cplusplus\n}\n#endif\n\n#endif\n";
    return std::move(out_).str();
  }

 private:
  std::vector<size_t> ports_of(Port::Kind kind) const {
    std::vector<size_t> ports;
    for (size_t port = 0; port < plan_.ports.size(); ++port) {
      if (plan_.ports[port].port.kind == kind) ports.push_back(port);
    }
    return ports;
  }

  std::string_view c_type(size_t port) const {
    return kCTypes[static_cast<size_t>(plan_.ports[port].port.type.dtype)];
  }

  void write_count(size_t index) {
    const Port& port = plan_.ports[index].port;
    out_ << "#define " << names_.macro(names_.parameter(index) + "_COUNT") << " " << port.type.count()
         << " /* " << c_string(port.name) << ": " << port.type << " */\n";
  }

  void write_sizes() {
    out_ << "/* The arena must be aligned to 8 bytes, and is fastest at the alignment below. */\n"
         << "#define " << names_.macro("ARENA_BYTES") << " " << arena_bytes(plan_) << "\n"
         << "#define " << names_.macro("ARENA_ALIGNMENT") << " " << kCacheLineBytes << "\n\n"
         << "/* Each tensor's elements, which are in row-major order. */\n";
    for (const Port::Kind kind : {Port::Kind::Input, Port::Kind::Output}) {
      for (const size_t port : ports_of(kind)) write_count(port);
    }
  }

  void write_run() {
    out_ << "\n/* Takes one " << (plan_.training ? "training step" : "step")
         << ", and returns 0 or a status for " << prefix_ << "_error. The arena and the outputs\n"
         << "   must overlap nothing. Threads may call it at once, each with an arena of its own. */\n"
         << "int " << prefix_ << "_run(void *arena";
    for (const size_t port : ports_of(Port::Kind::Input))
      out_ << ", const " << c_type(port) << " *" << names_.parameter(port);
    for (const size_t port : ports_of(Port::Kind::Output))
      out_ << ", " << c_type(port) << " *" << names_.parameter(port);
    out_ << ");\n\n";
  }

  void write_state() {
    out_ << "/* The arena carries the state below from step to step. This gives the state its first values, "
            "and\n"
         << "   must come before any other call. */\n"
         << "void " << prefix_ << "_init(void *arena);\n\n";
    for (const size_t port : ports_of(Port::Kind::State)) {
      write_count(port);
      out_ << "void " << names_.getter(port) << "(const void *arena, " << c_type(port) << " *values);\n"
           << "void " << names_.setter(port) << "(void *arena, const " << c_type(port) << " *values);\n\n";
    }
  }

  void write_messages() {
    const auto write_case = [&](int status, const std::string& message) {
      out_ << "    case " << status << ": return " << c_string(message) << ";\n";
    };
    out_ << "static inline const char *" << prefix_ << "_error(int status) {\n  switch (status) {\n";
    write_case(0, "no error");
    if (!ports_of(Port::Kind::State).empty())
      write_case(cpu::kStateNotSet, cat("the arena has not been through ", prefix_, "_init"));
    for (int i = 0; i < std::ssize(plan_.faults); ++i)
      write_case(i + 1, error_for(plan_, plan_.faults[i]).what());
    out_ << "    default: return \"unknown status\";\n  }\n}\n\n";
  }

  const Plan& plan_;
  const Names& names_;
  const std::string& prefix_;
  std::ostringstream out_;
};

}  // namespace

std::string header_text(const Plan& plan, const Names& names) { return HeaderWriter(plan, names).run(); }

}  // namespace toposc::object
