// Reads Qwen3's mixtures of experts (Yang et al., 2025, arXiv:2505.09388).
#include <algorithm>

#include "model/families/families.h"

namespace draftsmith {

TargetConfig read_qwen3_moe(const ConfigReader& config) {
  TargetConfig target = read_qwen3(config);
  ExpertsSpec experts = ExpertsSpec::read(config, "moe_intermediate_size");
  experts.renormalise = config.flag("norm_topk_prob", false);
  const std::vector<int64_t> dense =
      config.is_set("mlp_only_layers") ? config.indices("mlp_only_layers") : std::vector<int64_t>();
  const int64_t step = config.size("decoder_sparse_step", 1);
  for (int64_t layer = 0; layer < std::ssize(target.layers); ++layer) {
    if ((layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0) target.layers[layer].mlp = experts;
  }
  size_drafter_for_experts(target);
  return target;
}

}  // namespace draftsmith
