#include <csignal>
#include <format>
#include <fstream>
#include <set>

#include "io/files.h"
#include "support/mock_server.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

namespace fs = std::filesystem;

class Distill : public ::testing::Test {
 protected:
  Words arguments(const Words& more = {}, const std::string& out = "job") const {
    const Words usual{"distill",          "--json", "--target",          project_.target(),  "--data",
                      path("chat.jsonl"), "--out",  path(out),           "--device",         "cpu",
                      "--precision",      "fp32",   "--no-target-check", "--max-new-tokens", "12",
                      "--layers",         "1"};
    return Project::with_flags(usual, more);
  }
  Outcome run(const Words& more = {}, const std::string& out = "job") const {
    return project_.call(arguments(more, out));
  }
  Json finish(const Words& more = {}, const std::string& out = "job") const {
    const Outcome outcome = run(more, out);
    EXPECT_THAT(outcome, Ends(0));
    return Json::parse(outcome.out);
  }
  std::string path(const std::string& name) const { return project_.folder / name; }

  // Returns a drafter's file without its header, which names its run.
  std::string tensors_of(const std::string& out) const {
    const std::string file = project_.weights(out);
    return file.substr(8 + *reinterpret_cast<const uint64_t*>(file.data()));
  }
  std::vector<Json> rows_of(const std::string& file) const {
    std::vector<Json> rows;
    std::ifstream in(path(file));
    for (std::string line; std::getline(in, line);) rows.push_back(Json::parse(line));
    return rows;
  }
  void write_prompts(const std::string& file, int count) const {
    std::string rows;
    for (int row = 0; row < count; ++row)
      rows += Json{{"prompt", std::format("Tide {} in {}?", row, file)}}.dump() + '\n';
    project_.folder.write(file, rows);
  }

  Project project_{"qwen3_5"};
};

TEST_F(Distill, GoesFromPromptsToAVerdictAsItsPrintedCommandsDo) {
  write_prompts("it's prompts.jsonl", 30);
  const Words flags{
      "--data", path("it's prompts.jsonl"), "--presence-penalty", "-0.5", "--temperature", "0.5", "--template-arg",
      "a=b c"};
  const Json result = finish(flags);
  EXPECT_EQ(result["test_prompts"], 3);
  EXPECT_EQ(rows_of("job/answers/regenerated.jsonl").size(), 27U);
  EXPECT_THAT(result["verdict"]["text"].get<std::string>(), Says("For one request at a time"));
  EXPECT_THAT(read_text_file(path("job/report.html")), Says("<title>Speculative decoding for "));
  EXPECT_THAT(read_text_file(path("job/drafter/README.md")), Says("in decoding", "on 3 prompts", "`replay: 2`"));
  for (const char* file : {"README.md", "eval.json", "config.json"})
    EXPECT_THAT(read_text_file(path("job/drafter") + "/" + file), ::testing::Not(Says(project_.folder.path().string())))
        << file;
  // llama.cpp cannot load a DFlash 2 this narrow.
  EXPECT_EQ(result["commands"].size(), 3U);
  EXPECT_TRUE(fs::exists(path("job/drafter.gguf")));

  const std::string weights = tensors_of("job");
  const Outcome again = run(flags);
  EXPECT_THAT(again, Ends(0, "done already"));
  EXPECT_EQ(Json::parse(again.out)["verdict"], result["verdict"]);

  for (const char* made : {"answers", "train", "drafter", "drafter.gguf", "drafter.gguf.md", "report.html"})
    fs::remove_all(path("job") + "/" + made);
  for (const std::string command : result["equivalents"]) {
    EXPECT_THAT(Process({"env", "PATH=" + program().parent_path().string(), "DRAFTSMITH_CACHE=" + path("cache"),
                         "/bin/sh", "-c", command})
                    .wait(),
                Ends(0));
  }
  EXPECT_TRUE(tensors_of("job") == weights);
}

TEST_F(Distill, DecidesForEachSourceAndLoggedModelAndLetsAFlagOverrideIt) {
  // With these weights the target says only "z", and is sure of it.
  const int64_t token = read_json_file(project_.target() / "tokenizer.json")["model"]["vocab"]["z"];
  project_.set_weights("embed_tokens.weight", 100);
  project_.set_weights("lm_head.weight", 0);
  project_.set_weights("lm_head.weight", 1, token);
  std::string rows;
  for (int row = 0; row < 30; ++row) {
    const Json messages = {
        {{"role", "user"}, {"content", std::format("Tide {}?", row)}},
        {{"role", "assistant"}, {"content", row % 2 == 0 ? std::string(200, 'z') : "The water rises."}}};
    rows += Json{{"model", row % 2 == 0 ? "ours" : "theirs"}, {"messages", messages}}.dump() + '\n';
  }
  project_.folder.write("chat.jsonl", rows);
  write_prompts("prompts.jsonl", 5);
  write_prompts("test.jsonl", 2);
  const auto decisions = [&](const Words& more, const std::string& out) {
    std::string all;
    for (const Json result = finish(Words{"--steps", "2", "--test", path("test.jsonl")} + more, out);
         const Json& source : result["sources"])
      all +=
          std::format("{} {} {}; ", source["logged_model"].dump(), source["rows"].dump(), source["regenerated"].dump());
    return all;
  };
  EXPECT_EQ(decisions({"--data", path("chat.jsonl"), path("prompts.jsonl")}, "job"),
            R"("ours" 15 false; "theirs" 15 true; null 5 true; )");
  EXPECT_EQ(rows_of("job/answers/kept.jsonl").size(), 15U);
  EXPECT_EQ(rows_of("job/answers/regenerated.jsonl").size(), 20U);
  EXPECT_EQ(decisions({"--regenerate", "all", "--logged-model", "ours"}, "all"), R"("ours" 15 true; )");
  EXPECT_EQ(decisions({"--regenerate", "none"}, "none"), R"("ours" 15 false; "theirs" 15 false; )");
}

TEST_F(Distill, SetsWholeConversationsAsideAndKeepsColumnsAndWeightsApart) {
  std::string table = "q,r\n";
  for (int row = 0; row < 60; ++row)
    table += std::format("Tide {}?,The water rises at {} and falls.\n", row % 20 + 100, row);
  project_.folder.write("table.csv", table);
  const Json result = finish({"--data", path("table.csv"), path("chat.jsonl"), "--data-weight", "1", "2",
                              "--map-column", "question=q", "answer=r", "--regenerate", "none", "--steps", "2"});
  std::set<std::string> trained;
  for (const char* part : {"job/answers-1/kept.jsonl", "job/answers-2/kept.jsonl"}) {
    for (const Json& row : rows_of(part)) trained.insert(row.dump().substr(row.dump().find("Tide"), 9));
  }
  const std::vector<Json> test = rows_of("job/test.jsonl");
  EXPECT_EQ(trained.size() + test.size(), 44U);
  for (const Json& row : test) EXPECT_FALSE(trained.contains(row.dump().substr(row.dump().find("Tide"), 9))) << row;
  EXPECT_EQ(result["train"]["eval_acceptance_length_by_source"].size(), 2U);
}

TEST_F(Distill, AnswersBlankCellsAndLeavesOutWhatHasNoWeightOrIsInTheTest) {
  std::string table = "prompt,response\n";
  for (int row = 0; row < 12; ++row) table += std::format("Port {}?,\n", row);
  project_.folder.write("blank.csv", table);
  project_.folder.write("test.jsonl", R"({"prompt": "Port 3?"})");
  const Words flags{"--data", path("chat.jsonl"), path("blank.csv"),  "--data-weight", "0",
                    "1",      "--test",           path("test.jsonl"), "--steps",       "2"};
  const Json sources = finish(flags)["sources"];
  ASSERT_EQ(sources.size(), 1U);
  EXPECT_TRUE(sources[0]["rows"] == 11 && sources[0]["regenerated"] == true) << sources;
  fs::remove_all(path("job/answers-2"));
  fs::remove(path("job/prompts-2.jsonl"));
  finish(flags);
  EXPECT_EQ(rows_of("job/answers-2/regenerated.jsonl").size(), 11U);
  EXPECT_THAT(run({"--data", path("blank.csv"), "--regenerate", "none"}, "none"),
              Ends(2, "leave out --regenerate none"));
}

TEST_F(Distill, KilledInEachStageEndsWithTheUnbrokenJobsDrafter) {
  write_prompts("prompts.jsonl", 120);
  const Words flags{
      "--data", path("chat.jsonl"), path("prompts.jsonl"), "--temperature", "1", "--batch", "2", "--checkpoint-every",
      "2"};
  finish(flags, "unbroken");
  const Words command = Words{"env", "DRAFTSMITH_CACHE=" + path("cache"), program()} + arguments(flags);
  const auto has = [&](const char* file) {
    return [this, file] { return start_of_file(path("job") + "/" + file).size() > 1; };
  };
  for (const std::function<bool()>& is_in_stage : std::initializer_list<std::function<bool()>>{
           has("distill.json"), has("answers/regenerated.jsonl"),
           [&] { return project_.steps_recorded("job/train") >= 3; }, has("train/summary.json"), has("drafter.gguf")}) {
    Process process(command);
    ASSERT_TRUE(process.runs_until(is_in_stage)) << process.wait();
    process.signal(SIGKILL);
    process.wait();
  }
  EXPECT_THAT(Process(command).wait(), Ends(0));
  EXPECT_TRUE(tensors_of("job") == tensors_of("unbroken"));
}

TEST_F(Distill, AsksAServerForAnswersAndRecordsTheSizesThatFitItsHours) {
  MockServer server([](const MockRequest& request) -> MockReply {
    if (request.path == "/v1/models") return {.body = R"({"data": [{"id": "tiny"}]})"};
    return {
        .body =
            R"({"choices": [{"message": {"content": "It rises at six."}, "finish_reason": "stop"}], "usage": {"completion_tokens": 5}})"};
  });
  write_prompts("chat.jsonl", 100);
  // No machine fits more than the pilots into so short a time.
  const Words flags{"--endpoint", server.url() + "/v1", "--endpoint-concurrency", "1", "--hours", "0.0001", "--server",
                    "sglang"};
  const Json result = finish(flags);
  EXPECT_EQ(result["commands"].size(), 1U);
  EXPECT_THAT(result["commands"]["SGLang"].get<std::string>(), Says("DFLASH"));
  EXPECT_FALSE(fs::exists(path("job/drafter.gguf")) || fs::exists(path("job/pilot")));
  const Json record = read_json_file(path("job/distill.json"));
  EXPECT_EQ(result["train"]["steps"], record["training_sizes"]["steps"]);
  // The pilot asks for eight answers, and is out of time as soon as it has a few.
  EXPECT_EQ(std::llround(92 * record["regenerated_share"].get<double>()), 8);
  EXPECT_EQ(rows_of("job/answers/regenerated.jsonl").size(), 4U);
  server.take_requests();
  EXPECT_EQ(finish(flags)["equivalents"], result["equivalents"]);
  EXPECT_THAT(server.take_requests(), ::testing::IsEmpty());
}

TEST_F(Distill, GivesUpTheAnswersThatOutlastItsHours) {
  write_prompts("chat.jsonl", 100);
  const Json answers = finish({"--batch", "2", "--hours", "0.0001"})["regenerate"].front();
  EXPECT_EQ(answers["rows"], 8);
  EXPECT_THAT(answers["written"].get<int>(), ::testing::AllOf(::testing::Ge(4), ::testing::Lt(8)));
}

// The fixture is a job that was killed as its training began.
TEST_F(Distill, ResumesAFolderOfFormat1) {
  fs::copy(fixture("distill-format-1"), path("job"), fs::copy_options::recursive);
  std::string rows;
  for (int row = 0; row < 10; ++row) rows += std::format(R"({{"prompt": "Tide {}?"}})", row) + '\n';
  project_.folder.write("chat.jsonl", rows);
  const Outcome outcome = run({"--hours", "0.0001"});
  ASSERT_THAT(outcome, Ends(0, "done already"));
  EXPECT_THAT(outcome, ::testing::Not(Ends(0, "are timed")));
  EXPECT_EQ(Json::parse(outcome.out)["train"]["steps"], 6);
  EXPECT_EQ(rows_of("job/answers/regenerated.jsonl").size(), 8U);
}

TEST_F(Distill, PlansItsStagesWithoutWeightsAndWritesNothing) {
  for (const auto& entry : fs::directory_iterator(project_.target())) {
    if (entry.path().extension() == ".safetensors") fs::remove(entry);
  }
  const Json plan = finish({"--dry-run"});
  ASSERT_EQ(plan["stages"].size(), 4U);
  for (const int stage : {1, 2, 3})
    EXPECT_TRUE(plan["stages"][stage]["hours"] > 0 && plan["stages"][stage]["memory_gb"] > 0) << plan;
  EXPECT_EQ(finish({"--dry-run", "--regenerate", "none"})["stages"][1]["hours"], 0);
  EXPECT_FALSE(fs::exists(path("job")));
}

TEST(DistillOnAnotherCard, IsPlannedForEveryKindOfTarget) {
  for (const char* name : {"qwen3_5_moe", "gemma4_moe", "gpt_oss"}) {
    const Project project(name);
    project.edit("config.json", "/vocab_size", 1024);
    EXPECT_THAT(project.call({"distill", "--target", project.target(), "--data", project.folder / "chat.jsonl", "--out",
                              project.folder / "job", "--dry-run", "--gpu-memory", "80"}),
                Ends(0))
        << name;
  }
}

TEST_F(Distill, RefusesWhatWouldLoseOrMixUpWork) {
  EXPECT_THAT(run({}, "target"), Ends(2, "is not a folder of `distill`"));
  EXPECT_THAT(run({"--server", "llama.cpp", "--arch", "dflash2"}), Ends(2, "llama.cpp needs a hidden size"));
  EXPECT_THAT(run({"--hours", "1", "--steps", "5"}), Ends(2, "--steps"));
  project_.folder.write("one.jsonl", R"({"prompt": "Tide?"})");
  EXPECT_THAT(run({"--data", path("one.jsonl")}), Ends(2, "--test FILE"));
  EXPECT_FALSE(fs::exists(path("job")));

  const Words flags{"--regenerate", "none", "--steps", "2"};
  finish(flags);
  EXPECT_THAT(run(flags + Words{"--seed", "1"}), Ends(2, "was begun with --seed 0, and now it is 1"));
  EXPECT_THAT(run({"--regenerate", "none", "--steps", "4"}), Ends(2, "--allow-change steps"));
  const std::string before = tensors_of("job");
  EXPECT_EQ(finish({"--regenerate", "none", "--steps", "4", "--allow-change", "steps"})["train"]["steps"], 4);
  EXPECT_FALSE(tensors_of("job") == before);
  EXPECT_EQ(finish({"--regenerate", "none", "--steps", "4", "--server", "vllm"})["commands"].size(), 1U);
  project_.set_weights("lm_head.weight", 1);
  EXPECT_THAT(run(flags), Ends(2, "another --target"));
  project_.folder.write("chat.jsonl", read_text_file(path("chat.jsonl")) + R"({"prompt": "A", "completion": "B"})");
  EXPECT_THAT(run(flags), Ends(2, "other rows in --data"));
}

}  // namespace
}  // namespace draftsmith::testing
