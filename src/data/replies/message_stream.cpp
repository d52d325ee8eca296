// Joins the events of a streamed response of Anthropic's Messages API.
#include <map>

#include "data/conversation_builder.h"
#include "data/replies/reply.h"
#include "data/turns/turns.h"

namespace draftsmith {
namespace {

using jinja::Value;

struct StreamedBlock {
  Value start;
  std::string text;  // for a tool call, the JSON of its input

  Value whole() const {
    if (is_text_among(start["type"], {"tool_use"}))
      return text.empty() ? start : with_fields(start, {{"input", Value::string(text)}});
    const std::string key = is_text_among(start["type"], {"thinking"}) ? "thinking" : "text";
    return is_text_among(start["type"], {"thinking", "text"})
               ? with_fields(start, {{key, Value::string(text_of(start[key], key) + text)}})
               : start;
  }
};

}  // namespace

std::optional<Value> join_message_events(const jinja::List& events) {
  Value message;
  std::map<int64_t, StreamedBlock> blocks;  // by index
  // A stream that ends without a reason was broken off.
  Value stop_reason = Value::string("abort");
  for (const Value& event : events) {
    const Value& delta = event["delta"];
    if (is_text_among(event["type"], {"message_start"})) message = event["message"];
    if (delta["stop_reason"].truthy()) stop_reason = delta["stop_reason"];
    if (!event["index"].is_integral()) continue;
    StreamedBlock& block = blocks[event["index"].as_int()];
    if (event["content_block"].is_dict()) block.start = event["content_block"];
    block.text += text_of(field(delta, {"text", "thinking", "partial_json"}), "delta");
  }
  if (!message.is_dict()) return {};
  jinja::List content;
  for (const auto& [index, block] : blocks) content.push_back(block.whole());
  return turn_of(
      "assistant",
      {{"model", message["model"]}, {"content", Value::list(std::move(content))}, {"stop_reason", stop_reason}});
}

}  // namespace draftsmith
