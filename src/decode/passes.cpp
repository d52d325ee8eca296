#include "decode/passes.h"

#include <algorithm>
#include <format>
#include <map>
#include <optional>

#include "core/random.h"
#include "ops/rows.h"

namespace draftsmith {
namespace {

constexpr int64_t kTileRows = 128;
// This much memory is left free for the kernels that the driver loads later.
constexpr int64_t kSpareGpuBytes = 1'000'000'000;
// With room for this many keys, a prefill's attention keeps a GPU busy even on short prompts after a long prefix.
constexpr int64_t kMaxCopiedKeys = 65536;

uint64_t key_at(const Sequence& sequence, int64_t position) {
  return random_key(sequence.key, RandomStream::kSampling, position);
}

// Cuts each sequence's prefill at its branch points. The segments are ordered so that each follows any that it
// continues, and those that can run in parallel are neighbours. `last_rows` receives each sequence's last row.
std::vector<ForwardPass::Segment> segments_of(DecodingPasses::Sequences sequences, std::vector<int32_t>& tokens,
                                              std::vector<int32_t>& last_rows) {
  std::map<int32_t, int> depth_of_slot;
  std::multimap<int, std::pair<size_t, ForwardPass::Segment>> by_depth;
  for (size_t index = 0; index < sequences.size(); ++index) {
    const Sequence& sequence = *sequences[index];
    std::vector<RowRange> pages;
    pages.reserve(sequence.cached.pages.size());
    for (const int32_t page : sequence.cached.pages) pages.push_back({page * ops::kPageRows, ops::kPageRows});
    std::vector<PrefillPlan::Branch> ends = sequence.prefill.branches;
    ends.push_back({static_cast<int32_t>(sequence.tokens.size()), sequence.cached.sequence_slot.slot});
    for (PrefillPlan::Branch start = sequence.prefill.start; const PrefillPlan::Branch& end : ends) {
      ForwardPass::Segment segment{start.position, end.position - start.position, pages, start.slot, end.slot};
      const int depth = depth_of_slot[start.slot] + 1;
      depth_of_slot[end.slot] = depth;
      by_depth.emplace(depth, std::pair(index, std::move(segment)));
      start = end;
    }
  }
  std::vector<ForwardPass::Segment> segments;
  last_rows.resize(sequences.size());
  for (auto& [depth, entry] : by_depth) {
    auto& [index, segment] = entry;
    std::ranges::copy(std::span(sequences[index]->tokens).subspan(segment.position, segment.rows),
                      std::back_inserter(tokens));
    last_rows[index] = static_cast<int32_t>(tokens.size()) - 1;
    segments.push_back(std::move(segment));
  }
  return segments;
}

// Returns each sequence's last token, followed by its drafts.
std::vector<int32_t> tokens_to_verify(DecodingPasses::Sequences sequences, const Drafts& drafts) {
  const size_t count = drafts.tokens.size() / sequences.size();
  std::vector<int32_t> tokens;
  for (size_t index = 0; index < sequences.size(); ++index) {
    tokens.push_back(sequences[index]->tokens.back());
    std::ranges::copy(std::span(drafts.tokens).subspan(index * count, count), std::back_inserter(tokens));
  }
  return tokens;
}

}  // namespace

DecodingPasses::DecodingPasses(Device& device, Target& target, Proposer* proposer, ops::Sampling sampling,
                               const Limits& limits, bool samples_drafts)
    : device_(device),
      target_(target),
      proposer_(proposer),
      sampling_(sampling),
      draft_temperature_(samples_drafts ? sampling.temperature : 0),
      rows_per_step_(proposer != nullptr ? 1 + std::min(limits.draft_tokens, proposer->max_draft_tokens()) : 1),
      max_verified_rows_(limits.verified_rows),
      length_(limits.length),
      sampled_(device.allocate_vector(DType::kI32, limits.batch * (rows_per_step_ + 1), sampled_memory_, true)) {
  if (device.in_dry_run()) {
    run_largest_passes(1, limits.length);
    device.allocate(cache_bytes(1, pages_for(limits.length)) + (device.is_gpu() ? kSpareGpuBytes : 0));
    return;
  }
  Limits fitting = limits;
  for (fitting.batch = fit_cache(limits).slots;; fitting.batch /= 2) {
    const int64_t arena = device.measure([&] { run_largest_passes(fitting.batch, limits.length); }).arena_bytes;
    if (fitting.batch > 1 &&
        arena - device.arena().capacity() + cache_bytes(1, pages_for(limits.length)) > bytes_available())
      continue;
    device.reserve_arena(arena);
    break;
  }
  // A GPU's matmuls take rows in tiles, and a tile costs the same however few rows it holds.
  if (fitting.batch = fit_cache(fitting).slots; fitting.batch < limits.batch && fitting.batch > kTileRows)
    fitting.batch -= fitting.batch % (fitting.batch > 3 * kTileRows ? kTileRows : kTileRows / 4);
  KvCache::Size size = fit_cache(fitting);
  batch_ = size.slots;
  if (limits.spare_slots > 0) {
    // Cached prefixes get slots of their own only from memory that the batch is unlikely to need.
    fitting.batch += limits.spare_slots;
    if (const KvCache::Size larger = fit_cache(fitting); larger.slots > size.slots)
      size = {larger.slots, std::min(larger.pages, size.pages + pages_for(limits.length))};
  }
  memory_ = device.allocate_for([&](Arena& memory) { cache_ = allocate_in(size.slots, size.pages, memory); });
}

KvCache DecodingPasses::allocate_in(int64_t slots, int64_t pages, Arena& memory) const {
  const KvCache::Size size{slots, pages, ops::SequenceSlot::ring_for(rows_per_step_)};
  KvCache cache{size, target_.allocate_cache(size, memory)};
  if (proposer_ == nullptr) return cache;
  for (const int64_t width : proposer_->cache_widths())
    cache.proposer.push_back(memory.alloc(target_.formats().activations, pages * ops::kPageRows, width));
  return cache;
}

int64_t DecodingPasses::cache_bytes(int64_t slots, int64_t pages) const {
  Arena counted = Arena::counting();
  allocate_in(slots, pages, counted);
  return counted.peak();
}

void DecodingPasses::run_largest_passes(int64_t batch, int64_t length) {
  max_prefill_rows_ = std::max(length, std::min<int64_t>(device_.is_gpu() ? 8192 : 1024, batch * length));
  Arena nowhere = Arena::counting();
  cache_ = allocate_in(batch, 1, nowhere);
  const auto make = [&](int64_t tokens) {
    return Sequence{.tokens = std::vector<int32_t>(tokens),
                    .cached = {.pages = std::vector<int32_t>(pages_for(tokens))}};
  };
  const int64_t count = std::min(batch, max_prefill_rows_);
  const Sequence prompt = make(ceil_div(max_prefill_rows_, count));
  Sequence running = make(length);
  running.cached.sequence_slot.length = static_cast<int32_t>(length - 1);
  // A longer draft leaves room for fewer sequences, and any of these steps may be the largest.
  for (int32_t draft_tokens = rows_per_step_ - 1; draft_tokens >= 0; --draft_tokens) {
    const int64_t sequences = draft_tokens > 0 ? std::min(batch, max_verified_rows_ / (draft_tokens + 1)) : batch;
    prefill_and_decode(std::vector(count, &prompt), std::vector<const Sequence*>(sequences, &running), draft_tokens);
  }
}

int32_t DecodingPasses::max_draft_tokens(int64_t sequences) const {
  return static_cast<int32_t>(std::clamp<int64_t>(max_verified_rows_ / sequences, 1, rows_per_step_)) - 1;
}

int64_t DecodingPasses::bytes_available() const {
  return device_.is_gpu() ? device_.bytes_free() - kSpareGpuBytes : device_.bytes_free() / 2;
}

KvCache::Size DecodingPasses::fit_cache(const Limits& limits) const {
  const int64_t bytes = bytes_available();
  const int64_t of_longest = pages_for(limits.length);
  const int64_t of_usual = pages_for(std::min(limits.length, limits.usual_length));
  int64_t slots = limits.batch;
  while (slots > 1 && cache_bytes(slots, std::max(of_longest, slots * of_usual)) > bytes) --slots;
  const int64_t fitting = (bytes - cache_bytes(slots, 0)) / std::max<int64_t>(1, cache_bytes(0, 1));
  return {.slots = slots, .pages = std::clamp(std::min(fitting, limits.pages), of_longest, slots * (of_longest + 1))};
}

DecodingPasses::TargetOutput DecodingPasses::run_target(const ForwardPass& pass, const std::vector<int32_t>& tokens) {
  if (proposer_ == nullptr) return {target_.forward(tokens, pass)};
  const FeatureSpec spec = proposer_->features();
  const Tensor features =
      device_.arena().alloc(target_.formats().activations, pass.rows(), spec.states() * target_.config().hidden);
  return {target_.forward(tokens, pass, {spec, features}), features};
}

// The proposer's work is queued last and not waited for, so that it runs while the host prepares the next step.
std::vector<int32_t> DecodingPasses::add_context_and_read_samples(const ForwardPass& pass,
                                                                  const std::vector<int32_t>& tokens,
                                                                  const Tensor& features, int64_t count) {
  const std::unique_ptr<Event> sampling = device_.in_dry_run() ? nullptr : device_.record();
  if (proposer_ != nullptr) proposer_->add_context({pass, tokens, features, target_.embedding_and_head()});
  if (device_.in_dry_run()) return std::vector<int32_t>(count);
  sampling->wait();
  return {sampled_.row<int32_t>(), sampled_.row<int32_t>() + count};
}

// A draft token counts for the rows that follow it, since those matter only if it is accepted.
void DecodingPasses::penalise(const Tensor& logits, Sequences sequences, std::span<const int32_t> given) {
  const auto rows = static_cast<int32_t>(logits.rows / std::ssize(sequences));
  std::vector<ops::Penalise::Occurrence> occurrences;
  for (int32_t row = 0; const Sequence* sequence : sequences) {
    sequence->counts.append_as_row(row++, occurrences);
    for (TokenCounts counts = rows > 1 ? sequence->counts : TokenCounts(); row % rows != 0; ++row) {
      counts.add(given[row], true);
      counts.append_as_row(row, occurrences);
    }
  }
  const int64_t most = logits.rows * std::min(length_ + rows, logits.cols);
  device_.run(ops::Penalise{logits, sampling_.penalties,
                            device_.in_dry_run()
                                ? device_.arena().alloc(DType::kI32, most, 3)
                                : device_.upload_async(occurrences, DType::kI32, std::ssize(occurrences))});
}

void DecodingPasses::sample(const Tensor& x, int64_t first, Sequences sequences, std::span<const int32_t> given,
                            const Drafts& drafts) {
  std::vector<uint64_t> keys;
  for (const Sequence* sequence : sequences) {
    for (int64_t row = 0; row < x.rows / std::ssize(sequences); ++row)
      keys.push_back(key_at(*sequence, std::ssize(sequence->tokens) + row));
  }
  const Arena::Scope scope(device_.arena());
  const Tensor states = device_.arena().alloc_like(x);
  target_.final_norm(x, states);
  const ops::Sample op{.logits = target_.embedding_and_head().target_logits(device_, states),
                       .sampling = sampling_,
                       .keys = sampling_.temperature > 0 ? device_.upload_async(keys, DType::kI32, x.rows) : Tensor{},
                       .tokens = sampled_.col_range(first, x.rows)};
  if (sampling_.penalties.any()) penalise(op.logits, sequences, given);
  device_.run(op);
  if (drafts.logits) {
    // A draft token is judged by the row before its own.
    const int64_t count = std::ssize(drafts.tokens) / std::ssize(sequences);
    std::vector<ops::RejectionSample::Draft> judged(drafts.tokens.size());
    for (int64_t i = 0; i < std::ssize(judged); ++i)
      judged[i] = {static_cast<int32_t>(i + i / count), drafts.rows[i], drafts.tokens[i]};
    device_.run(ops::RejectionSample{op, device_.upload_async(judged, DType::kI32, std::ssize(judged)), drafts.logits,
                                     drafts.ids});
  }
}

std::pair<std::vector<int32_t>, DecodingPasses::Step> DecodingPasses::prefill_and_decode(Sequences prompts,
                                                                                         Sequences running,
                                                                                         int32_t draft_tokens) {
  std::vector<int32_t> tokens;
  std::vector<int32_t> last_rows;
  const std::vector<ForwardPass::Segment> segments = segments_of(prompts, tokens, last_rows);
  const Arena::Scope scope(device_.arena());
  ForwardPass pass = ForwardPass::prefill(device_, segments, cache_.size.ring,
                                          std::max(max_prefill_rows_, std::min(kMaxCopiedKeys, 8 * max_prefill_rows_)));
  pass.cache = &cache_;
  Step step;
  Drafts drafts;
  if (!running.empty()) {
    pass.append_decode_step(device_, decode_pass(running, draft_tokens));
    drafts = draft(running, draft_tokens);
    step.given = tokens_to_verify(running, drafts);
    tokens.insert(tokens.end(), step.given.begin(), step.given.end());
  }
  const auto [x, features] = run_target(pass, tokens);
  const int64_t verified = std::ssize(step.given);
  if (!running.empty()) sample(x.row_range(pass.rows_before_decode_step(), verified), 0, running, step.given, drafts);
  const Tensor last = device_.arena().alloc(x.dtype, std::ssize(prompts), x.cols);
  device_.run(ops::GatherRows{.table = x, .indices = device_.upload_async(last_rows, DType::kI32), .out = last});
  sample(last, verified, prompts);
  step.next = add_context_and_read_samples(pass, tokens, features, verified + last.rows);
  std::vector<int32_t> after_prompts(step.next.begin() + verified, step.next.end());
  step.next.resize(verified);
  return {std::move(after_prompts), std::move(step)};
}

Drafts DecodingPasses::draft(Sequences sequences, int32_t count) {
  if (count == 0) return {};
  std::vector<Proposer::Sequence> anchored;
  for (const Sequence* sequence : sequences) {
    anchored.push_back({&sequence->cached, sequence->tokens.back(),
                        random_key(sequence->key, RandomStream::kDrafting, sequence->tokens.size())});
  }
  std::optional<Arena::Scope> scope;
  if (draft_temperature_ == 0) scope.emplace(device_.arena());
  const Drafts drafts = proposer_->propose({cache_, anchored, count, draft_temperature_, target_.embedding_and_head()});
  if (std::ranges::any_of(drafts.tokens, [](int32_t token) { return token < 0; }))
    throw UserError("the drafter", "its logits are not finite", "check its weights, and that it is this target's");
  return scope ? Drafts{.tokens = drafts.tokens} : drafts;
}

ForwardPass DecodingPasses::decode_pass(Sequences sequences, int32_t draft_tokens) const {
  DS_CHECK(draft_tokens <= max_draft_tokens(std::ssize(sequences)));
  std::vector<ForwardPass::Sequence> parts;
  for (const Sequence* sequence : sequences) parts.push_back({&sequence->cached, 1 + draft_tokens});
  return ForwardPass::decode(device_, cache_, parts);
}

DecodingPasses::Step DecodingPasses::decode_step(Sequences sequences, int32_t draft_tokens) {
  const Arena::Scope scope(device_.arena());
  // The pass's tables are uploaded first, so that the device does not idle between drafting and verification.
  const ForwardPass pass = decode_pass(sequences, draft_tokens);
  const Drafts drafts = draft(sequences, draft_tokens);
  Step step{.given = tokens_to_verify(sequences, drafts)};
  const auto [x, features] = run_target(pass, step.given);
  sample(x, 0, sequences, step.given, drafts);
  step.next = add_context_and_read_samples(pass, step.given, features, x.rows);
  return step;
}

}  // namespace draftsmith
