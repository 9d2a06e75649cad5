#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace engine::detail {

using Cells = std::vector<std::string>;

/// Cuts CSV text into rows of cells, without the quotes and blanks around them.
class CsvRows {
 public:
  /// A space as the separator stands for any run of blanks.
  CsvRows(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  /// Moves to the next row that is neither empty nor a comment. Empty cells at its end are dropped.
  bool next();

  Cells cells;
  std::int64_t line = 0;        // on which the row starts
  std::int64_t empty_line = 0;  // the last one between it and the row before, or 0
  std::string_view comment;     // the last one so far, after its "# "

 private:
  bool skip(char wanted);
  bool skip_comment();
  void skip_line_end();
  void read_quoted(std::string& cell);
  bool read_cell(std::string& cell);

  std::string_view rest_;
  char separator_;
  std::int64_t next_line_ = 1;
};

}  // namespace engine::detail
