#include "curves.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include <engine/engine.hpp>

namespace enginectl {
namespace {

constexpr double width = 720;
constexpr double chart_height = 300;
constexpr double margin = 56;

struct Series {
  const char* name;
  const char* colour;
  Curves::Line line;
};

/// Finite points only, and no more than a chart can show: neighbours are averaged.
Curves::Line thinned(Curves::Line line) {
  std::erase_if(line, [](const Curves::Point& point) { return !std::isfinite(point.value); });
  const std::size_t group = line.size() / 400 + 1;
  Curves::Line means;
  for (std::size_t first = 0; first < line.size(); first += group) {
    const std::size_t end = std::min(first + group, line.size());
    means.push_back({line[end - 1].epoch, 0});
    for (std::size_t i = first; i < end; ++i)
      means.back().value += line[i].value / static_cast<double>(end - first);
  }
  return means;
}

/// A range that starts and ends on round ticks.
struct Axis {
  Axis(const std::vector<Series>& all, double Curves::Point::*coordinate) {
    for (const Series& series : all) {
      for (const Curves::Point& point : series.line) {
        low = std::min(low, point.*coordinate);
        high = std::max(high, point.*coordinate);
      }
    }
    if (low > high) low = high = 0;
    const double wanted = std::max((high - low) / 6, std::abs(high) * 1e-3 + 1e-30);
    const double power = std::pow(10, std::floor(std::log10(wanted)));
    step = power * (wanted > 5 * power ? 10 : wanted > 2 * power ? 5 : 2);
    low = std::floor(low / step) * step;
    ticks = std::max(static_cast<int>(std::ceil((high - low) / step)), 1);
  }

  double share(double value) const { return (value - low) / (step * ticks); }

  double low = INFINITY;
  double high = -INFINITY;
  double step = 1;
  int ticks = 1;
};

std::string chart(const std::vector<Series>& all, double top) {
  const Axis across(all, &Curves::Point::epoch);
  const Axis up(all, &Curves::Point::value);
  const double bottom = top + chart_height - margin;
  const auto x = [&](double epoch) { return margin + across.share(epoch) * (width - 1.5 * margin); };
  const auto y = [&](double value) { return bottom - up.share(value) * (chart_height - 1.7 * margin); };
  const auto text = [](double at_x, double at_y, const char* anchor, const auto& content,
                       const char* colour = "#444") {
    return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="{}">{}</text>)"
                       "\n",
                       at_x, at_y, anchor, colour, content);
  };

  std::string svg = text(width / 2, bottom + 38, "middle", "epoch");
  for (int tick = 0; tick <= up.ticks; ++tick) {
    const double value = up.low + tick * up.step;
    svg += fmt::format(R"(<path d="M{} {:.1f}H{}" stroke="#ddd"/>)", margin, y(value), width - margin / 2) +
           text(margin - 6, y(value) + 4, "end", fmt::format("{:.4g}", value));
  }
  for (int tick = 0; tick <= across.ticks; ++tick) {
    const double epoch = across.low + tick * across.step;
    svg += text(x(epoch), bottom + 18, "middle", fmt::format("{:.4g}", epoch));
  }
  double legend = margin;
  for (const Series& series : all) {
    if (series.line.empty()) continue;
    svg += text(std::exchange(legend, legend + 120), top + 24, "start", series.name, series.colour);
    std::string points;
    for (const Curves::Point& point : series.line) {
      points += fmt::format("{:.1f},{:.1f} ", x(point.epoch), y(point.value));
      if (series.line.size() <= 40)
        svg += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" fill="{}"/>)", x(point.epoch),
                           y(point.value), series.colour);
    }
    svg += fmt::format(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="1.5"/>)"
                       "\n",
                       points, series.colour);
  }
  return svg;
}

}  // namespace

void save_svg(const Curves& curves, const std::filesystem::path& path) {
  const bool has_accuracy = !curves.validation_accuracy.empty();
  const std::string svg = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" font-family="sans-serif" font-size="12">)"
      R"(<rect width="100%" height="100%" fill="white"/>)"
      "\n{}{}</svg>\n",
      width, chart_height * (has_accuracy ? 2 : 1),
      chart({{"training loss", "#1f6fb2", thinned(curves.loss)},
             {"validation loss", "#d1600f", thinned(curves.validation_loss)}},
            0),
      has_accuracy
          ? chart({{"validation accuracy", "#2a8a4a", thinned(curves.validation_accuracy)}}, chart_height)
          : "");

  engine::save_text(svg, path);
}

}  // namespace enginectl
