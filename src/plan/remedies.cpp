#include "plan/remedies.h"

#include <algorithm>
#include <format>

#include "model/precision.h"

namespace draftsmith {
namespace {

struct Change {
  std::string words;
  std::function<void(Attempt&)> make;
};
// A lever lists the possible changes to one setting, the mildest first.
using Lever = std::vector<Change>;

// No lever shrinks the drafter, since that would cost acceptance in every request that it ever serves.
std::vector<Lever> levers_for(const Attempt& asked, const Device& device, const Job& job,
                              std::string_view extraction_note) {
  const TrainSettings& settings = asked.settings;
  Lever automatic, precision, ranks, features, length;
  std::vector<std::string> given;
  if (settings.micro_batch_tokens) given.emplace_back("no --micro-batch-tokens");
  if (settings.micro_batch_anchors) given.emplace_back("no --micro-batch-anchors");
  if (settings.layout != "auto") given.emplace_back("no --layout");
  if (!given.empty()) {
    automatic.push_back({join(given, " and "), [](Attempt& attempt) {
                           attempt.settings.micro_batch_tokens = attempt.settings.micro_batch_anchors = std::nullopt;
                           attempt.settings.layout = "auto";
                         }});
  }
  const std::string smallest(Precision::smallest(device, job.target).name);
  precision.push_back({"--precision " + smallest + (asked.is_resumed ? " --allow-change precision" : ""),
                       [=](Attempt& attempt) { attempt.settings.machine.precision = smallest; }});
  for (int count = 2 * asked.ranks; device.is_gpu() && count <= 8; count *= 2) {
    ranks.push_back(
        {std::format("{} such GPUs (--devices){}", count, settings.layout != "auto" ? " and no --layout" : ""),
         [=](Attempt& attempt) {
           attempt.ranks = count;
           attempt.settings.layout = "auto";
         }});
  }
  // A run that has begun keeps its samples and their source, and stored features keep their lengths.
  const bool may_change_data = !asked.is_resumed && !job.features;
  if (may_change_data) {
    features.push_back({std::format("--features, after `draftsmith extract{}`{}",
                                    job.objective.needs_teacher() ? " --final-states" : "", extraction_note),
                        [](Attempt& attempt) {
                          attempt.stores_features = true;
                          attempt.settings.layout = "auto";
                        }});
  }
  for (int64_t tokens = (settings.has_auto_length() ? DataSettings().max_length : settings.max_length) / 2;
       may_change_data && tokens >= 256; tokens /= 2)
    length.push_back(
        {std::format("--max-length {}", tokens), [=](Attempt& attempt) { attempt.settings.max_length = tokens; }});
  std::vector<Lever> levers{automatic, precision, ranks, features, length};
  std::erase_if(levers, [](const Lever& lever) { return lever.empty(); });
  return levers;
}

// Returns the mildest changes to all of `levers` that make the run fit, in words, or an empty string if none do.
std::string mildest_use(const std::vector<const Lever*>& levers, const Attempt& asked,
                        const std::function<bool(const Attempt&)>& fits) {
  std::vector<const Change*> changes;
  changes.reserve(levers.size());
  for (const Lever* lever : levers) changes.push_back(&lever->back());
  const auto changes_fit = [&] {
    Attempt attempt = asked;
    for (const Change* change : changes) change->make(attempt);
    return fits(attempt);
  };
  if (!changes_fit()) return "";
  // The last levers harm the drafter most, so their changes are made milder first.
  for (size_t i = levers.size(); i-- > 0;) {
    for (changes[i] = &levers[i]->front(); !changes_fit();) ++changes[i];
  }
  std::vector<std::string> words(changes.size());
  std::ranges::transform(changes, words.begin(), &Change::words);
  return join(words, " with ");
}

}  // namespace

std::string describe_remedies(const Attempt& asked, const Device& device, const Job& job,
                              std::string_view extraction_note, const std::function<bool(const Attempt&)>& fits) {
  const std::vector<Lever> levers = levers_for(asked, device, job, extraction_note);
  std::string remedies;
  std::vector<unsigned> enough;
  // A subset's bit mask is smaller than that of any superset, so the minimal subsets are found first.
  for (unsigned subset = 1; subset < 1U << levers.size(); ++subset) {
    if (std::ranges::any_of(enough, [&](unsigned smaller) { return (subset & smaller) == smaller; })) continue;
    std::vector<const Lever*> chosen;
    for (size_t i = 0; i < levers.size(); ++i) {
      if ((subset >> i & 1U) != 0) chosen.push_back(&levers[i]);
    }
    if (const std::string words = mildest_use(chosen, asked, fits); !words.empty()) {
      enough.push_back(subset);
      remedies += "\n    " + words;
    }
  }
  return remedies.empty() ? "no setting makes it fit with this drafter: free this device of other programs, or use a "
                            "larger one or a smaller target"
                          : "any one of these would fit:" + remedies;
}

}  // namespace draftsmith
