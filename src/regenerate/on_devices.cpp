#include "regenerate/on_devices.h"

#include <algorithm>
#include <format>
#include <future>
#include <utility>

#include "decode/load_target.h"
#include "regenerate/messages.h"

namespace draftsmith {
namespace {

// At this batch even a mixture of experts has enough rows for each weight that it reads. The memory usually holds
// fewer.
constexpr int64_t kMaxGpuBatch = 1024;
// The batch is sized for prompts of this length. With longer ones, fewer sequences run at once.
constexpr int64_t kUsualPrompt = 512;
// Each draft token takes memory from every sequence of a hybrid model, and longer drafts pay only at the smallest
// loads.
constexpr int32_t kMaxDraftTokens = 7;

class DeviceWorker {
 public:
  DeviceWorker(Backlog& backlog, Device& device, const DecodeSettings& settings, const ChatModel& model,
               const std::optional<DrafterSource>& drafter,
               const std::shared_future<std::optional<TargetCheckpoint>>& weights, Log& log)
      : backlog_(backlog),
        device_(device),
        settings_(settings),
        model_(model),
        drafter_(drafter),
        weights_(weights),
        log_(log),
        encoder_(model.tokenizer()) {}

  void run() {
    while (!backlog_.abandoned() && !backlog_.is_out_of_time()) {
      while (held_back_.empty() && (!generator_ || generator_->wants_requests())) {
        std::optional<Rewrite> rewrite = backlog_.take();
        if (!rewrite) break;
        ask(std::move(*rewrite));
      }
      if (!generator_) return;
      if (generator_->idle() && held_back_.empty()) return;
      if (generator_->idle()) lengthen();
      backlog_.show_progress();
      const int64_t decoded = generator_->decode_work().tokens;
      const int64_t prefilled = generator_->prefill_work().tokens;
      const int64_t accepted = generator_->accepted_draft_tokens();
      const std::vector<Answer> answers = generator_->advance();
      backlog_.count_draft_tokens(generator_->accepted_draft_tokens() - accepted);
      // An answer's first token comes from the prefill, so decode_work() does not count it.
      backlog_.count_tokens(generator_->decode_work().tokens - decoded + std::ssize(answers));
      backlog_.count_prefill_tokens(generator_->prefill_work().tokens - prefilled);
      for (const Answer& answer : answers) handle_answer(answer);
    }
  }

 private:
  struct PendingRow {
    Rewrite rewrite;
    std::string prompt;
  };

  void start() {
    length_ = max_length_ = settings_.has_auto_length() ? DataSettings().max_length : settings_.max_length;
    if (!can_decode(device_, "auto", model_.config(), {})) {
      throw UserError(device_.description(), "has no room for the whole target, which decoding needs",
                      "serve the target on enough GPUs, and pass --endpoint with that server's URL");
    }
    std::vector<MakeProposer> proposers;
    if (drafter_) proposers.push_back(drafter_->maker(model_.config()));
    const Precision precision =
        choose_decoding_precision(device_, settings_.machine.precision, model_.config(), proposers, length_);
    if (settings_.has_auto_length()) {
      max_length_ =
          longest_decoding_length(device_, precision, model_.config(), drafter_ ? proposers.front() : nullptr, length_);
    }
    if (drafter_) proposer_ = drafter_->load(device_, precision.activations, weights_.get(), log_);
    target_ = load_whole_target(device_, settings_, model_.config(), weights_.get(), precision, log_);
    make_generator();
    log_.info(std::format("{}: {}, {}, {} at once", device_.description(), precision.name,
                          settings_.sampling(model_.recommended_sampling()).to_text(),
                          counted(generator_->batch(), "conversation")));
  }

  void make_generator() {
    generator_.emplace(
        device_, *target_, proposer_.get(),
        Generator::Settings{
            .batch = settings_.batch.value_or(device_.is_gpu() ? kMaxGpuBatch : 32),
            .length = length_,
            .sampling = settings_.sampling(model_.recommended_sampling()),
            .stops = [this](std::span<const int32_t> answer) { return model_.stops(answer); },
            .draft_tokens = kMaxDraftTokens,
            .prefix_cache = settings_.machine.prefix_cache,
            .decodes_in_prefills = true,
            .usual_length = std::min(DecodingPasses::kUsualLength, kUsualPrompt + settings_.max_new_tokens),
            .adapts_draft_tokens = true});
  }

  bool needs_more_length(const Request& request) const {
    return length_ < max_length_ && std::ssize(request.prompt) + request.max_tokens > length_;
  }

  // With --max-length auto, the KV cache is planned anew when a prompt outgrows it, once the running answers are done.
  void lengthen() {
    while (std::ranges::any_of(held_back_, std::bind_front(&DeviceWorker::needs_more_length, this))) length_ *= 2;
    make_generator();
    log_.info(std::format("--max-length auto is now {}, with {} at once", length_,
                          counted(generator_->batch(), "conversation")));
    for (Request& request : std::exchange(held_back_, {})) generator_->submit(std::move(request));
  }

  void ask(Rewrite rewrite) {
    std::string prompt;
    std::vector<int32_t> tokens;
    const std::optional<SkipRow> skip = catch_skip([&] {
      prompt = model_.format().render_prompt(rewrite.so_far());
      if (!generator_ && settings_.has_auto_length()) start();
      tokens = model_.encode_prompt(prompt, encoder_, generator_ ? max_length_ : settings_.max_length);
    });
    if (skip) return backlog_.end_early(rewrite, *skip);
    if (!generator_) start();
    const int64_t id = rewrite.number();
    Request request{id, std::move(tokens), settings_.max_new_tokens, rewrite.key(settings_.machine.seed),
                    rewrite.has_later_answer()};
    if (needs_more_length(request)) {
      held_back_.push_back(std::move(request));
    } else {
      generator_->submit(std::move(request));
    }
    pending_.emplace(id, PendingRow{std::move(rewrite), std::move(prompt)});
  }

  void handle_answer(const Answer& answer) {
    auto [rewrite, prompt] = std::move(pending_.extract(answer.id).mapped());
    rewrite.add_answer(parse_answer(model_.format(), rewrite.so_far(), prompt, model_.text_of(answer), answer.cut));
    if (rewrite.wants_answer()) {
      ask(std::move(rewrite));
    } else {
      backlog_.finish(rewrite);
    }
  }

  Backlog& backlog_;
  Device& device_;
  const DecodeSettings& settings_;
  const ChatModel& model_;
  const std::optional<DrafterSource>& drafter_;
  std::shared_future<std::optional<TargetCheckpoint>> weights_;
  Log& log_;
  Encoder encoder_;
  std::unique_ptr<Target> target_;
  std::unique_ptr<Proposer> proposer_;
  std::optional<Generator> generator_;
  int64_t length_ = 0;  // that of the present generator
  int64_t max_length_ = 0;
  std::vector<Request> held_back_;
  std::map<int64_t, PendingRow> pending_;
};

}  // namespace

void regenerate_on_devices(Backlog& backlog, std::span<const std::unique_ptr<Device>> devices,
                           const DecodeSettings& settings, const ChatModel& model,
                           const std::optional<DrafterSource>& drafter, const HubSettings& hub, Log& log) {
  if (drafter) drafter->warn_of_missing_adapter(settings.adapter, log);
  // The first device that has a prompt to answer opens the weights, for all of them.
  const std::shared_future<std::optional<TargetCheckpoint>> weights = std::async(std::launch::deferred, [&] {
    std::optional<TargetCheckpoint> checkpoint = open_target_weights(settings, model.config(), hub, log);
    if (checkpoint) backlog.require_same("weights", checkpoint->fingerprint());
    return checkpoint;
  });
  backlog.work_on_threads(std::ssize(devices), [&](int64_t index) {
    DeviceWorker(backlog, *devices[index], settings, model, drafter, weights, log).run();
  });
}

}  // namespace draftsmith
