// Reads Mistral (Jiang et al., 2023, arXiv:2310.06825), which is Llama with sliding-window attention.
#include <algorithm>

#include "model/families/families.h"

namespace draftsmith {
namespace {

// A null window means full attention, whereas a missing one is transformers' default.
int64_t read_window(const ConfigReader& config) {
  const bool is_null = !config.has("sliding_window") && std::ranges::count(config.keys(), "sliding_window") > 0;
  return is_null ? 0 : config.size("sliding_window", 4096);
}

}  // namespace

// Without `layer_types`, every layer has the window.
TargetConfig read_mistral(const ConfigReader& config) {
  TargetConfig target = read_decoder(config);
  const std::vector<std::string> types = read_layer_types(config, {"sliding_attention"});
  target.layers = dense_layers(target, types.size(), {.shape = target.nominal.attention, .rope = target.nominal.rope});
  for (size_t layer = 0; layer < types.size(); ++layer) {
    if (!config.has("layer_types") || types[layer] == "sliding_attention")
      std::get<AttentionSpec>(target.layers[layer].mixer).window = read_window(config);
  }
  return target;
}

// Mistral Small 3 wraps a text model with a vision tower. Ministral 3 does too, but scales its queries by position.
TargetConfig read_mistral3(const ConfigReader& config) {
  if (const std::string type = config.text("model_type", "mistral"); type != "mistral" && type != "ministral")
    config.refuse("model_type", "which is not supported", "use a model whose text model is mistral or ministral");
  TargetConfig target = read_mistral(config);
  target.first_server_releases = {{"SGLang", ""}, {"llama.cpp", ""}};
  return target;
}

}  // namespace draftsmith
