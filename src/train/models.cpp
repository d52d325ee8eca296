#include "train/models.h"

#include <format>

#include "train/target_check.h"

namespace draftsmith {
namespace {

bool runs_target(const RunShape& shape, const Group* drafters) {
  return !shape.stored && (!shape.layout.is_split() || drafters == nullptr);
}

}  // namespace

Models::Models(Device& device, const RunShape& shape, Group& everyone, Group* drafters,
               const Trainer::Settings& settings, const std::function<void(std::string)>& allocated)
    : target(device, shape.target, runs_target(shape, drafters) ? shape.drafter.taps : std::vector<int64_t>(),
             shape.precision) {
  if (!runs_target(shape, drafters)) {
    if (shape.stored) {
      stored.emplace(device, target, *shape.stored);
    } else {
      receiver.emplace(target, everyone, shape.layout);
    }
    allocated("the target's embedding and head");
  } else {
    allocated(std::format("the target, {} of {} layers", shape.drafter.taps.back() + 1, shape.target.layers.size()));
  }
  if (drafters == nullptr) {
    sender.emplace(device, target, everyone, shape.layout, shape.bounds.rows, shape.drafter.feature_width());
    allocated("the queue of features");
    return;
  }
  const std::string shared = drafters->ranks() > 1 ? std::format(" (one share of {})", drafters->ranks()) : "";
  drafter.emplace(device, shape.drafter, shape.precision, drafters->rank(), drafters->ranks());
  allocated("the drafter and its masters" + shared);
  trainer.emplace(features(), *drafter, *drafters, settings);
  allocated(
      std::format("gradients{} and AdamW's moments{}", shape.precision.fp8_drafter ? ", the FP8 head" : "", shared));
}

FeatureSource& Models::features() {
  if (stored) return *stored;
  if (receiver) return *receiver;
  return target;
}

void Models::run_largest_work(Device& device, const RunShape& shape) {
  if (shape.checks_target && &features() == &target) rehearse_target_check(device, target, shape.drafter, shape.bounds);
  if (trainer) {
    trainer->run_largest_step(shape.bounds);
  } else {
    const Batch batch = largest_batch(shape.bounds, shape.drafter.block_size);
    target.compute_features(batch,
                            Stack::counting().take(target.head().dtype, batch.rows(), shape.drafter.feature_width()));
  }
}

}  // namespace draftsmith
