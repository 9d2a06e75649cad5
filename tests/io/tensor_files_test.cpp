#include <zip.h>

#include <locale>

#include "support/testing.hpp"

using namespace std::string_literals;

namespace {

std::string npy(const std::string& header, const std::string& payload, char version = 1) {
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>(header.size());
  return "\x93NUMPY"s + version + '\0' + length + header + payload;
}

std::string safetensors(const std::string& header, const std::string& data) {
  return static_cast<char>(header.size()) + std::string(7, '\0') + header + data;
}

NamedTensors one_of_each_dtype() {
  NamedTensors tensors{{"scalar", number(2)},
                       {"empty", zeros({2, 0})},
                       {"größe/\"x\"", transpose(values({1, 2, 3, 4, 5, 6}, {2, 3}))}};
  for (int i = 0; i <= static_cast<int>(DType::float64); ++i) {
    tensors[std::string(to_string(static_cast<DType>(i)))] = values({0, 1, 100}, static_cast<DType>(i));
  }
  return tensors;
}

Tensor as_numpy_stores(const Tensor& tensor) {
  return tensor.dtype() == DType::bfloat16 ? cast(tensor, DType::float32) : tensor;
}

}  // namespace

TEST_CASE(".npy is written as NumPy writes it") {
  const TemporaryFolder folder;
  save_tensor(values({1, 2}, DType::int16), folder / "x.npy");
  std::string header = "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }";
  header.resize(117, ' ');
  CHECK(read_file(folder / "x.npy") == npy(header + "\n", "\x01\x00\x02\x00"s));
  for (const auto& [name, tensor] : one_of_each_dtype()) {
    save_tensor(tensor, folder / "X.NPY");
    CHECK_SAME(load_tensor(folder / "X.NPY"), as_numpy_stores(tensor));
  }
}

TEST_CASE(".npy is read in every version, byte order and memory order") {
  const TemporaryFolder folder;
  const auto load_bytes = [&](const std::string& bytes) { return load_tensor(folder.write("x.npy", bytes)); };
  for (const char version : {1, 2, 3}) {
    CHECK_SAME(load_bytes(npy("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3), }\n", "\1\4\2\5\3\6",
                              version)),
               values({1, 2, 3, 4, 5, 6}, {2, 3}, DType::uint8));
  }
  CHECK_SAME(load_bytes(npy("{'descr': '>f4', 'fortran_order': False, 'shape': (), }", "\x3f\xc0\0\0"s)),
             number(1.5));
  CHECK_SAME(load_bytes(npy(R"({"shape":(2L,),"fortran_order":False,"descr":">i2"})", "\1\0\xff\xfe"s)),
             values({256, -2}, DType::int16));
  CHECK_SAME(load_bytes(npy("{'descr': '|b1', 'fortran_order': False, 'shape': (2,)}", "\0\xff"s)),
             values({0, 1}, DType::boolean));

  const auto described = [&](const std::string& descr, const std::string& shape) {
    load_bytes(npy("{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + "}", "12345678"));
  };
  CHECK_FAILS(UnsupportedError, "'|O'", described("'|O'", "(1,)"));
  CHECK_FAILS(UnsupportedError, "structured", described("[('a', '<f4')]", "(1,)"));
  CHECK_FAILS(FileError, "needs 12 bytes, but the file has 8", described("'<f4'", "(3,)"));
  CHECK_FAILS(ValueError, "too large", described("'<f4'", "(4611686018427387904, 4)"));
  CHECK_FAILS(ValueError, "negative", described("'<f4'", "(-1,)"));
  CHECK_FAILS(FileError, "x.npy: this is not a NumPy", load_bytes("1,2,3\n4,5,6\n7,8,9\n"));
  CHECK_FAILS(FileError, "No such file", load_tensor(folder / "missing.npy"));
  CHECK_FAILS(FileError, "must end in one of .npy, .pb", load_tensor(folder / "x.csv"));
}

TEST_CASE("files do not depend on the host's locale") {
  struct Grouping : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const TemporaryFolder folder;
  const std::locale previous = std::locale::global(std::locale(std::locale::classic(), new Grouping()));
  save_tensor(zeros({2621, 401}, DType::int8), folder / "x.npy");
  save(trace([](const Tensor& x) { return x * 1234.5; }, {{"x", {DType::float32, {1000}}}}),
       folder / "g.json");
  std::locale::global(previous);
  CHECK(load_tensor(folder / "x.npy").shape() == Shape{2621, 401});
  CHECK_SAME(compile(load(folder / "g.json")).run({ones({1000})})[0], full({1000}, 1234.5));
}

TEST_CASE(".npz and safetensors keep every dtype, views, scalars and empty tensors") {
  const TemporaryFolder folder;
  for (const std::string name : {"all.npz", "all.safetensors"}) {
    save_tensors(one_of_each_dtype(), folder / name);
    const NamedTensors loaded = load_tensors(folder / name);
    CHECK(loaded.size() == one_of_each_dtype().size());
    for (const auto& [key, tensor] : one_of_each_dtype())
      CHECK_SAME(loaded.at(key), name == "all.npz" ? as_numpy_stores(tensor) : tensor);
    save_tensors({}, folder / name);
    CHECK(load_tensors(folder / name).empty());
  }
  CHECK_FAILS(ValueError, "outside the archive", save_tensors({{"../x", number(1)}}, folder / "bad.npz"));
}

TEST_CASE("a compressed .npz is read") {
  const TemporaryFolder folder;
  const std::string member =
      npy("{'descr': '|u1', 'fortran_order': False, 'shape': (5000,)}", std::string(5000, '\7'));
  zip_t* archive = zip_open((folder / "x.npz").c_str(), ZIP_CREATE, nullptr);
  zip_file_add(archive, "sevens.npy", zip_source_buffer(archive, member.data(), member.size(), 0), 0);
  REQUIRE(zip_close(archive) == 0);
  CHECK(std::filesystem::file_size(folder / "x.npz") < 500);
  CHECK_SAME(load_tensors(folder / "x.npz").at("sevens"), full({5000}, 7, DType::uint8));
}

TEST_CASE("safetensors from other writers are read, and malformed ones refused") {
  const TemporaryFolder folder;
  const auto with_entry = [&](const std::string& entry) {
    return load_tensors(folder.write("x.safetensors", safetensors("{\"a\":" + entry + "}", "\1\0\2\0"s)));
  };
  CHECK_SAME(with_entry(R"({"dtype":"I16","shape":[2],"data_offsets":[0,4]})").at("a"),
             values({1, 2}, DType::int16));
  CHECK_FAILS(FileError, "outside", with_entry(R"({"dtype":"I16","shape":[4],"data_offsets":[0,8]})"));
  CHECK_FAILS(FileError, "needs 2 bytes", with_entry(R"({"dtype":"I16","shape":[1],"data_offsets":[0,4]})"));
  CHECK_FAILS(UnsupportedError, "F8_E4M3",
              with_entry(R"({"dtype":"F8_E4M3","shape":[4],"data_offsets":[0,4]})"));
  CHECK_FAILS(FileError, "\"dtype\" is missing", with_entry("7"));
}

TEST_CASE("a changed byte or a cut is detected") {
  const TemporaryFolder folder;
  for (const std::string name : {"x.npz", "x.safetensors"}) {
    save_tensors({{"w", full({100}, 'w', DType::uint8)}}, folder / name);
    std::string bytes = read_file(folder / name);
    for (std::size_t size = 0; size < bytes.size(); size += 7)
      CHECK_THROWS_AS(load_tensors(folder.write(name, bytes.substr(0, size))), FileError);
    bytes[bytes.find("wwww")] = 'x';
    CHECK_FAILS(FileError, "damaged", load_tensors(folder.write(name, bytes)));
  }
}

TEST_CASE("an .npz file is read without its entries that are not numbers") {
  const TemporaryFolder folder;
  const std::map<std::string, std::string> members{
      {"x.npy", npy("{'descr': '|u1', 'fortran_order': False, 'shape': (2,)}", "\1\2")},
      {"names.npy", npy("{'descr': '<U1', 'fortran_order': False, 'shape': (1,)}", "a\0\0\0"s)},
      {"settings.npy", npy("{'descr': '|O', 'fortran_order': False, 'shape': ()}", "a pickle")},
      {"rows.npy", npy("{'descr': [('a', '|u1')], 'fortran_order': False, 'shape': (1,)}", "\1")},
      {"README.txt", "Two numbers."}};
  zip_t* archive = zip_open((folder / "x.npz").c_str(), ZIP_CREATE, nullptr);
  for (const auto& [name, bytes] : members)
    zip_file_add(archive, name.c_str(), zip_source_buffer(archive, bytes.data(), bytes.size(), 0), 0);
  REQUIRE(zip_close(archive) == 0);

  const TensorFile file = load_tensor_file(folder / "x.npz");
  CHECK(file.tensors.size() == 1);
  CHECK(file.skipped.size() == 4);
  CHECK_SAME(train::Dataset::from_arrays(folder / "x.npz", {"x"}).batch(2).epoch()[0],
             {values({1, 2}, DType::uint8)});
  CHECK_FAILS(FileError, "array 'names': the NumPy type '<U1'",
              train::Dataset::from_arrays(folder / "x.npz", {"names"}));
}

TEST_CASE("safetensors whose tensors overlap are refused, also if the sizes add up") {
  const TemporaryFolder folder;
  const auto with_second_at = [&](int begin, int end) {
    const std::string second = R"("b":{"dtype":"U8","shape":[)" + std::to_string(end - begin) +
                               R"(],"data_offsets":[)" + std::to_string(begin) + "," + std::to_string(end) +
                               "]}";
    return load_tensors(folder.write(
        "x.safetensors",
        safetensors(R"({"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]},)" + second + "}", "\1\2\3\4")));
  };
  CHECK_SAME(with_second_at(2, 4).at("b"), values({3, 4}, DType::uint8));
  CHECK(with_second_at(1, 1).at("b").count() == 0);
  CHECK_FAILS(FileError, "'a' and 'b' overlap", with_second_at(0, 2));
  CHECK_FAILS(FileError, "'a' and 'b' overlap", with_second_at(1, 3));
}

TEST_CASE("safetensors in shards are read through their index") {
  const TemporaryFolder folder;
  save_tensor_file({{{"a", number(1)}, {"b", number(2)}}, {{"format", "pt"}}}, folder / "m/one.safetensors");
  save_tensors({{"c", number(3)}}, folder / "m/two.safetensors");
  save_tensors({{"a", number(4)}}, folder / "m/stale.safetensors");
  const auto index = [&](const std::string& entries) {
    return folder.write(
        "m/model.safetensors.index.json",
        R"({"metadata": {"total_size": 12}, "weight_map": {"b": "one.safetensors", )" + entries + "}}");
  };
  const std::string whole = index(R"("a": "one.safetensors", "c": "two.safetensors")");
  const TensorFile file = load_tensor_file(whole);
  CHECK_SAME(Tensors{file.at("a"), file.at("b"), file.at("c")}, Tensors{number(1), number(2), number(3)});
  CHECK(file.metadata == std::map<std::string, std::string>{{"format", "pt"}});
  CHECK_FALSE(is_model_file(whole));

  CHECK_FAILS(FileError, "two.safetensors: it lacks 'd'", load_tensors(index(R"("d": "two.safetensors")")));
  CHECK_FAILS(FileError, "three.safetensors", load_tensors(index(R"("d": "three.safetensors")")));
  CHECK_FAILS(FileError, "another shard has 'a'", load_tensors(index(R"("a": "stale.safetensors")")));
  CHECK_FAILS(FileError, "not inside", load_tensors(index(R"("c": "../two.safetensors")")));
  CHECK_FAILS(FileError, "no \"weight_map\"", load_tensors(folder.write("config.json", "{}")));
}
