#include "train/batch_feed.hpp"

#include "engine/graph/execution.hpp"

namespace engine::detail {
namespace {

constexpr std::size_t max_ready = 4;

}  // namespace

BatchFeed::BatchFeed(train::Dataset data, std::int64_t epoch, std::int64_t batch, std::int64_t prefetched)
    : data_(std::move(data)), epoch_number_(epoch), batch_(batch), epoch_(data_.epoch(epoch)) {
  if (prefetched > 0)
    reader_ = std::jthread([this, prefetched](const std::stop_token& stop) { prefetch(stop, prefetched); });
}

BatchFeed::Batch BatchFeed::read() {
  // One thread leaves the pool to the step, and gives the same bits with and without prefetching.
  const EagerScope scope({.threads = 1});
  if (batch_ == data_.size()) {
    epoch_ = data_.epoch(++epoch_number_);
    batch_ = 0;
  }
  Batch batch{epoch_[batch_], epoch_.rows(batch_)};
  ++batch_;
  return batch;
}

void BatchFeed::prefetch(const std::stop_token& stop, std::int64_t count) {
  try {
    for (std::int64_t i = 0; i < count; ++i) {
      Batch batch = read();
      std::unique_lock lock(mutex_);
      changed_.wait(lock, stop, [&] { return ready_.size() < max_ready; });
      if (stop.stop_requested()) return;
      ready_.push_back(std::move(batch));
      changed_.notify_all();
    }
  } catch (...) {
    const std::scoped_lock lock(mutex_);
    failure_ = std::current_exception();
    changed_.notify_all();
  }
}

BatchFeed::Batch BatchFeed::next() {
  if (!reader_.joinable()) return read();
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !ready_.empty() || failure_; });
  if (ready_.empty()) std::rethrow_exception(failure_);
  Batch batch = std::move(ready_.front());
  ready_.pop_front();
  changed_.notify_all();
  return batch;
}

}  // namespace engine::detail
