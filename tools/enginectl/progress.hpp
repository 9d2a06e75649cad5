#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <utility>

#include "platform/program.hpp"

namespace enginectl {

/// One line on standard error that is drawn again and again. It is for a terminal only.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  bool is_on_terminal() const { return is_on_terminal_; }

  void draw(std::string_view title, std::int64_t done, std::int64_t total, std::string_view figures) {
    constexpr std::int64_t width = 20;
    const int known = engine::program::terminal_columns();
    const std::size_t columns = known > 1 ? known : 80;
    const std::string line =
        fmt::format("{} [{:<{}}] {}", title, std::string(width * done / total, '#'), width, figures);
    fmt::print(stderr, "\r{}\033[K", line.substr(0, columns - 1));
    is_drawn_ = true;
  }

  /// Draws the bar or, if this is no terminal, writes a line at each tenth of a long job.
  void count(std::string_view title, std::size_t done, std::size_t total) {
    const std::size_t before = std::exchange(done_, done);
    if (is_on_terminal_) {
      draw(title, static_cast<std::int64_t>(done), static_cast<std::int64_t>(total),
           fmt::format("{}/{}", done, total));
    } else if (total >= 10 && done * 10 / total > before * 10 / total) {
      fmt::print(stderr, "{} {}/{}\n", title, done, total);
    }
  }

  void clear() {
    if (std::exchange(is_drawn_, false)) std::fputs("\r\033[K", stderr);
  }

 private:
  bool is_on_terminal_ = engine::program::is_terminal(stderr);
  bool is_drawn_ = false;
  std::size_t done_ = 0;
};

}  // namespace enginectl
