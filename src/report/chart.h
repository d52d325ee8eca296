#pragma once

#include <span>
#include <string>
#include <vector>

// The charts are inline SVG, and take their colours from the page's CSS classes `line0` to `line5`.
namespace draftsmith {

struct ChartPoint {
  double x = 0;
  double y = 0;
};
using Series = std::vector<ChartPoint>;

struct Line {
  std::string name;  // for the legend
  Series points;
};
struct ChartAxes {
  std::string_view x_name = "step";
  bool starts_at_zero = false;  // whether the y axis does
};

// Points that are not finite are left out. A long series is downsampled by averaging neighbouring points.
std::string line_chart(std::vector<Line> lines, const ChartAxes& axes = {});
// Draws one bar for each share, which lies between 0 and 1. The bars are numbered from 1.
std::string bar_chart(std::span<const double> shares);

}  // namespace draftsmith
