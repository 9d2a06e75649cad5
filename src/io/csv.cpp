// Tables of numbers. Knowing that the cells are numbers is what tells the separator, the decimal mark, and
// where a title and a header end, which a general CSV library would have to be told.
#include <iconv.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>

#include "core/file.hpp"
#include "engine/io/tensor_files.hpp"

namespace engine {

using namespace detail;

namespace {

/// How far the first row of numbers may be from the start.
constexpr std::size_t sampled_rows = 100;

using Cells = std::vector<std::string>;

std::string from_utf16(std::string_view bytes) {
  const std::unique_ptr<void, decltype(&iconv_close)> converter(iconv_open("UTF-8", "UTF-16"), iconv_close);
  std::string text(2 * bytes.size(), '\0');
  char* in = const_cast<char*>(bytes.data());
  char* out = text.data();
  std::size_t in_left = bytes.size();
  std::size_t out_left = text.size();
  if (iconv(converter.get(), &in, &in_left, &out, &out_left) == SIZE_MAX)
    fail<FileError>("the file starts as UTF-16, but is not");
  text.resize(text.size() - out_left);
  return text;
}

class Rows {
 public:
  /// A space as the separator stands for any run of blanks.
  Rows(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  /// Moves to the next row that is not empty. Empty cells at its end are dropped.
  bool next() {
    for (cells.clear(); cells.empty() && !rest_.empty();) {
      ++line;
      while (read_cell(cells.emplace_back())) {
      }
      while (!cells.empty() && cells.back().empty()) cells.pop_back();
    }
    return !cells.empty();
  }

  Cells cells;
  std::int64_t line = 0;

 private:
  bool skip(char wanted) {
    if (!rest_.starts_with(wanted)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  /// False at the end of the line.
  bool read_cell(std::string& cell) {
    while (skip(' ') || (separator_ != '\t' && skip('\t'))) {
    }
    for (bool is_quoted = skip('"'); is_quoted;) {
      const std::size_t end = rest_.find('"');
      if (end == std::string_view::npos) fail<FileError>("line {}: a quote is never closed", line);
      cell += rest_.substr(0, end);
      rest_.remove_prefix(end + 1);
      is_quoted = skip('"');
      if (is_quoted) cell += '"';
    }
    const auto ends_cell = [&](char c) {
      return c == separator_ || c == '\r' || c == '\n' || (separator_ == ' ' && c == '\t');
    };
    const std::size_t length = std::ranges::find_if(rest_, ends_cell) - rest_.begin();
    cell += rest_.substr(0, length);
    cell.erase(cell.find_last_not_of(" \t") + 1);
    rest_.remove_prefix(length);
    if (skip(separator_) || skip('\t')) return true;
    skip('\r');
    skip('\n');
    return false;
  }

  std::string_view rest_;
  char separator_;
};

std::optional<double> number_in(std::string cell) {
  std::ranges::replace(cell, ',', '.');
  double value = 0;
  const auto [end, error] =
      std::from_chars(cell.data() + (cell.starts_with('+') ? 1 : 0), cell.data() + cell.size(), value);
  return error == std::errc() && end == cell.data() + cell.size() ? std::optional(value) : std::nullopt;
}

std::size_t count_numbers(const Cells& cells) {
  return std::ranges::count_if(cells, [](const std::string& cell) { return number_in(cell).has_value(); });
}

struct Layout {
  char separator = ',';
  std::size_t width = 1;
};

/// The first separator that gives rows of numbers, and the commonest width of those.
Layout find_layout(std::string_view text) {
  Layout with_text;  // the best guess if every row has text, so that the error can point at it
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    std::map<std::size_t, std::size_t> rows_of_width;
    Rows rows(text, separator);
    for (std::size_t i = 0; i < sampled_rows && rows.next(); ++i) {
      const std::size_t numbers = count_numbers(rows.cells);
      if (numbers == rows.cells.size() && (numbers > 1 || separator == ' ')) ++rows_of_width[numbers];
      if (numbers > 0 && with_text.width == 1) with_text = {separator, rows.cells.size()};
    }
    if (rows_of_width.empty()) continue;
    const auto commonest = std::ranges::max_element(
        rows_of_width, {}, [](const auto& entry) { return std::pair(entry.second, entry.first); });
    return {commonest->first == 1 ? '\t' : separator, commonest->first};
  }
  return with_text;
}

class TableReader {
 public:
  explicit TableReader(std::string_view text) : layout_(find_layout(text)), rows_(text, layout_.separator) {}

  Table read() {
    while (rows_.next()) {
      // A spreadsheet's errors, such as #DIV/0!, start like a comment.
      const bool is_comment =
          rows_.cells[0].starts_with('#') && (rows_.cells[0].starts_with("# ") || is_heading());
      if (values_.empty() && (is_comment || is_heading())) {
        take_heading();
      } else if (!is_comment) {
        take_numbers();
      }
    }
    if (values_.empty()) fail<FileError>("the file has no row of numbers");
    return {names_, Tensor::from(values_, {values_.size() / layout_.width, layout_.width})};
  }

 private:
  /// A row that is half numbers is data with a bad cell, and must not be dropped as a title.
  bool is_heading() const {
    return 2 * count_numbers(rows_.cells) < layout_.width || (rows_.cells.size() == 1 && layout_.width > 1);
  }

  /// The last row above the numbers that has a cell for each column names them.
  void take_heading() {
    Cells cells = rows_.cells;
    if (cells[0].starts_with('#')) cells[0].erase(0, cells[0].find_first_not_of("# "));
    if (cells.size() > layout_.width && cells[0].empty()) cells.erase(cells.begin());
    if (cells.size() == layout_.width) names_ = cells;
    const bool is_wider = cells.size() > layout_.width && !rows_.cells[0].starts_with('#');
    unmatched_header_ = is_wider && names_.empty() ? cells.size() : 0;
  }

  void take_numbers() {
    if (unmatched_header_ > 0)
      fail<FileError>("line {} has {} values, but the header names {} columns", rows_.line,
                      rows_.cells.size(), unmatched_header_);
    if (rows_.cells.size() != layout_.width)
      fail<FileError>("line {} has {} values, but the other rows have {}", rows_.line, rows_.cells.size(),
                      layout_.width);
    for (std::size_t column = 0; column < layout_.width; ++column) {
      const std::string& cell = rows_.cells[column];
      const auto reject = [&](std::string_view why) {
        fail<FileError>("line {}, column {}: '{}' {}", rows_.line,
                        names_.empty() ? fmt::to_string(column + 1) : names_[column], cell.substr(0, 40),
                        why);
      };
      const std::optional<double> value = number_in(cell);
      if (!value) reject(cell.empty() ? "is empty; write nan for a missing value" : "is not a number");
      if (const std::size_t mark = cell.find_first_of(".,"); mark != std::string::npos) {
        if (decimal_mark_ != 0 && decimal_mark_ != cell[mark])
          reject("has another decimal mark than the cells before; remove any thousands separators");
        decimal_mark_ = cell[mark];
      }
      values_.push_back(*value);
    }
  }

  Layout layout_;
  Rows rows_;
  Cells names_;
  std::size_t unmatched_header_ = 0;  // its width, as when the last column is empty
  std::vector<double> values_;
  char decimal_mark_ = 0;
};

}  // namespace

Table load_csv(const std::filesystem::path& path) {
  return about_file(path, [&] {
    const SharedBytes file = map_file(path);
    if (file.bytes.starts_with("\xff\xfe") || file.bytes.starts_with("\xfe\xff"))
      return TableReader(from_utf16(file.bytes)).read();
    if (file.bytes.find('\0') != std::string_view::npos)
      fail<FileError>("this is not text in UTF-8, nor in UTF-16 with a byte-order mark");
    return TableReader(file.bytes.substr(file.bytes.starts_with("\xef\xbb\xbf") ? 3 : 0)).read();
  });
}

}  // namespace engine
