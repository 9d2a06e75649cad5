#include "io/csv/rows.hpp"

#include <algorithm>

namespace engine::detail {

bool CsvRows::next() {
  empty_line = 0;
  for (cells.clear(); cells.empty() && !rest_.empty(); skip_line_end()) {
    line = next_line_;
    if (skip_comment()) continue;
    while (read_cell(cells.emplace_back())) {
    }
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
    if (cells.empty()) empty_line = line;
  }
  return !cells.empty();
}

bool CsvRows::skip(char wanted) {
  if (!rest_.starts_with(wanted)) return false;
  rest_.remove_prefix(1);
  return true;
}

/// The space sets it apart from a spreadsheet's errors, such as #N/A.
bool CsvRows::skip_comment() {
  if (!rest_.starts_with('#')) return false;
  const std::string_view text = rest_.substr(0, rest_.find_first_of("\r\n"));
  if (text != "#" && !text.starts_with("# ")) return false;
  if (text != "#") comment = text.substr(2);
  rest_.remove_prefix(text.size());
  return true;
}

void CsvRows::skip_line_end() {
  if (rest_.starts_with("\r\r\n")) skip('\r');  // as Python's csv module may write on Windows
  skip('\r');
  skip('\n');
  ++next_line_;
}

/// A quote that is never closed stays in the cell.
void CsvRows::read_quoted(std::string& cell) {
  for (std::size_t end = 0; rest_.starts_with('"') && (end = rest_.find('"', 1)) != std::string_view::npos;) {
    cell += rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    if (rest_.starts_with('"')) cell += '"';
  }
  next_line_ += std::ranges::count(cell, '\n');
}

/// False at the end of the line.
bool CsvRows::read_cell(std::string& cell) {
  while (skip(' ') || (separator_ != '\t' && skip('\t'))) {
  }
  read_quoted(cell);
  const auto ends_cell = [&](char c) {
    return c == separator_ || c == '\r' || c == '\n' || (separator_ == ' ' && c == '\t');
  };
  const std::string_view plain(rest_.begin(), std::ranges::find_if(rest_, ends_cell));
  rest_.remove_prefix(plain.size());
  if (!cell.empty() && plain.find_first_not_of(" \t") != std::string_view::npos)
    cell += '"';  // "1"2 is not 12
  cell += plain;
  cell.erase(cell.find_last_not_of(" \t") + 1);
  cell.erase(0, cell.find_first_not_of(" \t"));
  return skip(separator_) || skip('\t');
}

}  // namespace engine::detail
