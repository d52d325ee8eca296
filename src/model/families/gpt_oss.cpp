// Reads gpt-oss (OpenAI, 2025, arXiv:2508.10925): a mixture of experts with biases, attention sinks and short windows.
#include "model/families/families.h"

namespace draftsmith {

TargetConfig read_gpt_oss(const ConfigReader& config) {
  if (config.positive("swiglu_limit", ops::kSwiGluLimit) != ops::kSwiGluLimit)
    config.refuse("swiglu_limit", "but only 7 is supported", kUseUsualLayers);
  TargetConfig target = read_decoder(config);
  target.epsilon = static_cast<float>(config.positive("rms_norm_eps", 1e-5));
  const bool has_bias = config.flag("attention_bias", true);
  ExpertsSpec experts = ExpertsSpec::read(config, "intermediate_size");
  experts.glu = ops::Glu::kClampedSwiGlu;
  experts.has_biases = experts.is_stored_interleaved = true;
  experts.router = "router";
  for (const int64_t window : read_windows(config, 2)) {
    target.layers.push_back({AttentionSpec{.shape = target.nominal.attention,
                                           .rope = target.nominal.rope,
                                           .qkv_bias = has_bias,
                                           .window = window,
                                           .output_bias = has_bias,
                                           .has_sinks = true},
                             experts});
  }
  // These are the oldest releases that were checked.
  target.first_server_releases = {{"vLLM", "0.32.0"}, {"SGLang", "1.0.1"}};

  // The drafter does not copy the heads of 64, since the fastest kernels are for heads of 128.
  target.drafter.attention.reset();
  target.drafter.mask_token = 200000;
  size_drafter_for_experts(target);
  return target;
}

}  // namespace draftsmith
