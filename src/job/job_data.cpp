#include "job/job_data.h"

#include <nlohmann/json.hpp>

#include "data/feature_manifest.h"

namespace draftsmith {

DatasetOptions JobData::options(const DataSettings& settings, std::vector<std::filesystem::path> files,
                                int64_t vocabulary_size) {
  return {.files = std::move(files),
          .max_length = settings.length_limit(),
          .vocabulary_size = vocabulary_size,
          .role_map = settings.role_map,
          .column_map = settings.column_map,
          .logged_models = settings.logged_models,
          .drop_cut = settings.drop_cut};
}

JobData JobData::list(const TrainSettings& settings, const HubSettings& hub, Log& log) {
  JobData data;
  data.sources = DataSources::list(settings, hub, log, data.files);
  return data;
}

void JobData::prepare(const TrainSettings& settings, int64_t vocabulary_size, const Tokenizer& tokenizer,
                      const ChatTemplate& chat_template, const std::function<bool(const TokenCache&)>& is_earlier_data,
                      Log& log) {
  const Preparation preparation{
      options(settings, files, vocabulary_size), tokenizer, chat_template, {}, is_earlier_data};
  TokenCacheDir cache_dir(settings.cache, log);
  const Prepared prepared = prepare_tokens(preparation, cache_dir, log);
  tokens = prepared.open(cache_dir, vocabulary_size);
  key = prepared.key;
  is_read_differently = is_earlier_data && !is_earlier_data(*tokens) && older_rules_give_earlier_data(preparation);
}

void JobData::broadcast(Communicator& comm, const TrainSettings& settings, int64_t vocabulary_size, Log& log) {
  constexpr size_t kBytesPerMessage = size_t{16} << 20U;
  const Json leaders =
      Json::parse(comm.broadcast(comm.is_leader() ? json_text({files, key, tokens->fingerprint(),
                                                               tokens->bytes().size(), sources.names, sources.of_file})
                                                  : ""));
  leaders[0].get_to(files);
  key = leaders[1];
  leaders[4].get_to(sources.names);
  leaders[5].get_to(sources.of_file);
  const size_t size = leaders[3];
  TokenCacheDir cache_dir(settings.cache, log);
  if (!comm.is_leader()) {
    tokens = key.empty()
                 ? std::make_shared<const TokenCache>(settings.features / FeatureManifest::kTokensName, vocabulary_size)
                 : cache_dir.find(key, vocabulary_size);
    if (tokens && tokens->fingerprint() != leaders[2].get<std::string>()) tokens = nullptr;
  }
  if (comm.all_reduce_min(tokens ? 1 : 0) == 1) return;

  std::optional<AtomicFile> copy;
  if (!tokens) {
    cache_dir.create_folder();
    copy.emplace(cache_dir.file(key));
  }
  for (size_t sent = 0; sent < size; sent += kBytesPerMessage) {
    std::string piece;
    if (comm.is_leader())
      piece.assign(reinterpret_cast<const char*>(tokens->bytes().data()) + sent,
                   std::min(kBytesPerMessage, size - sent));
    piece = comm.broadcast(std::move(piece));
    if (copy) copy->write(std::as_bytes(std::span(piece)));
  }
  if (!copy) return;
  copy->commit();
  tokens = std::make_shared<const TokenCache>(cache_dir.file(key), vocabulary_size);
}

}  // namespace draftsmith
