#pragma once

#include <filesystem>
#include <vector>

namespace enginectl {

struct Curves {
  struct Point {
    double epoch;
    double value;
  };
  using Line = std::vector<Point>;

  Line loss;
  Line validation_loss;
  Line validation_accuracy;
};

/// One chart for the losses, and one for the accuracy if there is any.
void save_svg(const Curves& curves, const std::filesystem::path& path);

}  // namespace enginectl
