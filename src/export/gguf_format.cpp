#include <format>
#include <map>
#include <nlohmann/json.hpp>

#include "export/formats.h"
#include "export/gguf_vocabulary.h"
#include "model/drafter/files.h"

namespace draftsmith {
namespace {

std::string gguf_tensor_name(const std::string& name, const DrafterArchitecture& architecture) {
  static const std::map<std::string, std::string> modules{{"fc", "fc"},
                                                          {"hidden_norm", "enc.output_norm"},
                                                          {"norm", "output_norm"},
                                                          {"input_layernorm", "attn_norm"},
                                                          {"self_attn.q_proj", "attn_q"},
                                                          {"self_attn.k_proj", "attn_k"},
                                                          {"self_attn.v_proj", "attn_v"},
                                                          {"self_attn.o_proj", "attn_output"},
                                                          {"self_attn.q_norm", "attn_q_norm"},
                                                          {"self_attn.k_norm", "attn_k_norm"},
                                                          {"post_attention_layernorm", "ffn_norm"},
                                                          {"mlp.gate_proj", "ffn_gate"},
                                                          {"mlp.up_proj", "ffn_up"},
                                                          {"mlp.down_proj", "ffn_down"}};
  const auto renamed = [&](const std::string& part) {
    return modules.contains(part) ? modules.at(part) : architecture.gguf_name(part);
  };
  constexpr std::string_view kLayers = "layers.";
  if (name.ends_with(".bias")) return renamed(name.substr(0, name.rfind('.'))) + ".bias";
  const std::string module = name.substr(0, name.rfind(".weight"));
  if (!module.starts_with(kLayers)) return renamed(module) + ".weight";
  const size_t dot = module.find('.', kLayers.size());
  return std::format("blk.{}.{}{}", module.substr(kLayers.size(), dot - kLayers.size()),
                     renamed(module.substr(dot + 1)), name.substr(module.size()));
}

void set_architecture(GgufFile& file, const DrafterConfig& config, const TargetConfig& target) {
  for (const auto& [key, value] : {std::pair{"block_count", std::ssize(config.layers)},
                                   {"context_length", config.max_positions},
                                   {"embedding_length", config.hidden},
                                   {"feed_forward_length", config.intermediate},
                                   {"attention.head_count", config.attention.heads},
                                   {"attention.head_count_kv", config.attention.kv_heads},
                                   {"attention.key_length", config.attention.head_dim},
                                   {"attention.value_length", config.attention.head_dim},
                                   {"block_size", config.block_size}}) {
    file.set<uint32_t>(std::format("dflash.{}", key), value);
  }
  file.set<float>("dflash.rope.freq_base", static_cast<float>(config.rope_theta));
  file.set<float>("dflash.attention.layer_norm_rms_epsilon", config.epsilon);
  // llama.cpp identifies a hidden state by the layer that reads it, which is the layer after the tap.
  std::vector<int32_t> inputs(config.taps.begin(), config.taps.end());
  for (int32_t& layer : inputs) ++layer;
  file.set_list("dflash.target_layers", inputs);
  if (const auto causal = config.causal()) file.set<bool>("dflash.attention.causal", *causal);
  if (config.window > 0) {
    std::vector<bool> sliding;
    sliding.reserve(config.layers.size());
    for (const DrafterLayerType type : config.layers) sliding.push_back(type.sliding);
    file.set<uint32_t>("dflash.attention.sliding_window", config.window);
    file.set_list("dflash.attention.sliding_window_pattern", sliding);
  }
  // llama.cpp gives such a target four positions per token. The drafter's RoPE uses only the first of them.
  if (target.multimodal_rope) {
    file.set_list<int32_t>("dflash.rope.dimension_sections",
                           {static_cast<int32_t>(config.attention.head_dim / 2), 0, 0, 0});
  }
}

}  // namespace

void write_gguf_drafter(const ExportSource& source, const std::filesystem::path& file) {
  constexpr uint32_t kMostlyBF16 = 32;
  GgufFile gguf;
  gguf.set<std::string>("general.architecture", "dflash");
  gguf.set<std::string>("general.type", "model");
  gguf.set<std::string>("general.name", "DFlash drafter");
  gguf.set<uint32_t>("general.file_type", kMostlyBF16);
  gguf.set<uint32_t>("general.quantization_version", 2);
  set_architecture(gguf, source.config, source.target);
  const DrafterArchitecture& architecture = *source.config.architecture;
  architecture.check_gguf(source.config);
  for (const Json keys = architecture.gguf_values(); const auto& [key, value] : keys.items()) {
    if (value.is_boolean()) {
      gguf.set<bool>("dflash." + key, value.get<bool>());
    } else {
      gguf.set<uint32_t>("dflash." + key, value.get<uint32_t>());
    }
  }
  set_gguf_vocabulary(gguf, source.target_folder, source.config.vocabulary);
  gguf.set<uint32_t>("tokenizer.ggml.mask_token_id", source.config.mask_token);

  std::vector<TensorToWrite> tensors;
  for (const WeightPart& part : DrafterWeights::stored(source.config)) {
    // llama.cpp needs norm weights and a convolution's base kernel in F32.
    tensors.push_back(source.tensor(part, part.shape.size() != 2 ? DType::kF32 : DType::kBF16));
    tensors.back().name = gguf_tensor_name(part.name, architecture);
  }
  gguf.write(file, tensors);
}

}  // namespace draftsmith
