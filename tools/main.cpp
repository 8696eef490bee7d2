#include <malloc.h>

#include <array>
#include <iostream>

#include "commands.h"
#include "cpu/compiler.h"
#include "diagnostic.h"
#include "frontend/syntax.h"
#include "planfile/plan_file.h"
#include "report/report.h"
#include "stablehlo/export.h"
#include "train/checkpoint.h"

namespace toposc {
namespace {

constexpr std::array kCommands = {
    CommandEntry{"build", "Compile a model to a plan that runs with no compiler, or to an object file",
                 make_build_command},
    CommandEntry{"plan", "Show a model's schedule and memory", make_plan_command},
    CommandEntry{"run", "Run a model, and print or save its outputs", make_run_command},
    CommandEntry{"train", "Train a model, and save its weights", make_train_command},
    CommandEntry{"bench", "Time one step of a model", make_bench_command},
    CommandEntry{"import", "Turn an ONNX model into a graph file and its weights", make_import_command},
    CommandEntry{"diff", "Compare the memory of two models or reports", make_diff_command},
    CommandEntry{"devices", "List what --device can name", make_devices_command},
    CommandEntry{"schema", "Print the JSON Schema of the graph file, for editors", make_schema_command},
    CommandEntry{"completion", "Print the script that completes commands in Bash", make_completion_command},
};

std::string version_text() {
  const std::string_view llvm = cpu::llvm_version();
  return cat("toposc " TOPOSC_VERSION "\n", llvm.empty() ? "built without LLVM" : "LLVM ", llvm,
             "\nformats: graph ", frontend::kGraphFormatVersion, ", plan ", kPlanFormatVersion,
             ", checkpoint ", kCheckpointVersion, ", report ", report::kFormatVersion, ", StableHLO layout ",
             stablehlo::kFormatVersion);
}

ExitStatus report_failure(const Error& error) {
  std::cerr << render(error);
  return error.status;
}

ExitStatus run_program(int argc, char** argv) {
  try {
    if (const std::unique_ptr<Command> command = parse_command_line(kCommands, version_text, argc, argv))
      command->run();
    if (!std::cout.flush()) fail("cannot write to standard output");
    return ExitStatus::Done;
  } catch (const Error& error) {
    return report_failure(error);
  } catch (const std::bad_alloc&) {
    return report_failure(Error("out of memory"));
  } catch (const std::logic_error& error) {
    return report_failure(Error(cat("a bug in toposc: ", error.what())));
  } catch (const std::exception& error) {
    return report_failure(Error(error.what()));
  }
}

}  // namespace

std::span<const CommandEntry> all_commands() { return kCommands; }

}  // namespace toposc

int main(int argc, char** argv) {
  // The passes free millions of small blocks, which cost more to join later, in sweeps, than at once.
  mallopt(M_MXFAST, 0);
  return static_cast<int>(toposc::run_program(argc, argv));
}
