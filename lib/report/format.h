// Numbers, phrases and tables that several formats share.
#pragma once

#include "report/report.h"

namespace toposc::report {

size_t next_character(std::string_view text, size_t at);  // In UTF-8.
size_t count_characters(std::string_view text);
// At most `longest` characters, the last of which is an ellipsis if any were dropped.
std::string elide(std::string_view text, size_t longest);

std::string format_count(int64_t count);                     // "1,048,576"
std::string format_seconds(double seconds);                  // "1.25 ms"
std::string format_percent(double part, double whole);       // "12.5%"
std::string counted(int64_t count, std::string_view thing);  // "1 thread", "2 threads"

// "training step", "cpu", "x86-64-v3", "2 threads", "batch=64": all that the figures depend on.
std::vector<std::string> settings_of(const Report& report);

// The few figures that a summary leads with, after the total and its parts.
struct Headline {
  std::string title;
  std::string value;
  std::string remark;
  bool alarming = false;
};
std::vector<Headline> headlines_of(const Report& report);

// "fused", "in place, freed after step 7", "kept".
std::string fate_of(const Report& report, const Step& step, const Step::Value& value);
std::string type_of(const Report& report, const Step::Value& value);
std::string describe(const Loop& loop);

// Aligned columns of text that is safe on a terminal.
class Table {
 public:
  // A letter for each column: 'l' or 'r'.
  explicit Table(std::string alignment) : alignment_(std::move(alignment)), widths_(alignment_.size()) {}

  // `style` is an ANSI sequence for the whole row, or empty.
  void add(std::vector<std::string> cells, std::string_view style = {});
  // A line that takes no part in the alignment.
  void add_line(const std::string& text);
  std::string str(std::string_view indent = {}) const;

 private:
  struct Row {
    std::vector<std::string> cells;
    std::string_view style;
  };

  std::string alignment_;
  std::vector<size_t> widths_;
  std::vector<Row> rows_;
};

std::string styled(const std::string& text, std::string_view style);

// The first `count` of the blocks: bytes, kind, type, name and source line.
std::string block_table(const Report& report, const std::vector<int>& blocks, size_t count);

}  // namespace toposc::report
