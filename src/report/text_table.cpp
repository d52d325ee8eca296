#include "report/text_table.h"

#include <algorithm>
#include <format>

#include "core/log.h"

namespace draftsmith {

void TextTable::set(const std::string& row, size_t column, std::string text) {
  constexpr const char* kUnset = "-";
  auto found =
      std::ranges::find_if(rows, [&](const auto& cells) { return cells[0] == row && cells[column] == kUnset; });
  if (found == rows.end()) found = rows.emplace(rows.end(), header.size(), kUnset);
  found->front() = row;
  found->at(column) = std::move(text);
}

std::string TextTable::to_text() const {
  std::vector<std::vector<std::string>> all{header};
  all.insert(all.end(), rows.begin(), rows.end());
  std::vector<size_t> widths(header.size());
  for (std::vector<std::string>& cells : all) {
    for (size_t column = 0; column < cells.size(); ++column) {
      // A cell may hold a user's text, which must not start a row of its own.
      std::ranges::replace(cells[column], '\n', ' ');
      widths[column] = std::max(widths[column], cells[column].size());
    }
  }
  std::vector<std::string> lines;
  for (const std::vector<std::string>& cells : all) {
    std::string& line = lines.emplace_back(std::format("{:<{}}", cells[0], widths[0]));
    for (size_t column = 1; column < cells.size(); ++column)
      line += std::format("  {:>{}}", cells[column], widths[column]);
  }
  return join(lines, "\n");
}

}  // namespace draftsmith
