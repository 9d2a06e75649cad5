#include "engine/train/dataset.hpp"

#include <numeric>

#include "core/text.hpp"
#include "engine/core/parallel.hpp"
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
  columns_ = std::move(columns);
}

Dataset::Dataset(std::int64_t rows, RowSource source) : source_(std::move(source)), rows_(rows) {
  if (rows < 0 || !source_) fail("a dataset needs a source, and a number of rows that is not negative");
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
    changed.columns_ = Dataset(csv_->take(chosen, columns.label)).columns_;
    changed.csv_ =
        std::make_shared<const CsvSource>(CsvSource{csv_->path, csv_->table, csv_->dtype, columns});
    return changed;
  });
}

Dataset Dataset::with_classes(const std::vector<std::string>& names) const {
  if (classes_.empty() || names.empty() || names == classes_) return *this;
  std::vector<std::int64_t> numbers;
  for (const std::string& name : classes_) {
    if (numbers.emplace_back(std::ranges::find(names, name) - names.begin()) == std::ssize(names))
      fail("the class '{}' is not among those of the training data", name);
  }
  Dataset changed = *this;
  changed.classes_ = names;
  changed.source_ = [source = source_, numbers](std::int64_t row) {
    const Tensors columns = source(row);
    return Tensors{columns[0], Tensor::scalar(numbers[columns[1].item<std::int64_t>()])};
  };
  return changed;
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

Dataset Dataset::map_rows(std::function<Tensors(const Tensors&, Generator&)> change) const {
  if (!changes_.empty()) fail("map_rows and pad_rows must come before map, which changes whole batches");
  if (std::ranges::any_of(columns_, [](const Tensor& column) { return column.rank() == 0; }))
    fail("map_rows and pad_rows need columns that all have rows; add a scalar with map");
  Dataset changed = *this;
  changed.row_changes_.push_back(std::move(change));
  return changed;
}

Dataset Dataset::pad_rows(std::vector<std::optional<double>> values, std::int64_t multiple_of) const {
  if (values.empty() || multiple_of < 1)
    fail("pad_rows needs a value for each column, and a positive multiple");
  // Rows from tensors, too, are then read one by one.
  Dataset changed = map_rows([](const Tensors& row, Generator&) { return row; });
  changed.padding_ = std::move(values);
  changed.padded_multiple_ = multiple_of;
  return changed;
}

Dataset Dataset::prefetch(int threads) const {
  if (threads < 0 || threads > max_threads)
    fail("prefetch takes 0 to {} threads, got {}", max_threads, threads);
  Dataset changed = *this;
  changed.threads_ = threads;
  return changed;
}

std::int64_t Dataset::size() const {
  return rows_ / batch_size_ + (!drops_remainder_ && rows_ % batch_size_ != 0 ? 1 : 0);
}

}  // namespace engine::train
