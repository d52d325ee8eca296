#include "data/row_reader.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "core/error.h"

namespace draftsmith {
namespace {

constexpr size_t kChunkBytes = size_t{1} << 16U;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kSpace = " \t\r\n";

void refuse_other_formats(const std::filesystem::path& file, std::string_view start) {
  struct Format {
    std::string_view magic, name, remedy;
  };
  constexpr std::array<Format, 8> kFormats = {{
      {"PAR1", "a Parquet file", "convert it to JSON Lines, for example with `to_json` in the datasets package"},
      {"\x1F\x8B", "compressed with gzip", "unpack it with `gunzip`"},
      {"\x28\xB5\x2F\xFD", "compressed with zstd", "unpack it with `unzstd`"},
      {"PK\x03\x04", "a zip archive or a spreadsheet", "give the JSON Lines file itself"},
      {"\xFF\xFE", "UTF-16 text", "save it as UTF-8"},
      {"\xFE\xFF", "UTF-16 text", "save it as UTF-8"},
      {"ARROW1", "an Arrow file", "convert it to JSON Lines, for example with `to_json` in the datasets package"},
      {"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull` in its repository"},
  }};
  for (const auto& [magic, name, remedy] : kFormats) {
    if (start.starts_with(magic)) {
      throw UserError(file.string(), "is " + std::string(name) + "; expected JSON Lines or a JSON array in UTF-8",
                      remedy);
    }
  }
}

std::string_view after_any_of(std::string_view text, std::string_view bytes) {
  return text.substr(std::min(text.find_first_not_of(bytes), text.size()));
}

// True of an array of objects, and of an object with its brace on a line of its own.
bool rows_span_lines(std::string_view start) {
  start = after_any_of(after_any_of(start, kByteOrderMark), kSpace);
  if (start.starts_with('[')) return after_any_of(start.substr(1), kSpace).find_first_of("{[]") == 0;
  const std::string_view after_brace = start.starts_with('{') ? after_any_of(start.substr(1), " \t") : "";
  return after_brace.find_first_of("\r\n") == 0 && after_any_of(after_brace, kSpace).starts_with('"');
}

}  // namespace

RowReader::RowReader(std::filesystem::path file) : file_(std::move(file)), in_(file_, std::ios::binary) {
  fill();
  refuse_other_formats(file_, unread_);
  rows_span_lines_ = rows_span_lines(unread_);
}

// Whether anything is left to read.
bool RowReader::fill() {
  if (!unread_.empty() || in_.eof()) return !unread_.empty();
  buffer_.resize(kChunkBytes);
  if (!in_.read(buffer_.data(), kChunkBytes) && !in_.eof()) {
    throw UserError(file_.string(), "cannot read: " + std::generic_category().message(errno),
                    "give the path of a JSON Lines file that you may read");
  }
  unread_ = std::string_view(buffer_).substr(0, in_.gcount());
  return !unread_.empty();
}

bool RowReader::skip_to_row() {
  for (char previous = 0; fill(); unread_.remove_prefix(1)) {
    const char byte = unread_[0];
    if (byte == '\r' || (byte == '\n' && previous != '\r')) ++line_;
    previous = byte;
    // Files joined with `cat` have byte order marks in the middle.
    if (kSpace.find(byte) != std::string_view::npos || kByteOrderMark.find(byte) != std::string_view::npos) continue;
    if (!rows_span_lines_ || (byte != ',' && byte != (in_array_ ? ']' : '['))) return true;
    if (byte != ',') in_array_ = !in_array_;
  }
  return false;
}

void RowReader::move_to(RowText& row, size_t bytes) {
  row.too_long = row.too_long || row.json.size() + bytes > kMaxRowBytes;
  if (!row.too_long) row.json += unread_.substr(0, bytes);
  unread_.remove_prefix(bytes);
}

void RowReader::read_line(RowText& row) {
  do {
    move_to(row,
            std::ranges::find_if(unread_, [](char byte) { return byte == '\n' || byte == '\r'; }) - unread_.begin());
  } while (unread_.empty() && fill());
}

void RowReader::read_balanced(RowText& row) {
  int64_t depth = 0;
  bool in_string = false;
  bool escaped = false;
  bool done = false;
  while (!done && fill()) {
    size_t bytes = 0;
    for (; bytes < unread_.size() && !done; ++bytes) {
      const char byte = unread_[bytes];
      if (byte == '\n') ++line_;
      if (in_string) {
        // No valid string holds a line end. Stopping there keeps a lost quote from swallowing later rows.
        in_string = byte != '\n' && (escaped || byte != '"');
        escaped = in_string && !escaped && byte == '\\';
        continue;
      }
      const bool closes = byte == '}' || byte == ']';
      if (depth == 0 && (closes || byte == ',') && row.json.size() + bytes > 0) return move_to(row, bytes);
      in_string = byte == '"';
      depth += byte == '{' || byte == '[' ? 1 : closes ? -1 : 0;
      done = closes && depth <= 0;
    }
    move_to(row, bytes);
  }
  in_array_ = in_array_ && done;
}

std::optional<RowText> RowReader::next() {
  const bool found = skip_to_row();
  RowText row{.line = line_};
  // An array that never closes has lost rows, so it ends in an empty, broken one.
  if (!found && !in_array_) return std::nullopt;
  if (rows_span_lines_) {
    read_balanced(row);
  } else {
    read_line(row);
  }
  row.ends_file = !fill();
  return row;
}

}  // namespace draftsmith
