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

// Ministral 3 scales its queries by their position, and has no window unless its config gives one.
TargetConfig read_ministral3(const ConfigReader& config) {
  TargetConfig target = read_decoder(config);
  const ConfigReader scaling = Rope::parameters_in(config);
  Rope of_queries = target.nominal.rope;
  if (2 * std::ssize(of_queries.frequencies) != target.nominal.attention.head_dim)
    config.refuse("partial_rotary_factor", "which is not supported", kUseUsualLayers);
  of_queries.period = static_cast<int32_t>(scaling.size("original_max_position_embeddings"));
  if (scaling.is_set("llama_4_scaling_beta"))
    of_queries.growth = static_cast<float>(scaling.positive("llama_4_scaling_beta"));
  target.layers = dense_layers(target, read_layer_types(config).size(),
                               {.shape = target.nominal.attention,
                                .rope = target.nominal.rope,
                                .window = config.has("sliding_window") ? config.size("sliding_window") : 0,
                                .query_rope = of_queries});
  target.first_server_releases = {{"llama.cpp", ""}};
  return target;
}

// Mistral Small 3 and Ministral 3 wrap a text model with a vision tower.
TargetConfig read_mistral3(const ConfigReader& config) {
  const std::string type = config.text("model_type", "mistral");
  if (type != "mistral" && type != "ministral" && type != "ministral3")
    config.refuse("model_type", "which is not supported",
                  "use a model whose text model is mistral, ministral or ministral3");
  TargetConfig target = type == "ministral3" ? read_ministral3(config) : read_mistral(config);
  target.first_server_releases = {{"SGLang", ""}, {"llama.cpp", ""}};
  return target;
}

}  // namespace draftsmith
