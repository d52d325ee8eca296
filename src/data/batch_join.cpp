#include <algorithm>

#include "data/batch_join.h"
#include "data/conversation_builder.h"
#include "io/digest.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

using jinja::Value;

// A file that is no batch is not read twice beyond this many rows.
constexpr int64_t kRowsToLookAt = 16;

struct BatchLine {
  bool has_id = false;
  bool is_input = false;
  bool is_output = false;
  uint64_t id = 0;
};

BatchLine look_at(const RowText& text) {
  if (text.too_long || !holds(text.json, "custom_id")) return {};
  const Value row = parsed_if_json(Value::string(text.json));
  if (!row["custom_id"].is_string()) return {};
  const bool has_request = !field(row, {"body", "params", "request", "messages", "prompt"}).is_missing();
  const bool has_result = !field(row, {"response", "result", "error"}).is_missing();
  return {true, has_request && !has_result, has_result && !has_request, Digest().add(row["custom_id"].text()).value()};
}

}  // namespace

BatchJoin::BatchJoin(std::span<const std::filesystem::path> files) : is_batch_file_(files.size()) {
  for (size_t file = 0; file < files.size(); ++file) {
    if (std::error_code unseen; std::filesystem::is_other(files[file], unseen)) continue;
    RowReader reader(files[file]);
    for (int64_t rows = 0; is_batch_file_[file] || rows < kRowsToLookAt; ++rows) {
      const std::optional<RowText> text = reader.next();
      if (!text) break;
      const BatchLine line = look_at(*text);
      if (line.has_id) is_batch_file_[file] = true;
      if (line.is_input) input_ids_.push_back(line.id);
      if (!line.is_output) continue;
      if (!output_text_) output_text_.emplace();
      const std::string_view json = trim(text->json);
      outputs_.push_back({line.id, output_text_->append(std::as_bytes(std::span(json))), std::ssize(json)});
    }
  }
  std::ranges::sort(input_ids_);
  std::ranges::sort(outputs_, {}, &Output::id);
}

BatchJoin::Line BatchJoin::join(int64_t file, RowText& row) const {
  if (!output_text_ || !is_batch_file_[file]) return Line::kRow;
  const BatchLine line = look_at(row);
  const size_t inputs = std::ranges::equal_range(input_ids_, line.id).size();
  const auto outputs = std::ranges::equal_range(outputs_, line.id, {}, &Output::id);
  if ((!line.is_input && !line.is_output) || inputs == 0 || outputs.empty()) return Line::kRow;
  if (line.is_output) return Line::kJoined;
  if (inputs > 1 || outputs.size() > 1) return Line::kAmbiguous;

  std::string output(outputs.front().bytes, ' ');
  output_text_->read(outputs.front().offset, std::as_writable_bytes(std::span(output)));
  // Both are objects with at least one field, so their braces give way to a comma.
  row.json.resize(row.json.rfind('}'));
  row.json += "," + output.substr(1);
  return Line::kRow;
}

}  // namespace draftsmith
