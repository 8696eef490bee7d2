#pragma once

#include "model/model.h"
#include "report/report.h"

namespace toposc {

// The report of the model's plan, with the options that shaped it. `measured` is each launch's seconds.
report::Report report_of(Model& model, std::span<const double> measured = {});

}  // namespace toposc
