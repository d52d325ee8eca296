#include "report/chart.h"

#include <algorithm>
#include <cmath>
#include <format>

#include "report/page.h"

namespace draftsmith {
namespace {

constexpr double kLeft = 56, kRight = 468, kTop = 10, kBottom = 216;
constexpr std::string_view kStart = R"(<svg viewBox="0 0 490 260" role="img">)";
constexpr std::string_view kEmpty = "<p>Not measured yet.</p>";

// An axis covers a range that starts and ends on a round tick.
struct Axis {
  double low, high, tick, from, to;

  Axis(double min_value, double max_value, double finest, double from_pixel, double to_pixel)
      : from(from_pixel), to(to_pixel) {
    const double rough = std::max(finest, (max_value - min_value) / 5);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    tick = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : rough > power ? 2 : 1);
    low = std::floor(min_value / tick) * tick;
    high = std::max(std::ceil(max_value / tick) * tick, low + tick);
  }
  double place(double value) const { return std::lerp(from, to, (value - low) / (high - low)); }
  std::vector<double> ticks() const {
    std::vector<double> values(std::lround((high - low) / tick) + 1);
    for (size_t i = 0; i < values.size(); ++i) values[i] = low + static_cast<double>(i) * tick;
    return values;
  }
};

std::string x_label(double x, double value) {
  return std::format(R"(<text x="{:.1f}" y="234" text-anchor="middle">{:.7g}</text>)", x, value);
}

std::string x_title(std::string_view name) {
  return std::format(R"(<text x="{}" y="254" text-anchor="middle">{}</text>)", (kLeft + kRight) / 2, name);
}

std::string grid(const Axis& y) {
  std::string svg;
  for (const double value : y.ticks()) {
    svg +=
        std::format(R"(<path class="grid" d="M{} {:.1f}H{}"/><text x="{}" y="{:.1f}" text-anchor="end">{:.7g}</text>)",
                    kLeft, y.place(value), kRight, kLeft - 6, y.place(value) + 4, value);
  }
  return svg;
}

Series thinned(Series series) {
  constexpr size_t kMaxPoints = 400;
  std::erase_if(series, [](const ChartPoint& point) { return !std::isfinite(point.y); });
  Series means(std::min(series.size(), kMaxPoints));
  for (size_t i = 0; i < means.size(); ++i) {
    const size_t first = i * series.size() / means.size();
    const auto stretch = std::span(series).subspan(first, (i + 1) * series.size() / means.size() - first);
    for (const ChartPoint& point : stretch) {
      means[i].x += point.x / static_cast<double>(stretch.size());
      means[i].y += point.y / static_cast<double>(stretch.size());
    }
  }
  return means;
}

std::string line(const Series& series, std::string_view colour, std::string_view x_name, const Axis& x, const Axis& y) {
  std::string points;
  std::string dots;
  for (const ChartPoint& point : series) {
    points += std::format("{:.1f},{:.1f} ", x.place(point.x), y.place(point.y));
    if (series.size() > 40) continue;
    dots += std::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>{} {:.0f}: {:.4g}</title></circle>)",
                        x.place(point.x), y.place(point.y), x_name, point.x, point.y);
  }
  return std::format(R"(<g class="{}"><polyline points="{}"/>{}</g>)", colour, points, dots);
}

}  // namespace

std::string line_chart(std::vector<Line> lines, const ChartAxes& axes) {
  constexpr size_t kColours = 6;
  Series all;
  for (Line& one : lines) {
    one.points = thinned(std::move(one.points));
    all.insert(all.end(), one.points.begin(), one.points.end());
  }
  if (all.empty()) return std::string(kEmpty);
  const auto [min_value, max_value] = std::ranges::minmax(all, {}, &ChartPoint::y);
  const Axis x(0, std::ranges::max(all, {}, &ChartPoint::x).x, 1, kLeft, kRight);
  const Axis y(axes.starts_at_zero ? 0 : min_value.y, max_value.y, std::max(0.01, std::abs(max_value.y) / 200), kBottom,
               kTop);
  std::string svg = std::string(kStart) + grid(y) + x_title(axes.x_name);
  for (const double value : x.ticks()) svg += x_label(x.place(value), value);
  std::string legend;
  for (size_t index = 0; const Line& one : lines) {
    const std::string colour = std::format("line{}", index++ % kColours);
    svg += line(one.points, colour, axes.x_name, x, y);
    if (!one.name.empty()) legend += std::format(R"(<span class="{}">● {}</span> )", colour, escape_html(one.name));
  }
  return std::format(R"({}</svg><div class="legend">{}</div>)", svg, legend);
}

std::string bar_chart(std::span<const double> shares) {
  if (shares.empty()) return std::string(kEmpty);
  const Axis y(0, 1, 0.2, kBottom, kTop);
  const double width = (kRight - kLeft) / static_cast<double>(shares.size());
  std::string svg = std::string(kStart) + grid(y) + x_title("position");
  for (size_t i = 0; i < shares.size(); ++i) {
    const double left = kLeft + width * static_cast<double>(i);
    svg += std::format(
        R"(<rect class="line0" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"><title>position {}: {:.3f}</title></rect>)",
        left + 0.15 * width, y.place(shares[i]), 0.7 * width, kBottom - y.place(shares[i]), i + 1, shares[i]);
    if (i % (shares.size() / 16 + 1) == 0) svg += x_label(left + width / 2, static_cast<double>(i + 1));
  }
  return svg + "</svg>";
}

}  // namespace draftsmith
