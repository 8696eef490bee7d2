#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "io/json.h"
#include "report/diff.h"
#include "report/format.h"
#include "report/render.h"
#include "report/training_page.h"
#include "sample.h"

namespace toposc::report {
namespace {

JsonDocument parse(const std::string& text) {
  return JsonDocument(std::make_shared<SourceFile>("report.json", text));
}

// Runs of spaces count as one.
bool shows(const std::string& text, const std::string& part) {
  std::string squeezed;
  std::ranges::unique_copy(text, std::back_inserter(squeezed),
                           [](char a, char b) { return a == ' ' && b == ' '; });
  return squeezed.find(part) != std::string::npos;
}

TEST_CASE("the text leads with the summary, and gives each value's fate") {
  Sample sample = make_sample();
  sample.plan.budget_bytes = 2048;
  const std::string shown = text(sample.report(), false);
  CAPTURE(shown);
  CHECK(shown.starts_with("sample: inference, cpu, x86-64-v3, 2 threads\n"));
  for (const char* line :
       {"Total 1.44 KiB 1,472 bytes", "Arena 448 B 64 B (16.7%) above its lower bound",
        "Peak 384 B live at step 1, net.c", "Saved 50.0% of 896 B with no sharing",
        "Budget 2.00 KiB fits, with 576 B to spare",
        "256 B net.b activation f32[8, 8] models/sample.json:6:2 \"b\": {add}\n",
        "0 net.a mul f32[8, 8] 256 B fused", "net.b add f32[8, 8] 0 freed after step 2",
        "┌ repeat 4 times, 2 at once", "1 │ net.c exp f32[8, 8] 0 384 B in place, freed after step 2",
        "kept as output"}) {
    CHECK_MESSAGE(shows(shown, line), std::string(line));
  }
  CHECK_FALSE(shows(shown, "\x1b"));
  CHECK(shows(text(sample.report(), true), "\x1b[1m"));
}

TEST_CASE("the trace names the value that a buffer holds when it is read") {
  CHECK(edge_list(make_sample().report()) ==
        "-  x      ->  0  net.b  f32[8, 8]  input+0\n"
        "-  net.w  ->  0  net.b  f32[8, 8]  weight+0\n"
        "0  net.b  ->  1  net.c  f32[8, 8]  arena+0\n"
        "1  net.c  ->  2  y      f32[8, 8]  arena+0\n"
        "-  s      ->  2  y      f32[8, 8]  state+0\n"
        "2  y      ->  3  y      f32[8, 8]  output+0\n");
}

TEST_CASE("the JSON lists each thread's copy of a buffer, and adds up") {
  const std::string shown = json(make_sample().report());
  CAPTURE(shown);
  const JsonDocument document = parse(shown);
  CHECK(document.list(document.member(document.root(), "buffers")).size() == 3);
  CHECK(shows(
      shown, R"("total_bytes": 1472, "weight_bytes": 256, "state_bytes": 256, "input_bytes": 256, )"
             R"("output_bytes": 256, "arena_bytes": 448, "lower_bound_bytes": 384, "unplanned_bytes": 896)"));
  CHECK(shows(shown, R"({"nodes": ["net.a", "net.b"], "live_bytes": 256,)"));
  CHECK(shows(shown,
              R"({"name": "net.c", "offset": 384, "bytes": 64, "first": 1, "last": 1, "kind": "scratch")"));
  CHECK(shows(
      shown,
      R"({"name": "net", "parent": null, "resident_bytes": 256, "peak_bytes": 384, "estimated_ms": 2)"));
}

TEST_CASE("a Chrome trace lays measured steps end to end") {
  const Sample sample = make_sample();
  const std::array<double, 4> measured = {1e-6, 2e-6, 4e-6, 8e-6};
  const JsonDocument trace = parse(chrome_trace(make_report(sample.plan, sample.graph, measured)));
  const Json& last = trace.list(trace.member(trace.root(), "traceEvents")).back();
  CHECK(trace.real(trace.member(last, "ts")) == 7);
  CHECK(trace.real(trace.member(last, "dur")) == 8);
}

TEST_CASE("DOT shows records, shared memory, clusters and state that loops back") {
  const Report report = make_sample().report();
  const std::string written = dot(report, DotView::Written);
  CAPTURE(written);
  CHECK(shows(written,
              "<td>#4</td><td>net.b</td></tr><tr><td>add</td><td>f32[8, 8]</td></tr><tr><td>in #3, 2</td>"));
  const std::string shared =
      "<td>1 consumer</td></tr><tr><td colspan='2'>arena+0, 256 B</td></tr></table>>, fillcolor=\"#c6dbf7";
  CHECK(shows(written, "in #3, 2</td>" + shared));
  CHECK(shows(written, "in #4</td>" + shared));
  CHECK(shows(written, "n2 -> n6 [dir=back, style=dashed]"));
  const std::string compiled = dot(report, DotView::Compiled);
  CAPTURE(compiled);
  for (const char* part :
       {"label=\"step 1, 4 times\"", "s0_n3 -> s0_n4;", "b1 -> s0_n3;", "b2 -> s3_n2 [dir=back"}) {
    CHECK_MESSAGE(shows(compiled, part), std::string(part));
  }
}

TEST_CASE("control characters in a name reach no format") {
  const Report report = make_sample("a\x1b[31m\x07\r\x7f\xC2\x9B").report();
  const Footprint footprint = footprint_of(parse(json(report)));
  for (const std::string& shown :
       {text(report, false), edge_list(report), json(report), dot(report, DotView::Written), html(report),
        diff({}, footprint, DiffFormat::Text), diff({}, footprint, DiffFormat::Markdown)}) {
    CHECK(shown.find_first_of("\x1b\x07\r\x7f") == std::string::npos);
    CHECK_FALSE(shows(shown, "\xC2\x9B"));
  }
}

TEST_CASE("a plan with no steps has every format") {
  const Report report = make_report({}, {});
  CHECK(shows(text(report, false), "Total 0 B"));
  CHECK(footprint_of(parse(json(report))).total_bytes == 0);
  CHECK(shows(html(report), "\"peak_step\": null"));
  CHECK(dot(report, DotView::Compiled).ends_with("}\n"));
}

TEST_CASE("a diff names what grew, and options that differ") {
  Sample sample = make_sample("a|`b`");
  const Footprint before = footprint_of(parse(json(sample.report())));
  sample.plan.threads = 3;
  sample.plan.buffers.back().copies = 3;
  sample.plan.space_bytes.back() += 128;
  const Footprint after = footprint_of(parse(json(sample.report())));

  const std::string shown = diff(before, after, DiffFormat::Text);
  CAPTURE(shown);
  CHECK(shown.starts_with(
      "Total memory grew by 128 bytes to 1.56 KiB\n\nThe options differ: threads: 2 -> 3.\n"));
  CHECK(shows(shown, "Arena 448 B 576 B +128 B (+28.6%)"));
  CHECK_FALSE(shows(shown, "net.b"));
  CHECK(shows(diff(before, after, DiffFormat::Markdown),
              "| `` a\\|`b` (scratch) `` | 128 B | 192 B | +64 B (+50.0%) |"));
  CHECK(diff(after, before, DiffFormat::Text).starts_with("Total memory shrank by 128 bytes"));
}

TEST_CASE("a report of another version is refused") {
  CHECK_THROWS_WITH_AS(footprint_of(parse(R"({"toposc_report": 2})")), doctest::Contains("report format 1"),
                       Error);
}

TEST_CASE("the training page stays small, and survives a loss that is not a number") {
  std::vector<Series> series = {
      {"loss", "loss"}, {"<validation>", "loss", {{50, 0.5}}}, {"accuracy", "accuracy"}};
  for (int64_t step = 1; step <= 100'000; ++step)
    series.front().points.emplace_back(step, 1 / std::sqrt(step));
  series.front().points.emplace_back(100'001, NAN);
  const std::string shown = training_page("run", series);
  CHECK(shown.size() < 30'000);
  CHECK(shows(shown, "<b>nan</b>at step 100,001"));
  CHECK(shows(shown, "&#60;validation&#62;"));
  CHECK_FALSE(shows(shown, "nan%"));
}

TEST_CASE("numbers and long names are written for people") {
  CHECK(format_count(-123456) == "-123,456");
  CHECK(format_seconds(0.00125) == "1.25 ms");
  CHECK(elide("äöüß", 3) == "äö…");
  CHECK(elide("äöü", 3) == "äöü");
}

}  // namespace
}  // namespace toposc::report
