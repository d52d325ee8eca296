// Files that release 0.1.0 stored must still open, and what it offered must still be offered. That release wrote the
// fixtures, through tests/oracle/release_fixtures.py, so they must never be regenerated.
#include <format>
#include <nlohmann/json.hpp>
#include <sstream>

#include "io/files.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

namespace fs = std::filesystem;

// Recreates the folder in which the release ran. Its commands use relative paths, so each runs as a process there.
class Release : public ::testing::Test {
 protected:
  Release() {
    copy(fixture("fine-tunes/adapters/vision"), "adapter");
    copy(fixture("learning"), "dflash2");
  }

  static fs::path stored(std::string_view name) { return fixture("release-0.1.0") / name; }

  void copy(const fs::path& from, std::string_view name) const {
    fs::copy(from, project_.folder / name, fs::copy_options::recursive);
  }

  Outcome run(const std::string& command) const {
    Words words{"env", "-C", project_.folder.path(), "DRAFTSMITH_CACHE=cache", program()};
    std::istringstream stream(command);
    for (std::string word; stream >> word;) words.push_back(word);
    return Process(words).wait();
  }

  // Another CPU sums in another order, which costs a few FP32 roundings.
  void expect_released_losses(const std::string& name, std::string_view out) const {
    const Json& expected = record_["runs"][name]["steps"];
    const std::vector<Json> rows = project_.metrics(out);
    ASSERT_EQ(rows.size(), expected.size());
    for (size_t step = 0; step < rows.size(); ++step) {
      for (const auto& [key, value] : expected[step].items())
        EXPECT_NEAR(rows[step].at(key), value, 1e-4 * value.get<double>()) << key << " of step " << step + 1;
    }
  }

  // `regenerate` records the absolute path of its target.
  std::string moved_here(std::string text) const {
    const std::string there = record_["project"];
    for (size_t at = text.rfind(there); at != std::string::npos; at = at == 0 ? -1 : text.rfind(there, at - 1))
      text.replace(at, there.size(), fs::canonical(project_.folder.path()));
    return text;
  }

  Project project_;
  const Json record_ = read_json_file(stored("record.json"));
};

TEST_F(Release, StoppedRunsResumeFromTheirTokenCacheByTheSameCommand) {
  copy(stored("cache"), "cache");
  for (const auto& [name, entry] : record_["runs"].items()) {
    SCOPED_TRACE(name);
    copy(stored(name), name);
    ASSERT_THAT(run(std::format("{} --out {}", entry["command"].get<std::string>(), name)),
                Ends(0, "prepared already", "resuming after step 6 of 12"));
    expect_released_losses(name, name);
  }
}

TEST_F(Release, StoppedRunsResumeFromTheirConfigFile) {
  for (const auto& [name, entry] : record_["runs"].items()) {
    SCOPED_TRACE(name);
    copy(stored(name), name);
    ASSERT_THAT(run(std::format("train --config {0}/config.toml --out {0} --device cpu --eval-prompts 0", name)),
                Ends(0, "resuming after step 6 of 12"));
    expect_released_losses(name, name);
  }
}

// The release dropped the `input` of these rows, which is now joined to the prompt.
TEST_F(Release, ARunOnRowsThatNowReadDifferentlyKeepsItsCacheOrGoesOnAndWarns) {
  const Json record = read_json_file(stored("with-input/record.json"));
  const std::string command = record["command"];
  copy(stored("with-input/rows.jsonl"), "rows.jsonl");
  copy(stored("with-input/cache"), "cache");
  copy(stored("with-input/run"), "cached");
  const Outcome cached = run(command + " --out cached");
  ASSERT_THAT(cached, Ends(0, "prepared already", "resuming after step 6 of 12"));
  EXPECT_THAT(cached.log, ::testing::Not(Says("differently")));
  const double last_loss = record["steps"].back()["loss"];
  EXPECT_NEAR(project_.metrics("cached").back()["loss"], last_loss, 1e-4 * last_loss);

  fs::remove_all(project_.folder / "cache");
  copy(stored("with-input/run"), "reread");
  ASSERT_THAT(run(command + " --out reread"),
              Ends(0, "warning: the run's token cache is gone", "resuming after step 6 of 12"));
  EXPECT_EQ(project_.metrics("reread")[5]["loss"], record["steps"][5]["loss"]);
  EXPECT_NE(project_.metrics("reread")[6]["loss"], project_.metrics("cached")[6]["loss"]);
  EXPECT_THAT(run(command + " --out reread"), Ends(0, "already finished"));

  copy(stored("with-input/run"), "edited");
  project_.folder.write("rows.jsonl",
                        read_text_file(stored("with-input/rows.jsonl")) + R"({"prompt": "New", "response": "A row"})");
  EXPECT_THAT(run(command + " --out edited"), Ends(2, "--data was"));
}

TEST_F(Release, ARunOnSessionsKeepsItsStepsOfSingleSamples) {
  const Json record = read_json_file(stored("sessions/record.json"));
  const std::string command = record["command"];
  copy(stored("sessions/rows.jsonl"), "rows.jsonl");
  copy(stored("sessions/run"), "resumed");
  ASSERT_THAT(run(command + " --out resumed"), Ends(0, "resuming after step 6 of 12"));
  ASSERT_THAT(run(command + " --out fresh"), Ends(0));
  for (size_t step = 6; step < 12; ++step) {
    const double loss = record["steps"][step]["loss"];
    EXPECT_NEAR(project_.metrics("resumed")[step]["loss"], loss, 1e-4 * loss);
  }
  EXPECT_NE(project_.metrics("fresh")[0]["tokens"], project_.metrics("resumed")[0]["tokens"]);
}

TEST_F(Release, ItsCommandsTrainAsTheyDid) {
  for (const auto& [name, entry] : record_["runs"].items()) {
    SCOPED_TRACE(name);
    ASSERT_THAT(run(entry["command"].get<std::string>() + " --out " + name), Ends(0));
    expect_released_losses(name, name);
  }
}

TEST_F(Release, ItsDraftersAreEvaluatedAndExported) {
  for (const auto& [name, entry] : record_["runs"].items()) {
    copy(stored(name), name);
    const std::string drafter = std::format("--drafter {}/drafter --target target", name);
    EXPECT_THAT(run(std::format("eval {} --data chat.jsonl --limit 1 --max-new-tokens 3 --device cpu", drafter)),
                Ends(0));
    ASSERT_THAT(run(std::format("export {} --format hf --out {}-hf", drafter, name)), Ends(0));
    EXPECT_EQ(read_text_file(project_.folder / (name + "-hf/config.json")),
              read_text_file(stored(name) / "drafter/config.json"));
    EXPECT_TRUE(read_text_file(project_.folder / (name + "-hf/model.safetensors")) == project_.weights(name));
  }
}

TEST_F(Release, AHalfWrittenFeatureFolderIsCompleted) {
  copy(stored("features"), "features");
  const Outcome outcome = run(record_["extract"]["command"].get<std::string>() + " --verify --json");
  ASSERT_THAT(outcome, Ends(0, "the features are complete"));
  EXPECT_EQ(Json::parse(outcome.out)["shards_written"], 1);
}

TEST_F(Release, AHalfWrittenRegeneratedFileIsCompleted) {
  project_.folder.write("own.jsonl", moved_here(read_text_file(stored("own.jsonl"))));
  ASSERT_THAT(run(record_["regenerate"]["command"]), Ends(0, "was cut off", "has 3 of the 6 rows"));
  const auto rows_of = [](const std::string& text) {
    std::vector<nlohmann::json> rows;
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) rows.push_back(nlohmann::json::parse(line));
    // Format 2 added these to a row's record.
    for (nlohmann::json& row : rows) {
      for (const char* key : {"format", "contents", "commits"}) row["regenerated"].erase(key);
    }
    return rows;
  };
  EXPECT_EQ(rows_of(read_text_file(project_.folder / "own.jsonl")),
            rows_of(moved_here(read_text_file(stored("own-whole.jsonl")))));
}

// An identity holds the fingerprints of the target, the adapter, --init and the data.
TEST_F(Release, EveryFamilyAndSettingGivesTheSameIdentity) {
  copy(fixture("fine-tunes"), "fine-tunes");
  copy(fixture("models"), "models");
  for (const auto& model : fs::directory_iterator(project_.folder / "models"))
    fs::copy(fixture("text/qwen-kind"), model);
  project_.folder.write("ids.jsonl", R"({"input_ids": [5, 6, 7, 8, 9], "loss_mask": [0, 0, 1, 1, 1]})");
  copy(stored("features"), "features");
  ASSERT_THAT(run(record_["extract"]["command"]), Ends(0));
  fs::rename(project_.folder / "features", project_.folder / "whole-features");

  for (const Json& entry : record_["identities"]) {
    const std::string command = entry["command"];
    ASSERT_THAT(run(command + " --out run"), Ends(0)) << command;
    EXPECT_EQ(read_json_file(project_.folder / "run/summary.json")["settings"], entry["settings"]) << command;
    fs::remove_all(project_.folder / "run");
  }
}

TEST_F(Release, EveryFlagIsStillOffered) {
  for (const auto& [command, flags] : record_["flags"].items()) {
    const std::string help = project_.call({command, "--help-all"}).out;
    for (const std::string flag : flags) EXPECT_THAT(help, ::testing::ContainsRegex(" " + flag + "[ {\n]")) << command;
  }
}

TEST_F(Release, EveryJsonKeyAndDefaultStays) {
  const auto expect_keys = [](const std::string& text, const Json& pointers) {
    Json json;
    std::istringstream(text) >> json;
    for (const std::string pointer : pointers) EXPECT_TRUE(json.contains(Json::json_pointer(pointer))) << pointer;
  };
  for (const auto& [command, pointers] : record_["printed_keys"].items()) {
    SCOPED_TRACE(command);
    expect_keys(run(command + " --json").out, pointers);
  }
  for (const auto& [file, pointers] : record_["file_keys"].items()) {
    SCOPED_TRACE(file);
    expect_keys(read_text_file(project_.folder / file), pointers);
  }
  const std::string config = '\n' + read_text_file(project_.folder / "keys/config.toml");
  for (const std::string line : record_["defaults"]) EXPECT_THAT(config, Says('\n' + line + '\n'));
}

}  // namespace
}  // namespace draftsmith::testing
