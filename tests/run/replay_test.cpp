#include <csignal>

#include "io/files.h"
#include "support/agent_logs.h"
#include "support/back_ends.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

class Replay : public OnEachBackEnd {
 protected:
  Replay() { project_.folder.write("chat.jsonl", agent_logs(14)); }

  static Words flags(const Words& more) {
    return Project::with_flags(
        paper_method() + Words{"--layers", "1", "--steps", "18", "--batch-tokens", "1300", "--replay", "3",
                               "--micro-batch-tokens", "256", "--held-out", "2", "--json"},
        more);
  }
  Words on_device(const Words& more) const {
    return flags(more) + Words{"--device", device().is_gpu() ? "cuda" : "cpu"};
  }
  Json train(const Words& more, std::string_view run = "run") const {
    const Outcome outcome = project_.train(on_device(more), run);
    EXPECT_THAT(outcome, Ends(0));
    return Json::parse(outcome.out);
  }

  Project project_;
};
INSTANTIATE_TEST_SUITE_P(, Replay, ::testing::Values("cpu", "cuda"), [](const auto& run) { return run.param; });

TEST(FastRecipe, SetsDefaultsThatFlagsAndALoadedDrafterOverrideAndResumesFromItsConfig) {
  const Project project;
  const auto without_recipe = [&](const Words& more, std::string_view run) {
    return project.call(Words{"train", "--target", project.target(), "--data", project.folder / "chat.jsonl", "--out",
                              project.folder / run, "--device", "cpu", "--layers", "2", "--no-target-check",
                              "--eval-prompts", "0", "--held-out", "20"} +
                        more);
  };
  const auto train = [&](const Words& more, std::string_view run) {
    return without_recipe(Words{"--recipe", "fast"} + more, run);
  };
  ASSERT_THAT(train({}, "run"),
              Ends(0, "drafter: DFlash 2", "block 8,", "replay: 2 uses", "# llama.cpp cannot serve this drafter"));
  EXPECT_THAT(read_text_file(project.folder / "run/config.toml"),
              Says("epochs = 2", "replay = 2", "block-size = 8", "cool-down = 0.5", "weight-decay = 0.1"));
  EXPECT_THAT(project.call({"train", "--config", project.folder / "run/config.toml", "--out", project.folder / "run"}),
              Ends(0, "already finished"));
  EXPECT_THAT(without_recipe({}, "run"), Ends(2, "--replay was 2, and is 1", "may have had --recipe fast"));
  EXPECT_THAT(train({"--dry-run", "--arch", "dflash", "--replay", "3"}, "other").out,
              Says("drafter: DFlash,", "block 8,", "replay: 3 uses"));
  EXPECT_THAT(train({"--dry-run", "--init", fixture("models/drafters/causal")}, "other").out,
              Says("drafter: DFlash,", "block 16,", "replay: 2 uses"));
  EXPECT_THAT(train({"--init", "mtp"}, "other"), Ends(2, "can be evaluated, but not trained"));
}

TEST_P(Replay, RunsTheTargetOnceAndThePoolChangesNoResult) {
  const Json pooled = train({"--replay-window", "6000"}, "pooled");
  EXPECT_EQ(pooled["replay_missed_tokens"], 0);
  EXPECT_EQ(pooled["target_tokens"], train({"--replay", "1", "--steps", "6"}, "once")["target_tokens"]);

  const Outcome small = project_.train(on_device({"--replay-window", "6000", "--replay-memory", "0.0003"}), "small");
  ASSERT_THAT(small, Ends(0, "the target may read some samples again"));
  EXPECT_GT(Json::parse(small.out)["replay_missed_tokens"], 0);
  train({"--replay-window", "6000", "--replay-memory", "0"}, "none");
  EXPECT_TRUE(project_.weights("pooled") == project_.weights("none"));
  EXPECT_TRUE(project_.weights("small") == project_.weights("none"));
}

TEST_P(Replay, AResumeKeepsTheWindowAndIsBitIdentical) {
  const Words command = on_device({"--checkpoint-every", "1"});
  ASSERT_THAT(Process(project_.train_command(command, "unbroken")).wait(), Ends(0, "replay: 3 uses within"));
  EXPECT_THAT(read_text_file(project_.folder / "unbroken/config.toml"), Says("replay-window = "));
  Process process(project_.train_command(command));
  ASSERT_TRUE(process.runs_until([&] { return std::filesystem::exists(project_.checkpoint(5)); }));
  process.signal(SIGKILL);
  process.wait();
  ASSERT_THAT(Process(project_.train_command(command + Words{"--replay-memory", "0.0003"})).wait(), Ends(0));
  EXPECT_TRUE(project_.weights() == project_.weights("unbroken"));
  EXPECT_THAT(project_.train(command + Words{"--replay-window", "1"}), Ends(2, "--replay-window was"));
}

TEST_P(Replay, GivesTheSameLossesOnTwoRanks) {
  train({"--replay-window", "6000"}, "one");
  const std::vector<Json> expected = project_.metrics("one");
  for (const std::string layout : {"data", "split:1+1"}) {
    const Words own = flags({"--replay-window", "6000", "--layout", layout});
    Process job(device().is_gpu() ? project_.train_command(own + Words{"--devices", "0,0"}, layout)
                                  : mpirun(2) + project_.train_command(own, layout));
    const Outcome outcome = job.wait();
    ASSERT_THAT(outcome, Ends(0, "replay's pool, for"));
    if (layout == "data") {
      EXPECT_EQ(Json::parse(outcome.out)["replay_missed_tokens"], 0);
    }
    const std::vector<Json> rows = project_.metrics(layout);
    ASSERT_EQ(rows.size(), expected.size());
    for (size_t step = 0; step < rows.size(); ++step)
      EXPECT_NEAR(rows[step]["loss"].get<double>() / expected[step]["loss"].get<double>(), 1,
                  device().is_gpu() ? 1e-2 : 1e-5)
          << layout;
  }
}

TEST(ReplayPlan, TakesTheCardsSpareMemoryOrElseTheHosts) {
  const Project project;
  project.folder.write("chat.jsonl", agent_logs(400));
  const auto planned = [&](const Words& flags) {
    const Outcome outcome =
        project.train(flags + Words{"--dry-run", "--json", "--steps", "3000", "--batch-tokens", "1300"});
    return Json::parse(outcome.out);
  };
  const double needed = planned({"--gpu-memory", "80"})["planned_peak_gb"];
  const Json large = planned({"--gpu-memory", "80", "--replay", "3"});
  const double pool = large["replay_pool_gb"];
  EXPECT_NEAR(large["planned_peak_gb"].get<double>() - needed, pool, 1e-6);

  const Json tight = planned({"--gpu-memory", std::to_string(needed + pool / 4), "--replay", "3"});
  EXPECT_EQ(tight["planned_peak_gb"], needed);
  EXPECT_EQ(tight["replay_window"], large["replay_window"]);
  const Json halved = planned({"--gpu-memory", "80", "--replay", "3", "--replay-memory", std::to_string(pool / 2)});
  EXPECT_NEAR(halved["replay_window"].get<double>() / large["replay_window"].get<double>(), 0.5, 0.02);
}

}  // namespace
}  // namespace draftsmith::testing
