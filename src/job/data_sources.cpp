#include "job/data_sources.h"
#include <algorithm>
#include <format>
#include <numeric>
#include "data/data_files.h"

namespace draftsmith {
namespace {

bool is_left_out(size_t source, const TrainSettings& settings) {
  return source < settings.data_weights.size() && settings.data_weights[source] == 0;
}

}  // namespace

void check_data_weights(const TrainSettings& settings) {
  const std::vector<double>& weights = settings.data_weights;
  if (weights.empty()) return;
  if (weights.size() != settings.data.size()) {
    throw UserError("--data-weight",
                    std::format("needs as many values as --data, which has {}, and it has {}", settings.data.size(),
                                weights.size()),
                    "give one weight for each value of --data, in the same order; a folder counts as one");
  }
  if (std::ranges::max(weights) == 0)
    throw UserError("--data-weight", "is 0 for every source", "give a weight above 0");
}

DataSources DataSources::list(const TrainSettings& settings, const HubSettings& hub, Log& log,
                              std::vector<std::filesystem::path>& files) {
  check_data_weights(settings);
  DataSources sources;
  for (const std::vector<std::filesystem::path>* given : {&settings.data, &settings.validation}) {
    for (const std::filesystem::path& name : *given) {
      std::ranges::move(list_data_files({name}, settings.out, hub, log), std::back_inserter(files));
      sources.of_file.resize(files.size(), static_cast<int32_t>(sources.names.size()));
      sources.names.push_back(name);
    }
  }
  return sources;
}

Split DataSources::split(std::vector<SampleView> samples, const TrainSettings& settings) const {
  for (SampleView& sample : samples) sample.source = names.size() > 1 ? of_file.at(sample.file) : 0;
  std::erase_if(samples, [&](const SampleView& sample) { return is_left_out(sample.source, settings); });
  if (!settings.validation.empty())
    return split_at_source(std::move(samples), static_cast<int32_t>(settings.data.size()));
  return split_held_out(std::move(samples), settings.held_out, settings.machine.seed, !settings.data_weights.empty());
}

void DataSources::describe(const Split& samples, const SessionIndex& sessions, const TrainSettings& settings,
                           Log& log) const {
  if (samples.left_out > 0)
    log.warn(
        std::format("{} samples of --data are of conversations that --validation holds too, and are not trained on",
                    samples.left_out));
  if (names.size() < 2) return;
  std::vector<int64_t> counts(names.size());
  for (int64_t session = 0; session < sessions.size(); ++session)
    ++counts[samples.train[sessions.samples_of(session).front()].source];
  const std::vector<double>& weights = settings.data_weights;
  for (size_t source = 0; source < weights.size(); ++source) {
    if (is_left_out(source, settings)) continue;
    if (counts[source] == 0) {
      throw UserError(names[source],
                      "has a weight, but no conversation to train on once the held-out ones are set aside",
                      "see `draftsmith prepare` for why its rows are skipped, or give it the weight 0");
    }
    const double share = weights[source] / std::reduce(weights.begin(), weights.end());
    log.info(
        std::format("data: {} gives {:.1f}% of the draws, so an epoch takes each of its {} conversations {:.2f} times",
                    names[source], 100 * share, counts[source],
                    share * static_cast<double>(sessions.size()) / static_cast<double>(counts[source])));
  }
  for (size_t source = settings.validation.empty() ? 0 : settings.data.size();
       source < names.size() && !samples.held_out.empty(); ++source) {
    if (!is_left_out(source, settings) &&
        std::ranges::count(samples.held_out, static_cast<int32_t>(source), &SampleView::source) == 0)
      log.info(std::format("data: no conversation of {} is held out, so it gets no acceptance length of its own",
                           names[source]));
  }
}

}  // namespace draftsmith
