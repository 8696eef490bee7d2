// What the driver's functions do in a tree that has no driver: only --device reference works.
#include "driver/driver.h"
#include "runtime/plan_codec.h"

namespace toposc {

[[noreturn]] static void no_driver() { fail("this build has no compiler; use --device reference"); }

Scheduled schedule(const Graph&, const CompileOptions&) { no_driver(); }
std::vector<KernelCode> generate_code(const Scheduled&, const CompileOptions&) { no_driver(); }
WeightFiller weights_from(const Graph&, const Plan&, VariableValues) { no_driver(); }
std::unique_ptr<Session> open(const Plan&, const std::vector<KernelCode>&, const WeightFiller&,
                              const CompileOptions&) {
  no_driver();
}
std::unique_ptr<Session> open(const Graph&, const VariableValues&, const CompileOptions&) { no_driver(); }
std::vector<uint8_t> encode_plan(const Plan&) { no_driver(); }
Plan decode_plan(std::span<const std::byte>) { no_driver(); }
[[gnu::weak]] void unpack(const std::byte*, const Layout&, const Tensor&) { no_driver(); }

}  // namespace toposc
