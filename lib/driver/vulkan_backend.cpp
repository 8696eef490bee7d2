#include "driver/backend.h"

namespace toposc {

Backend vulkan_backend(const CompileOptions& /*options*/) { fail("this toposc was built without Vulkan"); }

}  // namespace toposc
