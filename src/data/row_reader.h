#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>

namespace draftsmith {

constexpr size_t kMaxRowBytes = size_t{32} << 20U;

// One row's JSON, not yet parsed.
struct RowText {
  int64_t line = 0;
  std::string json;
  bool too_long = false;  // then `json` is only its start
  bool ends_file = false;
};

// Streams the rows of a JSON Lines file, a JSON array or a series of indented objects.
class RowReader {
 public:
  // A file that cannot be read, or is of another format, is a UserError.
  explicit RowReader(std::filesystem::path file);

  std::optional<RowText> next();

 private:
  bool fill();
  bool skip_to_row();
  void move_to(RowText& row, size_t bytes);
  void read_line(RowText& row);
  void read_balanced(RowText& row);

  std::filesystem::path file_;
  std::ifstream in_;
  std::string buffer_;
  std::string_view unread_;
  int64_t line_ = 1;
  bool rows_span_lines_ = false;
  bool in_array_ = false;
};

}  // namespace draftsmith
