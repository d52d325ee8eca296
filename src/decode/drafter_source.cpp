#include "decode/drafter_source.h"

#include <format>

#include "io/files.h"
#include "model/drafter/files.h"
#include "model/drafter/served.h"
#include "model/mtp_head.h"

namespace draftsmith {

DrafterSource DrafterSource::open(const std::string& name, const TargetConfig& target, const HubSettings& hub,
                                  Log& log) {
  if (name == kMtp && !is_present(std::filesystem::path(name) / "config.json")) {
    if (target.mtp_layer) return {name};
    throw UserError("--drafter mtp", std::format("a {} model has no MTP head", target.model_type),
                    "name a drafter's folder or Hugging Face id");
  }
  const DrafterConfig config = read_drafter_config(locate_model(name, ModelFiles::kWithoutWeights, hub, log), target);
  const std::filesystem::path folder = locate_model(name, ModelFiles::kAll, hub, log);
  return {name, config, folder, DrafterRecord::read(open_drafter_weights(folder, config))};
}

int32_t DrafterSource::max_draft_tokens() const { return config ? config->draft_tokens() : MtpHead::kMaxDraftTokens; }

MakeProposer DrafterSource::maker(const TargetConfig& target) const {
  if (config) return ServedDrafter::maker(*config);
  return [&target](Device& device, DType dtype) { return std::make_unique<MtpHead>(device, target, dtype); };
}

void DrafterSource::require_in(const std::optional<TargetCheckpoint>& checkpoint) const {
  if (config || (checkpoint && MtpHead::is_in(*checkpoint))) return;
  throw UserError("--drafter mtp",
                  checkpoint ? "the target's weights hold no MTP head (mtp.fc.weight), which fine-tunes often drop"
                             : "the MTP head is in the weights, which --random-weights does not load",
                  "name a drafter's folder or Hugging Face id");
}

std::unique_ptr<Proposer> DrafterSource::load(Device& device, DType activations,
                                              const std::optional<TargetCheckpoint>& checkpoint, Log& log) const {
  if (config) {
    auto drafter = std::make_unique<ServedDrafter>(device, *config, activations);
    drafter->load(folder, log);
    return drafter;
  }
  require_in(checkpoint);
  auto head = std::make_unique<MtpHead>(device, checkpoint.value().config, activations);
  head->load(checkpoint.value(), log);
  return head;
}

void DrafterSource::warn_of_missing_adapter(const std::string& adapter, Log& log) const {
  if (!adapter.empty() || record.sources.adapter.empty()) return;
  log.warn(std::format("{} was trained with --adapter {}; pass it here too, unless the target has it merged", name,
                       record.sources.adapter));
}

}  // namespace draftsmith
