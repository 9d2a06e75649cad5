#include "train/batch_feed.hpp"

#include "engine/graph/execution.hpp"

namespace engine::detail {

BatchFeed::BatchFeed(train::Dataset data, std::int64_t epoch, std::int64_t batch)
    : data_(std::move(data)), epoch_number_(epoch), batch_(batch), epoch_(data_.epoch(epoch)) {}

BatchFeed::Batch BatchFeed::next() {
  const EagerScope scope({.threads = 1});  // for the same bits as with prefetching
  if (batch_ == data_.size()) {
    epoch_ = data_.epoch(++epoch_number_);
    batch_ = 0;
  }
  Batch batch{epoch_[batch_], epoch_.rows(batch_)};
  ++batch_;
  return batch;
}

}  // namespace engine::detail
