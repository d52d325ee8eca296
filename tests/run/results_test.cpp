// These tests check that a run that went badly says so.
#include <sstream>

#include "backend/dry_run_gpu.h"
#include "io/files.h"
#include "report/divergence.h"
#include "run/final_eval.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

using ::testing::Not;

TEST(Results, TheDrafterOfInitIsKeptUntilAStepBeatsIt) {
  const Project project;
  const Words small{"--layers", "1", "--batch-tokens", "200", "--held-out", "3", "--json"};
  const Outcome good = project.train(small + Words{"--steps", "40", "--lr", "1e-2", "--anchor-rate", "0.5"}, "good");
  EXPECT_THAT(good.log, Not(Says("diverged")));
  const double acceptance = Json::parse(good.out)["eval_acceptance_length"];
  const Words init = small + Words{"--init", project.folder / "good/drafter", "--steps", "4"};

  const Outcome ruined = project.train(init + Words{"--lr", "1"}, "ruined");
  ASSERT_THAT(ruined, Ends(0, "step 0: held-out loss", "no step beat the drafter of --init"));
  EXPECT_LT(project.metrics("ruined").back()["eval_acceptance_length"], acceptance);
  EXPECT_EQ(Json::parse(ruined.out)["drafter_step"], 0);
  EXPECT_NEAR(Json::parse(ruined.out)["eval_acceptance_length"], acceptance, 0.1);

  const Outcome improved = project.train(init + Words{"--lr", "3e-3", "--anchor-rate", "1"}, "improved");
  EXPECT_EQ(Json::parse(improved.out)["drafter_step"], 4);
  EXPECT_THAT(improved.log, Not(Says("no step beat")));
}

TEST(Results, ARunThatDivergesSaysSo) {
  const Project project;
  EXPECT_THAT(project.train({"--lr", "1", "--warm-up", "1", "--weight-decay", "1", "--steps", "60", "--eval-every",
                             "10", "--layers", "1", "--batch-tokens", "200", "--held-out", "2"}),
              Ends(0, "warning: the run diverged", "a lower --lr"));
}

TEST(Results, NeitherOverfittingNorOneBadBatchIsDivergence) {
  std::vector<StepMetrics> history(100);
  for (size_t step = 0; step < history.size(); ++step) {
    history[step].loss = 5 - 0.04F * static_cast<float>(step);
    history[step].held_out = {.loss = 2 + 0.05 * static_cast<double>(step)};
  }
  history[98].loss += 3;
  history[99].skipped_rows = {"a:1"};
  EXPECT_EQ(describe_divergence(history), "");
  for (size_t step = 93; step < 99; ++step) history[step].skipped_rows = {"a:1"};
  EXPECT_THAT(describe_divergence(history), Says("its last 7 steps were not finite"));
}

// The stand-in for a GPU fails as a broken one would, with an error that is not the user's.
TEST(Results, AFailureInTheFinalEvaluationIsAWarning) {
  const Project project;
  ASSERT_THAT(project.train(), Ends(0));
  TrainSettings settings;
  settings.target = project.target();
  settings.out = project.folder / "run";
  std::ostringstream messages;
  Log log(messages);
  EXPECT_TRUE(
      run_final_eval(*make_dry_run_gpu(INT32_MAX), settings, std::vector{std::vector{1, 2, 3}, std::vector{4}}, {}, log)
          .is_null());
  EXPECT_THAT(messages.str(), Says("warning: the drafter is saved", "check failed"));
}

TEST(Results, AMaskTokenThatTheDataHoldsIsPointedOut) {
  const Project project;
  const std::string data =
      project.folder.write("ids.jsonl", R"({"input_ids": [5, 6, 7, 8, 9], "loss_mask": [0, 0, 1, 1, 1]})");
  EXPECT_THAT(project.train({"--data", data, "--mask-token", "7", "--dry-run"}),
              Ends(0, "the mask token 7 is in the data", "ids.jsonl:1"));
  EXPECT_THAT(project.train({"--data", data, "--dry-run"}).log, Not(Says("is in the data")));
}

TEST(Results, EvalSaysThatItLeftRows) {
  const Project project;
  const Words eval{"eval",
                   "--target",
                   project.target(),
                   "--drafter",
                   fixture("fine-tunes/drafters/dflash"),
                   "--data",
                   project.folder / "chat.jsonl",
                   "--device",
                   "cpu",
                   "--max-new-tokens",
                   "2",
                   "--no-baseline"};
  EXPECT_THAT(project.call(eval + Words{"--limit", "23"}), Ends(0, "only the first 23 rows", "--limit"));
  EXPECT_THAT(project.call(eval + Words{"--limit", "1"}), Ends(0, "only the first row,"));
  EXPECT_THAT(project.call(eval + Words{"--limit", "24"}).log, Not(Says("--limit")));
}

}  // namespace
}  // namespace draftsmith::testing
