#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "engine/core/generator.hpp"

namespace engine::train {

/// Which columns of a CSV file a dataset has.
struct CsvColumns {
  std::vector<std::string> names;  // in the file's order; empty if it has no header
  std::size_t label = 0;           // its position

  friend bool operator==(const CsvColumns&, const CsvColumns&) = default;
};

/// Rows of tensors, read in batches. It is a cheap description: any batch of any epoch follows from the seed
/// alone, which is what lets training resume anywhere.
class Dataset {
 public:
  /// Gives one tensor per column, without a batch axis. In sink mode another thread calls it.
  using RowSource = std::function<Tensors(std::int64_t row)>;

  /// The first axis of each column counts the rows. A scalar column is the same in every batch.
  explicit Dataset(Tensors columns);
  Dataset(std::int64_t rows, RowSource source);

  /// These arrays of a ".npz" or ".safetensors" file.
  static Dataset from_arrays(const std::filesystem::path& path, const std::vector<std::string>& names);
  /// Two IDX files, as MNIST has them. Elements keep their dtype.
  static Dataset from_idx(const std::filesystem::path& data, const std::filesystem::path& labels);
  /// Two columns: the features as one matrix, and the label, as int64 if it has only whole numbers. Unless it
  /// is named, the label is the column "label" or else the last. Unless `dtype` is given, the features are
  /// float32, or float64 if that would change a column of whole numbers, such as ids.
  static Dataset from_csv(const std::filesystem::path& path, const std::string& label = {},
                          std::optional<DType> dtype = {});

  /// No names unless it is from a CSV file with a header.
  CsvColumns csv_columns() const;

  // Each returns a changed copy.

  /// If it is from a CSV file, with the columns that another has, in that order. They are found by name or,
  /// without a header, by position. `Model` does this to the data that it evaluates.
  [[nodiscard]] Dataset with_columns(const CsvColumns& columns) const;
  /// The rows [begin, end), as they were before any shuffling.
  [[nodiscard]] Dataset slice(std::int64_t begin, std::int64_t end) const;
  /// Another order in each epoch.
  [[nodiscard]] Dataset shuffle(std::uint64_t seed) const;
  /// The last batch may be short. Without this call a batch is one row.
  [[nodiscard]] Dataset batch(std::int64_t size, bool drop_remainder = false) const;
  /// Of each batch, only the block numbered `shard_id` of `num_shards` consecutive ones. The first blocks
  /// take the rows
  /// that are left over. A block without rows is read as the batch's first row, which `Model` gives no
  /// weight.
  [[nodiscard]] Dataset shard(int num_shards, int shard_id) const;
  /// Changes each batch.
  [[nodiscard]] Dataset map(std::function<Tensors(const Tensors&)> change) const;
  /// The same with a generator that is seeded for that batch, for augmentation.
  [[nodiscard]] Dataset map(std::function<Tensors(const Tensors&, Generator&)> change) const;

  std::int64_t rows() const { return rows_; }
  /// The number of batches in an epoch.
  std::int64_t size() const;

  class Epoch;
  Epoch epoch(std::int64_t number = 0) const;

 private:
  struct CsvSource;

  std::shared_ptr<const CsvSource> csv_;
  std::function<Tensors(std::span<const std::int64_t> rows)> gather_;
  std::vector<std::function<Tensors(const Tensors&, Generator&)>> changes_;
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
  struct Iterator {
    Tensors operator*() const { return (*epoch)[index]; }
    Iterator& operator++() {
      ++index;
      return *this;
    }
    bool operator==(const Iterator&) const = default;

    const Epoch* epoch;
    std::int64_t index;
  };

  Tensors operator[](std::int64_t batch) const;
  /// The number of rows in a batch, or in this shard's block of it.
  std::int64_t rows(std::int64_t batch) const;
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, data_.size()}; }

 private:
  friend class Dataset;
  Epoch(Dataset data, std::int64_t number);
  /// Where a shard's block begins in a batch.
  std::int64_t block_start(std::int64_t batch, std::int64_t shard) const;

  Dataset data_;
  std::uint64_t seed_;
  std::vector<std::int64_t> order_;  // empty unless shuffled
};

}  // namespace engine::train
