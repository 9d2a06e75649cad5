#include "io/formats.hpp"
#include "support/onnx_writer.hpp"

using onnx_writer::field;
using onnx_writer::integers;

namespace {

std::string entry(const std::string& tag, const Ints& dims, const std::string& type,
                  const std::string& content) {
  return field(1, field(1, tag) + field(2, integers(1, dims) + field(2, type) + field(3, content)));
}

NamedTensors load_bytes(const std::string& bytes) {
  return load_tensors(TemporaryFolder().write("a.ckpt", bytes));
}

}  // namespace

TEST_CASE("a .ckpt file may have slices, old scalars, texts and a random state") {
  const NamedTensors tensors =
      load_bytes(entry("w", {2, 2}, "Int8", "\1\2\3") + entry("w", {2, 2}, "Int8", "\4") +
                 entry("step", {0}, "UInt8", "\7") + entry("note", {0}, "str", std::string("a\0\0\0", 4)) +
                 entry("random_op", {0}, "random_op", "xyz"));
  CHECK(tensors.size() == 2);
  CHECK_SAME(tensors.at("w"), values({1, 2, 3, 4}, {2, 2}, DType::int8));
  CHECK_SAME(tensors.at("step"), values({7}, {}, DType::uint8));
}

TEST_CASE("a .ckpt file is written in slices, with MindSpore's checksum") {
  const TemporaryFolder folder;
  detail::write_ckpt(folder / "a.ckpt", {{{"w", values({1, 2, 3}, DType::int8)}}}, 2);
  // The last four bytes are what Python's zlib.crc32 gives for the entries.
  const std::string expected = entry("w", {3}, "Int8", "\1\2") + entry("w", {3}, "Int8", "\3") + "crc_num" +
                               std::string(6, '\0') + "\xd3\xae\x84\x2b";
  CHECK(read_file(folder / "a.ckpt") == expected);
  std::string damaged = expected;
  damaged[damaged.find("\1\2")] = 9;
  CHECK_FAILS(FileError, "checksum does not match", load_bytes(damaged));
}

TEST_CASE("every dtype and layout survives a .ckpt file") {
  NamedTensors tensors{
      {"scalar", number(2)}, {"empty", zeros({0})}, {"view", transpose(values({1, 2, 3, 4}, {2, 2}))}};
  for (int i = 0; i <= static_cast<int>(DType::float64); ++i)
    tensors[std::to_string(i)] = values({0, 1, 100}, static_cast<DType>(i));
  const TemporaryFolder folder;
  save_tensors(tensors, folder / "a.ckpt");
  const NamedTensors loaded = load_tensors(folder / "a.ckpt");
  for (const auto& [name, tensor] : tensors) CHECK_SAME(loaded.at(name), tensor);
  save_tensors({}, folder / "none.ckpt");
  CHECK(load_tensors(folder / "none.ckpt").empty());
}

TEST_CASE("a bad .ckpt file is refused with the cause") {
  const std::string good = entry("w", {1}, "Int8", "a");
  CHECK_FAILS(FileError, "tensor 'w': int8[1099511627776] needs",
              load_bytes(entry("w", {1LL << 40}, "Int8", "a")));
  CHECK_FAILS(FileError, "slices differ", load_bytes(entry("w", {2}, "Int8", "a") + good));
  CHECK_FAILS(FileError, "two entries are named 'w'", load_bytes(good + entry("v", {1}, "Int8", "a") + good));
  CHECK_FAILS(FileError, "cut short", load_bytes(good.substr(0, good.size() - 1)));
  CHECK_FAILS(FileError, "not a MindSpore checkpoint", load_bytes(field(7, "a model")));
  CHECK_FAILS(UnsupportedError, "sub-byte", load_bytes(entry("w", {2}, "Int4", "a")));
  CHECK_FAILS(UnsupportedError, "map tensor", load_bytes(field(1, field(1, "table") + field(3, "x"))));
}
