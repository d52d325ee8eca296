#include <algorithm>
#include <nlohmann/json.hpp>

#include "export/formats.h"
#include "io/files.h"
#include "io/shard_index.h"
#include "model/drafter/files.h"

namespace draftsmith {
namespace {

void write_config_and_weights(const ExportSource& source, const Json& config, const std::filesystem::path& folder) {
  std::vector<TensorToWrite> tensors;
  for (const WeightPart& part : DrafterWeights::stored(source.config))
    tensors.push_back(source.tensor(part, DType::kBF16));
  write_text_file(folder / "config.json", json_text(config, 2) + "\n");
  write_safetensors(folder / kWeightsName, tensors, source.record.to_metadata());
}

Json speculators_json(const ExportSource& source) {
  const DrafterConfig& config = source.config;
  // The nested config keeps is_causal, which takes priority over sliding_window_non_causal in vLLM.
  Json transformer = drafter_config_json(config);
  for (const char* key :
       {"architectures", "block_size", "dflash_config", "num_target_layers", "mask_token_id", "target_layer_ids"})
    transformer.erase(key);
  for (const std::string_view key : config.architecture->kind().config_keys) transformer.erase(key);
  std::vector<int64_t> layer_ids = config.taps;
  for (int64_t& id : layer_ids) ++id;
  const Json proposal = {{"proposal_type", "greedy"},
                         {"speculative_tokens", config.draft_tokens()},
                         {"verifier_accept_k", 1},
                         {"accept_tolerance", 0.0}};
  const Json verifier = {
      {"name_or_path", source.target_name},
      {"architectures", ConfigReader::open(source.target_folder / "config.json").texts("architectures")}};
  Json json = {{"architectures", drafter_config_json(config)["architectures"]},
               {"speculators_model_type", config.arch()},
               {"speculators_version", "0.9.0"},
               {"speculators_config",
                {{"algorithm", config.arch()},
                 {"default_proposal_method", "greedy"},
                 {"proposal_methods", Json::array({proposal})},
                 {"verifier", verifier}}},
               {"dtype", "bfloat16"},
               {"aux_hidden_state_layer_ids", layer_ids},
               {"block_size", config.block_size},
               {"mask_token_id", config.mask_token},
               {"draft_vocab_size", config.vocabulary},
               {"target_hidden_size", nullptr},
               {"sample_from_anchor", false},
               {"sliding_window_non_causal", std::ranges::none_of(config.layers, &DrafterLayerType::causal)},
               {"tie_word_embeddings", false},
               {"transformer_layer_config", transformer}};
  json.update(config.architecture->config_values());
  return json;
}

}  // namespace

void write_hf_drafter(const ExportSource& source, const std::filesystem::path& folder) {
  write_config_and_weights(source, drafter_config_json(source.config), folder);
}

void write_speculators_drafter(const ExportSource& source, const std::filesystem::path& folder) {
  write_config_and_weights(source, speculators_json(source), folder);
}

}  // namespace draftsmith
