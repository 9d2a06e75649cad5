// How enginectl train reads its data.
#include "support/testing.hpp"

namespace {

struct DataFolder : TemporaryFolder {
  /// Saves the model `w * features(x)`, with w = 1.
  void make_model(DType dtype, const std::function<Tensor(const Tensor&)>& features) const {
    GraphBuilder builder;
    const Tensor x = builder.input("x", dtype, {"batch", 2});
    builder.output("y", cast(features(x), DType::float32) * builder.name("w", values({1})));
    save(builder.finish(), *this / "m.safetensors");
  }

  /// At a rate of 0, so the losses that it prints are the model's.
  Finished train(const std::string& data, const std::string& validation = {}) const {
    return enginectl({"train", *this / "m.safetensors", "--data", data, "--validation",
                      validation.empty() ? data : validation, "--loss", "l1", "--optimizer", "sgd", "--lr",
                      "0", "--batch-size", "1", "--epochs", "1", "--save", *this / "out.json"});
  }
};

Tensor difference_of_columns(const Tensor& x) { return select(x, 1, 0) - select(x, 1, 1); }

}  // namespace

TEST_CASE_FIXTURE(DataFolder, "train refuses data that an input's dtype cannot hold") {
  make_model(DType::uint8, difference_of_columns);
  save_tensors({{"x", values({1, 300}, {1, 2}, DType::int64)}, {"label", zeros({1})}}, *this / "d.npz");
  CHECK(contains(train(*this / "d.npz").err, "the input 'x': the value 300 at [0, 1] does not fit in uint8"));
  for (const std::string cell : {"300", "-1", "1.5", "nan"})
    CHECK(contains(train(write("d.csv", "a,b,label\n1," + cell + ",0\n")).err,
                   cell + " at [0, 1] does not fit"));
  make_model(DType::float16, difference_of_columns);
  CHECK(contains(train(write("d.csv", "a,b,label\n1,70000,0\n")).err, "does not fit in float16"));
  CHECK(contains(train(write("d.csv", "a,b,label\n1,2,1e39\n")).err, "the label: the value 1e+39"));
}

TEST_CASE_FIXTURE(DataFolder, "train gives an integer input the exact ids of a CSV file") {
  make_model(DType::int64, difference_of_columns);
  CHECK(contains(train(write("d.csv", "a,b,label\n16777217,16777216,0\n")).out, "loss 1, validation loss 1"));
}

TEST_CASE_FIXTURE(DataFolder, "train finds a validation file's columns by name") {
  make_model(DType::float32, difference_of_columns);
  const std::string data = write("d.csv", "a,b,y\n5,1,1\n");
  CHECK(contains(train(data, write("v.csv", "y,b,a\n1,1,5\n")).out, "loss 3, validation loss 3"));
  CHECK(contains(train(data, write("v.csv", "a,c,y\n5,1,1\n")).err, "v.csv: no column is named 'b'"));
}
