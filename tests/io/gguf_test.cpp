// Files are put together here byte by byte, as the format describes them.
#include <engine/io/gguf.hpp>

#include "support/testing.hpp"

namespace {

template <class T>
std::string raw(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}
std::string gguf_text(const std::string& text) { return raw<std::uint64_t>(text.size()) + text; }
std::string half(float value) { return raw(Float16(value)); }

std::string gguf_entry(const std::string& name, std::uint32_t type, std::uint64_t length,
                       std::uint64_t offset = 0) {
  return gguf_text(name) + raw(1U) + raw(length) + raw(type) + raw(offset);
}

std::string gguf_file(const std::vector<std::string>& keys, const std::vector<std::string>& entries,
                      const std::string& data) {
  std::string file = "GGUF" + raw(3U) + raw<std::uint64_t>(entries.size()) + raw<std::uint64_t>(keys.size());
  for (const auto& list : {keys, entries}) {
    for (const std::string& item : list) file += item;
  }
  return file.append(-file.size() % 32, '\0') + data;
}

/// `count` bytes, where `byte(i)` gives each.
std::string bytes_by(int count, const std::function<int(int)>& byte) {
  std::string bytes;
  for (int i = 0; i < count; ++i) bytes += static_cast<char>(byte(i));
  return bytes;
}

int level_at(int i, int bits) { return (i * 7 + i / 16) % (1 << bits); }

void check_block(std::uint32_t type, const std::string& block, int length,
                 const std::function<double(int)>& value) {
  CAPTURE(type);
  const TemporaryFolder folder;
  std::vector<double> expected(length);
  for (int i = 0; i < length; ++i) expected[i] = value(i);
  CHECK_CLOSE(
      load_tensors(folder.write("x.GGUF", gguf_file({}, {gguf_entry("w", type, length)}, block))).at("w"),
      values(expected));
}

}  // namespace

TEST_CASE("GGUF's blocks of 32") {
  check_block(8, half(0.5) + bytes_by(32, [](int i) { return 8 * i - 128; }), 32,
              [](int i) { return 4 * i - 64; });
  for (const int bits : {4, 5}) {
    std::uint32_t fifth = 0;
    for (int i = 0; i < 32; ++i) fifth |= static_cast<std::uint32_t>(level_at(i, bits) >> 4) << i;
    const std::string levels = (bits == 5 ? raw(fifth) : "") + bytes_by(16, [&](int i) {
                                 return (level_at(i, bits) & 15) | level_at(i + 16, bits) << 4;
                               });
    check_block(bits == 4 ? 2 : 6, half(-0.25) + levels, 32,
                [&](int i) { return -0.25 * (level_at(i, bits) - (1 << (bits - 1))); });
    for (const float scale : {0.25F, 0.0F})
      check_block(bits == 4 ? 3 : 7, half(scale) + half(-3) + levels, 32,
                  [&](int i) { return scale * static_cast<double>(level_at(i, bits)) - 3; });
  }
}

TEST_CASE("GGUF's blocks of 256") {
  const auto scale = [](int group) { return 9 * group; };
  const auto minimum = [](int group) { return 63 - 5 * group; };
  const std::string multiples = bytes_by(4, [&](int i) { return scale(i) | scale(i + 4) >> 4 << 6; }) +
                                bytes_by(4, [&](int i) { return minimum(i) | minimum(i + 4) >> 4 << 6; }) +
                                bytes_by(4, [&](int i) { return (scale(i + 4) & 15) | minimum(i + 4) << 4; });
  for (const int bits : {4, 5}) {
    const std::string fifth = bytes_by(bits == 5 ? 32 : 0, [&](int i) {
      int byte = 0;
      for (int group = 0; group < 8; ++group) byte |= level_at(32 * group + i, bits) >> 4 << group;
      return byte;
    });
    const std::string nibbles = bytes_by(128, [&](int i) {
      return (level_at(i / 32 * 64 + i % 32, bits) & 15) | level_at(i / 32 * 64 + i % 32 + 32, bits) << 4;
    });
    check_block(bits == 4 ? 12 : 13,
                half(0.125).append(half(0.5)).append(multiples).append(fifth).append(nibbles), 256,
                [&](int i) { return 0.125 * scale(i / 32) * level_at(i, bits) - 0.5 * minimum(i / 32); });
  }
  const std::string low = bytes_by(128, [](int i) {
    return (level_at(i / 64 * 128 + i % 64, 6) & 15) | level_at(i / 64 * 128 + i % 64 + 64, 6) << 4;
  });
  const std::string high = bytes_by(64, [](int i) {
    int byte = 0;
    for (int run = 0; run < 4; ++run) byte |= level_at(i / 32 * 128 + 32 * run + i % 32, 6) >> 4 << (2 * run);
    return byte;
  });
  check_block(14, low + high + bytes_by(16, [](int group) { return 17 * group - 128; }) + half(0.5), 256,
              [](int i) {
                const int group = i / 16;
                return 0.5 * (17 * group - 128) * (level_at(i, 6) - 32);
              });
}

TEST_CASE("a GGUF file keeps its metadata and tensors") {
  const TemporaryFolder folder;
  const Tensor x = Generator(1).normal({2, 3, 64});
  const GgufFile content{{{"text", "é"},
                          {"texts", std::vector<std::string>{"a", ""}},
                          {"flag", Tensor::scalar(true)},
                          {"numbers", Tensor::from({1.5F, 2.F})}},
                         {{"f32", FrozenTensor(x)},
                          {"bf16", FrozenTensor(cast(x, DType::bfloat16))},
                          {"q8", quantize_for_gguf(x, 8)},
                          {"q4", quantize_for_gguf(x, 4)}}};
  save_gguf(content, folder / "x.gguf");
  const GgufFile read = load_gguf(folder / "x.gguf");
  for (const auto& [name, tensor] : content.tensors)
    CHECK_SAME(read.tensors.at(name).values(), tensor.values());
  CHECK_SAME(read.tensors.at("q4")[1].values(), select(content.tensors.at("q4").values(), 0, 1));
  CHECK(std::get<std::vector<std::string>>(read.metadata.at("texts")) == std::vector<std::string>{"a", ""});
  CHECK_SAME(std::get<Tensor>(read.metadata.at("numbers")), values({1.5, 2}));
  CHECK(load_tensor_file(folder / "x.gguf").metadata ==
        std::map<std::string, std::string>{{"flag", "1"}, {"text", "é"}});
  // Rounding to steps of s leaves s / sqrt(12), and a block of normal values spans about 4.6.
  for (const auto& [name, steps] : {std::pair("q8", 254), {"q4", 15}})
    CHECK(std::sqrt(mean(square(read.tensors.at(name).values() - x)).item<double>()) <
          1.1 * 4.6 / steps / std::sqrt(12));
  CHECK_FAILS(ValueError, "NaN", quantize_for_gguf(full({32}, not_a_number), 4));
  CHECK_SAME(quantize_for_gguf(zeros({32}), 4).values() + 0, zeros({32}));
}

TEST_CASE("a bad GGUF file is refused with its cause") {
  const TemporaryFolder folder;
  const auto read = [&](const std::string& bytes) { return load_gguf(folder.write("bad.gguf", bytes)); };
  const std::string data(128, '\0');
  CHECK_FAILS(FileError, "not a GGUF", read("GGML0000"));
  CHECK_FAILS(UnsupportedError, "not 1", read("GGUF" + raw(1U)));
  CHECK_FAILS(UnsupportedError, "tensor 'w': the type Q3_K",
              read(gguf_file({}, {gguf_entry("w", 11, 256)}, data)));
  CHECK_FAILS(FileError, "not whole blocks", read(gguf_file({}, {gguf_entry("w", 2, 40)}, data)));
  CHECK_FAILS(FileError, "cut short", read(gguf_file({}, {gguf_entry("w", 0, 33)}, data)));
  CHECK_FAILS(FileError, "overlap",
              read(gguf_file({}, {gguf_entry("a", 0, 16), gguf_entry("b", 0, 8, 32)}, data)));
  CHECK_FAILS(FileError, "two tensors",
              read(gguf_file({}, {gguf_entry("a", 0, 8), gguf_entry("a", 0, 8, 32)}, data)));
  CHECK_FAILS(FileError, "limit",
              read(gguf_file({gguf_text("k") + raw(9U) + raw(8U) + raw(UINT64_MAX)}, {}, data)));
  CHECK_FAILS(FileError, "cut short", read(gguf_file({raw(UINT64_MAX)}, {}, data)));
  CHECK_FAILS(FileError, "alignment",
              read(gguf_file({gguf_text("general.alignment") + raw(4U) + raw(0U)}, {}, data)));
}
