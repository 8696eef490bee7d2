#include <unistd.h>

#include <cstdlib>
#include <iostream>

#include "commands.h"
#include "io/file.h"
#include "model_arguments.h"
#include "model_report.h"
#include "report/budget.h"
#include "report/render.h"

namespace toposc {
namespace {

// Each point of the curve is a search, so a page that was not asked for one has few, and a large plan's has
// none.
constexpr int kFineCurvePoints = 7;
constexpr int kCoarseCurvePoints = 2;
constexpr size_t kMostStepsForDefaultCurve = 300;

bool output_takes_colour() {
  const char* refusal =
      std::getenv("NO_COLOR");  // NOLINT(concurrency-mt-unsafe): nothing sets the environment.
  return isatty(STDOUT_FILENO) != 0 && (refusal == nullptr || *refusal == '\0');
}

Model with_dim(const Model& model, const std::string& dim, int64_t size) {
  GraphOptions options = model.options().graph;
  options.dims[dim] = size;
  return model.variant(std::move(options));
}

// The model at the largest size of the dim that fits its budget.
Model largest_variant(Model& model, const std::string& dim) {
  const int64_t budget = model.options().compile.budget_bytes;
  if (budget == 0) fail_usage("--largest needs a --budget to fit");
  const Dims& given = model.options().graph.dims;
  const int64_t start = given.contains(dim) ? given.at(dim) : model.file().dim(dim, given).value_or(1);
  with_dim(model, dim, start).graph();  // Faults in the graph, or in the dim's name, are reported here.
  int64_t smallest = start;
  const std::optional<int64_t> largest = report::largest_fitting(start, [&](int64_t size) {
    try {
      const bool fits = with_dim(model, dim, size).plan().total_bytes() <= budget;
      smallest = std::min(smallest, size);
      return fits ? report::Fit::Fits : report::Fit::TooLarge;
    } catch (const Error&) {
      return report::Fit::Invalid;
    }
  });
  if (largest == report::kLargestDimTried) {
    fail("the budget sets no limit on '", dim, "': even ", report::kLargestDimTried, " fits");
  }
  if (!largest) std::cerr << "note: not even " << printable(dim) << '=' << smallest << " fits\n";
  return with_dim(model, dim, largest.value_or(smallest));
}

std::vector<report::CurvePoint> curve_of(const Model& model, int points_between) {
  return report::trade_off_curve(points_between, [&](int64_t budget) {
    CompileOptions compile = model.options().compile;
    compile.budget_bytes = budget;
    compile.dump_folder.clear();
    return model.variant(model.options().graph, compile).plan();
  });
}

class PlanCommand : public Command {
 public:
  void declare(Arguments& arguments) override {
    const auto format = [&](const char* name, Format value, const char* help) {
      arguments.flag(name, [this, value] { format_ = value; }, help);
    };
    format("--html", Format::Html, "Write a page, by default to the model's name with .html");
    format("--dot", Format::Dot, "Print the graph for Graphviz");
    format("--json", Format::Json, "Print the report for scripts, and for diff");
    format("--trace", Format::Trace, "List the edges between steps");
    arguments.at_most_one_of({"--html", "--dot", "--json", "--trace"});
    arguments.flag("--compiled", compiled_, "With --dot: the steps as compiled, not the graph as written");
    arguments.flag("--curve", curve_, "Show what smaller budgets would cost in time");
    arguments.option("--largest", "DIM", store(largest_),
                     "Find the largest size of this dim that fits --budget");
    arguments.option("-o,--output", "FILE", store(output_), "Write to this file");
    declare_model(arguments, options_);
    declare_step_choice(arguments, options_);
  }

  void run() override {
    check_usage();
    options_.rebuild = !largest_.empty();
    Model model(options_);
    if (!largest_.empty()) model = largest_variant(model, largest_);
    report::Report report = report_of(model);
    if (curve_ || (format_ == Format::Html && report.steps.size() <= kMostStepsForDefaultCurve)) {
      report.curve = curve_of(model, curve_ ? kFineCurvePoints : kCoarseCurvePoints);
    }
    // A plan that is over its budget is still shown, since that is how one learns why.
    write(render(report));
    report::require_within_budget(model.plan(), model.graph());
  }

 private:
  enum class Format : uint8_t { Text, Html, Dot, Json, Trace };

  void check_usage() {
    if (compiled_ && format_ != Format::Dot) fail_usage("--compiled needs --dot");
    if (curve_ && (format_ == Format::Dot || format_ == Format::Trace)) {
      fail_usage("--curve goes with text, --json or --html");
    }
    if (output_.empty() && format_ == Format::Html) {
      output_ = std::filesystem::path(options_.path).replace_extension(".html");
    }
    if (output_.empty()) return;
    check_not_read(output_, options_, {});
    check_writable(output_);
  }

  std::string render(const report::Report& report) const {
    switch (format_) {
      case Format::Html:
        return report::html(report);
      case Format::Dot:
        return report::dot(report, compiled_ ? report::DotView::Compiled : report::DotView::Written);
      case Format::Json:
        return report::json(report);
      case Format::Trace:
        return report::edge_list(report);
      case Format::Text:
        break;
    }
    if (largest_.empty() && !curve_) return report::text(report, output_.empty() && output_takes_colour());
    const bool has_answer = !largest_.empty() && report.total_bytes <= report.budget_bytes;
    return cat(has_answer ? cat(printable(largest_), "=", report.dims.at(largest_), "\n") : "",
               curve_ ? report::curve_table(report) : "");
  }

  void write(const std::string& text) const {
    if (output_.empty()) {
      std::cout << text << std::flush;
      return;
    }
    write_file(output_, text);
    if (format_ == Format::Html) std::cerr << "wrote " << printable(output_.string()) << '\n';
  }

  ModelOptions options_;
  Format format_ = Format::Text;
  bool compiled_ = false;
  bool curve_ = false;
  std::string largest_;
  std::filesystem::path output_;
};

}  // namespace

std::unique_ptr<Command> make_plan_command() { return std::make_unique<PlanCommand>(); }

}  // namespace toposc
