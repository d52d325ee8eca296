#pragma once

#include "data/prepare.h"
#include "dist/communicator.h"
#include "job/data_sources.h"
#include "job/settings.h"

namespace draftsmith {

// Holds the samples of a run, and the files that their rows came from.
struct JobData {
  std::vector<std::filesystem::path> files;
  std::shared_ptr<const TokenCache> tokens;
  std::string key;  // the token cache's key; empty if the samples came with stored features
  // The files are those that the job began with, but this release reads other samples from them.
  bool is_read_differently = false;
  DataSources sources;

  static DatasetOptions options(const DataSettings& settings, std::vector<std::filesystem::path> files,
                                int64_t vocabulary_size);
  // Returns the files and their sources, without any samples yet.
  static JobData list(const TrainSettings& settings, const HubSettings& hub, Log& log);
  void prepare(const TrainSettings& settings, int64_t vocabulary_size, const Tokenizer& tokenizer,
               const ChatTemplate& chat_template, const std::function<bool(const TokenCache&)>& is_earlier_data,
               Log& log);
  // This call is collective. Ranks that can open rank 0's token cache share its memory, and the others receive a copy.
  void broadcast(Communicator& comm, const TrainSettings& settings, int64_t vocabulary_size, Log& log);
};

}  // namespace draftsmith
