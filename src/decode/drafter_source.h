#pragma once

#include <optional>

#include "io/hub.h"
#include "model/drafter/config.h"
#include "model/drafter/record.h"
#include "model/proposer.h"
#include "model/target/checkpoint.h"

namespace draftsmith {

// Describes what --drafter names: a drafter's files, or the MTP head in the target's checkpoint.
struct DrafterSource {
  static constexpr const char* kMtp = "mtp";

  std::string name;
  std::optional<DrafterConfig> config;  // empty for the MTP head
  std::filesystem::path folder;
  DrafterRecord record;

  // Throws UserError if the drafter does not match the target. A drafter's folder that is called mtp comes first.
  static DrafterSource open(const std::string& name, const TargetConfig& target, const HubSettings& hub, Log& log);

  bool is_mtp() const { return !config; }
  int32_t max_draft_tokens() const;
  // The result keeps a reference to `target`.
  MakeProposer maker(const TargetConfig& target) const;
  // Throws UserError if this is the MTP head and the checkpoint, which is empty with random weights, has none.
  void require_in(const std::optional<TargetCheckpoint>& checkpoint) const;
  std::unique_ptr<Proposer> load(Device& device, DType activations, const std::optional<TargetCheckpoint>& checkpoint,
                                 Log& log) const;
  void warn_of_missing_adapter(const std::string& adapter, Log& log) const;
};

}  // namespace draftsmith
