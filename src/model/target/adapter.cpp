#include "model/target/adapter.h"

#include <algorithm>
#include <array>
#include <format>

#include "io/digest.h"
#include "io/files.h"
#include "io/hub.h"
#include "model/formats/stored_weight.h"
#include "model/target/adapter_config.h"
#include "model/target/fused_experts.h"
#include "model/target/matrix_update.h"
#include "model/target/weights.h"

namespace draftsmith {
namespace {

constexpr std::string_view kUseItsBase = "pass the model that the adapter was trained on as --target";

// Holds the adapter's tensors that change one tensor of the target.
struct TensorChange {
  std::string module;  // the name that PEFT's patterns match
  std::optional<StoredTensor> whole;
  MatrixUpdate update;
};
using TensorChanges = std::map<std::string, TensorChange>;

struct TensorRole {
  std::string_view ending;
  std::optional<StoredTensor> MatrixUpdate::* slot;
  bool is_embedding = false;
};
constexpr std::array kRoles{TensorRole{".lora_A.weight", &MatrixUpdate::a},
                            TensorRole{".lora_B.weight", &MatrixUpdate::b},
                            TensorRole{".lora_embedding_A", &MatrixUpdate::a, true},
                            TensorRole{".lora_embedding_B", &MatrixUpdate::b, true},
                            TensorRole{".lora_magnitude_vector", &MatrixUpdate::magnitudes},
                            TensorRole{".lora_magnitude_vector.weight", &MatrixUpdate::magnitudes},
                            TensorRole{".token_adapter.trainable_tokens_delta", &MatrixUpdate::token_rows}};

[[noreturn]] void refuse_tensor(const StoredTensor& tensor, std::string_view problem, std::string_view remedy) {
  throw UserError(tensor.file.string(), std::format("tensor {} {}", tensor.name, problem), remedy);
}

void expect_shape(const StoredTensor& tensor, const std::vector<int64_t>& shape, std::string_view remedy) {
  if (tensor.dtype != "F32" && tensor.dtype != "BF16" && tensor.dtype != "F16")
    refuse_tensor(tensor, std::format("is {}, but must be BF16, F16 or F32", tensor.dtype), kMergeWithPeft);
  if (tensor.shape != shape) {
    refuse_tensor(tensor,
                  std::format("has shape {}, but the target and {} imply {}", shape_text(tensor.shape),
                              kAdapterConfigName, shape_text(shape)),
                  remedy);
  }
}

TensorFiles open_adapter_weights(const std::filesystem::path& folder) {
  if (!is_present(folder / kAdapterWeightsName) && is_present(folder / "adapter_model.bin")) {
    throw UserError(folder.string(), std::format("has adapter_model.bin but no {}", kAdapterWeightsName),
                    "load the adapter with PEFT and save it again, which writes that file");
  }
  return TensorFiles::open_file(folder / kAdapterWeightsName);
}

std::string without_start(std::string name, std::string_view start) {
  return name.starts_with(start) ? name.erase(0, start.size()) : name;
}

// Returns the target's name for an adapter's tensor, whether or not either was saved with a vision tower. The name is
// empty for a part that text does not pass through.
std::string name_in_target(const std::string& name, const std::string& prefix) {
  std::string inner = without_start(without_start(without_start(name, "model."), "language_model."), "model.");
  if (inner.starts_with("visual.") || inner.starts_with("mtp.")) return "";
  // PEFT's wrappers around a module add these parts to its name.
  for (const std::string_view wrapper : {"token_adapter.", "base_layer."}) {
    if (const size_t at = inner.find(wrapper); at != std::string::npos) inner.erase(at, wrapper.size());
  }
  // Granite's published files nest the router's matrix, and split_fused_experts() has renamed it.
  constexpr std::string_view kNestedRouter = "router.layer.";
  if (const size_t at = inner.find(kNestedRouter); at != std::string::npos)
    inner.replace(at, kNestedRouter.size(), "router.");
  return inner.starts_with("lm_head.") ? inner : prefix + inner;
}

// Files the tensor under the weight that it changes. Returns false if the tensor is not part of the text model.
bool add_to_changes(const StoredTensor& tensor, const std::string& prefix, TensorChanges& changes) {
  const std::string name = without_start(tensor.name, "base_model.model.");
  const auto* role = std::ranges::find_if(kRoles, [&](const TensorRole& one) { return name.ends_with(one.ending); });
  const bool is_whole = role == kRoles.end();
  const std::string module = is_whole ? "" : name.substr(0, name.size() - role->ending.size());
  const std::string changed = name_in_target(is_whole ? name : module + ".weight", prefix);
  if (changed.empty()) return false;
  TensorChange& change = changes[changed];
  std::optional<StoredTensor>& slot = is_whole ? change.whole : change.update.*role->slot;
  if (slot) refuse_tensor(tensor, std::format("changes the same weight as {}", slot->name), kMergeWithPeft);
  slot = tensor;
  if (!is_whole) change.module = module;
  if (!is_whole && role->is_embedding) change.update.is_embedding = true;
  return true;
}

const StoredTensor& any_tensor(const TensorChange& change) {
  const MatrixUpdate& update = change.update;
  for (const auto* slot : {&update.a, &update.b, &update.magnitudes, &update.token_rows}) {
    if (*slot) return **slot;
  }
  return change.whole.value();
}

// Refuses an adapter that would untie the LM head from the embedding. PEFT gives a tied LM head its own weights by
// default, but here the two are one matrix.
void fold_tied_head(TensorChanges& changes, const std::string& embedding_name, const StoredTensor* base,
                    const AdapterConfig& config) {
  if (!changes.contains(kHeadName) && !changes.contains(embedding_name)) return;
  const auto change_of = [&](const std::string& name) {
    return changes.contains(name) ? changes[name] : TensorChange{};
  };
  const TensorChange head = change_of(kHeadName);
  const TensorChange embedding = change_of(embedding_name);
  const bool stays_tied = (config.keeps_head_tied() && changes.contains(embedding_name)) ||
                          (head.module.empty() && !embedding.update.a && base != nullptr &&
                           hold_same_values(head.whole.value_or(*base), embedding.whole.value_or(*base)));
  if (!stays_tied) {
    refuse_tensor(any_tensor(changes.contains(kHeadName) ? head : embedding),
                  "unties the LM head from the embedding, which the target's tie_word_embeddings makes one matrix",
                  std::format("{}, with tie_word_embeddings false", kMergeWithPeft));
  }
  changes.erase(kHeadName);
}

void complete_update(TensorChange& change, const std::vector<int64_t>& shape, const AdapterConfig& config) {
  MatrixUpdate& update = change.update;
  const StoredTensor& named = any_tensor(change);
  if (shape.size() != 2)
    refuse_tensor(named, "adapts a weight that is no matrix, which is not supported", kMergeWithPeft);
  const int64_t rows = shape[0];
  update.cols = shape[1];
  if (update.a || update.b || update.magnitudes) {
    if (!update.a || !update.b) refuse_tensor(named, "lacks its lora_A or lora_B", "save the adapter again with PEFT");
    if (config.is_dora() && update.is_embedding)
      refuse_tensor(named, "adapts an embedding, which is not supported with use_dora", kMergeWithPeft);
    if (config.is_dora() != update.magnitudes.has_value()) {
      refuse_tensor(named,
                    config.is_dora() ? "lacks the lora_magnitude_vector that use_dora implies"
                                     : "has a lora_magnitude_vector, but use_dora is not set",
                    std::format("use the {} that was saved with these weights", kAdapterConfigName));
    }
    const int64_t rank = config.rank(change.module);
    expect_shape(*update.a, {rank, update.is_embedding ? rows : update.cols}, kUseItsBase);
    expect_shape(*update.b, {update.is_embedding ? update.cols : rows, rank}, kUseItsBase);
    if (update.magnitudes) expect_shape(*update.magnitudes, {rows}, kUseItsBase);
    update.scale = config.scale(change.module);
  }
  if (update.token_rows) {
    update.tokens = config.trained_tokens(change.module);
    expect_shape(*update.token_rows, {std::ssize(update.tokens), update.cols}, kUseItsBase);
    if (std::ranges::max(update.tokens) >= rows)
      refuse_tensor(named, "is for trainable_token_indices beyond the target's vocabulary", kMergeWithPeft);
  }
}

}  // namespace

Adapter::Adapter(const std::filesystem::path& folder, const WeightTable& table, TensorFiles base,
                 const std::string& prefix)
    : files_(std::move(base)) {
  const AdapterConfig config = AdapterConfig::read(folder);
  const TensorFiles own = open_adapter_weights(folder);
  TensorChanges changes;
  int64_t left_out = 0;
  for (const auto& [name, tensor] : own.tensors()) left_out += add_to_changes(tensor, prefix, changes) ? 0 : 1;
  if (changes.empty())
    throw UserError(folder.string(), "changes no weight that text passes through", "leave out --adapter");
  if (std::ranges::count(table, kHeadName, &WeightPart::name) == 0) {
    const std::string embedding = prefix + kEmbeddingName;
    fold_tied_head(changes, embedding, files_.find(embedding), config);
  }

  std::map<std::string_view, const WeightPart*> parts;
  for (const WeightPart& part : table) parts[part.name] = &part;
  Digest all;
  all.add(own.fingerprint());
  for (auto& [name, change] : changes) {
    const WeightPart* part = parts[name];
    if (part == nullptr && is_for_fused_experts(name))
      refuse_tensor(any_tensor(change), "changes fused experts, which is not supported", kMergeWithPeft);
    if (part == nullptr) refuse_tensor(any_tensor(change), "is for a weight that the target lacks", kUseItsBase);
    if (change.whole) {
      expect_shape(*change.whole, part->shape,
                   std::format("{}; if tokens were added, {}", kUseItsBase, kMergeWithPeft));
      files_.replace(name, *change.whole);
    }
    if (change.module.empty()) continue;
    complete_update(change, part->shape, config);
    all.add_as<float>(change.update.scale).add(change.update.tokens);
    edits_[name] = change.update;
  }
  fingerprint_ = all.text();
  summary_ = std::format("the adapter changes {} of the target's tensors", changes.size());
  if (left_out > 0) summary_ += std::format("; {} of its own are for parts that text does not pass through", left_out);
}

}  // namespace draftsmith
