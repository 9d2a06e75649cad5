// Reading a dataset: which rows a batch has, how they are joined, and the threads that do so ahead.
#include <future>
#include <map>
#include <numeric>

#include "core/fail.hpp"
#include "core/integers.hpp"
#include "core/random.hpp"
#include "core/thread_context.hpp"
#include "engine/core/checked_cast.hpp"
#include "engine/graph/execution.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "engine/train/dataset.hpp"
#include "platform/threads.hpp"

namespace engine::train {

using namespace detail;

namespace {

/// One of many unrelated seeds that follow from `seed`.
std::uint64_t subseed(std::uint64_t seed, std::int64_t which) {
  return derive_seed(skip_ahead(derive_seed(seed), which));
}

/// One column of the rows with these numbers, as one tensor.
Tensor joined_column(const Tensors& parts, std::span<const std::int64_t> numbers,
                     std::optional<double> padding, std::int64_t multiple) {
  Shape shape = parts[0].shape();
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const bool is_alike = parts[i].dtype() == parts[0].dtype() && parts[i].rank() == shape.size();
    if (!is_alike || (!padding && parts[i].shape() != shape))
      fail("row {} is {}, but row {} is {}{}", numbers[i], parts[i].type(), numbers[0], parts[0].type(),
           is_alike ? "; resize the rows, or use pad_rows" : "");
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      shape[axis] = max(shape[axis], parts[i].shape()[axis]);
  }
  if (padding && !shape.empty()) shape[0] = ceil_div(shape[0].value(), multiple) * multiple;
  shape.insert(0, parts.size());
  const DType dtype = parts[0].dtype();
  Tensor batch = padding ? full(shape,
                                is_floating(dtype) ? Tensor::scalar(*padding)
                                                   : checked_cast(Tensor::scalar(*padding), dtype),
                                dtype)
                         : Tensor::empty(shape, dtype);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    Tensor place = select(batch, 0, i);
    for (std::int64_t axis = 0; padding && axis < std::ssize(shape) - 1; ++axis)
      place = slice(place, axis, 0, parts[i].dim(axis));
    place.copy_from(parts[i]);
  }
  return batch;
}

}  // namespace

Tensors Dataset::read_row(std::int64_t row, std::uint64_t seed) const {
  Tensors columns = source_ ? source_(row) : columns_;
  // A copy, since the source may reuse its memory, and a change may work in place.
  for (Tensor& column : columns) column = (source_ ? column : select(column, 0, row)).clone();
  Generator random(subseed(seed, row));
  for (const auto& change : row_changes_) columns = change(columns, random);
  return columns;
}

Tensors Dataset::read_rows(std::span<const std::int64_t> rows, std::uint64_t row_seed,
                           std::uint64_t batch_seed) const {
  Tensors batch;
  if (source_ || !row_changes_.empty()) {
    std::vector<Tensors> columns;
    for (const std::int64_t number : rows) {
      const Tensors row = read_row(number, row_seed);
      if (columns.empty()) columns.resize(row.size());
      if (row.size() != columns.size())
        fail("row {} has {} columns, but row {} has {}", number, row.size(), rows[0], columns.size());
      for (std::size_t i = 0; i < row.size(); ++i) columns[i].push_back(row[i]);
    }
    if (!padding_.empty() && padding_.size() != columns.size())
      fail("pad_rows has {} values for {} columns", padding_.size(), columns.size());
    for (std::size_t i = 0; i < columns.size(); ++i) {
      const auto join_rows = [&] {
        return joined_column(columns[i], rows, padding_.empty() ? std::nullopt : padding_[i],
                             padded_multiple_);
      };
      batch.push_back(with_context(join_rows, [&] { return fmt::format("column {}", i); }));
    }
  } else {
    const Tensor indices = Tensor::from(rows, {rows.size()});
    for (const Tensor& column : columns_)
      batch.push_back(column.rank() == 0 ? column : gather(column, indices));
  }
  Generator random(batch_seed);
  for (const auto& change : changes_) batch = change(batch, random);
  return batch;
}

/// Each batch that is being read has a thread of its own.
class Dataset::Epoch::ReadAhead {
 public:
  Tensors take(const Epoch& epoch, std::int64_t batch) {
    const std::scoped_lock lock(mutex_);
    const std::int64_t threads = epoch.data_->threads_;
    std::erase_if(pending_,
                  [&](const auto& each) { return each.first < batch || each.first >= batch + threads; });
    start(epoch, batch, batch + threads);
    Tensors columns = pending_.extract(batch).mapped().get();
    start(epoch, batch + 1, batch + 1 + threads);
    return columns;
  }

 private:
  void start(const Epoch& epoch, std::int64_t first, std::int64_t end) {
    for (std::int64_t batch = first; batch < std::min(end, epoch.data_->size()); ++batch) {
      if (pending_.contains(batch)) continue;
      const std::uint64_t seed =
          subseed(subseed(epoch.seed_, -2), batch * epoch.data_->shards_ + epoch.data_->shard_);
      pending_[batch] = std::async(
          has_threads ? std::launch::async : std::launch::deferred, [read = epoch.reader_of(batch), seed] {
            const EagerScope scope({.threads = 1});  // the pool is for the training step
            // Draws from the process's stream would depend on which thread comes first.
            std::atomic<std::uint64_t> stream = seed;
            const ContextScope<&ThreadContext::random_state> own_stream(&stream);
            return read();
          });
    }
  }

  std::mutex mutex_;
  std::map<std::int64_t, std::future<Tensors>> pending_;
};

Dataset::Epoch Dataset::epoch(std::int64_t number) const { return {*this, number}; }

Dataset::Epoch::Epoch(Dataset data, std::int64_t number)
    : data_(std::make_shared<const Dataset>(std::move(data))),
      seed_(subseed(data_->seed_.value_or(0), number)) {
  if (data_->threads_ > 0) ahead_ = std::make_shared<ReadAhead>();
  if (!data_->seed_) return;
  // Not std::shuffle, whose order differs between standard libraries.
  order_.resize(data_->rows_);
  std::iota(order_.begin(), order_.end(), 0);
  for (std::int64_t i = data_->rows_ - 1; i > 0; --i)
    std::swap(order_[i], order_[subseed(seed_, i) % (i + 1)]);
}

std::int64_t Dataset::Epoch::block_start(std::int64_t batch, std::int64_t shard) const {
  if (batch < 0 || batch >= data_->size())
    fail<IndexError>("there is no batch {} among {}", batch, data_->size());
  const std::int64_t all = std::min(data_->batch_size_, data_->rows_ - batch * data_->batch_size_);
  return all / data_->shards_ * shard + std::min(all % data_->shards_, shard);
}

std::int64_t Dataset::Epoch::rows(std::int64_t batch) const {
  return block_start(batch, data_->shard_ + 1) - block_start(batch, data_->shard_);
}

std::function<Tensors()> Dataset::Epoch::reader_of(std::int64_t batch) const {
  std::vector<std::int64_t> chosen(std::max<std::int64_t>(rows(batch), 1));
  std::iota(chosen.begin(), chosen.end(),
            batch * data_->batch_size_ + (rows(batch) > 0 ? block_start(batch, data_->shard_) : 0));
  for (std::int64_t& row : chosen) row = data_->first_ + (order_.empty() ? row : order_[row]);
  return [data = data_, chosen, row_seed = subseed(seed_, -1),
          batch_seed = subseed(~seed_, batch * data_->shards_ + data_->shard_)] {
    return data->read_rows(chosen, row_seed, batch_seed);
  };
}

Tensors Dataset::Epoch::operator[](std::int64_t batch) const {
  rows(batch);  // checks the number
  return ahead_ ? ahead_->take(*this, batch) : reader_of(batch)();
}

}  // namespace engine::train
