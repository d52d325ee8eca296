#include "model/drafter/training_pass.h"
#include "ops/rows.h"

namespace draftsmith {

DrafterPass::DrafterPass(const DrafterParameters& parameters, const Batch& batch, std::span<const int32_t> anchors,
                         bool fp8)
    : device_(parameters.device()),
      config_(parameters.config()),
      weights_(parameters.working()),
      forward_(device_, config_, weights_, {.save_activations = true, .fp8 = fp8}),
      blocks_(Blocks::build(batch, anchors, config_)),
      labelled_rows_(device_.upload_async(blocks_.labelled_rows, DType::kI32)),
      label_of_row_(device_.upload_async(blocks_.label_of_row, DType::kI32)),
      keys_{.rope_table = forward_.rope_table(device_.upload_async(blocks_.key_positions, DType::kI32)),
            .block_size = config_.block_size} {
  for (const DrafterLayerType type : config_.layers) {
    if (!keys_.spans.contains(type))
      keys_.spans[type] =
          device_.upload_async(block_spans(batch, anchors, config_, type), DType::kI32, std::ssize(blocks_.tokens));
  }
}

Tensor DrafterPass::forward(const Tensor& features, const EmbeddingAndHead& target) {
  features_ = features;
  const DrafterForward::Context context = forward_.fuse(features);
  fused_ = context.fused;
  context_ = context.normalised;
  keys_.context = forward_.shared_operand(context_);
  const Tensor x = forward_.run_layers(target.embed(device_, blocks_.tokens), keys_);
  labelled_output_ = alloc(labelled_rows_.cols, config_.hidden);
  device_.run(ops::GatherRows{.table = x, .indices = labelled_rows_, .out = labelled_output_});
  return forward_.final_norm(labelled_output_);
}

}  // namespace draftsmith
