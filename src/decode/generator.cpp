#include "decode/generator.h"

#include <algorithm>

#include "core/stopwatch.h"

namespace draftsmith {

// Every running conversation may want its last prompt kept, and a few system prompts come on top.
Generator::Generator(Device& device, Target& target, Proposer* proposer, Settings settings)
    : settings_(std::move(settings)),
      passes_(device, target, proposer, settings_.sampling,
              {settings_.batch, settings_.length, settings_.max_pages, settings_.draft_tokens,
               settings_.prefix_cache ? settings_.batch + 4 : 0, settings_.usual_length,
               settings_.adapts_draft_tokens ? kMaxRowsWorthVerifying : INT32_MAX},
              settings_.samples_drafts),
      pool_(passes_.cache().size) {
  if (settings_.adapts_draft_tokens && proposer != nullptr) draft_length_.emplace(passes_.max_draft_tokens(1));
}

int32_t Generator::max_draft_tokens(size_t sequences) const {
  return std::min(draft_tokens_, passes_.max_draft_tokens(std::max<int64_t>(1, static_cast<int64_t>(sequences))));
}

void Generator::submit(Request request) {
  const int64_t length = std::ssize(request.prompt);
  DS_CHECK(length > 0 && length < settings_.length && request.max_tokens > 0);
  Entry& entry = waiting_.emplace_back(Entry{.sequence = {.tokens = std::move(request.prompt), .key = request.key},
                                             .prompt_length = length,
                                             .max_length = std::min(settings_.length, length + request.max_tokens),
                                             .answer = {.id = request.id},
                                             .is_continued = request.is_continued});
  if (settings_.prefix_cache) entry.page_hashes = pool_.note_prompt(entry.sequence.tokens);
  if (!settings_.sampling.penalties.any()) return;
  for (const int32_t token : entry.sequence.tokens) entry.sequence.counts.add(token, false);
}

size_t Generator::admit() {
  // A prefill of a few short prompts wastes most of its tiles, so prompts wait until there is room for several.
  if (!is_admitting_ && batch() - running() < batch() / 16) return 0;
  size_t count = 0;
  for (int64_t rows = 0; !waiting_.empty() && running() < batch(); ++count) {
    Entry& next = waiting_.front();
    rows += std::ssize(next.sequence.tokens) - pool_.cached_tokens(next.page_hashes);
    if (rows > passes_.max_prefill_rows()) break;
    // One free page is kept for each running sequence to grow into.
    std::optional<PrefillPlan> plan =
        pool_.admit(next.sequence.cached, next.page_hashes, next.is_continued, pages_for(next), running());
    if (!plan) break;
    next.sequence.prefill = std::move(*plan);
    running_.push_back(std::move(next));
    waiting_.pop_front();
  }
  pool_.finish_admitting();
  return count;
}

void Generator::preempt_until_all_fit() {
  for (size_t i = 0; i < running_.size();) {
    if (pool_.grow(running_[i].sequence.cached, pages_for(running_[i]))) {
      ++i;
      continue;
    }
    pool_.release(running_.back().sequence.cached);
    waiting_.push_front(std::move(running_.back()));
    running_.pop_back();
    ++preemptions_;
  }
}

std::vector<const Sequence*> Generator::sequences_of(std::span<const Entry> entries) {
  std::vector<const Sequence*> sequences;
  for (const Entry& entry : entries) sequences.push_back(&entry.sequence);
  return sequences;
}

void Generator::append(Entry& entry, int32_t token) {
  if (token == ops::Sample::kNotFinite) {
    throw UserError("the target", "its logits are not finite",
                    "check that the weights and config.json come from one model, and try --precision bf16");
  }
  std::vector<int32_t>& tokens = entry.sequence.tokens;
  entry.sequence.cached.sequence_slot.length = static_cast<int32_t>(tokens.size());
  tokens.push_back(token);
  if (settings_.sampling.penalties.any()) entry.sequence.counts.add(token, true);
  const bool stopped = settings_.stops(std::span(tokens).subspan(entry.prompt_length));
  entry.answer.cut = !stopped && std::ssize(tokens) == entry.max_length;
  entry.ended = stopped || entry.answer.cut;
}

void Generator::prefill(size_t count) {
  const Stopwatch watch;
  const std::span admitted = std::span(running_).last(count);
  const std::span decoding = std::span(running_).first(settings_.decodes_in_prefills ? running_.size() - count : 0);
  const int32_t limit = max_draft_tokens(decoding.size());
  const auto [next, step] = passes_.prefill_and_decode(sequences_of(admitted), sequences_of(decoding),
                                                       draft_length_ ? draft_length_->best(limit) : limit);
  if (!decoding.empty()) commit(decoding, step);
  for (size_t i = 0; Entry& entry : admitted) {
    append(entry, next[i++]);
    ops::SequenceSlot& sequence_slot = entry.sequence.cached.sequence_slot;
    sequence_slot.state_length = sequence_slot.length;
    prefill_work_.tokens += sequence_slot.length - entry.sequence.prefill.start.position;
  }
  prefill_work_.seconds += watch.seconds();
}

std::vector<double> Generator::time_steps(int64_t warm_up_steps, int64_t steps) {
  std::vector<double> seconds;
  for (int64_t step = -warm_up_steps; step < steps; ++step) {
    const Stopwatch watch;
    advance();
    if (step >= 0) seconds.push_back(watch.seconds());
  }
  return seconds;
}

void Generator::decode_step() {
  const Stopwatch watch;
  const int32_t limit = max_draft_tokens(running_.size());
  commit(running_,
         passes_.decode_step(sequences_of(running_), draft_length_ ? draft_length_->choose(running(), limit) : limit));
  if (draft_length_) draft_length_->record_time(watch.seconds());
  decode_work_.seconds += watch.seconds();
}

void Generator::commit(std::span<Entry> entries, const DecodingPasses::Step& step) {
  const auto& [given, next] = step;
  const size_t rows = given.size() / entries.size();
  for (size_t first = 0; Entry& entry : entries) {
    ops::SequenceSlot& sequence_slot = entry.sequence.cached.sequence_slot;
    if (sequence_slot.stores_state()) sequence_slot.state_length = sequence_slot.length;
    VerifyPass pass{.context = sequence_slot.length};
    do {
      const size_t row = first + pass.committed++;
      append(entry, next[row]);
      if (row + 1 < first + rows && given[row + 1] == next[row]) ++pass.accepted;
    } while (!entry.ended && pass.accepted == pass.committed);
    if (rows > 1) entry.answer.passes.push_back(pass);
    if (draft_length_ && !entry.ended) draft_length_->record_pass(static_cast<int32_t>(rows) - 1, pass.accepted);
    accepted_draft_tokens_ += pass.committed - 1;
    decode_work_.tokens += pass.committed;
    first += rows;
  }
}

std::vector<Answer> Generator::advance() {
  DS_CHECK(!idle());
  preempt_until_all_fit();
  const size_t count = admit();
  is_admitting_ = count > 0;
  if (is_admitting_) {
    prefill(count);
  } else {
    decode_step();
  }
  std::vector<Answer> answers;
  for (Entry& entry : running_) {
    if (!entry.ended) continue;
    pool_.release(entry.sequence.cached);
    entry.answer.tokens.assign(entry.sequence.tokens.begin() + entry.prompt_length, entry.sequence.tokens.end());
    answers.push_back(std::move(entry.answer));
  }
  std::erase_if(running_, [](const Entry& entry) { return entry.ended; });
  return answers;
}

}  // namespace draftsmith
