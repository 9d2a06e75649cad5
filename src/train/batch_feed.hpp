#pragma once

#include "engine/train/dataset.hpp"

namespace engine::detail {

/// The batches of a dataset from some position on, through epoch after epoch.
class BatchFeed {
 public:
  struct Batch {
    Tensors columns;
    std::int64_t rows = 0;
  };

  BatchFeed(train::Dataset data, std::int64_t epoch, std::int64_t batch);

  Batch next();

 private:
  train::Dataset data_;
  std::int64_t epoch_number_;
  std::int64_t batch_;
  train::Dataset::Epoch epoch_;
};

}  // namespace engine::detail
