// Each command is in the file of its name.
#pragma once

#include "command.h"

namespace toposc {

std::unique_ptr<Command> make_build_command();
std::unique_ptr<Command> make_plan_command();
std::unique_ptr<Command> make_run_command();
std::unique_ptr<Command> make_train_command();
std::unique_ptr<Command> make_bench_command();
std::unique_ptr<Command> make_import_command();
std::unique_ptr<Command> make_diff_command();
std::unique_ptr<Command> make_devices_command();
std::unique_ptr<Command> make_schema_command();
std::unique_ptr<Command> make_completion_command();

std::span<const CommandEntry> all_commands();

}  // namespace toposc
