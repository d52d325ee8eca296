#include "checkpoint/earlier_run.h"

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>

namespace draftsmith {

// A finished run needs no checkpoint, so its checkpoints are not read and may be missing.
EarlierRun::EarlierRun(const RunFolder& folder, Log& log) : folder_(folder) {
  const Json summary = folder.summary();
  has_summary_ = !summary.is_null();
  if (has_summary_) {
    identity_ = summary["settings"].get<Identity>();
    return;
  }
  checkpoint_ = folder.checkpoints().newest_valid(log);
  if (checkpoint_) identity_ = checkpoint_->state.identity;
}

void EarlierRun::resolve_defaults(TrainSettings& settings) const {
  if (!identity_) return;
  table_of(settings).inherit_from(*identity_);
  settings.whole_sessions = identity_->contains(kStepsKey);
  if (settings.has_auto_length()) settings.max_length = std::stoll(identity_->at("max-length"));
  if (identity_->contains("precision") && settings.machine.precision == "auto" &&
      std::ranges::count(settings.allowed_changes, "precision") == 0)
    settings.machine.precision = identity_->at("precision");
}

void EarlierRun::accept_reread_data(TrainSettings& settings, Job& job, Log& log) const {
  log.warn(
      "the run's token cache is gone, and this release reads its data differently, so it goes on with the new samples");
  settings.allowed_changes.emplace_back("data");
  if (!settings.batch_tokens) job.batch_tokens = std::stoll(identity_->at("batch-tokens"));
  if (!settings.mask_token) job.drafter.mask_token = std::stoll(identity_->at("mask-token"));
}

bool EarlierRun::is_finished(const TrainSettings& settings, const Job& job, Log& log) {
  if (!identity_) return false;
  const bool changed = check_changes(*identity_, identity_of(settings, job, settings.machine.precision), settings, log);
  if (!has_summary_) return false;
  if (!folder_.drafter_record()) {
    log.warn(std::format("{} is missing or damaged, and will be made again", folder_.drafter().string()));
  } else if (!changed) {
    return true;
  }
  checkpoint_ = folder_.checkpoints().newest_valid(log);
  return false;
}

void EarlierRun::refuse_conflict(const Identity& identity, int64_t steps) const {
  const std::optional<DrafterRecord> drafter = folder_.drafter_record();
  if (drafter && (drafter->run.empty() || (!checkpoint_ && drafter->run != digest_of(identity)))) {
    throw UserError(folder_.drafter().string(), "is the drafter of another run, which this one would replace",
                    "choose another --out, or move that folder away");
  }
  if (checkpoint_ && checkpoint_->state.step > steps) {
    throw UserError(checkpoint_->folder.string(),
                    std::format("is past the {} that these settings give", counted(steps, "step")),
                    "raise --steps or --epochs, or choose another --out");
  }
}

}  // namespace draftsmith
