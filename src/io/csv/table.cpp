// Tables of numbers. The header settles the columns, and each row below it is data or an error. That the
// cells are numbers tells the separator and the decimal mark, which a general CSV library has to be told.
#include "io/csv/table.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

#include "core/text.hpp"
#include "io/bytes.hpp"
#include "io/csv/rows.hpp"
#include "platform/numbers.hpp"

namespace engine {

using namespace detail;

namespace {

/// How far the first row of numbers may be from the start.
constexpr std::size_t sampled_rows = 100;

/// It starts with a byte-order mark. A path is the standard library's one converter that is not deprecated.
std::string from_utf16(std::string_view bytes) {
  constexpr const char* not_utf16 = "the file starts as UTF-16, but is not";
  if (bytes.size() % 2 != 0) fail<FileError>(not_utf16);
  const std::size_t high = bytes[0] == '\xff' ? 1 : 0;
  std::u16string units;
  for (std::size_t at = 2; at < bytes.size(); at += 2) {
    units += static_cast<char16_t>(static_cast<std::uint8_t>(bytes[at + high]) << 8 |
                                   static_cast<std::uint8_t>(bytes[at + 1 - high]));
  }
  try {
    const std::u8string text = std::filesystem::path(units).u8string();
    return {text.begin(), text.end()};
  } catch (const std::runtime_error&) {
    fail<FileError>(not_utf16);
  }
}

/// With a point or a comma as its decimal mark.
std::optional<double> number_in(std::string cell) {
  if (cell.starts_with(',') || cell.ends_with(',') || cell.starts_with("+-")) return std::nullopt;
  std::ranges::replace(cell, ',', '.');
  if (cell.starts_with('+')) cell.erase(0, 1);
  return parse_double(cell);
}

std::string_view without_sign(std::string_view number) {
  return number.substr(number.starts_with('-') || number.starts_with('+') ? 1 : 0);
}

bool is_digits(std::string_view text) { return !text.empty() && std::ranges::all_of(text, is_digit); }

/// Whether its mark could set off thousands, as in 1,200.
bool may_be_grouped(std::string_view number) {
  const std::string_view digits = without_sign(number);
  const std::size_t mark = digits.find_first_of(".,");
  return mark >= 1 && mark <= 3 && digits[0] != '0' && digits.size() == mark + 4 &&
         is_digits(digits.substr(mark + 1));
}

/// Whether a cell belongs in a row of data: a number, however it is written, or a sign for a missing one.
bool is_value(const std::string& cell) {
  static const std::set<std::string_view> missing{"NA",   "N/A",  "n/a",  "na",     "<NA>", "NULL",
                                                  "null", "None", "none", "NaT",    "?",    "-",
                                                  "--",   ".",    "\\N",  "missing"};
  const bool is_figures = std::ranges::any_of(cell, is_digit) &&
                          cell.find_first_not_of("0123456789+-.,:/%$()' ") == std::string::npos;
  const bool is_spreadsheet_error = cell.starts_with("##") || cell.starts_with("#N/") ||
                                    (cell.starts_with('#') && (cell.ends_with('!') || cell.ends_with('?')));
  return number_in(cell) || is_figures || missing.contains(cell) || is_spreadsheet_error;
}

bool is_name(const std::string& cell) { return !cell.empty() && !is_value(cell); }

/// Names only or, beside one that says "label", also numbers, which is what pandas calls unnamed columns.
bool is_header(const Cells& cells) {
  return std::ranges::none_of(cells, is_value) || std::ranges::count(cells, "label", lower_case) > 0;
}

/// One cell of text, and perhaps empty ones.
bool is_title(const Cells& cells) {
  return std::ranges::count(cells, "") + 1 == std::ssize(cells) && !number_in(cells.back());
}

/// The one that gives the most numbers in rows of numbers or, so that an error can point at a cell, in any.
char find_separator(std::string_view text) {
  return std::ranges::max({'\t', ';', '|', ',', ' '}, {}, [&](char separator) {
    std::int64_t in_good_rows = 0;
    std::int64_t in_all_rows = 0;
    CsvRows rows(text, separator);
    for (std::size_t i = 0; i < sampled_rows && rows.next(); ++i) {
      const std::int64_t numbers = std::ranges::count_if(
          rows.cells, [](const std::string& cell) { return number_in(cell).has_value(); });
      in_all_rows += numbers;
      if (numbers + std::ranges::count(rows.cells, "") == std::ssize(rows.cells)) in_good_rows += numbers;
    }
    return in_good_rows > 0 ? std::pair(in_good_rows, std::int64_t{0})
                            : std::pair(std::int64_t{0}, in_all_rows);
  });
}

class TableReader {
 public:
  explicit TableReader(std::string_view text) : separator_(find_separator(text)), rows_(text, separator_) {}

  Table read(bool has_several_columns) {
    if (!rows_.next() || !read_header()) fail<FileError>("the file has no row of numbers");
    bool may_be_one_column = !has_several_columns && names_.empty() && separator_ == ',' && width_ == 2;
    std::int64_t rows = 0;
    for (bool has_row = true; has_row; has_row = rows_.next(), ++rows) {
      read_row();
      may_be_one_column =
          may_be_one_column && is_digits(without_sign(rows_.cells[0])) && is_digits(rows_.cells[1]);
    }
    if (may_be_one_column)
      fail<FileError>(
          "this could be two columns, or one with decimal commas; add a header that names the columns");
    if (!doubt_.empty() && !is_mark_certain_) throw FileError(doubt_);
    std::erase(names_, "");
    return {names_, Tensor::from(values_, {rows, std::ssize(values_) / rows})};
  }

 private:
  /// Moves to the first row of data, if there is one.
  bool read_header() {
    if (is_title(rows_.cells) && rows_.cells[0].starts_with("sep=") && !rows_.next())
      return false;  // Excel's hint
    skip_titles();
    first_line_ = rows_.line;
    width_ = rows_.cells.size();
    if (is_header(rows_.cells)) {
      take_names(rows_.cells);
      has_header_row_ = true;
      return rows_.next();
    }
    refuse_column_numbers();
    // NumPy writes its header as a comment.
    CsvRows comment(rows_.comment, separator_);
    if (comment.next() && comment.cells.size() == width_ && is_header(comment.cells))
      take_names(comment.cells);
    return true;
  }

  /// Only a header below them shows that they are titles, and not data.
  void skip_titles() {
    CsvRows ahead = rows_;
    while (is_title(ahead.cells)) {
      if (!ahead.next()) return;
    }
    if (is_header(ahead.cells)) rows_ = ahead;
  }

  void refuse_column_numbers() const {
    const std::size_t first = rows_.cells[0].empty() ? 1 : 0;
    for (std::size_t column = first; column < width_; ++column) {
      if (rows_.cells[column] != std::to_string(column - first)) return;
    }
    if (width_ < 2) return;
    fail<FileError>(
        "line {} could be data, or the numbers that pandas gives its columns; name the columns in a header",
        rows_.line);
  }

  void take_names(const Cells& cells) {
    names_ = cells;
    if (names_[0].starts_with('#')) names_[0].erase(0, 1);
    std::set<std::string_view> seen;
    for (std::string& name : names_) {
      if (name == "Unnamed: 0") name.clear();  // an index that pandas has read back
      if (!name.empty() && !seen.insert(name).second)
        fail<FileError>("line {}: the header has the name '{}' twice", rows_.line, name.substr(0, 40));
    }
    leading_unnamed_ =
        std::ranges::find_if(names_, [](const std::string& name) { return !name.empty(); }) - names_.begin();
    if (leading_unnamed_ == width_) fail<FileError>("line {}: the header names no column", rows_.line);
  }

  void read_row() {
    if (width_ == 1 && rows_.empty_line > first_line_)
      fail<FileError>("line {} is empty; remove it, or write nan for a missing value", rows_.empty_line);
    if (rows_.cells.size() != width_) {
      const std::size_t count = rows_.cells.size();
      if (!has_header_row_)
        fail<FileError>("line {} has {} values, but line {} has {}", rows_.line, count, first_line_, width_);
      fail<FileError>("line {} has {} values, but the header names {} columns on line {}{}", rows_.line,
                      count, width_, first_line_,
                      values_.empty() && count > width_ ? "; if that is a title, start it with \"# \"" : "");
    }
    for (std::size_t column = 0; column < width_; ++column) {
      if (names_.empty() || !names_[column].empty()) {
        values_.push_back(read_number(column));
      } else if (const std::string& cell = rows_.cells[column];
                 !cell.empty() && (column >= leading_unnamed_ || !is_digits(cell))) {
        reject(column, "is in a column without a name, which may only number the rows from the left");
      }
    }
  }

  double read_number(std::size_t column) {
    const std::string& cell = rows_.cells[column];
    const std::optional<double> value = number_in(cell);
    if (!value) reject(column, why_not_a_number(cell));
    if (std::abs(*value) >= 0x1p53 && is_digits(without_sign(cell)) &&
        fmt::format("{:.0f}", std::abs(*value)) != without_sign(cell))
      reject(column, "is a whole number that float64 would round; use an .npz file for such ids");
    if (const std::size_t mark = cell.find_first_of(".,"); mark != std::string::npos)
      note_mark(column, cell[mark]);
    return *value;
  }

  std::string_view why_not_a_number(const std::string& cell) const {
    if (cell.empty()) return "is empty; write nan for a missing value";
    if (cell.starts_with('"')) return "has a quote that is never closed";
    if (rows_.line == first_line_)
      return "is not a number, and this line is not a header, which has only names";
    if (is_name(cell)) return "is not a number";
    return "is not a number; write those without units or thousands separators, and nan for a missing one";
  }

  /// One cell such as 1,5 or 0,200 shows what the mark in 1,200 is. A point is in doubt only between
  /// semicolons or tabs, which spreadsheets use in the countries that write 1.200 for 1200.
  void note_mark(std::size_t column, char mark) {
    if (decimal_mark_ != 0 && decimal_mark_ != mark)
      reject(column, "has another decimal mark than the cells before; remove any thousands separators");
    decimal_mark_ = mark;
    const bool could_group = mark == ',' || (width_ > 1 && (separator_ == ';' || separator_ == '\t'));
    if (!could_group || !may_be_grouped(rows_.cells[column])) {
      is_mark_certain_ = true;
    } else if (doubt_.empty()) {
      doubt_ = describe(column,
                        "could have a decimal mark or a thousands separator; remove the separators, or "
                        "give one such number another digit");
    }
  }

  std::string describe(std::size_t column, std::string_view problem) const {
    const bool is_named = !names_.empty() && !names_[column].empty();
    return fmt::format("line {}, column {}: '{}' {}", rows_.line,
                       is_named ? names_[column] : std::to_string(column + 1),
                       rows_.cells[column].substr(0, 40), problem);
  }
  [[noreturn]] void reject(std::size_t column, std::string_view problem) const {
    throw FileError(describe(column, problem));
  }

  char separator_;
  CsvRows rows_;
  std::int64_t first_line_ = 0;  // the header's, or else the first row's
  std::size_t width_ = 0;
  bool has_header_row_ = false;
  Cells names_;                      // empty for the columns that are left out
  std::size_t leading_unnamed_ = 0;  // pandas and R write their row numbers there
  std::vector<double> values_;
  char decimal_mark_ = 0;
  bool is_mark_certain_ = false;
  std::string doubt_;  // the error, should it stay uncertain
};

}  // namespace

Table detail::read_csv(const std::filesystem::path& path, bool has_several_columns) {
  return about_file(path, [&] {
    const SharedBytes file = read_bytes(InputFile(path));
    const auto read = [&](std::string_view text) { return TableReader(text).read(has_several_columns); };
    if (file.bytes.starts_with("\xff\xfe") || file.bytes.starts_with("\xfe\xff"))
      return read(from_utf16(file.bytes));
    if (file.bytes.find('\0') != std::string_view::npos)
      fail<FileError>("this is not text in UTF-8, nor in UTF-16 with a byte-order mark");
    return read(file.bytes.substr(file.bytes.starts_with("\xef\xbb\xbf") ? 3 : 0));
  });
}

Table load_csv(const std::filesystem::path& path) { return read_csv(path, false); }

}  // namespace engine
