#include "expr/kernel.h"

#include "base/text.h"

namespace toposc::expr {

std::string to_string(const Kernel& kernel) {
  std::ostringstream out;
  out << "threads " << kernel.threads << '\n';
  for (size_t i = 0; i < kernel.arguments.size(); ++i) {
    const Argument& argument = kernel.arguments[i];
    out << 't' << i << ": " << argument.dtype << '[' << argument.count << ']'
        << (argument.read ? " read" : "") << (argument.written ? " written" : "")
        << (argument.streamed ? " streamed" : "") << '\n';
  }
  for (const Kernel::Series& series : kernel.series) {
    out << "series of " << series.length << " in " << series.rows << " rows";
    if (series.steps > 1) out << " for c" << series.counter - kFirstCounter << '<' << series.steps;
    out << '\n';
  }
  for (const Kernel::Variant& variant : kernel.variants) {
    if (kernel.variants.size() > 1 && kernel.series.empty())
      out << "when\n" << kernel.algebra.listing({&variant.condition, 1});
    out << variant.nest.to_string(kernel.algebra);
  }
  return std::move(out).str();
}

}  // namespace toposc::expr
