#pragma once

#include "engine/nn/cell.hpp"
#include "engine/train/optimizer.hpp"

namespace engine::detail {

/// The ranks that run a cell together, by its parallel mode. A cell without one has a group of this process
/// alone, which never joins the job.
class ProcessGroup {
 public:
  explicit ProcessGroup(const nn::Cell& cell);

  int size() const { return size_; }
  bool is_first() const;
  bool is_data_parallel() const { return size_ > 1 && options_.mode == dist::Mode::data_parallel; }
  /// Whether each is given some rows, and all get the results for the whole batch.
  bool joins_rows() const {
    return size_ > 1 && options_.mode > dist::Mode::data_parallel && !options_.full_batch;
  }
  const dist::ParallelOptions& options() const { return options_; }

  // All members must call these.

  double sum(double value, const std::string& label) const;
  void require_agreement(const std::string& subject, const Strings& lines) const;
  /// Data-parallel ranks would otherwise drift apart without a sign.
  void require_same_model(nn::Cell& network, const optim::Optimizer& optimizer) const;

  /// Ends the other members' waiting.
  void give_up(const std::exception& cause) const;

 private:
  dist::ParallelOptions options_;
  int size_ = 1;
};

}  // namespace engine::detail
