#include "engine/train/dataset.hpp"

#include <numeric>

#include "core/random.hpp"
#include "core/text.hpp"
#include "engine/io/tensor_files.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "io/bytes.hpp"
#include "io/csv/table.hpp"

namespace engine::train {

using namespace detail;

namespace {

/// One of many unrelated seeds that follow from `seed`.
std::uint64_t subseed(std::uint64_t seed, std::int64_t which) {
  return derive_seed(skip_ahead(derive_seed(seed), which));
}

std::size_t column_named(const Table& table, const std::string& name) {
  if (table.names.empty()) fail<FileError>("the file has no header, so no column is named '{}'", name);
  auto found = std::ranges::find(table.names, name);
  if (found == table.names.end()) found = std::ranges::find(table.names, lower_case(name), lower_case);
  if (found == table.names.end())
    fail<FileError>("no column is named '{}'; there are {}", name, join(table.names));
  return found - table.names.begin();
}

/// Whether float32 would change a column of whole numbers.
bool has_long_ids(const Tensor& features) {
  if (features.count() == 0 || !any(abs(features) > 0x1p24).item<bool>()) return false;
  for (std::int64_t i = 0; i < features.dim(1).value(); ++i) {
    const Tensor column = select(features, 1, i);
    if (fits_in(column, DType::int64) && !fits_in(checked_cast(column, DType::int64), DType::float32))
      return true;
  }
  return false;
}

}  // namespace

struct Dataset::CsvSource {
  /// The features and the label, from these of the table's columns. `label` counts among them.
  Tensors take(std::vector<std::int64_t> chosen, std::size_t label) const {
    const Tensor labels = select(table.values, 1, chosen.at(label));
    chosen.erase(chosen.begin() + static_cast<std::ptrdiff_t>(label));
    const Tensor features = gather(table.values, Tensor::from(chosen, {chosen.size()}), 1);
    const DType of_features = dtype ? *dtype : has_long_ids(features) ? DType::float64 : DType::float32;
    const DType of_labels = fits_in(labels, DType::int64) ? DType::int64
                            : dtype == DType::float64     ? DType::float64
                                                          : DType::float32;
    return {with_context([&] { return checked_cast(features, of_features); }, [] { return "the features"; }),
            with_context([&] { return checked_cast(labels, of_labels); }, [] { return "the label"; })};
  }

  std::vector<std::int64_t> all_columns() const {
    std::vector<std::int64_t> all(table.values.dim(1).value());
    std::iota(all.begin(), all.end(), 0);
    return all;
  }

  std::filesystem::path path;
  Table table;
  std::optional<DType> dtype;
  CsvColumns columns;
};

Dataset::Dataset(Tensors columns) : rows_(-1) {
  for (std::size_t i = 0; i < columns.size(); ++i) {
    columns[i] = columns[i].contiguous();
    if (columns[i].rank() == 0) continue;
    if (rows_ >= 0 && columns[i].dim(0) != rows_)
      fail("column {} has {} rows, but an earlier one has {}", i, columns[i].dim(0), rows_);
    rows_ = columns[i].dim(0).value();
  }
  if (rows_ < 0) fail("a dataset needs a column with an axis of rows");
  gather_ = [columns = std::move(columns)](std::span<const std::int64_t> chosen) {
    const Tensor indices = Tensor::from(chosen, {chosen.size()});
    Tensors batch;
    for (const Tensor& column : columns)
      batch.push_back(column.rank() == 0 ? column : gather(column, indices));
    return batch;
  };
}

Dataset::Dataset(std::int64_t rows, RowSource source) : rows_(rows) {
  if (rows < 0 || !source) fail("a dataset needs a source, and a number of rows that is not negative");
  gather_ = [source = std::move(source)](std::span<const std::int64_t> chosen) {
    Tensors batch;
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      const Tensors row = source(chosen[i]);
      for (std::size_t column = 0; i == 0 && column < row.size(); ++column) {
        Shape shape = row[column].shape();
        shape.insert(0, chosen.size());
        batch.push_back(Tensor::empty(shape, row[column].dtype()));
      }
      if (row.size() != batch.size())
        fail("row {} has {} columns, but row {} has {}", chosen[i], row.size(), chosen[0], batch.size());
      // Copied at once, since the source may reuse its memory.
      for (std::size_t column = 0; column < row.size(); ++column) {
        with_context([&] { select(batch[column], 0, i).copy_from(row[column]); },
                     [&] {
                       return fmt::format("row {} differs from row {} in column {}", chosen[i], chosen[0],
                                          column);
                     });
      }
    }
    return batch;
  };
}

Dataset Dataset::from_arrays(const std::filesystem::path& path, const std::vector<std::string>& names) {
  const TensorFile arrays = load_tensor_file(path);
  return about_file(path, [&] {
    Tensors columns;
    for (const std::string& name : names) columns.push_back(arrays.at(name));
    return Dataset(columns);
  });
}

Dataset Dataset::from_idx(const std::filesystem::path& data, const std::filesystem::path& labels) {
  const Tensors columns{load_idx(data), load_idx(labels)};
  return about_file(labels, [&] { return Dataset(columns); });
}

Dataset Dataset::from_csv(const std::filesystem::path& path, const std::string& label,
                          std::optional<DType> dtype) {
  const Table table = read_csv(path, true);
  return about_file(path, [&] {
    const std::size_t width = table.values.dim(1).value();
    if (width < 2) fail<FileError>("the file needs a column of labels and at least one other");
    const bool is_named = !label.empty() || std::ranges::count(table.names, "label", lower_case) > 0;
    const std::size_t column = is_named ? column_named(table, label.empty() ? "label" : label) : width - 1;
    const CsvSource source{path, table, dtype, {table.names, column}};
    Dataset data(source.take(source.all_columns(), column));
    data.csv_ = std::make_shared<const CsvSource>(source);
    return data;
  });
}

CsvColumns Dataset::csv_columns() const { return csv_ ? csv_->columns : CsvColumns(); }

Dataset Dataset::with_columns(const CsvColumns& columns) const {
  if (!csv_ || columns.names.empty() || columns == csv_->columns) return *this;
  return about_file(csv_->path, [&] {
    std::vector<std::int64_t> chosen;
    if (csv_->table.names.empty()) {
      chosen = csv_->all_columns();
      if (chosen.size() != columns.names.size())
        fail<FileError>("the file has {} columns, but the training data has {}", chosen.size(),
                        columns.names.size());
    } else {
      for (const std::string& name : columns.names) chosen.push_back(column_named(csv_->table, name));
    }
    Dataset changed = *this;
    changed.gather_ = Dataset(csv_->take(chosen, columns.label)).gather_;
    changed.csv_ =
        std::make_shared<const CsvSource>(CsvSource{csv_->path, csv_->table, csv_->dtype, columns});
    return changed;
  });
}

Dataset Dataset::slice(std::int64_t begin, std::int64_t end) const {
  if (begin < 0 || end < begin || end > rows_)
    fail<IndexError>("the rows [{}, {}) are not among {}", begin, end, rows_);
  Dataset changed = *this;
  changed.first_ += begin;
  changed.rows_ = end - begin;
  return changed;
}

Dataset Dataset::shuffle(std::uint64_t seed) const {
  Dataset changed = *this;
  changed.seed_ = seed;
  return changed;
}

Dataset Dataset::batch(std::int64_t size, bool drop_remainder) const {
  if (size < 1) fail("the batch size must be at least 1, got {}", size);
  Dataset changed = *this;
  changed.batch_size_ = size;
  changed.drops_remainder_ = drop_remainder;
  return changed;
}

Dataset Dataset::shard(int num_shards, int shard_id) const {
  if (shard_id < 0 || shard_id >= num_shards) fail("there is no shard {} among {}", shard_id, num_shards);
  if (shards_ > 1) fail("the dataset is sharded already");
  Dataset changed = *this;
  changed.shards_ = num_shards;
  changed.shard_ = shard_id;
  return changed;
}

Dataset Dataset::map(std::function<Tensors(const Tensors&)> change) const {
  return map([change = std::move(change)](const Tensors& columns, Generator&) { return change(columns); });
}

Dataset Dataset::map(std::function<Tensors(const Tensors&, Generator&)> change) const {
  Dataset changed = *this;
  changed.changes_.push_back(std::move(change));
  return changed;
}

std::int64_t Dataset::size() const {
  return rows_ / batch_size_ + (!drops_remainder_ && rows_ % batch_size_ != 0 ? 1 : 0);
}

Dataset::Epoch Dataset::epoch(std::int64_t number) const { return {*this, number}; }

Dataset::Epoch::Epoch(Dataset data, std::int64_t number)
    : data_(std::move(data)), seed_(subseed(data_.seed_.value_or(0), number)) {
  if (!data_.seed_) return;
  // Not std::shuffle, whose order differs between standard libraries.
  order_.resize(data_.rows_);
  std::iota(order_.begin(), order_.end(), 0);
  for (std::int64_t i = data_.rows_ - 1; i > 0; --i)
    std::swap(order_[i], order_[subseed(seed_, i) % (i + 1)]);
}

std::int64_t Dataset::Epoch::block_start(std::int64_t batch, std::int64_t shard) const {
  if (batch < 0 || batch >= data_.size())
    fail<IndexError>("there is no batch {} among {}", batch, data_.size());
  const std::int64_t all = std::min(data_.batch_size_, data_.rows_ - batch * data_.batch_size_);
  return all / data_.shards_ * shard + std::min(all % data_.shards_, shard);
}

std::int64_t Dataset::Epoch::rows(std::int64_t batch) const {
  return block_start(batch, data_.shard_ + 1) - block_start(batch, data_.shard_);
}

Tensors Dataset::Epoch::operator[](std::int64_t batch) const {
  std::vector<std::int64_t> chosen(std::max<std::int64_t>(rows(batch), 1));
  std::iota(chosen.begin(), chosen.end(),
            batch * data_.batch_size_ + (rows(batch) > 0 ? block_start(batch, data_.shard_) : 0));
  for (std::int64_t& row : chosen) row = data_.first_ + (order_.empty() ? row : order_[row]);
  Tensors columns = data_.gather_(chosen);
  Generator random(subseed(~seed_, batch * data_.shards_ + data_.shard_));
  for (const auto& change : data_.changes_) columns = change(columns, random);
  return columns;
}

}  // namespace engine::train
