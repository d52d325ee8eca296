#include "model/target/checkpoint.h"

#include <algorithm>
#include <format>

#include "io/digest.h"
#include "io/files.h"
#include "io/hub.h"
#include "io/shard_index.h"
#include "model/formats/stored_weight.h"
#include "model/target/adapter_config.h"
#include "model/target/fused_experts.h"
#include "model/target/weights.h"

namespace draftsmith {

namespace {

// A vision tower nests the text model, a bare model has no prefix, and some fine-tunes nest it several times. The text
// model is the one whose last layer stands beside a final norm.
std::string find_text_prefix(const TensorFiles& files, const TargetConfig& config) {
  const std::string last_layer = std::format("layers.{}.", config.layers.size() - 1);
  for (const char* usual : {"model.language_model.", "model."}) {
    if (files.find(std::string(usual) + kEmbeddingName) != nullptr &&
        files.find(std::string(usual) + "norm.weight") != nullptr)
      return usual;
  }
  for (const auto& [name, tensor] : files.tensors()) {
    const std::string prefix = name.substr(0, name.find(last_layer));
    if (prefix != name && !prefix.starts_with("mtp.") && files.find(prefix + "norm.weight") != nullptr) return prefix;
  }
  return "model.";
}

// torch.compile and DistributedDataParallel put a prefix before every name, the LM head's too.
void find_wrapped_head(TargetCheckpoint& checkpoint) {
  const std::string& prefix = checkpoint.prefix;
  if (checkpoint.files.find(kHeadName) != nullptr || prefix.starts_with("model.")) return;
  for (size_t dot = prefix.find('.'); dot != std::string::npos; dot = prefix.find('.', dot + 1)) {
    if (const StoredTensor* head = checkpoint.files.find(prefix.substr(0, dot + 1) + kHeadName))
      return checkpoint.files.replace(kHeadName, *head);
  }
}

// A model with tied weights may be saved with the embedding, with the LM head, or with both.
void resolve_tied_head(TargetCheckpoint& checkpoint, const std::filesystem::path& folder) {
  const StoredTensor* head = checkpoint.files.find(kHeadName);
  if (!checkpoint.config.tied_head || head == nullptr) return;
  const StoredTensor* embedding = checkpoint.files.find(checkpoint.prefix + kEmbeddingName);
  if (embedding == nullptr) {
    checkpoint.files.replace(checkpoint.prefix + kEmbeddingName, *head);
  } else if (!hold_same_values(*head, *embedding)) {
    checkpoint.config.tied_head = false;
    // An unknown architecture's head was only assumed to be tied.
    if (!checkpoint.config.has_known_layers) return;
    checkpoint.warnings.push_back(
        std::format("{}: tie_word_embeddings is set, but the weights hold an LM head of their own, which is used, as "
                    "in transformers",
                    folder.string()));
  }
}

void refuse_unmerged_adapter(const TensorFiles& files, const std::filesystem::path& folder) {
  for (const auto& [name, tensor] : files.tensors()) {
    if (name.ends_with(".base_layer.weight"))
      throw UserError(folder.string(),
                      std::format("was saved with its adapter not merged in: it has the tensor {}", name),
                      kMergeWithPeft);
  }
}

void warn_of_unused_files(TargetCheckpoint& checkpoint, const std::filesystem::path& folder,
                          const std::filesystem::path& adapter_folder) {
  const std::filesystem::path single = folder / kWeightsName;
  const auto is_in_single = [&](const auto& entry) { return entry.second.file == single; };
  if (is_present(single) && std::ranges::none_of(checkpoint.files.tensors(), is_in_single)) {
    checkpoint.warnings.push_back(
        std::format("{} has both {} and the shards of {}. The shards are used, as in vLLM, while transformers takes "
                    "the single file; delete whichever is older",
                    folder.string(), kWeightsName, kShardIndexName));
  }
  if (is_present(folder / kAdapterConfigName) && !is_same_file(folder, adapter_folder)) {
    checkpoint.warnings.push_back(
        std::format("{0} also holds an adapter, which transformers would apply and this run does not; to apply it, "
                    "pass --adapter {0}",
                    folder.string()));
  }
}

}  // namespace

TargetCheckpoint TargetCheckpoint::open(const std::filesystem::path& folder, const TargetConfig& config,
                                        const std::filesystem::path& adapter_folder, bool has_layers) {
  TargetCheckpoint checkpoint{.files = TensorFiles::open_model(folder), .config = config};
  checkpoint.prefix = find_text_prefix(checkpoint.files, config);
  find_wrapped_head(checkpoint);
  if (has_layers) split_fused_experts(checkpoint.files, checkpoint.prefix, config.layers);
  resolve_tied_head(checkpoint, folder);
  warn_of_unused_files(checkpoint, folder, adapter_folder);
  refuse_unmerged_adapter(checkpoint.files, folder);
  Arena counted = Arena::counting();
  const WeightTable table = checkpoint.with_stored_names(
      TargetWeights::allocate_in(checkpoint.config, has_layers ? std::ssize(config.layers) : 0, TargetFormats::of({}),
                                 counted)
          .table);
  check_weights(table, checkpoint.files, folder, config.quantisation);
  if (!adapter_folder.empty()) checkpoint.adapter.emplace(adapter_folder, table, checkpoint.files, checkpoint.prefix);
  return checkpoint;
}

void TargetCheckpoint::report(Log& log) const {
  for (const std::string& warning : warnings) log.warn(warning);
  if (adapter) log.info(adapter->summary());
}

WeightTable TargetCheckpoint::with_stored_names(WeightTable table) const {
  for (WeightPart& part : table) {
    if (part.name != kHeadName) part.name.insert(0, prefix);
  }
  return table;
}

void TargetCheckpoint::load(Device& device, const WeightTable& table, Log& log) const {
  if (adapter) {
    load_weights(device, with_stored_names(table), adapter->files(), log, adapter->edits(), config.quantisation);
  } else {
    load_weights(device, with_stored_names(table), files, log, {}, config.quantisation);
  }
}

std::shared_ptr<const StoredWeight> TargetCheckpoint::open_unedited(const WeightPart& part) const {
  const WeightPart stored = with_stored_names({part}).front();
  if (adapter && adapter->edits().contains(stored.name)) return nullptr;
  return StoredWeight::open(stored, adapter ? adapter->files() : files, {}, config.quantisation);
}

std::string TargetCheckpoint::fingerprint() const {
  return adapter ? digest(files.fingerprint() + adapter->fingerprint()) : files.fingerprint();
}

}  // namespace draftsmith
