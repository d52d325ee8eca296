#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "decode/draft_length.h"
#include "decode/passes.h"

namespace draftsmith {

struct Request {
  int64_t id = 0;
  std::vector<int32_t> prompt;
  int64_t max_tokens = 0;
  uint64_t key = 0;           // the random key for sampling
  bool is_continued = false;  // whether a later prompt will start with this one
};

struct VerifyPass {
  int32_t context = 0;    // the number of tokens before the anchor
  int32_t accepted = 0;   // the number of draft tokens that were accepted
  int32_t committed = 0;  // the accepted tokens plus the target's next token, unless the answer ended first
};

struct Answer {
  int64_t id = 0;
  std::vector<int32_t> tokens;  // includes the stop token or end marker
  bool cut = false;
  // This is empty without a drafter. The first token comes from the prefill, so no verify pass counts it.
  std::vector<VerifyPass> passes;
};

// Answers requests with continuous batching, as in Orca (Yu et al., 2022, OSDI), and with speculative decoding
// (Leviathan et al., 2022, arXiv:2211.17192) if it has a proposer. A sampled token depends only on the logits, the
// request's key and the position. A greedy draft token is accepted only if it equals the sampled token, so it changes
// the speed and never the text. Sampled drafts change the text, and keep its distribution.
class Generator {
 public:
  // Beyond this many rows a step is bound by arithmetic, so that rejected tokens cost more than accepted ones save.
  static constexpr int64_t kMaxRowsWorthVerifying = 2048;

  struct Settings {
    int64_t batch = 1;   // an upper limit, lowered if memory is short
    int64_t length = 0;  // the most tokens in a prompt plus its answer
    ops::Sampling sampling;
    // Returns whether the answer so far is complete.
    std::function<bool(std::span<const int32_t>)> stops = [](std::span<const int32_t>) { return false; };
    int64_t max_pages = INT64_MAX;
    int32_t draft_tokens = INT32_MAX;  // an upper limit, lowered to the proposer's own
    bool prefix_cache = false;
    // Lets the running sequences take a step in every prefill. Its time then counts as the prefill's.
    bool decodes_in_prefills = false;
    int64_t usual_length = DecodingPasses::kUsualLength;
    bool samples_drafts = false;
    // Lets each step draft as many tokens as is fastest at its load, which may be none.
    bool adapts_draft_tokens = false;
  };
  struct Work {
    int64_t tokens = 0;
    double seconds = 0;

    double tokens_per_second() const { return static_cast<double>(tokens) / seconds; }
  };

  // Allocates the KV cache and the arena from the device's free memory. `proposer` may be null.
  Generator(Device& device, Target& target, Proposer* proposer, Settings settings);

  // Queues a request. Its prompt must be shorter than Settings::length.
  void submit(Request request);
  // Lowers the number of draft tokens in later steps, or raises it again up to that of the settings.
  void limit_draft_tokens(int32_t count) { draft_tokens_ = count; }
  bool wants_requests() const { return std::ssize(waiting_) < batch(); }
  bool idle() const { return waiting_.empty() && running_.empty(); }
  // Runs a prefill of waiting prompts, or else one decode step of all running sequences. Returns the finished answers.
  std::vector<Answer> advance();

  // Returns the seconds that each of `steps` calls of advance() takes, after `warm_up_steps` that are not timed.
  std::vector<double> time_steps(int64_t warm_up_steps, int64_t steps);

  int64_t batch() const { return passes_.batch(); }
  int64_t running() const { return std::ssize(running_); }
  // Returns how many times a sequence was preempted: its pages were freed, and it had to be prefilled again later.
  int64_t preemptions() const { return preemptions_; }
  int64_t accepted_draft_tokens() const { return accepted_draft_tokens_; }
  const Work& prefill_work() const { return prefill_work_; }
  const Work& decode_work() const { return decode_work_; }

 private:
  struct Entry {
    Sequence sequence;
    int64_t prompt_length = 0;
    int64_t max_length = 0;
    Answer answer;
    bool ended = false;
    CachePool::PageHashes page_hashes;
    bool is_continued = false;
  };

  int64_t pages_for(const Entry& entry) const { return passes_.pages_for(std::ssize(entry.sequence.tokens)); }
  // Moves waiting entries to the end of the running list, and returns how many it moved.
  size_t admit();
  int32_t max_draft_tokens(size_t sequences) const;
  static std::vector<const Sequence*> sequences_of(std::span<const Entry> entries);
  void preempt_until_all_fit();
  void prefill(size_t count);
  void decode_step();
  void commit(std::span<Entry> entries, const DecodingPasses::Step& step);
  void append(Entry& entry, int32_t token);

  Settings settings_;
  DecodingPasses passes_;
  CachePool pool_;
  int32_t draft_tokens_ = INT32_MAX;
  std::optional<DraftLength> draft_length_;
  std::deque<Entry> waiting_;
  std::vector<Entry> running_;  // the oldest first
  bool is_admitting_ = false;   // whether the last pass was a prefill
  int64_t preemptions_ = 0;
  int64_t accepted_draft_tokens_ = 0;
  Work prefill_work_;
  Work decode_work_;
};

}  // namespace draftsmith
