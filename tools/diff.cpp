#include "report/diff.h"

#include <iostream>

#include "commands.h"
#include "io/file.h"
#include "model/plan_file.h"
#include "model_arguments.h"
#include "model_report.h"
#include "report/render.h"

namespace toposc {
namespace {

struct GrowthLimit {
  std::string spelling;
  double percent = 0;
  int64_t bytes = 0;

  bool allows(int64_t before, int64_t after) const {
    return static_cast<double>(after - before - bytes) * 100 <= static_cast<double>(before) * percent;
  }
};

GrowthLimit parse_growth_limit(const std::string& text) {
  if (text.ends_with('%')) return {text, parse_real(text.substr(0, text.size() - 1))};
  return {text, 0, text == "0" ? 0 : parse_size(text)};
}

class DiffCommand : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.positional("OLD", old_path_, "A model, or a report from plan --json");
    arguments.positional("NEW", new_path_, "Another of either kind");
    arguments.flag("--markdown", markdown_, "Print Markdown, for a pull request");
    arguments.option(
        "--max-growth", "LIMIT", [this](const std::string& text) { limit_ = parse_growth_limit(text); },
        "Exit with status 3 if the total grew by more than this: 5%, 1MiB, 0");
    declare_model_options(arguments, options_);
    declare_step_choice(arguments, options_);
  }

  void run() override {
    const report::Footprint before = footprint(old_path_);
    const report::Footprint after = footprint(new_path_);
    std::cout << report::diff(before, after,
                              markdown_ ? report::DiffFormat::Markdown : report::DiffFormat::Text)
              << std::flush;
    if (limit_ && !limit_->allows(before.total_bytes, after.total_bytes)) {
      refuse(cat("the total changed by ", report::describe_change(before.total_bytes, after.total_bytes),
                 ", past the limit of ", limit_->spelling));
    }
    const int64_t budget = options_.compile.budget_bytes;
    if (budget > 0 && after.total_bytes > budget) {
      refuse(cat(new_path_.string(), " takes ", after.total_bytes, " bytes, over the budget of ", budget));
    }
  }

 private:
  [[noreturn]] static void refuse(const std::string& message) {
    throw Error(message, {}, ExitStatus::OverBudget);
  }

  // A model goes through its JSON report too, so that both kinds of operand are read one way.
  report::Footprint footprint(const std::filesystem::path& path) const {
    ModelOptions options = options_;
    options.path = path;
    if (path.extension() != ".onnx" && !PlanFile::is_plan(path)) {
      options.text = std::make_shared<SourceFile>(SourceFile{path.string(), read_file(path, kMaxJsonBytes)});
      if (const JsonDocument document(options.text); report::is_report(document))
        return report::footprint_of(document);
    }
    Model model(std::move(options));
    return report::footprint_of(JsonDocument(
        std::make_shared<SourceFile>(SourceFile{path.string(), report::json(report_of(model))})));
  }

  std::filesystem::path old_path_;
  std::filesystem::path new_path_;
  bool markdown_ = false;
  std::optional<GrowthLimit> limit_;
  ModelOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_diff_command() { return std::make_unique<DiffCommand>(); }

}  // namespace toposc
