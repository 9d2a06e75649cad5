#include <fmt/format.h>

#include <chrono>
#include <cmath>
#include <fstream>
#include <sstream>

#include "curves.hpp"
#include "platform/numbers.hpp"
#include "progress.hpp"
#include "train.hpp"

namespace enginectl {

using engine::train::RunContext;

namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

std::string as_clock(double seconds) {
  const auto whole = static_cast<std::int64_t>(std::ceil(seconds));
  return whole >= 3600 ? fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60)
                       : fmt::format("{}:{:02}", whole / 60, whole % 60);
}

/// A line per step, with the validation metrics on an epoch's last.
class Log {
 public:
  struct Row {
    double step;
    double seconds;
    double loss;
    double validation_loss;
    double validation_accuracy;
  };

  explicit Log(std::filesystem::path path) : path_(std::move(path)) {}

  /// Goes on after this step, and returns the rows up to it. Those of later steps, which will be taken again,
  /// are cut off, as is a line that was left unfinished.
  std::vector<Row> open(std::int64_t step) {
    if (path_.empty()) return {};
    std::vector<Row> rows;
    std::uintmax_t kept = 0;
    if (step > 0 && std::filesystem::is_regular_file(path_)) {
      std::ifstream file(path_, std::ios::binary);
      for (std::string line; std::getline(file, line); kept += line.size() + 1) {
        if (kept == 0 && !line.starts_with(header) && !(file.eof() && header.starts_with(line)))
          throw engine::FileError(
              fmt::format("{}: this is not a training log to go on with", engine::utf8_of(path_)));
        if (file.eof()) break;
        if (kept == 0) continue;
        const Row row = parsed(line);
        if (row.step > static_cast<double>(step)) break;
        if (row.step > 0) rows.push_back(row);
      }
      std::error_code ignored;  // opening it fails too
      if (file.is_open()) std::filesystem::resize_file(path_, kept, ignored);
    }
    file_.open(path_, std::ios::binary | (step > 0 ? std::ios::app : std::ios::trunc));
    if (kept == 0) write(std::string(header));
    return rows;
  }

  void add(const RunContext& run, double seconds, bool with_metrics) {
    if (path_.empty()) return;
    const auto metric = [&](const char* name) {
      return with_metrics && run.metrics.contains(name) ? fmt::format("{:.9g}", run.metrics.at(name)) : "";
    };
    write(fmt::format("{},{},{:.3f},{:.9g},{:.7g},{},{:d},{},{}", run.epoch, run.step, seconds, run.loss,
                      run.model.optimizer().learning_rate(), run.loss_scale, run.overflow, metric("loss"),
                      metric("accuracy")));
  }

 private:
  static constexpr std::string_view header =
      "epoch,step,seconds,loss,learning_rate,loss_scale,skipped,validation_loss,validation_accuracy";

  /// With NaN for an empty field.
  static Row parsed(const std::string& line) {
    std::array<double, 9> fields{};
    fields.fill(std::nan(""));
    std::istringstream stream(line);
    std::string text;
    for (double& field : fields) {
      if (std::getline(stream, text, ',')) field = engine::detail::parse_double(text).value_or(field);
    }
    return {fields[1], fields[2], fields[3], fields[7], fields[8]};
  }

  void write(const std::string& line) {
    if (!(file_ << line << '\n' << std::flush))
      throw engine::FileError(fmt::format("{}: cannot write the log", engine::utf8_of(path_)));
  }

  std::filesystem::path path_;
  std::ofstream file_;
};

class Reporter final : public engine::train::Callback {
 public:
  explicit Reporter(const TrainArguments& arguments) : log_(arguments.log), plot_(arguments.plot) {}
  ~Reporter() override { bar_.clear(); }

  void begin(RunContext& run) override {
    for (const Log::Row& row : log_.open(run.step)) {
      const double epochs = row.step / static_cast<double>(run.steps_per_epoch);
      plot(curves_.loss, epochs, row.loss);
      plot(curves_.validation_loss, epochs, row.validation_loss);
      plot(curves_.validation_accuracy, epochs, row.validation_accuracy);
      earlier_seconds_ = row.seconds;
    }
  }

  void step_end(RunContext& run) override {
    // The first step compiles, so the speed is measured from its end.
    if (steps_++ == 0) warm_ = Clock::now();
    rows_ += steps_ > 1 ? static_cast<double>(run.rows) : 0;
    skipped_ += run.overflow ? 1 : 0;
    plot(curves_.loss, epochs_done(run), run.loss);
    if (run.step_in_epoch < run.steps_per_epoch) log_.add(run, seconds(), false);
    if (steps_ > 1 && seconds_since(shown_) >= (bar_.is_on_terminal() ? 0.1 : 5)) show_progress(run);
  }

  void epoch_end(RunContext& run) override {
    bar_.clear();
    if (run.step_in_epoch < run.steps_per_epoch) return;
    log_.add(run, seconds(), true);
    std::string line = fmt::format("epoch {}/{}: loss {:.6g}", run.epoch, run.epochs, run.epoch_loss);
    for (const auto& [name, value] : run.metrics) {
      line += fmt::format(", validation {} {:.6g}", name, value);
      if (name == "loss" || name == "accuracy")
        plot(name == "loss" ? curves_.validation_loss : curves_.validation_accuracy, epochs_done(run), value);
    }
    fmt::print("{}\n", line);
    std::fflush(stdout);
  }

  void end(RunContext& /*run*/) override {
    if (skipped_ > 0) fmt::print(stderr, "{} of {} steps overflowed and were skipped\n", skipped_, steps_);
    if (!plot_.empty()) save_svg(curves_, plot_);
  }

 private:
  static double epochs_done(const RunContext& run) {
    return static_cast<double>(run.epoch - 1) +
           static_cast<double>(run.step_in_epoch) / static_cast<double>(run.steps_per_epoch);
  }

  double seconds() const { return earlier_seconds_ + seconds_since(start_); }

  void plot(Curves::Line& line, double epochs, double value) const {
    if (!plot_.empty() && std::isfinite(value)) line.push_back({epochs, value});
  }

  void show_progress(const RunContext& run) {
    shown_ = Clock::now();
    const double elapsed = seconds_since(warm_);
    const double steps_left =
        (static_cast<double>(run.epochs) - epochs_done(run)) * static_cast<double>(run.steps_per_epoch);
    const std::string figures = fmt::format("{}/{}  loss {:.4g}  {:.0f} rows/s  {} left", run.step_in_epoch,
                                            run.steps_per_epoch, run.epoch_loss, rows_ / elapsed,
                                            as_clock(steps_left * elapsed / static_cast<double>(steps_ - 1)));
    if (!bar_.is_on_terminal())
      return fmt::print(stderr, "epoch {}/{}  step {}\n", run.epoch, run.epochs, figures);
    bar_.draw(fmt::format("epoch {}/{}", run.epoch, run.epochs), run.step_in_epoch, run.steps_per_epoch,
              figures);
  }

  Log log_;
  std::filesystem::path plot_;
  Curves curves_;
  ProgressBar bar_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point warm_;
  Clock::time_point shown_;
  std::int64_t steps_ = 0;
  std::int64_t skipped_ = 0;
  double rows_ = 0;
  double earlier_seconds_ = 0;  // of the run that this one resumes
};

}  // namespace

std::shared_ptr<engine::train::Callback> make_reporter(const TrainArguments& arguments) {
  return std::make_shared<Reporter>(arguments);
}

}  // namespace enginectl
