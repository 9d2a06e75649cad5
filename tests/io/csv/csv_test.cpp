#include <random>

#include "support/testing.hpp"

using namespace std::string_literals;
using train::Dataset;

namespace {

struct CsvFolder : TemporaryFolder {
  Table table(const std::string& text) const { return load_csv(write("data.csv", text)); }
  Dataset data(const std::string& text, const std::string& label = {}) const {
    return Dataset::from_csv(write("data.csv", text), label);
  }
};

Tensors all_rows(const Dataset& data) { return data.batch(data.rows()).epoch()[0]; }

}  // namespace

TEST_CASE_FIXTURE(CsvFolder, "a CSV file gives the same table however it was saved") {
  std::string wide = "\xff\xfe";
  for (const char c : "a\tLabel\tb\r\n1.5\t0\t-2\r\n30\t1\t4\r\n"s) wide += {c, '\0'};
  const std::string marked = "\xef\xbb\xbf";
  for (const std::string& text : {
           "a,label,b\n1.5,0,-2\n30,1,4\n"s,
           marked + "a,LABEL,b\r\n1.5,0,-2\r\n30,1,4",
           wide,
           "a;label;b\r1,5;0;-2\r30;1;4\r"s,
           "sep=;\na;label;b\n1,5;0;-2\n30;1;4\n"s,
           "a,label,b\n\"1,5\",0,-2\n30,1,4\n"s,
           "a|label|b\n1.5|0|-2\n30|1|4\n"s,
           "Run 1 2 3\nsensor 1\tlabel\tsensor 2\n1.5\t0\t-2\n30\t1\t4\n"s,
           "Measurements of 2024,,\n,,\n\"a\", \"label\", \"b\"\n\n\"1.5\", 0, -2\n,,\n3e1, +1, 4,\n"s,
           "# a label b\n  1.5   0  -2\n# a 5\" disk\n 30     1   4\n"s,
           "#a,label,b\n1.5,0,-2\n30,1,4\n"s,
           "1.5,-2,0\n30,4,1\n"s,
           "sep=,\n1.5,-2,0\n30,4,1\n"s,
           ",a,label,b\n7,1.5,0,-2\n3,30,1,4\n"s,
           "\"\",\"a\",\"label\",\"b\"\n\"1\",1.5,0,-2\n\"2\",30,1,4\n"s,
           ",Unnamed: 0,a,label,b\n0,0,1.5,0,-2\n1,1,30,1,4\n"s,
           "label,0,1\n0,1.5,-2\n1,30,4\n"s,
           ",a,,label,b\n,1.5,,0,-2\n,30,,1,4\n"s,
       }) {
    CAPTURE(text);
    CHECK_SAME(all_rows(data(text)), {values({1.5, -2, 30, 4}, {2, 2}), arange(2)});
  }
  CHECK_SAME(all_rows(data("a,b\n0.5,1\n", "A")), {values({1}, {1, 1}), values({0.5})});
}

TEST_CASE_FIXTURE(CsvFolder, "a row of a CSV file's data is never taken for a header or skipped") {
  CHECK_FAILS(FileError, "line 2, column a: 'NA' is not a number", table("label,a,b\n1,NA,NA\n0,1,2\n"));
  CHECK_FAILS(FileError, "line 2, column label: 'NA'", table("label,a,b\nNA,NA,NA\n0,1,2\n"));
  CHECK_FAILS(FileError, "line 2, column label: 'class'", table("label,a,b\nclass,cm,kg\n0,1,2\n"));
  CHECK_FAILS(FileError, "line 2 has 1 values", table("label,a,b\nNA,,\n0,1,2\n"));
  CHECK_FAILS(FileError, "line 3, column a: '#N/A'", table("a,b,label\n1,2,0\n#N/A,#N/A,1\n"));
  CHECK_FAILS(FileError, "line 3, column a: '#DIV/0!'", table("a,b\n1,2\n#DIV/0!,4\n"));
  CHECK_FAILS(FileError, "line 3, column a: 'a'", table("a,b\n1,2\na,b\n3,4\n"));
  CHECK_FAILS(FileError, "line 3, column 1: 'Total'", table(",a,b\n0,1,2\nTotal,1,2\n"));
  for (const std::string first : {",,0", "NA,NA,1", "NA,?,null", "#N/A,#REF!,#NAME?", "x,y,1", "5%,6%,7%"}) {
    CAPTURE(first);
    CHECK_FAILS(FileError, "line 1, column 1", table(first + "\n1,2,3\n"));
  }
  CHECK_FAILS(FileError, "line 1, column 1", table("NA,,\n1,2,3\n"));
  CHECK_FAILS(FileError, "line 3 is empty", table("x\n1\n\"\"\n2\n"));
  CHECK(table("x\r\r\n1\r\r\n2\r\r\n\r\n").values.count() == 2);
  CHECK_FAILS(FileError, "if that is a title", table("My data\n1,2,3\n"));
}

TEST_CASE_FIXTURE(CsvFolder, "a CSV file that could mean two things is refused") {
  for (const char* text :
       {"a,b\n\"1,200\",3\n", "a\tb\n1,200\t3\n", "a;b\n-1,200;3\n", "a;b\n1.200;3\n", "a\tb\n1.200\t3\n"})
    CHECK_FAILS(FileError, "200' could have a decimal mark or a thousands separator", table(text));
  CHECK_SAME(table("a;b\n1,200;0,500\n").values, values({1.2, 0.5}, {1, 2}, DType::float64));
  CHECK_SAME(table("a,b\n1.200,3\n").values, values({1.2, 3}, {1, 2}, DType::float64));
  CHECK_FAILS(FileError, "thousands separators", table("a,b\n\"1,200.5\",3\n"));
  CHECK_FAILS(FileError, "another decimal mark", table("1.5;2\n1,000;3\n"));

  CHECK_FAILS(FileError, "line 2 has 2 values, but the header names 1", table("x\n1,5\n2,5\n"));
  CHECK_FAILS(FileError, "one with decimal commas", table("1,5\n2,5\n"));
  CHECK_SAME(all_rows(data("1,5\n2,5\n")), {values({1, 2}, {2, 1}), values({5, 5}, DType::int64)});

  CHECK_FAILS(FileError, "the numbers that pandas gives its columns", table("0,1,2\n0.5,0.25,1\n"));
  CHECK_FAILS(FileError, "the numbers that pandas gives its columns", table(",0,1\n0,0.25,1\n"));
  CHECK_FAILS(FileError, "the name 'a' twice", table("a,a\n1,2\n"));
}

TEST_CASE_FIXTURE(CsvFolder, "a bad CSV file is refused with the place and the cause") {
  CHECK_FAILS(FileError, "line 3, column b: 'x' is not a number", table("a,b\n1,2\n3,x\n"));
  CHECK_FAILS(FileError, "line 2, column b: 'x' is not a number", table("a,b\n1,x\n3,4\n"));
  CHECK_FAILS(FileError, "line 4, column b: 'x'", table("\"a\n(cm)\",b\n1,2\n3,x\n"));
  CHECK_FAILS(FileError, "line 2, column 2: '' is empty", table("1,2,3\n4,,6\n"));
  CHECK_FAILS(FileError, "line 3 has 3 values", table("1,2\n3,4\n5,6,7\n"));
  CHECK_FAILS(FileError, "the header names 3 columns", table("a,b,label\n1,2,\n3,4,\n"));
  CHECK_FAILS(FileError, "column without a name", table("a,,b\n1,2,3\n"));
  CHECK_FAILS(FileError, "'+-1' is not a number", table("a,b\n+-1,2\n"));
  CHECK_FAILS(FileError, "is not a number", table("a,b\n\"1\"2,2\n"));
  CHECK_FAILS(FileError, "never closed", table("1,2\n\"3,4\n"));
  CHECK_FAILS(FileError, "no row of numbers", table("a,b\n"));
  CHECK_FAILS(FileError, "the file is empty", table(""));
  CHECK_FAILS(FileError, "no column is named 'c'", data("a,b\n1,2\n", "c"));
}

TEST_CASE_FIXTURE(CsvFolder, "the whole numbers of a CSV file stay exact") {
  const std::string ids = write("ids.csv", "id,label\n16777217,16777219\n");
  const Tensor label = values({16777219}, DType::int64);
  CHECK_SAME(all_rows(Dataset::from_csv(ids)), {values({16777217}, {1, 1}, DType::float64), label});
  CHECK_SAME(all_rows(Dataset::from_csv(ids, "", DType::int32)),
             {values({16777217}, {1, 1}, DType::int32), label});
  CHECK_FAILS(ValueError, "16777217 at [0, 0] does not fit in int16",
              Dataset::from_csv(ids, "", DType::int16));
  CHECK(all_rows(data("price,label\n16777217.5,0\n"))[0].dtype() == DType::float32);
  CHECK_FAILS(ValueError, "does not fit in float32", data("x,label\n1e39,0\n"));
  CHECK_FAILS(FileError, "float64 would round", table("id,label\n9007199254740993,0\n"));

  nn::Dense layer(1, 1);
  train::Model(layer, nn::L1Loss(), optim::SGD(layer.trainable_params(), 1e-9))
      .train(1, Dataset::from_csv(ids));
}

TEST_CASE_FIXTURE(CsvFolder, "a second CSV file's columns are found by the first one's names") {
  const train::CsvColumns columns = data("a,b,y\n1,2,0.5\n").csv_columns();
  for (const char* text : {"a,b,y\n3,4,1.5\n", "Y,b,a\n1.5,4,3\n", "b,id,y,a\n4,9,1.5,3\n", "3,4,1.5\n"})
    CHECK_SAME(all_rows(data(text).with_columns(columns)), {values({3, 4}, {1, 2}), values({1.5})});
  CHECK_FAILS(FileError, "no column is named 'b'", data("a,c,y\n3,4,1\n").with_columns(columns));
  CHECK_SAME(all_rows(data("1,3,4\n").with_columns(data("label,a,b\n0,1,2\n").csv_columns())),
             {values({3, 4}, {1, 2}), values({1}, DType::int64)});
}

TEST_CASE_FIXTURE(CsvFolder, "whatever is below a CSV file's header is read in full, or refused") {
  const std::vector<std::string> cells{"1", "-2.5", "3e1", "\"4\"", "nan", "0", "7",
                                       "8", "",     "NA",  "#N/A",  "kg",  "\""};
  std::mt19937 random(1);
  int accepted = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    const char separator = ",;\t|"[random() % 4];
    std::string text = "a"s + separator + "b\n";
    std::int64_t rows = 0;
    for (int line = 0; line < 3; ++line) {
      const std::string row = cells[random() % cells.size()] + separator + cells[random() % cells.size()];
      rows += row.size() > 1 ? 1 : 0;
      text += row + '\n';
    }
    CAPTURE(text);
    std::optional<Table> read;
    try {
      read = table(text);
    } catch (const FileError&) {
      continue;
    }
    ++accepted;
    CHECK(read->names == std::vector{"a"s, "b"s});
    CHECK(read->values.shape() == Shape{rows, 2});
  }
  CHECK(accepted > 20);
}
