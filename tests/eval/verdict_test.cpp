#include "eval/verdict.h"

#include "core/random.h"
#include "eval/answer_parts.h"
#include "eval/findings.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

// Simulates a drafter on prompts that differ in length and in how easy they are. `seed` decides the prompts, and
// `draws` which draft tokens are accepted.
Trial simulated_trial(double skill, int32_t draft_tokens, double step_seconds, uint64_t seed = 0, int64_t prompts = 32,
                      uint64_t draws = 0) {
  Trial trial{.draft_tokens = draft_tokens, .step_times = {{1, {step_seconds}}}};
  for (int64_t id = 0; id < prompts; ++id) {
    const double acceptance = skill + 0.15 * uniform_draw(random_key(seed, id), 0);
    const auto length = static_cast<int32_t>(120 + 100 * uniform_draw(random_key(seed, id), 1));
    Answer& answer = trial.answers.emplace_back(Answer{.id = id, .tokens = std::vector<int32_t>(length + 1)});
    for (int32_t at = 0; at < length && draft_tokens > 0; at += answer.passes.back().committed) {
      int32_t accepted = 0;
      while (accepted < std::min(draft_tokens, length - at - 1) &&
             fine_uniform_draw(random_key(seed, draws, id, at, accepted)) < acceptance)
        ++accepted;
      answer.passes.push_back({at, accepted, accepted + 1});
    }
  }
  trial.acceptance = AcceptanceStatistics::of(trial.answers, draft_tokens + 1);
  return trial;
}

DrafterResult simulated_drafter(std::string name, std::vector<Trial> trials, int64_t block_size = 8) {
  const DrafterConfig config{.layers = {{}}, .block_size = block_size};
  const bool is_mtp = name == DrafterSource::kMtp;
  return {{std::move(name), is_mtp ? std::nullopt : std::optional(config)}, !is_mtp, std::move(trials)};
}

Evaluation simulated_evaluation(std::vector<DrafterResult> results, int64_t prompts = 32) {
  return {.results = std::move(results), .plain = simulated_trial(0, 0, 1, 0, prompts), .loads = {1}};
}

Json verdict_on(const Evaluation& evaluation) {
  const Verdict verdict = Verdict::of(evaluation, {"acme/tiny"});
  return findings_json({&evaluation, &verdict})["verdict"];
}

std::string text_of(const Json& verdict) { return verdict["text"]; }

TEST(Intervals, CoverTheTruthAboutAsOftenAsTheySay) {
  constexpr int kSeeds = 1000;
  const double first_truth = simulated_trial(0.7, 7, 1, kSeeds, 20000).acceptance.total.length();
  const double second_truth = simulated_trial(0.65, 7, 1, kSeeds, 20000, 1).acceptance.total.length();
  std::map<std::string, double> covered;
  double paired_width = 0;
  double single_width = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    const std::vector<PassCounts> first = simulated_trial(0.7, 7, 1, seed).acceptance.by_prompt;
    const std::vector<PassCounts> second = simulated_trial(0.65, 7, 1, seed, 32, 1).acceptance.by_prompt;
    const auto count = [&](const char* name, const Estimate& estimate, double truth) {
      covered[name] += estimate.is_above(truth) || estimate.is_below(truth) ? 0 : 1.0 / kSeeds;
      return estimate.interval.value().second - estimate.value;
    };
    single_width += count("length", acceptance_length(first), first_truth);
    paired_width += count("difference", length_difference(first, second), first_truth - second_truth);
    count("ratio", scaled_length_ratio(first, second, 2, 0), 2 * first_truth / second_truth);
  }
  for (const auto& [name, share] : covered) {
    RecordProperty(name, std::to_string(share));
    EXPECT_NEAR(share, 0.95, 0.02) << name;
  }
  // Without pairing, the difference's interval would be wider than either length's.
  EXPECT_LT(paired_width, single_width);
}

TEST(Verdicts, ChooseTheCountForEachLoadAndFallBackToTheBaseline) {
  Evaluation evaluation = simulated_evaluation(
      {simulated_drafter("run/drafter", {simulated_trial(0.7, 3, 1.1), simulated_trial(0.7, 7, 1.15)}),
       simulated_drafter("mtp", {simulated_trial(0.6, 3, 1.3)})});
  evaluation.loads = {1, 8, 32, 64};
  for (const auto& [load, three, seven, mtp] :
       {std::tuple(8, 1.5, 2.5, 1.6), {32, 2.5, 5.0, 1.7}, {64, 4.0, 8.0, 4.0}}) {
    evaluation.plain.value().step_times[load] = {1};
    evaluation.results[0].trials[0].step_times[load] = {three};
    evaluation.results[0].trials[1].step_times[load] = {seven};
    evaluation.results[1].trials[0].step_times[load] = {mtp};
  }
  const Json verdict = verdict_on(evaluation);
  Json choices;
  for (const Json& load : verdict["by_concurrency"])
    choices.push_back({load["drafter"], load["draft_tokens"], load["outcome"]});
  EXPECT_EQ(
      choices,
      Json::parse(
          R"([["run/drafter", 7, "faster"], ["run/drafter", 3, "faster"], ["mtp", 3, "slower"], [null, 0, "slower"]])"));
  EXPECT_EQ(verdict["draft_tokens"], 7);
  EXPECT_NEAR(
      verdict["gain"],
      evaluation.results[0].longest().tokens_per_second_at(1) / evaluation.results[1].longest().tokens_per_second_at(1),
      1e-9);
  EXPECT_THAT(text_of(verdict),
              Says("serve run/drafter with 7 draft tokens",
                   "as fast as the target's MTP head with 3 draft tokens (95% interval",
                   "32 requests at once, keep to the MTP head", "64 requests at once, keep to plain decoding"));
  EXPECT_THAT(Verdict::of(evaluation, {"acme/tiny"}).commands(),
              Says("## At a concurrency of 8\n", R"("num_speculative_tokens":3)", R"("method":"mtp")"));
}

TEST(Verdicts, NeverCallADrafterBetterThanItselfHoweverItsTimesDrift) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const Json verdict =
        verdict_on(simulated_evaluation({simulated_drafter("a", {simulated_trial(0.7, 7, 2, seed)}),
                                         simulated_drafter("b", {simulated_trial(0.7, 7, 1.2, seed)})}));
    EXPECT_THAT(text_of(verdict), Says("do not tell that drafter apart from b"));
    EXPECT_THAT(text_of(verdict), ::testing::Not(Says("That drafter is")));
  }
  EXPECT_THAT(text_of(verdict_on(simulated_evaluation({simulated_drafter("a", {simulated_trial(0.6, 7, 1.2)}),
                                                       simulated_drafter("b", {simulated_trial(0.7, 7, 1.2)})}))),
              Says("serve b with", "That drafter is 1.2"));
}

TEST(Verdicts, SayWhenTheEvidenceIsThinOrThereIsNoBaseline) {
  const Json few = verdict_on(simulated_evaluation({simulated_drafter("a", {simulated_trial(0.7, 7, 1.2, 0, 3)})}, 3));
  EXPECT_THAT(text_of(few), Says("too thin", "too few prompts for an interval", "--sample"));
  EXPECT_TRUE(few["drafter"].is_null());
  Evaluation even = simulated_evaluation({simulated_drafter("a", {simulated_trial(0.5, 7, 2)})});
  EXPECT_EQ(verdict_on(even)["outcome"], "unclear");
  even.plain.reset();
  EXPECT_THAT(text_of(verdict_on(even)), Says("the fastest is a with 7", "No baseline"));
}

TEST(Verdicts, AdviseALongerBlockOnlyIfItsTokensWouldOutweighItsCost) {
  const auto advises = [](double skill, double step_seconds) {
    return verdict_on(simulated_evaluation(
        {simulated_drafter("a", {simulated_trial(skill, 7, step_seconds)})}))["longer_block_would_pay"];
  };
  EXPECT_EQ(advises(0.85, 1.1), true);
  EXPECT_EQ(advises(0.85, 2), false);
  EXPECT_EQ(advises(0.5, 1.1), false);
}

TEST(Findings, ExplainAnswersThatDifferFromPlainDecodings) {
  Evaluation evaluation = simulated_evaluation({simulated_drafter("a", {simulated_trial(0.7, 7, 1)})});
  EXPECT_THAT(findings_text({&evaluation}), ::testing::Not(Says("rounding")));
  evaluation.results[0].trials[0].answers[0].tokens[1] = 3;
  EXPECT_THAT(findings_text({&evaluation}), Says("31 of 32", "BF16 rounding decides close calls"));
}

TEST(Slices, FollowReasoningAndToolCallsThroughAnAnswer) {
  const auto parts = [](std::string_view prompt, const std::vector<std::string>& pieces,
                        const AnswerSyntax* syntax = nullptr) {
    std::string initials;
    for (const std::string_view part : parts_of_answer(prompt, pieces, syntax)) initials += part.front();
    return initials;
  };
  EXPECT_EQ(parts("<think>\n", {"a", "<tool_call>", "</th", "ink>", "b", "<tool_call>", "c", "</tool_call>", "d"}),
            "rrrrattta");
  EXPECT_EQ(parts("", {"\n", "<think>", "a"}), "rrr");
  EXPECT_EQ(parts("<think>\n\n</think>\n\n", {"a", "<think>", "b"}), "aaa");
  EXPECT_EQ(parts("", {R"({"name)", R"(":)", "1}"}), "ttt");
  EXPECT_EQ(parts("\xff", {"\x80", "", "\xe2"}), "aaa");
  EXPECT_EQ(
      parts("", {"<|channel|>analysis", "<|message|>", "<|end|>", "<|channel|>final<|message|>", "a"}, &kHarmonySyntax),
      "rrraa");
  EXPECT_EQ(parts("<|channel>thought\n", {"a", "<channel|>", "b", "<|tool_call>", "\x80"}, &kGemma4Syntax), "rratt");

  const std::vector<Answer> answers{{.id = 0, .passes = {{0, 2, 3}, {0, 0, 1}, {0, 1, 2}}},
                                    {.id = 1, .passes = {{0, 1, 2}}}};
  const std::vector<Slice> slices =
      slices_of(answers, [](const Answer&, int64_t token) { return token < 5 ? "early" : "late"; });
  ASSERT_EQ(slices.size(), 2);
  EXPECT_EQ(std::tuple(slices[0].name, slices[0].prompts, slices[0].passes, slices[0].length.value),
            std::tuple("early", 2, 3, 2));
  EXPECT_EQ(slices[1].passes, 1);
}

}  // namespace
}  // namespace draftsmith::testing
