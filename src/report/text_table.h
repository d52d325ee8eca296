#pragma once

#include <string>
#include <vector>

namespace draftsmith {

// Holds a table of plain text, whose first column names the rows.
struct TextTable {
  std::vector<std::string> header;
  std::vector<std::vector<std::string>> rows;

  // Sets a cell of the first row of this name that lacks it. A new row goes at the end, with dashes in its other cells.
  void set(const std::string& row, size_t column, std::string text);
  // The result has no final newline.
  std::string to_text() const;
};

}  // namespace draftsmith
