// A small plan, made by hand so that every figure in its report is known.
#pragma once

#include "report/report.h"

namespace toposc::report {

struct Sample {
  Graph graph;
  Plan plan;

  Report report() const { return make_report(plan, graph); }
};

// 0: net.a = x * w, fused into net.b = net.a + 2     arena+0, 256 bytes
// 1: `name` = exp(net.b), in place, in a loop of 4   with 2 copies of 64 bytes of scratch
// 2: y = `name` + s                                  the output
// 3: the state s takes the value of y
Sample make_sample(const std::string& name = "net.c");

}  // namespace toposc::report
