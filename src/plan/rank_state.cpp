#include "plan/rank_state.h"

#include <format>

#include "dist/shared_memory.h"
#include "job/target_check.h"

namespace draftsmith {
namespace {

bool runs_target(const RunShape& shape, const Communicator* drafters) {
  return !shape.stored && (!shape.layout.is_split() || drafters == nullptr);
}

}  // namespace

RunShape RunShape::of(const TrainSettings& settings, const Job& job, const Precision& precision, Layout layout,
                      const BatchBounds& bounds) {
  return {.target = job.target,
          .drafter = job.drafter,
          .precision = precision,
          .layout = layout,
          .bounds = bounds,
          .checks_target = settings.check_target,
          .stored = job.features ? std::optional(job.features->shape) : std::nullopt,
          .objective = job.objective,
          .optimizer = job.optimizer,
          .weights = job.weights ? &*job.weights : nullptr};
}

RankState::RankState(Device& device, const RunShape& shape, Communicator& world, Communicator* drafters, float noise,
                     const std::function<void(std::string)>& allocated)
    : target(
          device, shape.target, TargetFormats::of(shape.precision),
          runs_target(shape, drafters) ? shape.target_layers() : 0,
          {shape.offload, shape.weights, [&](int64_t bytes) { return allocate_for_each_host(device, world, bytes); }}) {
  const bool runs = runs_target(shape, drafters);
  const Offload& offload = shape.offload;
  if (!runs) {
    allocated(offload.embedding ? "the target's LM head" : "the target's embedding and LM head");
  } else if (offload.layers > 0) {
    allocated(std::format("the target, {} and buffers for streaming",
                          counted(target.held_layers() - offload.layers, "resident layer")));
  } else {
    allocated(std::format("the target, {} of {} layers", target.held_layers(), shape.target.layers.size()));
  }
  if (runs) {
    online.emplace(target, shape.features(), shape.chunk_tokens, shape.bounds, offload.batches_ahead);
    if (offload.batches_ahead > 0)
      allocated(std::format("features computed ahead, for {} tokens", offload.batches_ahead * shape.bounds.rows));
    if (shape.bounds.tree_rows > 0)
      allocated(std::format("the prefix cache, for {} common tokens and {} more", shape.bounds.common_rows,
                            shape.bounds.tree_rows));
    if (shape.replay_pool.rows > 0) {
      replay_pool.emplace(device, *online, shape.precision.activations, shape.replay_pool);
      if (!shape.replay_pool.on_host) allocated(std::format("replay's pool, for {} tokens", shape.replay_pool.rows));
    }
  } else if (shape.stored) {
    stored.emplace(target, *shape.stored);
  } else {
    receiver.emplace(world, shape.layout, shape.features().states() * shape.target.hidden);
  }
  if (drafters == nullptr) {
    sender.emplace(device, features(), world, shape.layout, shape.precision.activations, shape.bounds.rows);
    allocated("the queue of features");
    return;
  }
  const std::string shared = drafters->size() > 1 ? std::format(" (one share of {})", drafters->size()) : "";
  drafter.emplace(device, shape.drafter, shape.precision, drafters->rank(), drafters->size(), offload.optimizer);
  allocated(offload.optimizer ? "the drafter" : "the drafter and its master weights" + shared);
  trainer.emplace(features(), target.embedding_and_head(), *drafter, *drafters,
                  Trainer::Settings{shape.optimizer, noise, shape.bounds.anchors, shape.objective});
  const std::string moments = std::format(" and {}'s moments{}", shape.optimizer.muon ? "Muon" : "AdamW", shared);
  allocated(std::format("gradients{}{}", shape.precision.fp8_drafter ? ", the FP8 LM head" : "",
                        offload.optimizer ? "" : moments));
}

FeatureSource& RankState::features() {
  if (stored) return *stored;
  if (receiver) return *receiver;
  if (replay_pool) return *replay_pool;
  return *online;
}

void RankState::run_largest_work(Device& device, const RunShape& shape) {
  if (shape.checks_target && online)
    dry_run_target_check(device, target, shape.drafter, {shape.bounds, shape.chunk_tokens});
  if (trainer) {
    trainer->run_largest_step(shape.bounds);
  } else {
    const Batch batch = largest_batch(shape.bounds, shape.drafter.tokens_per_pass());
    online->compute_features(
        batch, Arena::counting().alloc(shape.precision.activations, batch.rows(), online->feature_width()));
  }
}

}  // namespace draftsmith
