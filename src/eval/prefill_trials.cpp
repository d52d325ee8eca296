#include "eval/prefill_trials.h"

#include <algorithm>
#include <format>
#include <numeric>

#include "core/stopwatch.h"
#include "data/packing.h"
#include "io/host.h"
#include "model/target/chunked_prefill.h"
#include "ops/sample.h"

namespace draftsmith {
namespace {

int64_t length_of(const Prompt& prompt) { return std::ssize(prompt.tokens) + std::ssize(prompt.answer); }

// Runs the target and one proposer over the prompts and their answers.
class AnswerWalk {
 public:
  AnswerWalk(Target& target, Proposer& proposer, std::span<const Prompt> prompts, int64_t batch_rows)
      : device_(target.device()), target_(target), proposer_(proposer), prompts_(prompts), batch_rows_(batch_rows) {
    const int64_t rows = length_of(*std::ranges::max_element(prompts, {}, length_of)) + proposer.max_draft_tokens() + 1;
    cache_.size = {.slots = 1, .pages = ceil_div(rows, ops::kPageRows), .ring = 1};
    memory_ = device_.allocate_for([&](Arena& memory) {
      cache_.proposer.clear();
      for (const int64_t width : proposer.cache_widths())
        cache_.proposer.push_back(
            memory.alloc(target.formats().activations, cache_.size.pages * ops::kPageRows, width));
    });
  }

  // Adds the answers to each trial, and returns how many of their tokens are the target's first choice.
  int64_t run(std::span<Trial> trials, const std::function<void(int64_t done)>& progress) {
    int64_t first_choices = 0;
    for (int64_t first = 0, end = 0; first < std::ssize(prompts_); progress(first = end)) {
      const Batch batch = take_batch(end);
      const Arena::Scope scope(device_.arena());
      const FeatureSpec spec = proposer_.features();
      const Tensor features =
          device_.arena().alloc(target_.formats().activations, batch.rows(), spec.states() * target_.config().hidden);
      const Tensor x = target_.forward(batch.tokens, chunks_of(target_, batch, batch_rows_), {spec, features});
      for (int64_t id = first; id < end; ++id) {
        const int64_t row = batch.document_offsets[id - first];
        const std::span tokens = std::span(batch.tokens).subspan(row, length_of(prompts_[id]));
        first_choices += count_first_choices(x.row_range(row, std::ssize(tokens)), prompts_[id]);
        for (Trial& trial : trials) {
          trial.answers.push_back({id, prompts_[id].answer, prompts_[id].is_answer_cut,
                                   walk(tokens, features.row_range(row, std::ssize(tokens)),
                                        static_cast<int32_t>(prompts_[id].tokens.size()), trial.draft_tokens)});
        }
      }
    }
    return first_choices;
  }

 private:
  Batch take_batch(int64_t& next) const {
    Batch batch;
    do {
      Sample sample{.tokens = prompts_[next].tokens};
      std::ranges::copy(prompts_[next].answer, std::back_inserter(sample.tokens));
      sample.loss_mask.resize(sample.tokens.size());
      batch.add({sample.tokens, sample.loss_mask}, {});
      ++next;
    } while (next < std::ssize(prompts_) && batch.rows() + length_of(prompts_[next]) <= batch_rows_);
    return batch;
  }

  int64_t count_first_choices(const Tensor& x, const Prompt& prompt) {
    constexpr int64_t kRowsAtOnce = 128;
    int64_t count = 0;
    for (int64_t first = 0; first < std::ssize(prompt.answer); first += kRowsAtOnce) {
      const Arena::Scope scope(device_.arena());
      const Tensor rows =
          x.row_range(std::ssize(prompt.tokens) - 1 + first, std::min(kRowsAtOnce, std::ssize(prompt.answer) - first));
      const Tensor states = device_.arena().alloc_like(rows);
      target_.final_norm(rows, states);
      const ops::Sample greedy{.logits = target_.embedding_and_head().target_logits(device_, states),
                               .tokens = device_.arena().alloc(DType::kI32, 1, rows.rows)};
      device_.run(greedy);
      for (int64_t at = first; const int32_t token : device_.download<int32_t>(greedy.tokens))
        count += token == prompt.answer[at++] ? 1 : 0;
    }
    return count;
  }

  std::vector<VerifyPass> walk(std::span<const int32_t> tokens, const Tensor& features, int32_t prompt_length,
                               int32_t count) {
    CachedSequence cached{.pages = std::vector<int32_t>(cache_.size.pages)};
    std::iota(cached.pages.begin(), cached.pages.end(), 0);
    int32_t& length = cached.sequence_slot.length;
    const auto add_context = [&](const ForwardPass& pass) {
      const std::span added = tokens.subspan(length, pass.rows());
      proposer_.add_context(
          {pass, {added.begin(), added.end()}, features.row_range(length, pass.rows()), target_.embedding_and_head()});
      length += static_cast<int32_t>(pass.rows());
    };
    {
      const Arena::Scope scope(device_.arena());
      const ForwardPass::Segment prompt{0, prompt_length, {{0, prompt_length}}};
      ForwardPass prefill = ForwardPass::prefill(device_, {&prompt, 1}, cache_.size.ring, prompt_length);
      prefill.cache = &cache_;
      add_context(prefill);
    }
    std::vector<VerifyPass> passes;
    const auto last = static_cast<int32_t>(tokens.size()) - 1;
    while (length < last) {
      const Arena::Scope scope(device_.arena());
      const Proposer::Sequence anchored{&cached, tokens[length]};
      const Drafts drafts = proposer_.propose({cache_, {&anchored, 1}, count, 0, target_.embedding_and_head()});
      const std::span rest = tokens.subspan(length + 1);
      // A dry run accepts every draft, which takes the most memory.
      const auto accepted = static_cast<int32_t>(
          device_.in_dry_run() ? count : std::ranges::mismatch(drafts.tokens, rest).in2 - rest.begin());
      passes.push_back({length, accepted, std::min(accepted + 1, last - length)});
      const ForwardPass::Sequence committed{&cached, passes.back().committed};
      add_context(ForwardPass::decode(device_, cache_, {&committed, 1}));
    }
    return passes;
  }

  Device& device_;
  Target& target_;
  Proposer& proposer_;
  std::span<const Prompt> prompts_;
  int64_t batch_rows_;
  Memory memory_;
  KvCache cache_;
};

std::vector<Trial> trials_of(const std::vector<int32_t>& counts) {
  std::vector<Trial> trials;
  trials.reserve(counts.size());
  for (const int32_t count : counts) trials.push_back({.draft_tokens = count, .tokens_per_second = NAN});
  return trials;
}

}  // namespace

PrefillTrials::PrefillTrials(Device& device, const Evaluation::Inputs& inputs,
                             const std::optional<TargetCheckpoint>& checkpoint, const Precision& precision,
                             std::span<const MakeProposer> proposers, Log& log)
    : prompts_(inputs.prompts), log_(log), batch_rows_(device.is_gpu() ? kUsualPassTokens : 256) {
  // This much is left for the kernels that a GPU's driver loads later, and for the loader's buffers.
  const int64_t available = device.bytes_free() - (device.is_gpu() ? 1'000'000'000 : 0);
  const TargetConfig& config = checkpoint ? checkpoint->config : inputs.model.config();
  const auto make_target = [&](const Offload& offload) {
    return std::make_unique<Target>(device, config, TargetFormats::of(precision), std::ssize(config.layers),
                                    Target::HostWeights{offload, checkpoint ? &*checkpoint : nullptr});
  };
  // The search walks only copies of the longest answer, enough to fill a batch.
  const Prompt& longest = *std::ranges::max_element(prompts_, {}, length_of);
  const int64_t copies = ceil_div(batch_rows_, length_of(longest));
  const std::vector<Prompt> largest(copies, longest);
  const auto needed = [&](const Offload& offload) {
    int64_t most = 0;
    for (const MakeProposer& make_proposer : proposers) {
      const Device::Needs needs = device.measure([&] {
        const std::unique_ptr<Proposer> proposer = make_proposer(device, precision.activations);
        std::vector<Trial> trials = trials_of({proposer->max_draft_tokens()});
        AnswerWalk(*make_target(offload), *proposer, largest, copies * length_of(longest)).run(trials, [](int64_t) {});
      });
      most = std::max(most, device.measured_bytes() + needs.arena_bytes);
    }
    return most;
  };
  const Offload most{.layers = std::ssize(config.layers), .embedding = !config.tied_head};
  const std::optional<Offload> offload =
      most.with_fewest_layers([&](const Offload& tried) { return needed(tried) <= available; });
  if (!offload) {
    throw UserError(device.description(),
                    std::format("even with the target streamed from the host, this needs {}, and {} is free",
                                format_bytes(static_cast<double>(needed(most))),
                                format_bytes(static_cast<double>(std::max<int64_t>(available, 0)))),
                    "free the device of other programs, or use a larger one");
  }
  device.measure([&] { make_target(*offload); });
  refuse_small_host(device.measured_host_bytes());
  log.info(std::format("{} of the target's {} layers are streamed from the host", offload->layers, most.layers));
  target_ = make_target(*offload);
  checkpoint ? target_->load(*checkpoint, log) : target_->randomise(inputs.settings.machine.seed);
}

std::vector<Trial> PrefillTrials::run(Proposer& proposer, const std::string& name, const std::vector<int32_t>& counts) {
  Device& device = target_->device();
  AnswerWalk walk(*target_, proposer, prompts_, batch_rows_);
  std::vector<Trial> trials = trials_of({proposer.max_draft_tokens(), counts.back(), counts.front()});
  // The tenth is for the scratch memory of contexts and counts that the dry run does not meet.
  const int64_t arena = device.measure([&] { walk.run(trials, [](int64_t) {}); }).arena_bytes;
  device.reserve_arena(arena + arena / 10);
  trials = trials_of(counts);
  const Stopwatch watch;
  const int64_t first_choices = walk.run(trials, [&](int64_t done) {
    log_.progress(std::format("{}: {} of {} answers read", name, done, prompts_.size()),
                  Log::Extent::after(watch.seconds(), done, std::ssize(prompts_)));
  });
  for (Trial& trial : trials) trial.acceptance = AcceptanceStatistics::of(trial.answers, trial.draft_tokens + 1);
  int64_t tokens = 0;
  for (const Prompt& prompt : prompts_) tokens += std::ssize(prompt.answer);
  first_choice_share_ = static_cast<double>(first_choices) / static_cast<double>(tokens);
  return trials;
}

}  // namespace draftsmith
