#include "train/log.h"

#include <unistd.h>

#include <charconv>
#include <iostream>
#include <utility>

#include "io/file.h"
#include "io/json.h"

namespace toposc {
namespace {

constexpr std::string_view kLineStart = R"({"step": )";

uintmax_t bytes_up_to(const std::filesystem::path& path, int64_t last_step) {
  std::ifstream file(path, std::ios::binary);
  uintmax_t bytes = 0;
  for (std::string line; std::getline(file, line) && !file.eof() && line.starts_with(kLineStart);
       bytes += line.size() + 1) {
    int64_t step = 0;
    std::from_chars(line.data() + kLineStart.size(), line.data() + line.size(), step);
    if (step > last_step) break;
  }
  return bytes;
}

void append_figures(std::string& line, const Figures& figures) {
  for (size_t i = 0; i < figures.values.size(); ++i) {
    const double value = figures.values[i];
    const Scalar narrow = Scalar::real(DType::F32, value);
    line.append(", ").append(json_string(figures.names[i])).append(": ");
    line += narrow.as_real() == value ? json_scalar(narrow) : json_real(value);
  }
}

}  // namespace

StepLog::StepLog(std::filesystem::path path, int64_t resumed_step) : path_(std::move(path)) {
  if (path_.empty()) return;
  if (const int standard = standard_descriptor(path_); standard >= 0) {
    out_ = standard == STDOUT_FILENO ? &std::cout : &std::cerr;
    return;
  }
  if (std::filesystem::is_regular_file(path_)) {
    bytes_ = bytes_up_to(path_, resumed_step);
    std::filesystem::resize_file(path_, bytes_);
  }
  file_.open(path_, std::ios::app | std::ios::binary);
  flush();
}

void StepLog::add(int64_t step, const Figures& training, const Figures& validation) {
  if (path_.empty()) return;
  lines_.append(kLineStart).append(std::to_string(step));
  append_figures(lines_, training);
  append_figures(lines_, validation);
  lines_ += "}\n";
}

bool StepLog::write_lines() {
  if (path_.empty()) return true;
  const std::string lines = std::exchange(lines_, {});
  if (*out_ << lines << std::flush) {
    bytes_ += lines.size();
    return true;
  }
  // A full disk may have taken part of a line.
  if (std::error_code ignored; file_.is_open()) {
    file_.close();
    std::filesystem::resize_file(path_, bytes_, ignored);
  }
  return false;
}

void StepLog::flush() {
  if (!write_lines()) throw file_error(path_, "cannot write the log");
}

}  // namespace toposc
