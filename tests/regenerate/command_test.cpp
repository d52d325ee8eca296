#include <csignal>
#include <format>

#include "io/files.h"
#include "io/safetensors.h"
#include "regenerate/rows.h"
#include "support/agent_logs.h"

namespace draftsmith::testing {
namespace {

namespace fs = std::filesystem;

class Regenerate : public ::testing::Test {
 protected:
  // Many tokens are made stop tokens, so that a random target ends its answers.
  Regenerate() {
    Json stops = Json::array();
    for (int token = 0; token < 1024; token += 9) stops.push_back(token);
    project_.folder.write("target/generation_config.json", Json{{"eos_token_id", stops}, {"do_sample", true}}.dump());
  }

  Words arguments(const Words& more = {}, std::string_view out = "own.jsonl") const {
    return Words{"regenerate",
                 "--target",
                 project_.target(),
                 "--data",
                 data_,
                 "--out",
                 project_.folder / out,
                 "--device",
                 "cpu",
                 "--precision",
                 "fp32",
                 "--max-new-tokens",
                 "12",
                 "--json"} +
           more;
  }
  Outcome run(const Words& more = {}, std::string_view out = "own.jsonl") const {
    return project_.call(arguments(more, out));
  }

  Project project_;
  fs::path data_ = project_.folder / "chat.jsonl";
  fs::path out_ = project_.folder / "own.jsonl";
};

TEST_F(Regenerate, WritesTheSameFileWithADrafterAndResumesWithOrWithoutOne) {
  ASSERT_THAT(run({"--temperature", "0.1"}, "plain.jsonl"), Ends(0));
  const std::string plain = read_text_file(project_.folder / "plain.jsonl");
  const Words drafter{"--batch", "1", "--drafter", fixture("models/drafters/full")};
  ASSERT_THAT(run(drafter + Words{"--temperature", "0.1"}), Ends(0));
  EXPECT_EQ(read_text_file(out_), plain);

  ASSERT_THAT(run({"--temperature", "0.1", "--limit", "9"}, "mixed.jsonl"), Ends(0));
  ASSERT_THAT(run({"--temperature", "0.1", "--drafter", "mtp"}, "mixed.jsonl"), Ends(0));
  EXPECT_EQ(read_text_file(project_.folder / "mixed.jsonl"), plain);
  EXPECT_THAT(run({"--drafter", "mtp", "--endpoint", "http://127.0.0.1:1"}), Ends(2, "--drafter"));

  // With a head of zeros, the target and the drafter both choose token 0, so every draft is accepted.
  project_.set_weights("lm_head.weight", 0);
  project_.folder.write("target/generation_config.json", R"({"eos_token_id": 1})");
  const Outcome drafted = run(drafter, "zeros.jsonl");
  ASSERT_THAT(drafted, Ends(0, "came from the drafter"));
  EXPECT_GT(Json::parse(drafted.out)["accepted_draft_tokens"], 0);
}

TEST_F(Regenerate, WritesEveryRowInOrderWhateverTheBatch) {
  const Outcome outcome = run({"--batch", "5"});
  ASSERT_THAT(outcome, Ends(0, "temperature 1", "24 of 24 rows", "answers were cut"));
  int64_t cut = 0;
  for (int number = 0; const Json& row : read_rows(out_)) {
    EXPECT_EQ(row["messages"][0]["content"], std::format("Tide {}?", number++));
    EXPECT_THAT(row["messages"][1].dump(), ::testing::Not(Says("The water rises")));
    cut += row["messages"][1]["finish_reason"] == "length" ? 1 : 0;
  }
  EXPECT_EQ(Json::parse(outcome.out)["cut_answers"], cut);
  EXPECT_THAT(cut, ::testing::AllOf(::testing::Gt(0), ::testing::Lt(24)));
  ASSERT_THAT(run({"--batch", "1"}, "one.jsonl"), Ends(0));
  EXPECT_EQ(read_text_file(out_), read_text_file(project_.folder / "one.jsonl"));
  ASSERT_THAT(run({"--seed", "1"}, "other.jsonl"), Ends(0));
  EXPECT_NE(read_rows(out_)[0]["messages"], read_rows(project_.folder / "other.jsonl")[0]["messages"]);
}

TEST_F(Regenerate, ReadsSharedPrefixesOnce) {
  project_.folder.write("chat.jsonl", agent_logs(6));
  const Words flags{"--max-new-tokens", "200", "--batch", "2"};
  const auto prefilled = [&](const Words& more, std::string_view out) {
    return Json::parse(project_.call(Project::with_flags(arguments({}, out), flags + more)).out)["prefill_tokens"]
        .get<double>();
  };
  EXPECT_LT(prefilled({}, "own.jsonl"), prefilled({"--no-prefix-cache"}, "plain.jsonl") / 2);
  EXPECT_EQ(read_text_file(out_), read_text_file(project_.folder / "plain.jsonl"));
}

TEST_F(Regenerate, WithAnAutomaticLengthAnswersALongPrompt) {
  std::string question;
  for (int i = 0; i < 8300; ++i) question += '7';
  project_.folder.write("chat.jsonl", Json{{"prompt", "Tide?"}}.dump() + '\n' + Json{{"prompt", question}}.dump() +
                                          '\n' + Json{{"prompt", "Ebb?"}}.dump());
  EXPECT_THAT(run({}, "fixed.jsonl"), Ends(0, "2 of 3 rows"));
  EXPECT_THAT(run({"--max-length", "auto", "--batch", "2"}), Ends(0, "auto is now 16384", "3 of 3 rows"));
  EXPECT_EQ(read_rows(out_)[0]["regenerated"]["settings"]["max-length"], "auto");
  EXPECT_THAT(run({"--max-length", "8000"}, "fixed.jsonl"), Ends(2, "was begun with --max-length 8192"));
  EXPECT_THAT(run({"--max-length", "9000", "--batch", "2"}, "fixed.jsonl"), Ends(0, "3 of 3 rows"));
  EXPECT_THAT(run({"--max-length", "auto"}, "fixed.jsonl"), Ends(0, "3 of 3 rows"));
}

TEST_F(Regenerate, TakesPenaltiesFromTheGenerationConfigUnlessBegunWithout) {
  const auto answers = [&](std::string_view file) {
    std::vector<Json> all;
    for (const Json& row : read_rows(project_.folder / file)) all.push_back(row["messages"]);
    return all;
  };
  project_.edit("generation_config.json", "/do_sample", false);
  ASSERT_THAT(run({}, "plain.jsonl"), Ends(0));
  ASSERT_THAT(run({"--limit", "2"}, "begun.jsonl"), Ends(0));
  ASSERT_THAT(run({"--repetition-penalty", "3"}, "flag.jsonl"), Ends(0));
  project_.edit("generation_config.json", "/repetition_penalty", 3);
  ASSERT_THAT(run(), Ends(0, "greedy, repetition penalty 3"));
  EXPECT_EQ(answers("own.jsonl"), answers("flag.jsonl"));
  EXPECT_NE(answers("own.jsonl"), answers("plain.jsonl"));
  ASSERT_THAT(run({}, "begun.jsonl"), Ends(0, "goes on without them"));
  EXPECT_EQ(answers("begun.jsonl"), answers("plain.jsonl"));
  project_.edit("generation_config.json", "/repetition_penalty", 1);
  EXPECT_THAT(run(), Ends(2, "was begun with the penalties repetition penalty 3"));
}

TEST_F(Regenerate, LosesAndDoublesNoRowOverKills) {
  std::string rows;
  for (int row = 0; row < 200; ++row)
    rows += std::format(R"({{"prompt": "Tide {}?"}})"
                        "\n",
                        row);
  project_.folder.write("chat.jsonl", rows);
  ASSERT_THAT(run({}, "unbroken.jsonl"), Ends(0));
  int kills = 0;
  for (uintmax_t size = 0; kills < 6; ++kills) {
    Process process(Words{program()} + arguments({"--batch", "3"}));
    ASSERT_TRUE(process.runs_until([&] { return is_present(out_) && fs::file_size(out_) > size + 1000; }));
    process.signal(SIGSTOP);
    EXPECT_THAT(run(), Ends(2, "another process"));
    process.signal(SIGKILL);
    process.wait();
    // This truncates the file as an interrupted write would, or drops its final newline as an editor might.
    size = fs::file_size(out_) - (kills % 2 == 0 ? 17 * kills : 1);
    fs::resize_file(out_, size);
  }
  ASSERT_THAT(run(), Ends(0, "resuming", "200 of 200 rows"));
  EXPECT_EQ(read_text_file(out_), read_text_file(project_.folder / "unbroken.jsonl"));
}

TEST_F(Regenerate, GoesOnWithMoreRowsAndNeedsNoWeightsWhenItIsDone) {
  ASSERT_THAT(run({"--limit", "10"}), Ends(0, "10 of 10 rows"));
  EXPECT_EQ(Json::parse(run().out)["resumed"], 10);
  const std::string whole = read_text_file(out_);
  fs::remove(project_.target() / "model.safetensors.index.json");
  EXPECT_THAT(run(), Ends(0, "24 of 24 rows"));
  EXPECT_THAT(run({"--limit", "3"}), Ends(2, "holds row 24"));
  EXPECT_THAT(run({"--top-k", "3"}), Ends(2, "was begun with --top-k unset, and now it is 3"));
  project_.folder.write("chat.jsonl", R"({"prompt": "Another?"})"
                                      "\n" +
                                          read_text_file(data_));
  EXPECT_THAT(run(), Ends(2, "chat.jsonl:1: is not the row"));
  EXPECT_EQ(read_text_file(out_), whole);
}

TEST_F(Regenerate, AnswersAsTheFineTuneWithAnAdapter) {
  ASSERT_THAT(run({"--temperature", "0"}, "base.jsonl"), Ends(0));
  ASSERT_THAT(run({"--temperature", "0", "--adapter", fixture("fine-tunes/adapters/patterns")}), Ends(0));
  EXPECT_NE(read_rows(out_)[0]["messages"], read_rows(project_.folder / "base.jsonl")[0]["messages"]);
  EXPECT_THAT(run({"--temperature", "0"}), Ends(2, "was begun with --adapter"));
}

TEST_F(Regenerate, NeverWritesOverAnotherFile) {
  const std::string rows = read_text_file(data_);
  EXPECT_THAT(run({}, "chat.jsonl"), Ends(2, "is also in --data"));
  for (const std::string& content : Words{rows, "notes without a line end",
                                          R"({"regenerated": 3})"
                                          "\n"}) {
    project_.folder.write("own.jsonl", content);
    EXPECT_THAT(run(), Ends(2, "own.jsonl:1: is not a row that"));
    EXPECT_EQ(read_text_file(out_), content);
  }
  EXPECT_THAT(run({}, "target"), Ends(2, "target"));
  EXPECT_THAT(run({"--max-length", "4"}, "none.jsonl"), Ends(2, "nothing was regenerated", "raise --max-length"));
  EXPECT_FALSE(is_present(project_.folder / "none.jsonl"));
}

TEST_F(Regenerate, RefusesAChangeToAnythingThatDecidesTheAnswers) {
  ASSERT_THAT(run({"--limit", "2", "--map-role", "bot=assistant"}), Ends(0));
  const std::string rows = read_text_file(out_);
  const auto expect_refused = [&](std::string_view name, const std::function<void()>& change, const std::string& what) {
    const std::string before = read_text_file(project_.target() / name);
    change();
    EXPECT_THAT(run({"--limit", "4"}), Ends(2, "was begun with the " + what, "undo that change"));
    write_text_file(project_.target() / name, before);
  };
  const auto expect_edit_refused = [&](std::string_view name, const std::string& key, const Json& value,
                                       const std::string& what) {
    expect_refused(name, [&] { project_.edit(name, key, value); }, what);
  };
  expect_edit_refused("generation_config.json", "/temperature", 0.5, "temperature 1.0, which has changed to 0.5");
  expect_edit_refused("generation_config.json", "/eos_token_id", 3, "stop tokens");
  expect_edit_refused("tokenizer.json", "/normalizer", nullptr, "tokenizer");
  expect_edit_refused("config.json", "/text_config/rms_norm_eps", 0.1, "config");
  expect_refused(
      "chat_template.jinja", [&] { std::ofstream(project_.target() / "chat_template.jinja", std::ios::app) << "Hi"; },
      "chat template");
  expect_refused(
      TensorFiles::open_model(project_.target()).find("lm_head.weight")->file.filename().string(),
      [&] { project_.set_weights("lm_head.weight", 1); }, "weights");
  EXPECT_THAT(run({"--map-role", "bot=user"}), Ends(2, "role 'bot'"));
  EXPECT_EQ(read_text_file(out_), rows);
  EXPECT_THAT(run({"--limit", "4", "--map-role", "bot=assistant", "me=user"}), Ends(0, "4 of 4 rows"));
}

// The fixture is frozen, since users hold files with its fingerprints.
TEST_F(Regenerate, AFileOfFormat2Resumes) {
  project_.publish_target('a');
  fs::copy(fixture("regenerated-format-2/own.jsonl"), out_);
  const Words command = Project::with_flags(arguments({"--limit", "3"}), {"--target", "acme/tiny"});
  ASSERT_THAT(project_.call(command), Ends(0, "has 2 of the 3 rows"));
  const std::vector<Json> rows = read_rows(out_);
  for (const char* key : {"format", "contents", "commits"})
    EXPECT_EQ(rows.at(2)["regenerated"][key], rows[0]["regenerated"].at(key));
}

}  // namespace
}  // namespace draftsmith::testing
