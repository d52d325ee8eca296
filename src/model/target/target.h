#pragma once

#include <vector>

#include "model/feature_source.h"
#include "model/target/checkpoint.h"
#include "model/target/weights.h"

namespace draftsmith {

// The frozen model, up to its last tapped layer.
class Target final : public FeatureSource {
 public:
  // Allocates the weights. load() or randomise() fills them. Without taps it is the embedding and the head alone.
  Target(Device& device, TargetConfig config, std::vector<int64_t> taps, const Precision& precision);

  void load(const TargetCheckpoint& checkpoint, Log& log);
  void randomise(uint64_t seed);

  void compute_features(const Batch& batch, const Tensor& features) override;
  // Also goes on to the end of the model, for the normalised states that the head reads. The layers after the last tap
  // pass through the stack one at a time. A rehearsal needs no checkpoint.
  void compute_final_states(const Batch& batch, const Tensor& features, const Tensor& states,
                            const TargetCheckpoint& checkpoint, Log& log);
  Tensor embedding() const override { return weights_.embedding; }
  Tensor head() const override { return weights_.head; }

 private:
  // A batch's layout, on the device.
  struct Packing {
    Tensor positions;
    Tensor document_offsets;
    Tensor spans;
    Tensor rope_table;
  };

  TargetWeights lay_out(std::string_view prefix, Stack& memory) const;
  Packing push_packing(const Batch& batch);
  // Returns the residual stream, on the stack.
  Tensor run_to_last_tap(const Batch& batch, const Packing& packing, const Tensor& features);
  // Room for what a projection will read.
  Tensor take_operand(int64_t rows, int64_t cols) {
    return device_.stack().take(precision_.target_operands(), rows, cols);
  }
  Tensor project(const Tensor& x, const Tensor& norm, const Tensor& weight, const Tensor& bias = {});
  Tensor attend(const TargetLayer& layer, const Tensor& projected, const Packing& packing);
  Tensor run_delta_net(const TargetLayer& layer, const Tensor& projected, const Packing& packing);
  void add_mixer(const TargetLayer& layer, Mixer mixer, const Tensor& x, const Packing& packing);
  void add_mlp(const TargetLayer& layer, const Tensor& x);

  Device& device_;
  TargetConfig config_;
  std::vector<int64_t> taps_;
  Precision precision_;
  DType dtype_;
  Memory memory_;
  TargetWeights weights_;
};

}  // namespace draftsmith
