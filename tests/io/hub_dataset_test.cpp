#include "io/hub_dataset.h"
#include <format>
#include <nlohmann/json.hpp>
#include <sstream>
#include "io/files.h"
#include "io/mock_hub.h"
#include "support/files.h"

namespace draftsmith::testing {
namespace {

using Names = std::vector<std::string>;

// Serves the dataset acme/chats, whose files each hold their own name. The list of files comes in pages of two.
class HubDataset : public ::testing::Test {
 protected:
  MockReply reply_to(const MockRequest& request) const {
    const std::string& path = request.path;
    if (path == "/api/datasets/acme/chats/revision/main") return {.body = Json{{"sha", commit_}}.dump()};
    if (const std::string tree = "/api/datasets/acme/chats/tree/" + commit_; path.starts_with(tree)) {
      const size_t first = path.find("cursor=") == std::string::npos ? 0 : std::stoul(path.substr(path.rfind('=') + 1));
      Json page = {{{"type", "directory"}, {"path", "data"}}};
      for (size_t at = first; at < std::min(first + 2, files_.size()); ++at)
        page.push_back({{"type", "file"}, {"path", files_[at]}});
      MockReply reply{.body = page.dump()};
      if (first + 2 < files_.size())
        reply.headers["Link"] =
            std::format(R"(<{}{}?recursive=true&cursor={}>; rel="next")", server_.url(), tree, first + 2);
      return reply;
    }
    for (const std::string& revision : {std::string("main"), commit_}) {
      const std::string prefix = "/datasets/acme/chats/resolve/" + revision + '/';
      if (!path.starts_with(prefix)) continue;
      const std::string name = path.substr(prefix.size());
      if (std::ranges::count(files_, name) == 0) return {.status = 404, .headers = {{"X-Error-Code", "EntryNotFound"}}};
      const std::string body = name == "README.md" ? card_ : name;
      return {.headers = {{"X-Repo-Commit", commit_}, {"ETag", MockHub::etag_of(body)}}, .body = body};
    }
    return {.status = 401};
  }

  void publish(Names files, const std::string& card = "") {
    ++commit_[0];
    files_ = std::move(files);
    card_ = card;
    if (!card.empty()) files_.emplace_back("README.md");
  }
  Names read(const std::string& suffix = "") {
    Names contents;
    for (const std::filesystem::path& file : locate_dataset("hf://datasets/acme/chats" + suffix, hub_, log_))
      contents.push_back(read_text_file(file));
    return contents;
  }

  std::string commit_ = std::string(40, '0');
  Names files_;
  std::string card_;
  TempFolder cache_;
  MockServer server_{[this](const MockRequest& request) { return reply_to(request); }};
  HubSettings hub_{.endpoint = server_.url(), .cache = cache_.path(), .retry_pause = std::chrono::milliseconds(1)};
  std::ostringstream messages_;
  Log log_{messages_};
};

TEST_F(HubDataset, TakesConfigsAndSplitsFromTheCard) {
  publish({"en/a-0.jsonl", "en/a-1.jsonl", "en/b.jsonl", "fr/deep/c.jsonl", "fr/.hidden.jsonl"}, R"(---
license: mit
configs:
- config_name: en
  default: true
  data_files:
  - split: train
    path: en/a-*
  - {split: test, path: ["en/b.jsonl"]}
- config_name: fr
  data_files: "fr/**"
---
# Chats
)");
  EXPECT_EQ(read(), (Names{"en/a-0.jsonl", "en/a-1.jsonl"}));
  EXPECT_EQ(read(":test"), Names{"en/b.jsonl"});
  EXPECT_EQ(read("@main:en:test"), Names{"en/b.jsonl"});
  EXPECT_EQ(read(":fr"), Names{"fr/deep/c.jsonl"});
  EXPECT_EQ(read("/en/*b.jsonl"), Names{"en/b.jsonl"});
  EXPECT_EQ(read("/fr"), Names{"fr/deep/c.jsonl"});
  EXPECT_THAT([&] { read(":fr:test"); }, Refuses("has no split 'test'", "hf://datasets/acme/chats:fr:train"));
  EXPECT_THAT([&] { read(":de:train"); }, Refuses("has no config 'de'; its configs are en, fr"));
  EXPECT_THAT([&] { read("/de"); }, Refuses("has no .parquet"));
}

TEST_F(HubDataset, WithoutACardTakesSplitsFromTheNames) {
  publish({"data/train_sft-00000-of-00001.parquet", "data/test_sft-00000-of-00001.parquet", "train.jsonl"});
  EXPECT_EQ(read(":train_sft"), Names{"data/train_sft-00000-of-00001.parquet"});
  EXPECT_THAT([&] { read(); }, Refuses("has no split 'train'", "test_sft, train_sft"));
  publish({"my-train.jsonl.gz", "dev_1.jsonl", "contest.jsonl"});
  EXPECT_EQ(read(), Names{"my-train.jsonl.gz"});
  EXPECT_EQ(read(":validation"), Names{"dev_1.jsonl"});
  publish({"b.jsonl", "a.jsonl", "index.csv", "dataset_infos.json"});
  EXPECT_EQ(read(), (Names{"a.jsonl", "b.jsonl"}));
}

TEST_F(HubDataset, IsReadFromTheCacheOfflineAndAtAPinnedCommit) {
  publish({"a.jsonl"});
  HubCommits commits;
  hub_ = hub_.pinned_to(commits);
  read();
  publish({"b.jsonl"});
  EXPECT_EQ(read(), Names{"a.jsonl"});
  hub_.commits = nullptr;
  EXPECT_EQ(read(), Names{"b.jsonl"});
  server_.take_requests();
  hub_.offline = true;
  EXPECT_EQ(read(), Names{"b.jsonl"});
  EXPECT_THAT(server_.take_requests(), ::testing::IsEmpty());
}

TEST_F(HubDataset, RefusesBadAddressesAndListings) {
  EXPECT_THAT([&] { locate_dataset("hf://acme/chats", hub_, log_); }, Refuses("write hf://datasets/OWNER/NAME"));
  EXPECT_THAT([&] { locate_dataset("hf://datasets/acme/other", hub_, log_); }, Refuses("has no such dataset"));
  publish({"../outside.jsonl"});
  EXPECT_THAT([&] { read(); }, Refuses("outside the repository"));
  publish({"a.jsonl"}, "---\nconfigs: [\n---\n");
  EXPECT_THAT([&] { read(); }, Refuses("README.md has metadata that cannot be read"));
}

}  // namespace
}  // namespace draftsmith::testing
