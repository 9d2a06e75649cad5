#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "engine/train/vision.hpp"

namespace engine::train {

/// Which columns of a CSV file a dataset has.
struct CsvColumns {
  std::vector<std::string> names;  ///< In the file's order; empty if it has no header.
  std::size_t label = 0;           ///< The position of the label among the columns.

  friend bool operator==(const CsvColumns&, const CsvColumns&) = default;
};

/// Rows of tensors, read in batches. It is a cheap description: any batch of any epoch follows from the seed
/// alone, which is what lets training resume anywhere.
class Dataset {
 public:
  /// Gives one row as one tensor per column, without a batch axis. With `prefetch`, or in sink mode, other
  /// threads call it.
  using RowSource = std::function<Tensors(std::int64_t row)>;

  /// From tensors in memory, whose first axis counts the rows. A scalar column is the same in every batch.
  explicit Dataset(Tensors columns);
  /// A dataset that calls `source` for each row when a batch needs it. The rows of a batch must have the same
  /// types, unless `pad_rows` is used.
  Dataset(std::int64_t rows, RowSource source);

  /// A dataset whose columns are the named arrays of an ".npz" or ".safetensors" file.
  static Dataset from_arrays(const std::filesystem::path& path, const std::vector<std::string>& names);
  /// A dataset of two IDX files, as MNIST has them. Elements keep their dtype.
  static Dataset from_idx(const std::filesystem::path& data, const std::filesystem::path& labels);
  /// A dataset of two columns from a CSV file: the features as one matrix, and the label. Unless it is named,
  /// the label is the column "label" or else the last; it is int64 if it has only whole numbers. Unless
  /// `dtype` is given, the features are float32, or float64 if that would change a column of whole numbers,
  /// such as ids.
  static Dataset from_csv(const std::filesystem::path& path, const std::string& label = {},
                          std::optional<DType> dtype = {});
  /// A dataset of the JPEG and PNG files in a folder that has a subfolder for each class. The columns are the
  /// image, as `vision::load_image` reads it and the transforms change it, and the int64 position of its
  /// class among `classes()`. Other threads decode the next batches ahead.
  static Dataset from_image_folder(const std::filesystem::path& folder,
                                   std::vector<vision::Transform> transforms = {});

  /// The names of an image folder's classes, in the order of their bytes. Other datasets have none.
  const std::vector<std::string>& classes() const { return classes_; }
  /// The columns of the dataset's CSV file. There are no names unless it is from one with a header.
  CsvColumns csv_columns() const;

  /// A copy of a CSV dataset with the columns that another has, in that order. They are found by name or,
  /// without a header, by position. Other datasets stay as they are. Model does this to the data that it
  /// evaluates.
  [[nodiscard]] Dataset with_columns(const CsvColumns& columns) const;
  /// A copy of an image folder whose labels count among these classes, which must include its own. Other
  /// datasets stay as they are. Model does this to the data that it evaluates.
  [[nodiscard]] Dataset with_classes(const std::vector<std::string>& names) const;
  /// A copy with only the rows [begin, end), counted before any shuffling.
  [[nodiscard]] Dataset slice(std::int64_t begin, std::int64_t end) const;
  /// A copy that reads its rows in another order in each epoch.
  [[nodiscard]] Dataset shuffle(std::uint64_t seed) const;
  /// A copy that reads `size` rows at a time, not one. A short last batch is kept unless `drop_remainder`.
  [[nodiscard]] Dataset batch(std::int64_t size, bool drop_remainder = false) const;
  /// A copy that cuts each batch into `num_shards` consecutive blocks, and reads only block `shard_id`. The
  /// first blocks take the rows that are left over. A block without rows is read as the batch's first row,
  /// which Model gives no weight.
  [[nodiscard]] Dataset shard(int num_shards, int shard_id) const;
  /// A copy that passes the columns of each batch through `change`.
  [[nodiscard]] Dataset map(std::function<Tensors(const Tensors&)> change) const;
  /// A copy that passes each batch through `change`, with a generator seeded for that batch, for
  /// augmentation.
  [[nodiscard]] Dataset map(std::function<Tensors(const Tensors&, Generator&)> change) const;
  /// A copy that passes each row through `change` before it joins a batch, with a generator seeded for that
  /// row and epoch. It cannot follow `map`.
  [[nodiscard]] Dataset map_rows(std::function<Tensors(const Tensors&, Generator&)> change) const;
  /// A copy whose rows may differ in size. Each column has a value, with which every axis is padded at its
  /// end to the largest size in the batch: `pad_rows({0, -100})`. The first axis is padded further to a
  /// multiple of `multiple_of`, since a step is compiled for each shape. A column whose value is `{}` is not
  /// padded.
  [[nodiscard]] Dataset pad_rows(std::vector<std::optional<double>> values,
                                 std::int64_t multiple_of = 1) const;
  /// A copy whose next batches are read ahead by this many threads, which call the source and the `map`
  /// functions at the same time. With 0 the caller reads each batch.
  [[nodiscard]] Dataset prefetch(int threads) const;

  /// The number of threads that read ahead.
  int prefetch_threads() const { return threads_; }
  /// The number of rows, over all batches and shards.
  std::int64_t rows() const { return rows_; }
  /// The number of batches in an epoch.
  std::int64_t size() const;

  class Epoch;
  /// The batches of an epoch, counted from 0. The number decides the shuffled order and the seeds of `map`.
  Epoch epoch(std::int64_t number = 0) const;

 private:
  struct CsvSource;

  Tensors read_row(std::int64_t row, std::uint64_t seed) const;
  Tensors read_rows(std::span<const std::int64_t> rows, std::uint64_t row_seed,
                    std::uint64_t batch_seed) const;

  std::shared_ptr<const CsvSource> csv_;
  std::vector<std::string> classes_;
  Tensors columns_;  // or else the source
  RowSource source_;
  std::vector<std::function<Tensors(const Tensors&, Generator&)>> row_changes_;
  std::vector<std::optional<double>> padding_;
  std::int64_t padded_multiple_ = 1;
  std::vector<std::function<Tensors(const Tensors&, Generator&)>> changes_;
  int threads_ = 0;
  std::int64_t first_ = 0;
  std::int64_t rows_ = 0;
  std::int64_t batch_size_ = 1;
  bool drops_remainder_ = false;
  int shards_ = 1;
  int shard_ = 0;
  std::optional<std::uint64_t> seed_;
};

/// The batches of one epoch: `for (Tensors batch : data.epoch(e))`.
class Dataset::Epoch {
 public:
  /// Goes through an epoch's batches, for a range-based `for`.
  struct Iterator {
    /// Reads the batch, anew on each call.
    Tensors operator*() const { return (*epoch)[index]; }
    /// Moves to the next batch without reading it.
    Iterator& operator++() {
      ++index;
      return *this;
    }
    bool operator==(const Iterator&) const = default;

    const Epoch* epoch;
    std::int64_t index;
  };

  /// Reads a batch, as one tensor per column. Throws IndexError if the epoch has no such batch.
  Tensors operator[](std::int64_t batch) const;
  /// The number of rows in a batch, or in this shard's block of it.
  std::int64_t rows(std::int64_t batch) const;
  /// The position of the first batch. An iterator must not outlive the Epoch.
  Iterator begin() const { return {this, 0}; }
  /// The position after the last batch.
  Iterator end() const { return {this, data_->size()}; }

 private:
  friend class Dataset;
  Epoch(Dataset data, std::int64_t number);
  /// Where a shard's block begins in a batch.
  std::int64_t block_start(std::int64_t batch, std::int64_t shard) const;
  /// The call that reads a batch. It needs nothing of this object.
  std::function<Tensors()> reader_of(std::int64_t batch) const;

  class ReadAhead;

  std::shared_ptr<const Dataset> data_;
  std::uint64_t seed_;
  std::vector<std::int64_t> order_;  // empty unless shuffled
  std::shared_ptr<ReadAhead> ahead_;
};

}  // namespace engine::train
