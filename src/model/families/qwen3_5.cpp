// Reads Qwen3.5 and Qwen3.6, which are hybrids of Gated DeltaNet and gated attention.
#include "model/families/families.h"

namespace draftsmith {

TargetConfig read_qwen3_5_with(const ConfigReader& config, std::string_view intermediate_key) {
  refuse_biases(config);
  TargetConfig target = read_decoder(config, 0.25, intermediate_key);
  target.norm_offset = 1;
  target.multimodal_rope = true;

  const std::vector<std::string> types = read_layer_types(config, {"linear_attention"});
  const AttentionSpec attention{
      .shape = target.nominal.attention, .rope = target.nominal.rope, .qk_norm = true, .output_gate = true};
  target.layers = dense_layers(target, types.size(), attention);
  target.mtp_layer = target.layers.front();
  const DeltaNetSpec delta_net = DeltaNetSpec::read(config);
  const int64_t interval = config.is_set("layer_types") ? 1 : config.size("full_attention_interval", 4);
  for (int64_t layer = 0; layer < std::ssize(types); ++layer) {
    if (types[layer] == "linear_attention" || (layer + 1) % interval != 0) target.layers[layer].mixer = delta_net;
  }

  // The target's attention heads are few and wide, so the drafter does not copy their shape.
  target.drafter.attention.reset();
  target.drafter.mask_token = 248070;
  return target;
}

TargetConfig read_qwen3_5(const ConfigReader& config) { return read_qwen3_5_with(config, "intermediate_size"); }

}  // namespace draftsmith
