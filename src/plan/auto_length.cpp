#include "plan/auto_length.h"
#include <algorithm>
#include <format>

namespace draftsmith {

void read_data_that_fits(Device& device, TrainSettings& settings, Job& job, const MemoryBudget& budget,
                         const HubSettings& hub, Log& log, const std::string& earlier_samples) {
  job.read_data(settings, hub, log, earlier_samples);
  const int64_t longest = job.data.tokens->summary().length_at(1);
  // Stored features keep their lengths.
  if (settings.has_auto_length() && job.features) settings.max_length = longest;
  if (!settings.has_auto_length()) {
    const std::string_view if_resumed = earlier_samples.empty() ? "" : ", in a new run";
    return job.data.tokens->summary().warn_of_clipping(log, job.features ? ", in a new extraction" : if_resumed);
  }
  settings.max_length = longest_that_fits(device, settings, job, budget, longest);
  if (settings.max_length == longest)
    return log.info(std::format("data: --max-length auto is {}, which clips nothing", longest));
  log.info(
      std::format("data: --max-length auto is {}, which is what the memory holds; the longest sample has {} tokens",
                  settings.max_length, longest));
  if (std::ranges::any_of(job.data.files,
                          [](const std::filesystem::path& file) { return std::filesystem::is_other(file); }))
    throw UserError("--data", "names a pipe, which cannot be read again at that length",
                    std::format("pass --max-length {}", settings.max_length));
  job.read_data(settings, hub, log, earlier_samples);
  job.data.tokens->summary().warn_of_clipping(log, ", with more memory");
}

}  // namespace draftsmith
