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

// A line of JSON for each step. It grows as the run goes, so that others can follow it.
class StepLog {
 public:
  // Keeps the file's lines up to `resumed_step`, and drops those that a killed run wrote after it.
  StepLog(std::filesystem::path path, int64_t resumed_step);

  void add(int64_t step, const Figures& training, const Figures& validation);
  void flush();

 private:
  std::filesystem::path path_;
  std::ofstream file_;
  std::ostream* out_ = &file_;
  std::string line_;
};

}  // namespace toposc
