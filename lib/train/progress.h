#pragma once

#include "ranks/ranks.h"
#include "train/log.h"

namespace toposc {

// Means in which each step counts by its rows, so that a short batch weighs what it should.
class RunningMeans {
 public:
  void add(const std::vector<double>& values, int64_t rows);
  // Adds what the other ranks have added. Each step gave `count` values.
  void pool(Ranks& ranks, size_t count);
  std::vector<double> means() const;

 private:
  std::vector<double> sums_;
  double rows_ = 0;
};

// "loss 0.3512  accuracy 0.8750"
std::string format_figures(const Figures& figures);

// A bar on standard error, if that is a terminal.
class ProgressBar {
 public:
  ProgressBar(int64_t first_step, int64_t total_steps);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  void draw(int64_t step, double seconds, const Figures& figures);
  void clear();

 private:
  int64_t first_step_;
  int64_t total_steps_;
  bool is_terminal_;
  bool is_drawn_ = false;
};

}  // namespace toposc
