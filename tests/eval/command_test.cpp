#include <format>
#include <set>

#include "io/files.h"
#include "support/back_ends.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

class Eval : public ::testing::Test {
 protected:
  Outcome eval(const Words& more) const {
    Words flags = Words{"eval", "--target", project_.target(), "--device", "cpu", "--max-new-tokens", "12"} + more;
    if (std::ranges::count(more, "--data") == 0) flags = flags + Words{"--data", project_.folder / "chat.jsonl"};
    return project_.call(flags);
  }
  std::string drafter(std::string_view name) const { return fixture("models/drafters") / name; }

  Project project_;
};

TEST_F(Eval, ComparesDraftersWithOtherTapsAndBlocksSideBySide) {
  const Words flags{"--drafter", drafter("full"), "--drafter", drafter("causal"), "--limit",
                    "5",         "--precision",   "fp32"};
  EXPECT_THAT(eval(flags).out,
              Says("acceptance length", "95% interval", "position 15 accepted", "after 0 to 127 tokens",
                   "over plain decoding's", "5 of 5", "drafters/full", "drafters/causal"));
  const Json both = Json::parse(eval(flags + Words{"--json", "--temperature", "0.8", "--batch", "3"}).out);
  ASSERT_EQ(both["drafters"].size(), 2);
  EXPECT_EQ(both["drafters"][0]["per_position"].size(), 7);
  EXPECT_EQ(both["drafters"][1]["per_position"].size(), 15);
  EXPECT_EQ(both["drafters"][1]["answers_as_baseline"], 5);
  EXPECT_EQ(both["temperature"], 0.8);
}

TEST_F(Eval, TakesTheLastQuestionOfEveryFormAndNamesOtherRows) {
  const auto result = [&](std::string_view rows) {
    const Outcome outcome =
        eval({"--drafter", drafter("mixed"), "--json", "--data", project_.folder.write("q.jsonl", rows)});
    EXPECT_THAT(outcome, Ends(0));
    return std::pair(Json::parse(outcome.out), outcome.log);
  };
  const auto [json, log] = result(R"({"prompt": "Tide?"}
{"conversations": [{"from": "human", "value": "Tide?"}, {"from": "gpt", "value": "Low."}]}
{"input_ids": [5, 6, 7, 8], "loss_mask": [0, 0, 1, 1]}
{"messages": [{"role": "system", "content": "Be brief."}]}
{"messages": [)");
  EXPECT_EQ(json["prompts"], 3);
  EXPECT_EQ(json["committed_tokens"], 3 * 11);
  // This drafter is random, so the target accepts none of its tokens.
  EXPECT_EQ(json["verify_passes"], 3 * 11);
  EXPECT_EQ(json["acceptance_length"], 1);
  EXPECT_GT(json["tokens_per_second"], 0);
  EXPECT_GT(json["baseline_tokens_per_second"], 0);
  EXPECT_THAT(log, Says("q.jsonl:4: skipped (no_user_turn)", "q.jsonl:5: skipped (invalid_json)"));
}

TEST_F(Eval, RefusesBadInputByName) {
  const Words good{"--drafter", drafter("full")};
  EXPECT_THAT(eval(good + Words{"--temperature", "-1"}), Ends(2, "--temperature"));
  EXPECT_THAT(eval(good + Words{"--top-p", "0"}), Ends(2, "--top-p"));
  EXPECT_THAT(eval(good + Words{"--max-length", "5"}), Ends(2, "no prompt", "raise --max-length"));
  EXPECT_THAT(eval({"--drafter", project_.folder / "missing"}), Ends(2, "missing"));
  project_.set_weights("layers.5.mlp.down_proj.weight", NAN);
  EXPECT_THAT(eval(good), Ends(2, "the target: its logits are not finite"));
  project_.edit("config.json", "/text_config/vocab_size", 2048);
  EXPECT_THAT(eval(good), Ends(2, "vocab_size"));
}

TEST_F(Eval, MeasuresEachCountAndLoadAndComparesWithTheMtpHead) {
  const Words flags{"--drafter", drafter("causal"), "--limit", "4", "--draft-tokens", "3",
                    "1,20",      "--concurrency",   "5",       "1"};
  const Outcome outcome = eval(flags + Words{"--json"});
  ASSERT_THAT(outcome, Ends(0, "drafts at most 15 tokens"));
  const Json json = Json::parse(outcome.out);
  const auto column = [](const Json& rows, const char* key) {
    Json values = Json::array();
    for (const Json& row : rows) values.push_back(row.at(key));
    return values;
  };
  EXPECT_EQ(column(json["by_draft_tokens"], "draft_tokens"), Json({1, 3, 15}));
  EXPECT_EQ(json["by_draft_tokens"][1]["per_position"].size(), 3);
  EXPECT_EQ(column(json["mtp"]["by_draft_tokens"], "draft_tokens"), Json({1, 3, 20}));
  EXPECT_EQ(json["drafters"].size(), 1);
  EXPECT_EQ(json["comparisons"][0]["second"], Json({{"drafter", "mtp"}, {"draft_tokens", 3}}));
  const Json& loads = json["by_draft_tokens"][0]["by_concurrency"];
  EXPECT_EQ(column(loads, "concurrency"), Json({1, 5}));
  EXPECT_NEAR(loads[1]["speedup"],
              loads[1]["tokens_per_second"].get<double>() /
                  json["baseline_by_concurrency"][1]["tokens_per_second"].get<double>(),
              1e-9);
  EXPECT_EQ(column(json["verdict"]["by_concurrency"], "concurrency"), Json({1, 5}));
  EXPECT_THAT(json["verdict"]["text"].get<std::string>(), Says("For one request at a time", "For 5 requests at once"));
  EXPECT_THAT(eval(flags).out, Says("20 draft tokens", "at a concurrency of", "Verdict", "A server has other kernels"));

  const Json alone = Json::parse(eval({"--drafter", drafter("full"), "--limit", "2", "--no-baseline", "--json"}).out);
  EXPECT_TRUE(alone["baseline_tokens_per_second"].is_null());
  EXPECT_EQ(alone["verdict"]["baseline"]["drafter"], "mtp");
}

TEST_F(Eval, NamesWhyThereIsNoMtpHeadAndGoesOnWithoutABrokenOne) {
  const Words mtp{"--drafter", "mtp", "--limit", "1", "--json"};
  EXPECT_EQ(Json::parse(eval(mtp).out)["drafter"], "mtp");
  EXPECT_THAT(eval(mtp + Words{"--random-weights"}), Ends(2, "--random-weights does not load"));
  for (const auto& [model, cause] :
       {std::pair("qwen3", "a qwen3 model has no MTP head"), {"qwen3_5_text", "hold no MTP head"}}) {
    const Project other(model);
    EXPECT_THAT(
        other.call(Words{"eval", "--target", other.target(), "--data",
                         other.folder.write("ids.jsonl", R"({"input_ids": [5, 6, 7], "loss_mask": [0, 0, 1]})")} +
                   mtp),
        Ends(2, cause));
  }
  project_.set_weights("mtp.fc.weight", NAN);
  const Outcome outcome = eval({"--drafter", drafter("full"), "--limit", "1", "--json"});
  EXPECT_THAT(outcome, Ends(0, "MTP head is left out"));
  EXPECT_FALSE(Json::parse(outcome.out).contains("mtp"));
}

TEST_F(Eval, SamplesFromAllSourcesAndSplitsByAField) {
  std::string early;
  std::string late = "not JSON\n";
  for (int row = 0; row < 60; ++row)
    (row < 30 ? early : late) += Json{{"prompt", "Tide?"}, {"meta", {{"row", row}}}}.dump() + '\n';
  const Words flags{"--drafter",
                    drafter("full"),
                    "--json",
                    "--no-baseline",
                    "--batch",
                    "16",
                    "--by",
                    "meta.row",
                    "--data",
                    project_.folder.write("early.jsonl", early),
                    project_.folder.write("late.jsonl", late)};
  const auto rows_of = [&](const Words& more) {
    std::set<int> rows;
    for (const Json json = Json::parse(eval(flags + more).out); const Json& slice : json["by_field"])
      rows.insert(std::stoi(slice["name"].get<std::string>()));
    return rows;
  };
  EXPECT_EQ(rows_of({"--limit", "3"}), std::set({0, 1, 2}));
  const std::set<int> sampled = rows_of({"--sample", "12"});
  EXPECT_EQ(sampled.size(), 12);
  EXPECT_EQ(rows_of({"--sample", "12"}), sampled);
  EXPECT_NE(rows_of({"--sample", "12", "--seed", "1"}), sampled);
  EXPECT_EQ(rows_of({"--sample", "99"}).size(), 60);
  const Json sources = Json::parse(eval(flags + Words{"--sample", "12"}).out)["by_source"];
  ASSERT_EQ(sources.size(), 2);
  EXPECT_EQ(sources[0]["prompts"].get<int>() + sources[1]["prompts"].get<int>(), 12);
  EXPECT_THAT(eval(flags + Words{"--sample", "3", "--limit", "3"}), Ends(2, "--limit"));
  EXPECT_THAT(eval({"--drafter", drafter("full"), "--by", "task"}),
              Ends(2, "no row has the field 'task' (24 rows read)"));
  EXPECT_THAT(eval({"--drafter", "mtp,other"}), Ends(2, "separate several drafters by spaces"));
}

TEST_F(Eval, WritesAReportInWhichUsersTextStaysTextOrIsLeftOut) {
  const std::string data =
      project_.folder.write("q.jsonl", R"({"prompt": "<script>secret</script>", "kind": "<img src=x>\u202e"})");
  const std::filesystem::path report = project_.folder / "new/report.html";
  const Words flags{"--drafter", drafter("full"), "--data", data, "--by", "kind", "--concurrency", "1,2", "--report"};
  ASSERT_THAT(eval(flags + Words{report}), Ends(0, "--no-answers"));
  EXPECT_THAT(read_text_file(report), Says("Verdict", "Speed-up against load", "each position", "Example answers",
                                           "&#60;script&#62;secret", "kind: &#60;img src=x&#62;\\xe2\\x80\\xae"));
  EXPECT_THAT(read_text_file(report), ::testing::Not(::testing::AnyOf(Says("<script"), Says("<img"), Says("nan"))));
  ASSERT_THAT(eval(flags + Words{report, "--no-answers"}), Ends(0));
  EXPECT_THAT(read_text_file(report), ::testing::Not(::testing::AnyOf(Says("secret"), Says("Example answers"))));

  ASSERT_THAT(project_.train(), Ends(0));
  const std::string of_training = project_.folder / "run/report.html";
  for (const std::string& bad : {data, of_training, project_.target().string(), data + "/below.html"}) {
    const Outcome refused = eval(flags + Words{bad});
    EXPECT_THAT(refused, Ends(2, bad));
    EXPECT_THAT(refused.log, ::testing::Not(Says("decoding 1 prompt")));
  }
  EXPECT_THAT(read_text_file(data), Says("secret"));
}

TEST_F(Eval, EndsATrainingRunAndIsKeptWithTheDrafter) {
  const Outcome outcome = project_.train({"--eval-prompts", "2", "--held-out", "3", "--json"});
  ASSERT_THAT(outcome, Ends(0, "acceptance length  ", "2 prompts, greedy", "vllm serve",
                            "--speculative-num-draft-tokens 8", "--spec-draft-n-max 7"));
  const Json decoding = Json::parse(outcome.out)["decoding"];
  EXPECT_EQ(decoding["committed_tokens"], 2 * 47) << "48 tokens for each prompt, of which prefill gives the first";
  EXPECT_EQ(read_json_file(project_.folder / "run/drafter/eval.json"), decoding);
  EXPECT_EQ(Json::parse(project_.train({"--held-out", "3", "--json"}).out)["decoding"], decoding);

  // Training never reads the last layer.
  project_.set_weights("layers.5.mlp.down_proj.weight", NAN);
  EXPECT_THAT(project_.train({"--eval-prompts", "2"}, "other"), Ends(0, "evaluation in decoding failed"));
}

DS_ON_EACH_BACK_END(Commands);

TEST_P(Commands, RegenerateTrainEvalAndBenchmark) {
  const Project project;
  const Words machine{"--device", device().is_gpu() ? "cuda" : "cpu", "--kernels",
                      GetParam() == "cuda_portable" ? "portable" : "auto"};
  const Words common = Words{"--target", project.target(), "--json"} + machine;
  const std::string own = project.folder / "own.jsonl";
  const Words devices = device().is_gpu() ? Words{"--devices", "0,0"} : Words{};
  const Outcome made = project.call(Words{"regenerate", "--data", project.folder / "chat.jsonl", "--out", own,
                                          "--max-new-tokens", "9", "--batch", "4"} +
                                    common + devices);
  ASSERT_THAT(made, Ends(0));
  EXPECT_EQ(Json::parse(made.out)["written"], 24);

  ASSERT_THAT(project.train(Words{"--data", own, "--eval-prompts", "1"} + machine), Ends(0, "1 prompt, greedy"));
  const Outcome measured = project.call(Words{"eval", "--data", own, "--drafter", project.folder / "run/drafter",
                                              "--max-new-tokens", "9", "--limit", "4", "--temperature", "1"} +
                                        common);
  ASSERT_THAT(measured, Ends(0));
  EXPECT_EQ(Json::parse(measured.out)["committed_tokens"], 4 * 8);
  const Outcome timed = project.call(
      Words{"bench", "decode", "--context", "70", "--batch", "3", "--steps", "1", "--block-size", "8"} + common);
  ASSERT_THAT(timed, Ends(0));
  EXPECT_EQ(Json::parse(timed.out)["batch"], 3);
  EXPECT_GT(Json::parse(timed.out)["cycle_ms"], 0);
  EXPECT_GT(Json::parse(timed.out)["batch_cycle_ms"], 0);
}

}  // namespace
}  // namespace draftsmith::testing
