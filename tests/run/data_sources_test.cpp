#include "io/files.h"
#include "support/agent_logs.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

class Sources : public ::testing::Test {
 protected:
  Json summary(const Words& flags, std::string_view run = "run") const {
    const Outcome outcome = project_.train(flags + Words{"--layers", "1", "--json"}, run);
    EXPECT_THAT(outcome, Ends(0));
    return Json::parse(outcome.out);
  }
  Outcome prepare(const Words& flags) const {
    return project_.call(Words{"prepare", "--target", project_.target(), "--json", "--data", agents_} + flags);
  }

  Project project_;
  std::string chats_ = project_.folder / "chat.jsonl";
  std::string agents_ = project_.folder.write("agents.jsonl", agent_logs(8));
};

// A chat gives one sample and a session three, so the samples tell how often each source was drawn.
TEST_F(Sources, AreDrawnInProportionToTheirWeights) {
  summary({"--data", chats_, agents_, "--data-weight", "1", "3", "--held-out", "0", "--steps", "1", "--batch-tokens",
           "65536"});
  EXPECT_EQ(project_.metrics().back()["samples"], 8 * 1 + 24 * 3);
  EXPECT_THAT(read_text_file(project_.folder / "run/config.toml"), Says("data-weight = [1.0,3.0]"));
  EXPECT_THAT(project_.train({"--data", chats_, agents_, "--data-weight", "1", "2", "--held-out", "0", "--steps", "1",
                              "--batch-tokens", "65536", "--layers", "1"}),
              Ends(2, "--data-weight was"));
}

TEST_F(Sources, WithWeightsAreEachHeldOut) {
  const Json result = summary({"--data", chats_, agents_, "--data-weight", "1", "1"});
  EXPECT_TRUE(result["eval_acceptance_length_by_source"].contains(chats_) &&
              result["eval_acceptance_length_by_source"].contains(agents_));
}

TEST_F(Sources, WithAWeightOfZeroAreLeftOutAltogether) {
  const Words flags{"--held-out", "2", "--steps", "3"};
  const Json alone = summary(flags + Words{"--data", chats_, "--data-weight", "1"}, "alone");
  const Json beside = summary(flags + Words{"--data", chats_, agents_, "--data-weight", "1", "0"}, "beside");
  EXPECT_EQ(beside["loss"], alone["loss"]);
  EXPECT_EQ(beside["eval_loss"], alone["eval_loss"]);
}

TEST_F(Sources, ForValidationOverrideAFilesHeldOutAndAreExtractedToo) {
  summary({"--held-out", "2", "--steps", "1"});
  const Outcome second = project_.call({"train", "--config", project_.folder / "run/config.toml", "--validation",
                                        agents_, "--out", project_.folder / "second", "--max-length",
                                        std::to_string(Json::parse(prepare({}).out)["length"]["max"].get<int>() - 20)});
  ASSERT_THAT(second, Ends(0));
  const std::string config = project_.folder / "second/config.toml";
  const std::string features = project_.folder / "features";
  ASSERT_THAT(project_.call({"extract", "--config", config, "--out", features, "--no-target-check"}),
              Ends(0, "would keep them"));
  EXPECT_THAT(project_.call({"train", "--config", config, "--features", features, "--out", project_.folder / "third"}),
              Ends(0, "would keep them, in a new extraction"));
}

TEST_F(Sources, RefuseWeightsThatCannotHold) {
  project_.expect_refusal({"--data", chats_, agents_, "--data-weight", "1"}, "which has 2, and it has 1");
  project_.expect_refusal({"--data", chats_, agents_, "--data-weight", "0", "0"}, "0 for every source");
  project_.expect_refusal({"--data", chats_, agents_, "--data-weight", "1", "1", "--max-length", "80"}, agents_,
                          "has a weight");
}

TEST_F(Sources, ForValidationAreReportedApartAndNeverTrainedOn) {
  const std::string unseen = project_.folder.write("unseen.jsonl", agent_logs(3, 7));
  const Words flags{"--data", agents_, "--steps", "30", "--batch-tokens", "600"};
  EXPECT_THAT(project_.train(flags + Words{"--validation", unseen, "--dry-run"}),
              Ends(0, "3 samples of --data are of conversations that --validation holds too"));
  const Json both = summary(flags + Words{"--validation", unseen, chats_}, "both");
  const Json one = summary(flags + Words{"--validation", unseen}, "one");
  const Json& by_source = both["eval_acceptance_length_by_source"];
  EXPECT_EQ(by_source.size(), 2);
  EXPECT_EQ(by_source[unseen], one["eval_acceptance_length"]);
  EXPECT_GT(by_source[unseen], by_source[chats_]);
  project_.expect_refusal({"--validation", chats_}, "that --validation does not hold too");
}

TEST_F(Sources, ThatAreClippedNameTheShareAndTheLengthThatKeepsThem) {
  const Json whole = Json::parse(prepare({}).out);
  const int64_t longest = whole["length"]["max"];
  for (const int64_t length : {longest * 2 / 3, longest - 20}) {
    const Outcome outcome = prepare({"--max-length", std::to_string(length)});
    EXPECT_THAT(outcome, Ends(0, std::format("% of the supervised tokens; --max-length {} would keep them", longest)));
    const Json clipped = Json::parse(outcome.out);
    EXPECT_EQ(clipped["clipped_supervised_tokens"].get<int64_t>() + clipped["supervised_tokens"].get<int64_t>(),
              whole["supervised_tokens"]);
    EXPECT_THAT(project_.train({"--data", agents_, "--max-length", std::to_string(length), "--dry-run"}),
                Ends(0, "prepared already", "would keep them"));
  }
  EXPECT_THAT(prepare({"--max-length", "50"}),
              Ends(2, std::format("clips 100% of the supervised tokens; --max-length {} would", longest)));
  EXPECT_THAT(prepare({"--max-length", std::to_string(longest - 1)}).log, ::testing::Not(Says("would keep")));
  EXPECT_EQ(Json::parse(prepare({"--max-length", std::to_string(longest)}).out)["supervised_tokens"],
            whole["supervised_tokens"]);
}

TEST_F(Sources, WithAnAutomaticLengthKeepWhatTheMemoryHolds) {
  const auto write_row = [&](int tokens) {
    return project_.folder.write(
        "long.jsonl", Json{{"input_ids", std::vector(tokens, 5)}, {"loss_mask", std::vector(tokens, 1)}}.dump());
  };
  const Words flags{"--data", chats_, write_row(300), "--max-length", "auto", "--layers", "1", "--held-out", "0"};
  const Words run = flags + Words{"--checkpoint-every", "1", "--steps", "2"};
  ASSERT_THAT(project_.train(run), Ends(0, "--max-length auto is 300, which clips nothing"));
  EXPECT_THAT(read_text_file(project_.folder / "run/config.toml"), Says("max-length = 300"));
  project_.cut_after(1);
  EXPECT_THAT(project_.train(run), Ends(0, "prepared already", "resuming after step 1"));

  write_row(9000);
  EXPECT_THAT(project_.train(flags + Words{"--dry-run"}, "planned"), Ends(0, "--max-length auto is 9000"));
  write_row(900000);
  const Outcome outcome = project_.train(flags + Words{"--dry-run", "--gpu-memory", "1.5", "--json"}, "small");
  ASSERT_THAT(outcome,
              Ends(0, "which is what the memory holds", "--max-length 900000 would keep them, with more memory"));
  EXPECT_THAT(Json::parse(outcome.out)["planned_peak_gb"].get<double>(),
              ::testing::AllOf(::testing::Gt(1.45), ::testing::Le(1.5)));
}

}  // namespace
}  // namespace draftsmith::testing
