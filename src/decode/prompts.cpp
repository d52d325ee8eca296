#include "decode/prompts.h"

#include <algorithm>
#include <format>

#include "data/data_files.h"
#include "data/rows.h"
#include "data/sample_maker.h"

namespace draftsmith {

std::vector<int32_t> prompt_of(const SampleView& sample) {
  const auto& loss_mask = sample.loss_mask;
  const auto in_prompt = std::find(std::find(loss_mask.rbegin(), loss_mask.rend(), 1), loss_mask.rend(), 0);
  return {sample.tokens.begin(), sample.tokens.begin() + std::max<int64_t>(1, loss_mask.rend() - in_prompt)};
}

std::vector<std::vector<int32_t>> read_prompts(const DecodeSettings& settings, const ChatModel& model,
                                               const HubSettings& hub, Log& log) {
  const RowOptions options = RowOptions::of(settings);
  Encoder encoder(model.tokenizer());
  SampleMaker maker({.max_length = settings.length_limit(), .vocabulary_size = model.config().vocabulary},
                    model.tokenizer(), model.chat_template());
  const auto prompt_in = [&](const jinja::Value& row) {
    if (const jinja::Value mapped = options.columns.apply(row); !schema_of(mapped).is_conversation)
      return prompt_of(maker.make(mapped).samples.back());
    Remarks unused;
    Conversation conversation = read_conversation(row, options, unused);
    std::vector<Message>& messages = conversation.messages;
    while (!messages.empty() && messages.back().role != Role::kUser) messages.pop_back();
    if (messages.empty()) throw SkipRow("no_user_turn", "no message is the user's");
    return model.encode_prompt(model.format().render_prompt(conversation), encoder, settings.length_limit());
  };

  std::vector<std::vector<int32_t>> prompts;
  Skips skips(log);
  Rows rows(list_data_files(settings.data, {}, hub, log));
  while (const std::optional<Row> row = rows.next()) {
    if (row->number > settings.limit.value_or(INT64_MAX)) {
      log.info(std::format("data: only the first {} rows are used, and more follow; raise --limit to use those too",
                           row->number - 1));
      break;
    }
    skips.unless_skipped(row->place, [&] { prompts.push_back(prompt_in(row->parse())); });
  }
  if (prompts.empty()) skips.refuse_empty(settings.data, "no prompt");
  if (skips.count() > 0) log.info(std::format("data: {} prompts, {}", prompts.size(), skips.summary()));
  return prompts;
}

}  // namespace draftsmith
