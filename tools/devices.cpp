#include <iomanip>
#include <iostream>

#include "base/cpu_target.h"
#include "commands.h"
#include "driver/vulkan_backend.h"
#include "runtime/team.h"

namespace toposc {
namespace {

void print_device(const std::string& name, const std::string& description) {
  std::cout << std::left << std::setw(11) << name << printable(description) << '\n';
}

std::string describe_device(const gpu::DeviceInfo& device) {
  std::string text = cat(device.name, ": ", device.kind, ", ", format_bytes(device.memory_bytes));
  if (!device.obstacle.empty()) return cat(text, "; cannot run plans: ", device.obstacle);
  text += cat(", subgroups of ", device.subgroup_size, ", ", device.driver);
  return device.lacks.empty() ? text : cat(text, "; lacks ", join(device.lacks));
}

class DevicesCommand : public Command {
 public:
  void declare(Arguments& /*arguments*/) override {}

  void run() override {
    print_device("cpu", cat(find_cpu_target("").name, ", ", available_threads(), " threads"));
    try {
      int index = 0;
      for (const gpu::DeviceInfo& device : gpu::list_devices()) {
        print_device(cat("vulkan:", index++), describe_device(device));
        if (!device.obstacle.empty()) continue;
        print_device("", cat("--target ", name_of(target_of(device))));
        print_device("",
                     "cooperative matrices: " + (device.matrices.empty() ? "none" : join(device.matrices)));
      }
    } catch (const Error& error) {
      std::cerr << "note: " << error.what() << '\n';
    }
    print_device("reference", "the plain interpreter that defines every result");
  }
};

}  // namespace

std::unique_ptr<Command> make_devices_command() { return std::make_unique<DevicesCommand>(); }

}  // namespace toposc
