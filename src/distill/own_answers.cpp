#include "distill/own_answers.h"

#include <algorithm>
#include <cmath>
#include <format>

#include "data/sample_maker.h"
#include "decode/load_target.h"
#include "model/target/chunked_prefill.h"
#include "ops/loss.h"
#include "ops/rows.h"

namespace draftsmith {
namespace {

constexpr int64_t kWantedTokens = 4096;
constexpr int64_t kTokensOfOneAnswer = 256;
constexpr int64_t kMaxRowsOfGroup = 32768;
constexpr int64_t kChunkTokens = 2048;
constexpr int64_t kLogitRows = 256;
// This many groups are scored together, so that each layer is loaded once for all of them.
constexpr size_t kGroupsInPass = 4;

// Each row gives the prompt and the first answer tokens of its last sample, until the batch has enough answer tokens.
Batch sample_of(const RowGroup& group, SampleMaker& maker) {
  Batch batch;
  int64_t answer_tokens = 0;
  for (auto row = group.sample.begin(); row != group.sample.end() && answer_tokens < kWantedTokens; ++row) {
    catch_skip([&] {
      const Sample sample = maker.make(row->second).samples.back();
      const int64_t prompt = std::ranges::find(sample.loss_mask, 1) - sample.loss_mask.begin();
      const int64_t length = std::min(std::ssize(sample.tokens), prompt + kTokensOfOneAnswer);
      if (batch.rows() + length > kMaxRowsOfGroup) return;
      const SampleView start{std::span(sample.tokens).first(length), std::span(sample.loss_mask).first(length)};
      batch.add(start, {});
      answer_tokens += std::ranges::count(start.loss_mask, 1);
    });
  }
  return batch;
}

// `x` is the residual stream after the last layer.
AnswerFit fit_of_batch(Target& target, const Batch& batch, const Tensor& x) {
  Device& device = target.device();
  Arena& arena = device.arena();
  AnswerFit fit;
  for (int32_t row = 0; row < batch.rows();) {
    std::vector<int32_t> rows;
    for (; row < batch.rows() && std::ssize(rows) < kLogitRows; ++row) {
      if (batch.answer_rows_after(row, 1) > 0) rows.push_back(row);
    }
    if (rows.empty()) break;
    const Arena::Scope scope(arena);
    const auto by_row = [&](DType dtype) { return arena.alloc(dtype, 1, std::ssize(rows)); };
    const Tensor states = arena.alloc(x.dtype, std::ssize(rows), x.cols);
    device.run(ops::GatherRows{x, device.upload_async(rows, DType::kI32), states});
    target.final_norm(states, states);
    const ops::CrossEntropy choices{target.embedding_and_head().target_logits(device, states),
                                    device.upload_async(std::vector<int32_t>(rows.size()), DType::kI32),
                                    by_row(DType::kF32), by_row(DType::kF32), by_row(DType::kI32)};
    const ops::CrossEntropy of_choices{choices.logits, choices.predictions, choices.log_sum_exp, choices.losses,
                                       by_row(DType::kI32)};
    device.run(choices);
    device.run(of_choices);
    const std::vector<int32_t> first_choices = device.download<int32_t>(choices.predictions);
    for (size_t i = 0; const float loss : device.download<float>(of_choices.losses)) {
      fit.first_choice_share += first_choices[i] == batch.tokens[rows[i] + 1] ? 1 : 0;
      fit.expected_share += std::exp(-loss);
      ++i;
    }
    fit.tokens += std::ssize(rows);
  }
  for (double* share : {&fit.first_choice_share, &fit.expected_share})
    *share /= static_cast<double>(std::max<int64_t>(1, fit.tokens));
  return fit;
}

std::vector<AnswerFit> fit_of_batches(Target& target, LayerStore& layers, std::span<const Batch> batches) {
  const Arena::Scope scope(target.device().arena());
  std::vector<Target::Input> inputs;
  for (const Batch& batch : batches)
    inputs.push_back({target.embed(batch.tokens), chunks_of(target, batch, kChunkTokens)});
  target.run_layers(layers, {0, std::ssize(target.config().layers)}, inputs);
  std::vector<AnswerFit> fits;
  fits.reserve(batches.size());
  for (size_t i = 0; i < batches.size(); ++i) fits.push_back(fit_of_batch(target, batches[i], inputs[i].x));
  return fits;
}

}  // namespace

std::vector<AnswerFit> fit_of_answers(Device& device, const DistillSettings& settings, const ChatModel& model,
                                      std::span<const RowGroup* const> groups, const HubSettings& hub, Log& log) {
  const TrainSettings& train = settings.train;
  SampleMaker maker(
      {.max_length = kMaxRowsOfGroup, .vocabulary_size = model.config().vocabulary, .role_map = train.role_map},
      model.tokenizer(), model.chat_template());
  std::vector<Batch> batches;
  std::vector<size_t> group_of_batch;
  for (size_t group = 0; group < groups.size(); ++group) {
    Batch batch = groups[group] != nullptr ? sample_of(*groups[group], maker) : Batch();
    if (batch.rows() == 0) continue;
    batches.push_back(std::move(batch));
    group_of_batch.push_back(group);
  }
  std::vector<AnswerFit> fits(groups.size());
  const std::optional<TargetCheckpoint> checkpoint =
      batches.empty() ? std::nullopt : open_target_weights(train, model.config(), hub, log);
  if (!checkpoint) return fits;

  log.info("scoring a sample of the answers, to see whether they are the target's own");
  // FP8 would change enough first choices to blur the difference.
  const Precision precision = Precision::choose(device.is_gpu() ? "bf16" : "auto", device, model.config());
  Target target(device, checkpoint->config, TargetFormats::of(precision), 0);
  target.load(*checkpoint, log);
  CheckpointLayers layers(device, target.config(), target.formats(), *checkpoint, log);
  for (size_t first = 0; first < batches.size(); first += kGroupsInPass) {
    const auto pass = std::span(batches).subspan(first, std::min(kGroupsInPass, batches.size() - first));
    device.reserve_arena(device.measure([&] { fit_of_batches(target, layers, pass); }).arena_bytes);
    for (size_t batch = first; const AnswerFit& fit : fit_of_batches(target, layers, pass))
      fits[group_of_batch[batch++]] = fit;
  }
  return fits;
}

}  // namespace draftsmith
