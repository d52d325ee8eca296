// Reads Qwen3.5's and Qwen3.6's mixtures of experts, in which every layer also has a shared expert.
#include <algorithm>
#include <bit>

#include "model/families/families.h"

namespace draftsmith {

TargetConfig read_qwen3_5_moe(const ConfigReader& config) {
  TargetConfig target = read_qwen3_5_with(config, "moe_intermediate_size");
  ExpertsSpec experts = ExpertsSpec::read(config, "moe_intermediate_size");
  experts.shared_intermediate = config.width("shared_expert_intermediate_size");
  for (LayerSpec& layer : target.layers) layer.mlp = experts;
  target.mtp_layer.value().mlp = experts;

  size_drafter_for_experts(target);
  // From a hidden size of 2,048 on, these are the heads of z-lab's drafter for Qwen3.6-35B-A3B.
  const auto kv_heads = static_cast<int64_t>(std::bit_floor(std::clamp<uint64_t>(target.hidden / 512, 1, 4)));
  target.drafter.attention = {.heads = 8 * kv_heads, .kv_heads = kv_heads, .head_dim = 128};
  return target;
}

}  // namespace draftsmith
