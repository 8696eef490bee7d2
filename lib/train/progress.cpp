#include "train/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <iomanip>
#include <iostream>

#include "base/text.h"

namespace toposc {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string format_minutes(double seconds) {
  const auto whole = static_cast<int64_t>(std::min(seconds + 0.5, 1e9));
  return cat(whole / 60, ":", std::setw(2), std::setfill('0'), whole % 60);
}

}  // namespace

void RunningMeans::add(const std::vector<double>& values, int64_t rows) {
  sums_.resize(values.size());
  for (size_t i = 0; i < values.size(); ++i) sums_[i] += values[i] * static_cast<double>(rows);
  rows_ += static_cast<double>(rows);
}

void RunningMeans::pool(Ranks& ranks, size_t count) {
  sums_.resize(count);
  ranks.sum(sums_);
  ranks.sum({&rows_, 1});
}

std::vector<double> RunningMeans::means() const {
  std::vector<double> means = sums_;
  for (double& mean : means) mean /= rows_;
  return means;
}

std::string format_figures(const Figures& figures) {
  std::vector<std::string> parts;
  parts.reserve(figures.values.size());
  for (size_t i = 0; i < figures.values.size(); ++i) {
    parts.push_back(
        cat(printable(figures.names[i]), " ", std::showpoint, std::setprecision(4), figures.values[i]));
  }
  return join(parts, "  ");
}

ProgressBar::ProgressBar(int64_t first_step, int64_t total_steps)
    : first_step_(first_step), total_steps_(total_steps), is_terminal_(isatty(STDERR_FILENO) != 0) {}

void ProgressBar::draw(int64_t step, double seconds, const Figures& figures) {
  constexpr int kBarWidth = 20;
  if (!is_terminal_) return;
  const auto filled =
      static_cast<size_t>(kBarWidth * static_cast<double>(step) / static_cast<double>(total_steps_));
  const double left =
      seconds * static_cast<double>(total_steps_ - step) / static_cast<double>(step - first_step_);
  const std::string line =
      cat("[", std::string(filled, '#'), std::string(kBarWidth - filled, '.'), "] ", step, "/", total_steps_,
          "  ", format_minutes(left), " left  ", format_figures(figures));
  std::cerr << cat(kEraseLine, line.substr(0, terminal_columns() - 1));
  is_drawn_ = true;
}

void ProgressBar::clear() {
  if (is_drawn_) std::cerr << kEraseLine;
  is_drawn_ = false;
}

}  // namespace toposc
