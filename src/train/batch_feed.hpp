#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "engine/train/dataset.hpp"

namespace engine::detail {

/// The batches of a dataset from some position on, through epoch after epoch.
class BatchFeed {
 public:
  struct Batch {
    Tensors columns;
    std::int64_t rows = 0;
  };

  /// With `prefetched` above 0, a thread reads up to that many batches in all, a few ahead of their use.
  BatchFeed(train::Dataset data, std::int64_t epoch, std::int64_t batch, std::int64_t prefetched);

  /// Throws what reading this batch threw.
  Batch next();

 private:
  Batch read();
  void prefetch(const std::stop_token& stop, std::int64_t count);

  train::Dataset data_;
  std::int64_t epoch_number_;
  std::int64_t batch_;
  train::Dataset::Epoch epoch_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Batch> ready_;
  std::exception_ptr failure_;
  std::jthread reader_;  // last, so that it ends first
};

}  // namespace engine::detail
