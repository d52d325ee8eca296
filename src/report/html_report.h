#pragma once

#include <span>
#include <string>

#include "data/summary.h"
#include "report/metrics.h"
#include "report/page.h"

namespace draftsmith {

struct ReportHeader {
  std::string target;
  int64_t steps = 0;
  Page::Facts settings;
  Page::Facts data;
};

Page::Facts data_facts(const DataSummary& data);

// Returns the page of a training run.
std::string render_report(const ReportHeader& header, std::string_view status, std::span<const StepMetrics> history);

}  // namespace draftsmith
