#include "data/sample_maker.h"

#include <algorithm>
#include <span>

#include <utility>
#include "core/error.h"
#include "io/digest.h"
#include "settings/shared.h"
#include "text/jinja/json.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

using jinja::Value;

constexpr std::string_view kClippedRemark = "were clipped at --max-length";

int64_t supervised_tokens_of(const RowResult& row) {
  int64_t tokens = 0;
  for (const Sample& sample : row.samples) tokens += std::ranges::count(sample.loss_mask, 1);
  return tokens;
}

// This hash is FNV-1a. Unlike std::hash, it is the same on every platform, as the held-out split must be.
uint64_t hash_text(std::string_view text, uint64_t hash = 0xCBF29CE484222325U) {
  constexpr uint64_t kPrime = 0x100000001B3U;
  for (const unsigned char byte : text) hash = (hash ^ byte) * kPrime;
  return (hash ^ text.size()) * kPrime;
}

// Returns a hash that depends neither on the row's schema nor on which turns are excluded from training.
uint64_t hash_conversation(const Conversation& conversation) {
  uint64_t hash = hash_text(to_json(conversation.tools));
  for (const Message& message : conversation.messages) {
    hash = hash_text(message.content, hash_text(message.reasoning, hash_text(name_of(message.role), hash)));
    for (const ToolCall& call : message.tool_calls) hash = hash_text(call.name + to_json(call.arguments), hash);
  }
  return hash;
}

bool is_empty(const Message& answer) {
  return trim(answer.content).empty() && answer.tool_calls.empty() && !(answer.cut && !answer.reasoning.empty());
}

// Clients drop the reasoning of earlier answers, and agents change their system prompt and tools as they go. So these
// hashes leave all three out.
std::vector<uint64_t> keys_of_answers(const std::vector<Message>& messages) {
  std::vector<uint64_t> keys;
  Digest so_far;
  for (const Message& message : messages) {
    if (message.role == Role::kSystem) continue;
    so_far.add(name_of(message.role)).add(trim(message.content));
    for (const ToolCall& call : message.tool_calls)
      so_far.add(call.name).add(to_json(call.arguments, {.sort_keys = true}));
    if (message.role == Role::kAssistant) keys.push_back(so_far.value());
  }
  return keys;
}

std::vector<size_t> turns_to_train(const Conversation& conversation) {
  const std::vector<Message>& messages = conversation.messages;
  if (messages.empty()) throw SkipRow("empty_conversation", "it has no messages");
  const auto first_question = std::ranges::find(messages, Role::kUser, &Message::role);
  if (first_question == messages.end()) throw SkipRow("no_user_turn", "no message is the user's");
  std::vector<size_t> turns;
  bool any_answer = false;
  bool any_wanted = false;
  for (auto message = first_question; message != messages.end(); ++message) {
    if (message->role != Role::kAssistant) continue;
    any_answer = true;
    any_wanted = any_wanted || message->train;
    if (message->train && !is_empty(*message)) turns.push_back(message - messages.begin());
  }
  if (!any_wanted && !conversation.why_no_answer.empty())
    throw SkipRow("no_assistant_turn", conversation.why_no_answer);
  if (!any_answer) throw SkipRow("no_assistant_turn", "no answer follows a user's message");
  if (!any_wanted) throw SkipRow("no_assistant_turn", "every answer is switched off or part of the prompt");
  if (turns.empty()) throw SkipRow("empty_answer", "the answer has neither text nor a tool call");
  return turns;
}

}  // namespace

SampleMaker::SampleMaker(const DatasetOptions& options, const Tokenizer& tokenizer, const ChatTemplate& chat_template)
    : max_length_(options.max_length),
      vocabulary_size_(options.vocabulary_size),
      drop_cut_(options.drop_cut),
      row_options_(RowOptions::of(options)),
      tokenizer_(tokenizer),
      encoder_(tokenizer),
      format_(chat_template) {
  DS_CHECK(options.max_length > 0 && options.vocabulary_size > 0);
  row_options_.rules_version = options.rules_version;
}

RowResult SampleMaker::make(const Value& row) {
  RowResult result;
  std::visit([&](const auto& content) { add_samples(content, result); }, read_row(row, row_options_, result.remarks));
  clip(result.samples, result.remarks);
  for (const Sample& sample : result.samples) check_vocabulary(sample.tokens, tokenizer_, vocabulary_size_);
  return result;
}

RowResult SampleMaker::account_for(const Row& row) {
  const auto make_within = [&](size_t length) {
    RowResult result;
    const size_t limit = std::exchange(max_length_, length);
    if (const auto skip = catch_skip([&] { result = make(row.parse()); }))
      result = {.skip = skip->cause, .detail = skip->what()};
    max_length_ = limit;
    return result;
  };
  RowResult result = make_within(max_length_);
  const bool is_clipped =
      result.skip == "prompt_fills_max_length" || std::ranges::count(result.remarks, kClippedRemark) > 0;
  if (!is_clipped || max_length_ == kLongestSample) return result;
  const RowResult whole = make_within(kLongestSample);
  result.clipped_tokens = std::max<int64_t>(0, supervised_tokens_of(whole) - supervised_tokens_of(result));
  for (const Sample& sample : whole.samples)
    result.needed_length = std::max(result.needed_length, std::ssize(sample.tokens));
  return result;
}

void SampleMaker::add_samples(const Conversation& conversation, RowResult& result) {
  std::vector<Sample>& samples = result.samples;
  Remarks& remarks = result.remarks;
  std::vector<size_t> turns = turns_to_train(conversation);
  if (drop_cut_ && std::erase_if(turns, [&](size_t index) { return conversation.messages[index].cut; }) > 0) {
    if (turns.empty())
      throw SkipRow("answer_was_cut", "its answer was cut at the token limit, and --drop-cut is given");
    remarks.emplace_back("have an answer that was cut at the token limit, and left out");
  }
  result.answers = std::ssize(turns);
  result.answers_with_reasoning =
      std::ranges::count_if(turns, [&](size_t index) { return !conversation.messages[index].reasoning.empty(); });
  const jinja::List messages = format_.template_messages(conversation);
  Progress progress;
  size_t first_to_try = 0;
  for (const size_t index : turns) {
    if (index < first_to_try) continue;
    Turn turn = format_.render_turn(conversation, messages, index, remarks);
    // Earlier rules skipped such a row, and a run that began under them must find the same samples.
    if (turn.drops_earlier_reasoning && row_options_.rules_version < 4)
      throw SkipRow("template_mismatch", "the template drops the reasoning before a tool call");
    if (add_turn(std::move(turn), samples, progress)) continue;
    remarks.emplace_back(kClippedRemark);
    // A prompt can shrink only at a user's message, where templates drop earlier reasoning.
    if (conversation.messages[index - 1].role == Role::kUser) break;
    first_to_try = index;
    while (first_to_try < messages.size() && conversation.messages[first_to_try].role != Role::kUser) ++first_to_try;
  }
  const uint64_t hash = hash_conversation(conversation);
  for (Sample& sample : samples) sample.conversation = hash;
  result.is_request = conversation.has_reply_apart;
  result.answer_keys = keys_of_answers(conversation.messages);
}

// Adds a turn to the samples. Returns false if the prompt leaves no room for the answer.
bool SampleMaker::add_turn(Turn turn, std::vector<Sample>& samples, Progress& progress) {
  // The turn extends the newest sample only if its prompt, tokenised in one piece as a server would tokenise it, starts
  // with that sample's tokens.
  bool continues = !samples.empty() && turn.prompt.starts_with(progress.text);
  std::vector<int32_t> context;
  if (continues) {
    // The token before the last turn tells the encoder what that turn follows.
    const size_t lead = std::min<size_t>(progress.turn_token, 1);
    const auto known = std::span(samples.back().tokens).subspan(progress.turn_token - lead);
    context.assign(known.begin(), known.begin() + static_cast<ptrdiff_t>(lead));
    encoder_.append(std::string_view(turn.prompt).substr(progress.turn_byte), context);
    continues = context.size() > known.size() && std::ranges::equal(known, std::span(context).first(known.size()));
    context.erase(context.begin(), continues ? context.begin() + std::ssize(known) : context.end());
  }
  if (!continues) encoder_.append(turn.prompt, context);
  const size_t kept_tokens = continues ? samples.back().tokens.size() : 0;
  if (kept_tokens + context.size() >= max_length_) return false;

  Sample& sample = continues ? samples.back() : samples.emplace_back();
  sample.tokens.insert(sample.tokens.end(), context.begin(), context.end());
  sample.loss_mask.resize(sample.tokens.size(), 0);
  append(turn.answer, true, sample);
  progress.turn_byte = continues ? progress.text.size() : 0;
  progress.turn_token = kept_tokens;
  progress.text = std::move(turn.prompt) + turn.answer;
  return true;
}

void SampleMaker::append(std::string_view text, bool loss_mask, Sample& sample) {
  encoder_.append(text, sample.tokens);
  sample.loss_mask.resize(sample.tokens.size(), loss_mask ? 1 : 0);
}

void SampleMaker::add_samples(const RenderedText& rendered, RowResult& result) {
  Sample sample = {.conversation = hash_text(rendered.text)};
  for (const Turn& turn : format_.split_rendered(rendered.text, result.remarks)) {
    append(turn.prompt, false, sample);
    append(turn.answer, true, sample);
  }
  if (std::ranges::count(sample.loss_mask, 1) == 0) throw SkipRow("empty_answer", "`text` ends where an answer starts");
  result.samples.push_back(std::move(sample));
}

void SampleMaker::add_samples(const TokenIds& tokens, RowResult& result) const {
  const std::vector<int64_t>& ids = tokens.ids;
  Sample sample = {.conversation =
                       hash_text({reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(int64_t)})};
  for (const int64_t id : ids) {
    if (id < 0 || id >= vocabulary_size_) {
      throw SkipRow("token_id_out_of_range",
                    "id " + std::to_string(id) + " is outside the vocabulary of " + std::to_string(vocabulary_size_));
    }
    sample.tokens.push_back(static_cast<int32_t>(id));
  }
  sample.loss_mask = tokens.loss_mask;
  if (std::ranges::count(sample.loss_mask, 1) == 0) throw SkipRow("empty_answer", "the mask supervises no token");
  result.samples.push_back(std::move(sample));
}

void SampleMaker::clip(std::vector<Sample>& samples, Remarks& remarks) const {
  for (Sample& sample : samples) {
    if (sample.tokens.size() <= max_length_) continue;
    sample.tokens.resize(max_length_);
    sample.loss_mask.resize(max_length_);
    remarks.emplace_back(kClippedRemark);
  }
  std::erase_if(samples, [](const Sample& sample) { return std::ranges::count(sample.loss_mask, 1) == 0; });
  if (samples.empty()) {
    throw SkipRow("prompt_fills_max_length",
                  "no answer starts within " + std::to_string(max_length_) + " tokens; raise --max-length");
  }
}

void check_vocabulary(std::span<const int32_t> tokens, const Tokenizer& tokenizer, int64_t vocabulary_size) {
  const int32_t highest = std::ranges::max(tokens);
  if (highest < vocabulary_size) return;
  throw UserError("tokenizer.json",
                  excerpt(tokenizer.decode({&highest, 1})) + " has id " + std::to_string(highest) +
                      ", but the target's embedding has only " + std::to_string(vocabulary_size) + " rows",
                  "use the tokenizer files that were saved with these weights");
}

}  // namespace draftsmith
