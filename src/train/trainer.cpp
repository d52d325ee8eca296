#include "train/trainer.h"

#include <algorithm>

#include "model/drafter/training_pass.h"
#include "ops/rows.h"
#include "train/draft_loss.h"

namespace draftsmith {
namespace {

enum StepSum : uint8_t { kStepLoss, kStepSquaredNorm, kStepDpaceWeight, kStepSums };

}  // namespace

Trainer::Trainer(FeatureSource& source, const EmbeddingAndHead& target, const DrafterParameters& drafter,
                 Communicator& comm, const Settings& settings)
    : device_(drafter.device()),
      source_(source),
      target_(target),
      drafter_(drafter),
      comm_(comm),
      settings_(settings),
      optimizer_(drafter, comm, settings.optimizer) {
  if (drafter.trains_in_fp8()) fp8_head_ = std::make_unique<Fp8Head>(device_, target.head);
}

void Trainer::add_gradients(const Batch& batch, double total_weight, bool first, bool last, const Tensor& sums) {
  const Arena::Scope scope(device_.arena());
  const Tensor noise_keys = device_.upload_async(batch.noise_keys, DType::kI32, batch.rows());
  const Tensor features = device_.arena().alloc(target_.dtype(), batch.rows(), source_.feature_width());
  source_.compute_features(batch, features);
  const Tensor tapped = features.col_range(0, drafter_.config().feature_width());
  const Tensor teacher_states =
      settings_.objective.needs_teacher() ? features.col_range(tapped.cols, drafter_.config().hidden) : Tensor{};
  if (settings_.noise > 0) device_.run(ops::AddNoise{.x = tapped, .keys = noise_keys, .amplitude = settings_.noise});

  std::span<const int32_t> anchors = batch.anchors;
  for (int64_t passes = ceil_div(std::ssize(anchors), settings_.anchors_per_pass); passes > 0;
       --passes, first = false) {
    const Arena::Scope pass_scope(device_.arena());
    const int64_t count = ceil_div(std::ssize(anchors), passes);
    DrafterPass pass(drafter_, batch, anchors.first(count), drafter_.trains_in_fp8());
    anchors = anchors.subspan(count);
    // Waiting only now lets the broadcast of the previous update overlap the target's forward pass.
    if (first) optimizer_.await_weights();
    const DraftLoss draft_loss{drafter_, pass.blocks(), pass.forward(tapped, target_), target_.head,
                               sums.col_range(kStepLoss, 1)};
    const Tensor d_states = draft_loss.differentiate({settings_.objective, total_weight, teacher_states,
                                                      fp8_head_.get(), optimizer_.gradients(), !first,
                                                      sums.col_range(kStepDpaceWeight, 1), target_.logit_cap});
    pass.backward(d_states, optimizer_.gradients(), !first, [&](const Tensor& finished) {
      if (last && passes == 1) optimizer_.start_reduce_from(finished);
    });
  }
}

Trainer::StepResult Trainer::compute_gradients(std::span<const Batch> micro_batches) {
  const Arena::Scope scope(device_.arena());
  double total_weight = 0;
  std::vector<const Batch*> own;
  for (const Batch& batch : micro_batches) {
    total_weight += total_weight_of(batch, drafter_.config().tokens_per_pass(), settings_.objective);
    if (comm_.owns_shard(batch.data_shard)) own.push_back(&batch);
  }
  const Tensor sums = device_.arena().alloc(DType::kF32, 1, kStepSums);
  device_.run(ops::Fill{.out = sums});
  optimizer_.clear_gradients(own.empty());
  source_.expect(own);
  for (const Batch* batch : own) add_gradients(*batch, total_weight, batch == own.front(), batch == own.back(), sums);
  optimizer_.finish_reduces(sums.col_range(kStepSquaredNorm, 1));
  comm_.exchange({Exchange::Kind::kAllReduce, sums});
  const std::vector<float> values = device_.download<float>(sums);
  return {.loss = values[kStepLoss],
          .squared_norm = values[kStepSquaredNorm],
          .weight = settings_.objective.dpace ? values[kStepDpaceWeight] : 1};
}

Trainer::StepResult Trainer::step(std::span<const Batch> micro_batches, float learning_rate) {
  const StepResult result = compute_gradients(micro_batches);
  if (result.finite()) optimizer_.apply(learning_rate, result.squared_norm);
  return result;
}

// The step has two micro-batches, since accumulating a gradient takes more scratch memory than overwriting it.
void Trainer::run_largest_step(const BatchBounds& bounds) {
  DS_CHECK(device_.in_dry_run());
  Batch batch = largest_batch(bounds, drafter_.config().tokens_per_pass());
  batch.data_shard = comm_.rank();
  compute_gradients(std::vector(2, batch));
  optimizer_.dry_run_update();
}

}  // namespace draftsmith
