#include "job/target_check.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <iostream>
#include <numeric>

#include "features/online_features.h"
#include "ops/rows.h"
#include "train/head_loss.h"
#include "train/trainer.h"

namespace draftsmith {
namespace {

constexpr int64_t kMaxSamples = 8;
constexpr int64_t kAnswerTokensPerSample = 256;
// SmolLM2-135M scores 1.3 on its own answers, 6 on GSM8K's, and millions with two projections swapped. Random weights
// score at least their vocabulary's size.
constexpr double kSuspectPerplexity = 50;
constexpr double kImplausiblePerplexity = 500;
constexpr std::string_view kRemedy =
    "check that the weights, config.json and tokenizer come from one model, and if this ran in FP8, try --precision "
    "bf16; "
    "--no-target-check skips this check";

struct Probe {
  Batch batch;
  std::vector<const SampleView*> samples;
};

Probe choose_samples(const std::vector<SampleView>& samples, const BatchBounds& bounds) {
  Probe probe;
  const int64_t count = std::min({kMaxSamples, std::ssize(samples), bounds.documents});
  for (int64_t i = 0; i < count; ++i) {
    const SampleView& sample = samples[i * std::ssize(samples) / count];
    const int64_t prompt = std::ranges::find(sample.loss_mask, 1) - sample.loss_mask.begin();
    const int64_t length = std::min(std::ssize(sample.tokens), prompt + kAnswerTokensPerSample);
    if (probe.batch.rows() + length > bounds.rows) continue;
    probe.batch.add({sample.tokens.first(length), sample.loss_mask.first(length)}, {});
    probe.samples.push_back(&sample);
  }
  return probe;
}

struct AnswerScores {
  double loss = 0;
  double first_choice_share = 0;
};

// Returns the target's loss and top-1 accuracy on the tokens in the loss mask, or nothing if there are none.
std::optional<AnswerScores> score_answers(Device& device, const EmbeddingAndHead& target, const Batch& batch,
                                          const Tensor& states) {
  std::vector<int32_t> rows;
  std::vector<int32_t> labels;
  for (int32_t row = 0; row < batch.rows(); ++row) {
    if (batch.answer_rows_after(row, 1) == 0) continue;
    rows.push_back(row);
    labels.push_back(batch.tokens[row + 1]);
  }
  if (rows.empty()) return {};
  Arena& arena = device.arena();
  const HeadLoss loss{
      .states = arena.alloc(states.dtype, std::ssize(rows), states.cols),
      .head = target.head,
      .labels = device.upload_async(labels, DType::kI32),
      .weights = device.upload_async(std::vector(rows.size(), 1 / static_cast<float>(rows.size())), DType::kF32),
      .total = device.upload_async(std::vector{0.0F}, DType::kF32),
      .predictions = arena.alloc(DType::kI32, 1, std::ssize(rows)),
      .logit_cap = target.logit_cap,
      .are_targets_states = true};
  device.run(ops::GatherRows{.table = states, .indices = device.upload_async(rows, DType::kI32), .out = loss.states});
  loss.run(device);
  const std::vector<int32_t> predictions = device.download<int32_t>(loss.predictions);
  const double first_choices =
      std::transform_reduce(labels.begin(), labels.end(), predictions.begin(), 0.0, std::plus(), std::equal_to());
  return AnswerScores{device.download<float>(loss.total)[0], first_choices / static_cast<double>(labels.size())};
}

// Writes the tapped features and the final states. The layers after the last tap are not held, so they are loaded
// from the checkpoint one at a time.
void run_whole_target(Target& target, const Batch& batch, int64_t chunk_tokens, const FeatureOutput& output,
                      const Tensor& states, const TargetCheckpoint& checkpoint, Log& log) {
  Device& device = target.device();
  const Arena::Scope scope(device.arena());
  const Chunks chunks = chunks_of(target, batch, chunk_tokens);
  const Tensor x = target.forward(batch.tokens, chunks, output);
  CheckpointLayers rest(device, target.config(), target.formats(), checkpoint, log);
  const Target::Input input{x, chunks};
  target.run_layers(rest, {target.held_layers(), std::ssize(target.config().layers)}, {&input, 1});
  target.final_norm(x, states);
}

void check_features(Device& device, const Tensor& features, const Probe& probe, const TrainSettings& settings,
                    const Job& job) {
  const DrafterConfig& drafter = job.drafter;
  int64_t document = -1;
  for (int64_t row = 0; row < features.rows; ++row) {
    if (probe.batch.positions[row] == 0) ++document;
    const std::vector<float> values = device.download_floats(features.row_range(row, 1));
    for (size_t tap = 0; tap < drafter.taps.size(); ++tap) {
      const auto state = std::span(values).subspan(tap * drafter.hidden, drafter.hidden);
      const bool finite = std::ranges::all_of(state, [](float value) { return std::isfinite(value); });
      if (finite && std::ranges::count(state, 0) < drafter.hidden) continue;
      throw UserError(settings.target,
                      std::format("the output of layer {} is {} at token {} of {}", drafter.taps[tap],
                                  finite ? "all zeros" : "not finite", probe.batch.positions[row],
                                  job.row_of(*probe.samples[document])),
                      kRemedy);
    }
  }
}

}  // namespace

std::string check_target(Device& device, Target& target, const TrainSettings& settings, const Job& job,
                         const ProbeLimits& limits, Log& log) {
  const Probe probe = choose_samples(job.samples.train, limits.bounds);
  if (probe.samples.empty()) return "target check: skipped, since no sample that it tried is short enough";
  const Arena::Scope scope(device.arena());
  const EmbeddingAndHead& head = target.embedding_and_head();
  const Tensor features = device.arena().alloc(head.dtype(), probe.batch.rows(), job.drafter.feature_width());
  const Tensor states = device.arena().alloc(features.dtype, features.rows, job.drafter.hidden);
  if (job.weights) {
    run_whole_target(target, probe.batch, limits.chunk_tokens, {{job.drafter.taps}, features}, states, *job.weights,
                     log);
  } else {
    OnlineFeatures(target, {job.drafter.taps}, limits.chunk_tokens).compute_features(probe.batch, features);
  }
  check_features(device, features, probe, settings, job);
  const std::optional<AnswerScores> scores =
      job.weights ? score_answers(device, head, probe.batch, states) : std::nullopt;
  if (!scores) return "target check: its states are finite and not zero";

  const double perplexity = std::exp(scores->loss);
  const std::string finding =
      std::format("perplexity {:.2f} on the answers of {}", perplexity, counted(std::ssize(probe.samples), "sample"));
  if (!(perplexity <= kImplausiblePerplexity)) {
    throw UserError(settings.target, std::format("{}, where a working model has under {}", finding, kSuspectPerplexity),
                    std::format("if another model wrote the answers, regenerate them; otherwise {}", kRemedy));
  }
  std::string agreement =
      std::format("; {:.0f}% of their tokens are the target's first choice", 100 * scores->first_choice_share);
  if (scores->first_choice_share < kLowFirstChoiceShare && !settings.is_part_of_distill) {
    agreement +=
        "\nwarning: these answers do not look like the target's own, and a drafter learns best from those; "
        "`draftsmith regenerate` rewrites them";
  }
  if (perplexity <= kSuspectPerplexity) return "target check: " + finding + agreement;
  return std::format(
      "warning: target check: {} is high; the answers may be unlike the target's own, or the template not its own{}",
      finding, agreement);
}

void dry_run_target_check(Device& device, Target& target, const DrafterConfig& drafter, const ProbeLimits& limits) {
  Log unused(std::cerr);
  const Batch batch = largest_batch(limits.bounds, drafter.tokens_per_pass());
  const Arena::Scope scope(device.arena());
  const EmbeddingAndHead& head = target.embedding_and_head();
  const Tensor features = device.arena().alloc(head.dtype(), batch.rows(), drafter.feature_width());
  const Tensor states = device.arena().alloc(features.dtype, features.rows, drafter.hidden);
  run_whole_target(target, batch, limits.chunk_tokens, {{drafter.taps}, features}, states, {}, unused);
  score_answers(device, head, batch, states);
}

}  // namespace draftsmith
