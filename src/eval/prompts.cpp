#include "eval/prompts.h"

#include <algorithm>
#include <format>
#include <map>

#include "core/random.h"
#include "data/column_map.h"
#include "data/data_files.h"
#include "data/rows.h"
#include "data/sample_maker.h"
#include "text/jinja/json.h"

namespace draftsmith {
namespace {

constexpr const char* kNoGroup = "(none)";

class PromptReader {
 public:
  PromptReader(const EvalSettings& settings, const ChatModel* model)
      : settings_(settings), options_(RowOptions::of(settings)), model_(model) {
    if (model == nullptr) return;
    encoder_.emplace(model->tokenizer());
    maker_.emplace(DatasetOptions{.max_length = settings.length_limit(), .vocabulary_size = model->config().vocabulary},
                   model->tokenizer(), model->chat_template());
  }

  // Throws SkipRow.
  Prompt read(const jinja::Value& row) {
    Prompt prompt{.group = group_of(row), .row = row};
    if (const jinja::Value mapped = options_.columns.apply(row); !schema_of(mapped).is_conversation) {
      if (!maker_) throw SkipRow("needs_target", "rendered text and token ids need --target");
      prompt.tokens = prompt_of(maker_->make(mapped).samples.back());
      return prompt;
    }
    Remarks unused;
    Conversation& conversation = prompt.conversation.emplace(read_conversation(row, options_, unused));
    std::vector<Message>& messages = conversation.messages;
    while (!messages.empty() && messages.back().role != Role::kUser) messages.pop_back();
    if (messages.empty()) throw SkipRow("no_user_turn", "no message is the user's");
    if (encoder_) {
      prompt.tokens =
          model_->encode_prompt(model_->format().render_prompt(conversation), *encoder_, settings_.length_limit());
    }
    return prompt;
  }

  // Throws SkipRow.
  Prompt with_recorded_answer(Prompt prompt) {
    const Sample sample = maker_.value().make(options_.columns.apply(prompt.row)).samples.back();
    prompt.tokens = prompt_of(sample);
    for (size_t at = prompt.tokens.size(); at < sample.tokens.size() && sample.loss_mask[at] != 0; ++at)
      prompt.answer.push_back(sample.tokens[at]);
    prompt.is_answer_cut = std::ssize(prompt.answer) > settings_.max_new_tokens;
    if (prompt.is_answer_cut) prompt.answer.resize(settings_.max_new_tokens);
    if (prompt.answer.size() < 2) throw SkipRow("no_answer", "its answer has fewer than two tokens");
    return prompt;
  }

 private:
  std::string group_of(const jinja::Value& row) const {
    if (settings_.by.empty()) return "";
    const jinja::Value value = column_at(row, settings_.by);
    if (value.is_missing()) return kNoGroup;
    return value.is_string() ? value.text() : to_json(value);
  }

  const EvalSettings& settings_;
  RowOptions options_;
  const ChatModel* model_;
  std::optional<Encoder> encoder_;
  std::optional<SampleMaker> maker_;
};

// Keeps the usable rows with the smallest ranks. Random ranks give a uniform sample in one pass, for which only a few
// rows have to be parsed.
class ChosenPrompts {
 public:
  explicit ChosenPrompts(int64_t count) : count_(count) {}

  bool would_keep(uint64_t rank) const { return std::ssize(by_rank_) < count_ || rank < by_rank_.rbegin()->first; }
  void keep(uint64_t rank, int64_t row, Prompt prompt) {
    by_rank_.emplace(rank, std::pair(row, std::move(prompt)));
    if (std::ssize(by_rank_) > count_) by_rank_.erase(std::prev(by_rank_.end()));
  }
  std::vector<Prompt> in_order_of_rows() const {
    std::map<int64_t, const Prompt*> by_row;
    for (const auto& [rank, entry] : by_rank_) by_row.emplace(entry.first, &entry.second);
    std::vector<Prompt> prompts;
    prompts.reserve(by_row.size());
    for (const auto& [row, prompt] : by_row) prompts.push_back(*prompt);
    return prompts;
  }

 private:
  int64_t count_;
  std::map<uint64_t, std::pair<int64_t, Prompt>> by_rank_;
};

}  // namespace

std::vector<int32_t> prompt_of(const SampleView& sample) {
  const auto& loss_mask = sample.loss_mask;
  const auto in_prompt = std::find(std::find(loss_mask.rbegin(), loss_mask.rend(), 1), loss_mask.rend(), 0);
  return {sample.tokens.begin(), sample.tokens.begin() + std::max<int64_t>(1, loss_mask.rend() - in_prompt)};
}

std::vector<Prompt> with_recorded_answers(std::span<const Prompt> prompts, const EvalSettings& settings,
                                          const ChatModel& model, Log& log) {
  if (settings.max_new_tokens < 2) throw UserError("--max-new-tokens", "leaves no token to draft", "pass at least 2");
  PromptReader reader(settings, &model);
  std::vector<Prompt> answered;
  std::string last_fault;
  for (const Prompt& prompt : prompts) {
    try {
      answered.push_back(reader.with_recorded_answer(prompt));
    } catch (const SkipRow& skip) {
      last_fault = skip.what();
    }
  }
  if (answered.empty()) {
    throw UserError("--data", std::format("no row has an answer to measure on ({})", last_fault),
                    "write the target's own answers with `draftsmith regenerate --endpoint URL`, and pass those");
  }
  if (answered.size() < prompts.size()) {
    log.warn(std::format("{} of {} left out, for lack of an answer ({})", prompts.size() - answered.size(),
                         counted(std::ssize(prompts), "row"), last_fault));
  }
  return answered;
}

std::vector<Prompt> read_prompts(const EvalSettings& settings, const ChatModel* model, const HubSettings& hub,
                                 Log& log) {
  std::vector<std::filesystem::path> files;
  std::vector<std::string> source_of_file;
  for (const std::filesystem::path& source : settings.data) {
    std::ranges::move(list_data_files({source}, settings.report, hub, log), std::back_inserter(files));
    source_of_file.resize(files.size(), source.string());
  }
  PromptReader reader(settings, model);
  ChosenPrompts chosen(settings.sample.value_or(INT64_MAX));
  Skips skips(log);
  Rows rows(files);
  while (const std::optional<Row> row = rows.next()) {
    if (!settings.sample && row->number > settings.limit.value_or(INT64_MAX)) {
      log.info(std::format(
          "data: using only the first {}, and more follow; raise --limit to use those too, or pass --sample N "
          "for rows from all over",
          row->number == 2 ? "row" : counted(row->number - 1, "row")));
      break;
    }
    const uint64_t rank = random_key(settings.machine.seed, RandomStream::kPrompts, row->number);
    if (!chosen.would_keep(rank)) continue;
    skips.unless_skipped(row->place, [&] {
      Prompt prompt = reader.read(row->parse());
      prompt.source = source_of_file.at(row->file);
      chosen.keep(rank, row->number, std::move(prompt));
    });
  }
  std::vector<Prompt> prompts = chosen.in_order_of_rows();
  if (prompts.empty()) skips.refuse_empty(settings.data, "no prompt");
  if (settings.sample && std::ssize(prompts) < *settings.sample)
    log.info(
        std::format("data: --sample is {}, and all the {} usable rows are taken", *settings.sample, prompts.size()));
  if (skips.count() > 0) log.info(std::format("data: {}, {}", counted(std::ssize(prompts), "prompt"), skips.summary()));
  if (std::ranges::count(prompts, kNoGroup, &Prompt::group) == std::ssize(prompts)) {
    throw UserError(
        "--by", std::format("no row has the field '{}' ({} read)", settings.by, counted(std::ssize(prompts), "row")),
        "name a field of the rows, with dots for one inside an object, such as metadata.task");
  }
  return prompts;
}

}  // namespace draftsmith
