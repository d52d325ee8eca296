#pragma once

#include "data/held_out.h"
#include "data/session_index.h"
#include "io/hub.h"
#include "job/settings.h"

namespace draftsmith {

// Records which value of --data or --validation each data file came from.
struct DataSources {
  std::vector<std::string> names;  // those of --data, and then those of --validation
  std::vector<int32_t> of_file;

  // Lists the sources' files in `files`, and downloads those on the hub.
  static DataSources list(const TrainSettings& settings, const HubSettings& hub, Log& log,
                          std::vector<std::filesystem::path>& files);

  // Marks each sample with its source, and sets the held-out ones aside.
  Split split(std::vector<SampleView> samples, const TrainSettings& settings) const;
  // Refuses a weight for a source that has nothing to train on, and says how often each source is drawn.
  void describe(const Split& samples, const SessionIndex& sessions, const TrainSettings& settings, Log& log) const;
};

// Throws UserError unless --data-weight has a value for each source, and one above 0.
void check_data_weights(const TrainSettings& settings);

}  // namespace draftsmith
