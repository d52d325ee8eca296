#pragma once

#include <string>

#include "core/json.h"
#include "job/job.h"
#include "model/drafter/record.h"

namespace draftsmith {

// An identity has this key if steps take several samples as one session. No flag sets it, so a resumed run keeps it.
inline constexpr const char* kStepsKey = "steps-take";

// Returns the settings that decide the run's result. Models and data count by their content, and not by their paths.
Identity identity_of(const TrainSettings& settings, const Job& job, std::string_view precision);
// These two functions return the target's and the adapter's identity as a feature manifest stores it.
std::string describe_feature_target(const TrainSettings& settings, const Job& job);
std::string describe_adapter(const Job& job);
// Throws UserError if the stored features came from another target or adapter. The target's weights must be open.
void refuse_features_of_another_target(const TrainSettings& settings, const Job& job);
std::string digest_of(const Identity& identity);
DrafterSources sources_of(const TrainSettings& settings);

// Throws UserError naming every changed setting that --allow-change does not cover. Otherwise it returns whether any
// setting has changed.
bool check_changes(const Identity& earlier, const Identity& now, const TrainSettings& settings, Log& log);
// Returns every flag of the run with its default filled in, in the form that --config takes.
Json settings_by_flag(const TrainSettings& settings, const Job& job, std::string_view precision,
                      int64_t micro_batch_tokens);

}  // namespace draftsmith
