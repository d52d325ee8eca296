#include "io/hub_dataset.h"
#include <algorithm>
#include <format>
#include <regex>
#include "io/dataset_layout.h"
#include "io/files.h"
#include "io/hub_download.h"
#include "io/sha256.h"

namespace draftsmith {
namespace {

namespace fs = std::filesystem;

struct DatasetAddress {
  std::string place;  // the address up to and including the revision
  HubId id;
  std::string path;
  std::vector<std::string> choices;

  static DatasetAddress parse(const std::string& text) {
    static const std::regex form(
        R"((hf://datasets/([^/:@]+/[^/:@]+(?:@(?:refs/convert/\w+|refs/pr/\d+|[^/:]+))?))(?:/(.*)|:([^:]+)(?::([^:]+))?)?)");
    std::smatch parts;
    const std::optional<HubId> id = std::regex_match(text, parts, form) ? HubId::parse(parts.str(2)) : std::nullopt;
    if (!id) {
      throw UserError(text, "is not the address of a dataset",
                      "write hf://datasets/OWNER/NAME, then any @REVISION, and then any :CONFIG:SPLIT or /PATH");
    }
    DatasetAddress address{parts[1], *id, parts[3]};
    for (const int part : {4, 5}) {
      if (parts[part].matched) address.choices.push_back(parts[part]);
    }
    return address;
  }
};

// Finds a dataset's files at one commit. With a client it downloads them, and without one it uses the cache alone.
std::vector<fs::path> files_at(const DatasetAddress& address, const std::string& commit, const HubCache& cache,
                               HubClient* client, Log& log) {
  const fs::path snapshot = cache.snapshot(commit);
  const auto bring = [&](const std::vector<std::string>& names) {
    std::vector<fs::path> files;
    std::optional<SnapshotDownload> download;
    if (client != nullptr) download.emplace(address.place, cache, *client, commit, log);
    for (const std::string& name : names) {
      if (is_present(files.emplace_back(snapshot / name)) || (download && download->want(name))) continue;
      throw UserError(
          address.place,
          std::format("{} lacks its {}", download ? "the hub" : "the hub cannot be asked, and the cache", name),
          "check the network and HF_ENDPOINT, and unset HF_HUB_OFFLINE");
    }
    if (download) download->fetch_wanted();
    return files;
  };
  if (client != nullptr && !cache.listing(commit)) cache.set_listing(commit, client->list_files(commit));
  const std::vector<std::string> all = cache.listing(commit).value();

  std::vector<std::string> names;
  if (address.path.empty()) {
    const std::string card = std::ranges::count(all, kCardName) > 0 ? read_text_file(bring({kCardName}).front()) : "";
    names = DatasetLayout::read(card, all, address.place).files_of(address.choices, address.place);
  } else {
    names = DatasetLayout::matching(address.path, all);
  }
  if (names.empty()) {
    throw UserError(
        address.place,
        std::format("has no .parquet, .jsonl, .json or .csv file {}",
                    address.path.empty() ? "in that split" : "at " + address.path),
        "check the files on its page; one that only a script or an archive holds must be saved as JSON Lines first");
  }
  log.info(std::format("data: {} of {} at commit {}, the first being {}", counted(std::ssize(names), "file"),
                       address.place, commit.substr(0, 8), names.front()));
  return bring(names);
}

}  // namespace

std::vector<fs::path> locate_dataset(const std::string& text, const HubSettings& hub, Log& log) try {
  DatasetAddress address = DatasetAddress::parse(text);
  std::string& revision = address.id.revision;
  if (hub.commits != nullptr && hub.commits->contains(address.place) && is_hex(hub.commits->at(address.place), 40))
    revision = hub.commits->at(address.place);
  const HubRepository repository{address.id.repository, true};
  const HubCache cache(hub.cache, repository);
  std::string commit = cache.commit_of(revision).value_or("");
  const bool is_known = !commit.empty() && cache.listing(commit);
  if (hub.offline && !is_known) {
    throw UserError(address.place, std::format("HF_HUB_OFFLINE is set, and the cache {} lacks it", hub.cache.string()),
                    "unset HF_HUB_OFFLINE to download it");
  }
  std::optional<HubClient> client;
  try {
    // If a copy is cached, it is not worth retrying a hub that is down.
    if (!hub.offline) client.emplace(hub, repository, log);
    if (client && !is_hex(revision, 40)) commit = client->commit_of(revision, is_known ? 1 : HubClient::kAttempts);
  } catch (const HubError& error) {
    if (!is_known) throw;
    log.warn(std::format("{}; using the cached copy", error.fault()));
    client.reset();
  }
  std::vector<fs::path> files = files_at(address, commit, cache, client ? &*client : nullptr, log);
  if (client) cache.set_commit(revision, commit);
  if (hub.commits != nullptr) (*hub.commits)[address.place] = commit;
  return files;
} catch (const fs::filesystem_error& error) {
  throw UserError(error.path1().string(), std::format("cannot write to the hub's cache: {}", error.code().message()),
                  "point HF_HOME at a folder that you may write to, on a file system with symbolic links");
}

}  // namespace draftsmith
