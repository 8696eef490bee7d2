#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace toposc {

// Named figures, such as a step's loss and metrics.
struct Figures {
  std::vector<std::string> names;
  std::vector<double> values;
};

// A line of JSON for each step. It grows as the run goes, so that others can follow it, and
// only by whole lines.
class StepLog {
 public:
  // Keeps the file's lines up to `resumed_step`, and drops those that a killed run wrote after it.
  StepLog(std::filesystem::path path, int64_t resumed_step);
  StepLog(const StepLog&) = delete;
  StepLog& operator=(const StepLog&) = delete;
  ~StepLog() { write_lines(); }

  void add(int64_t step, const Figures& training, const Figures& validation);
  void flush();

 private:
  bool write_lines();

  std::filesystem::path path_;
  std::ofstream file_;
  std::ostream* out_ = &file_;
  std::string lines_;    // Yet to be written.
  uintmax_t bytes_ = 0;  // Of the whole lines in the file.
};

}  // namespace toposc
