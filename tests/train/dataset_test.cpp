#include <zlib.h>

#include "support/testing.hpp"

namespace {

using train::Dataset;
using namespace std::string_literals;

Tensor first_column(const Dataset& data, std::int64_t epoch = 0) {
  Tensors batches;
  for (const Tensors& batch : data.epoch(epoch)) batches.push_back(batch[0]);
  return concat(batches);
}

}  // namespace

TEST_CASE("batches keep their columns together, and the last may be short") {
  const Dataset data = Dataset({arange(5), arange(5) * 10, index_of(7)}).batch(2);
  CHECK(data.size() == 3);
  CHECK_SAME(data.epoch()[2], {arange(1) + 4, arange(1) + 40, index_of(7)});
  CHECK_SAME(first_column(data.batch(2, true)), arange(4));
  CHECK_SAME(first_column(data.slice(1, 4)), arange(3) + 1);
  for (const Tensors& batch : data.shuffle(1).epoch()) CHECK_SAME(batch[1], batch[0] * 10);
  CHECK_FAILS(ValueError, "column 1 has 4 rows", Dataset({arange(5), arange(4)}));
  CHECK_FAILS(ValueError, "at least 1", data.batch(0));
}

TEST_CASE("a shuffle is a permutation that depends on the seed and the epoch alone") {
  const Dataset data = Dataset({arange(100)}).batch(7);
  const Tensor order = first_column(data.shuffle(1));
  std::vector<std::int64_t> sorted = order.to_vector<std::int64_t>();
  std::ranges::sort(sorted);
  CHECK(sorted == arange(100).to_vector<std::int64_t>());
  CHECK_SAME(first_column(data.shuffle(1).batch(9)), order);
  for (const Tensor& other : {arange(100), first_column(data.shuffle(2)), first_column(data.shuffle(1), 1)})
    CHECK(sum(other == order).item<int>() < 10);
}

TEST_CASE("a host's source may reuse its memory, but not change a row's type") {
  const Tensor buffer = zeros({1});
  const Dataset data(4, [&](std::int64_t row) {
    buffer.copy_from(full({1}, row));
    return Tensors{row < 3 ? buffer : zeros({2})};
  });
  CHECK_SAME(data.batch(3).epoch()[0][0], values({0, 1, 2}, {3, 1}));
  CHECK_FAILS(Error, "column 0: row 3 is float32[2]", data.batch(4).epoch()[0]);
}

TEST_CASE("a dataset from the arrays of a file") {
  const TemporaryFolder folder;
  save_tensors({{"x", values({1, 2})}, {"y", arange(2)}}, folder / "data.npz");
  CHECK_SAME(Dataset::from_arrays(folder / "data.npz", {"y", "x"}).batch(2).epoch()[0],
             {arange(2), values({1, 2})});
  CHECK_FAILS(FileError, "no array is named 'z'; there are x, y",
              Dataset::from_arrays(folder / "data.npz", {"z"}));
}

TEST_CASE("IDX files are big-endian, and may be gzipped") {
  const TemporaryFolder folder;
  const std::string images = "\0\0\x0b\x02\0\0\0\x02\0\0\0\x01\x01\x02\xff\xfe"s;
  const std::string labels = "\0\0\x08\x01\0\0\0\x02\x07\x09"s;
  gzFile zipped = gzopen((folder / "labels.gz").c_str(), "wb");
  gzwrite(zipped, labels.data(), static_cast<unsigned>(labels.size()));
  gzclose(zipped);
  CHECK_SAME(Dataset::from_idx(folder.write("images.idx", images), folder / "labels.gz").batch(2).epoch()[0],
             {values({258, -2}, {2, 1}, DType::int16), values({7, 9}, DType::uint8)});

  CHECK_FAILS(FileError, "cut short", load_idx(folder.write("bad.idx", images.substr(0, 15))));
  CHECK_FAILS(FileError, "cut short",
              load_idx(folder.write("bad.idx", read_file(folder / "labels.gz").substr(0, 18))));
  CHECK_FAILS(FileError, "cut short", load_idx(folder.write("bad.idx", "\0\0\x08\x01\xff\xff\xff\xff"s)));
  CHECK_FAILS(FileError, "goes on after", load_idx(folder.write("bad.idx", images + "x")));
  CHECK_FAILS(FileError, "not an IDX file", load_idx(folder.write("bad.idx", "1,2,3\n")));
}
