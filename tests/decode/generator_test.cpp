// These tests compare with the text that transformers generated for tests/oracle/decode_fixtures.py.
#include "decode/generator.h"

#include <nlohmann/json.hpp>
#include <sstream>

#include "core/random.h"
#include "eval/acceptance.h"
#include "features/online_features.h"
#include "io/files.h"
#include "model/drafter/files.h"
#include "model/drafter/served.h"
#include "support/back_ends.h"
#include "support/branching_samples.h"
#include "support/files.h"
#include "support/statistics.h"
#include "train/trainer.h"
#include "train/validation.h"

namespace draftsmith::testing {
namespace {

using Tokens = std::vector<int32_t>;
using Texts = std::vector<Tokens>;

constexpr int64_t kNewTokens = 40;

Texts texts_of(const std::vector<Answer>& answers) {
  Texts texts;
  for (const Answer& answer : answers) texts.push_back(answer.tokens);
  return texts;
}

// Holds a fixture model with all its layers, and trains drafters that partly learn its answers.
class TinyModel {
 public:
  TinyModel(Device& device, const std::string& name, std::string_view precision = "")
      : expected(read_json_file(fixture("generated.json"))[name]),
        prompts(expected["prompts"]),
        device_(device),
        folder_(fixture("models") / name),
        config_(TargetConfig::read(folder_)),
        precision_(Precision::named(precision.empty() ? device.is_gpu() ? "bf16" : "fp32" : precision, device)),
        target_(device, config_, precision_) {
    target_.load(TargetCheckpoint::open(folder_, config_), log_);
  }

  std::vector<Answer> answer(const Texts& given, Proposer* drafter, Generator::Settings settings,
                             int64_t tokens = kNewTokens) {
    settings.length = std::max<int64_t>(settings.length, 70 + tokens);
    Generator generator(device_, target_, drafter, settings);
    for (int64_t id = 0; id < std::ssize(given); ++id)
      generator.submit({id, given[id], tokens, random_key(7, id), id % 2 == 0});
    std::vector<Answer> answers(given.size());
    for (forward_passes = 0; !generator.idle(); ++forward_passes) {
      if (before_step) before_step(generator, forward_passes);
      for (const Answer& ended : generator.advance()) answers[ended.id] = ended;
    }
    preemptions = generator.preemptions();
    prefilled = generator.prefill_work().tokens;
    return answers;
  }

  // Trains a drafter on labels with occasional wrong tokens, so that blocks are accepted in part. Also runs validation
  // on the true answers.
  std::unique_ptr<ServedDrafter> train_drafter(DrafterChoices choices, const Texts& given, const Texts& answers) {
    Batch batch;
    for (size_t i = 0; i < given.size(); ++i) {
      Sample sample{given[i], std::vector<uint8_t>(given[i].size())};
      Tokens anchors(answers[i].size() - 1);
      std::iota(anchors.begin(), anchors.end(), given[i].size());
      sample.tokens.insert(sample.tokens.end(), answers[i].begin(), answers[i].end());
      sample.loss_mask.resize(sample.tokens.size(), 1);
      batch.add(sample, anchors);
    }
    Batch spoilt = batch;
    for (int64_t row = 0; row < batch.rows(); ++row) {
      if (batch.loss_mask[row] != 0 && mix(row) % 7 == 0) spoilt.tokens[row] = 1;
    }
    choices.taps = {0, 2};
    choices.layers = 2;
    DrafterConfig config = DrafterConfig::for_target(config_, choices);
    config.mask_token = config_.vocabulary - 1;
    OnlineFeatures features(target_, {config.taps});
    DrafterParameters parameters(device_, config, precision_);
    Communicator alone(device_);
    Trainer trainer(features, target_.embedding_and_head(), parameters, alone, {});
    device_.reserve_arena(device_.measure([&] { trainer.compute_gradients({&batch, 1}); }).arena_bytes);
    parameters.randomise(0);
    for (int step = 0; step < 60; ++step) trainer.step({&spoilt, 1}, 1e-2F);

    export_drafter(parameters, exported_.path());
    parameters.load(exported_.path(), log_);
    held_out = Validator(features, target_.embedding_and_head(), parameters, alone, INT32_MAX).evaluate({&batch, 1});
    return serve_last_drafter(config.block_size);
  }

  std::unique_ptr<ServedDrafter> serve_last_drafter(int64_t block_size) {
    DrafterConfig config = read_drafter_config(exported_.path(), config_);
    config.block_size = block_size;
    auto drafter = std::make_unique<ServedDrafter>(device_, config, precision_.activations);
    drafter->load(exported_.path(), log_);
    return drafter;
  }

  std::function<void(Generator&, int64_t step)> before_step;
  Json expected;
  Texts prompts;
  Validator::Result held_out;
  int64_t preemptions = 0;
  int64_t prefilled = 0;
  int64_t forward_passes = 0;

 private:
  std::ostringstream messages_;
  Log log_{messages_};
  Device& device_;
  std::filesystem::path folder_;
  TargetConfig config_;
  Precision precision_;
  Target target_;
  TempFolder exported_;
};

TEST(Greedy, EqualsTransformersAloneAndInABatch) {
  const auto cpu = open_cpu();
  for (const char* name :
       {"llama", "llama3_rope", "qwen2", "qwen2_yarn", "qwen3", "qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_moe",
        "qwen3_moe_fused", "granitemoe", "mistral", "ministral", "ministral3", "gemma4", "gemma4_moe", "gpt_oss"}) {
    TinyModel model(*cpu, name);
    for (const int64_t batch : {1, 3})
      EXPECT_EQ(texts_of(model.answer(model.prompts, nullptr, {.batch = batch})), Texts(model.expected["greedy"]))
          << name;
  }
}

TEST(Greedy, EqualsTransformersWithEveryKindOfDrafterAndAcceptsWhatTrainingMeasured) {
  const auto cpu = open_cpu();
  for (const auto& [name, choices] : {std::pair<std::string, DrafterChoices>{"qwen3_5", {.block_size = 8}},
                                      {"qwen3_5", {.block_size = 16, .window = 11}},
                                      {"llama3_rope", {.block_size = 5, .causal = true}},
                                      {"qwen3_5_moe", {.block_size = 8}},
                                      {"qwen2", {.block_size = 8, .arch = "dflash2"}},
                                      {"llama", {.block_size = 7, .arch = "dspark"}},
                                      {"qwen3", {.block_size = 8, .window = 20, .layer_types = {"sliding", "full"}}}}) {
    SCOPED_TRACE(name);
    TinyModel model(*cpu, name);
    const Texts greedy = model.expected["greedy"];
    const auto drafter = model.train_drafter(choices, model.prompts, greedy);
    for (const int64_t batch : {1, 3}) {
      const std::vector<Answer> answers = model.answer(model.prompts, drafter.get(), {.batch = batch});
      EXPECT_EQ(texts_of(answers), greedy);
      const auto statistics = AcceptanceStatistics::of(answers, drafter->max_draft_tokens() + 1);
      EXPECT_NEAR(statistics.total.length(), model.held_out.acceptance_length, 1e-5);
      EXPECT_THAT(statistics.by_position,
                  ::testing::Pointwise(::testing::DoubleNear(1e-5), model.held_out.acceptance_by_position));
      // Some block must be accepted in part, or the rollback of rejected tokens goes untested.
      EXPECT_GT(statistics.by_position[1], statistics.by_position.back());
    }
  }
}

TEST(Greedy, IsTheSameWhenSequencesArePreempted) {
  const auto cpu = open_cpu();
  TinyModel model(*cpu, "qwen3_5");
  const Texts prompts{model.prompts[0], model.prompts[2], model.prompts[1], model.prompts[2]};
  const Texts roomy = texts_of(model.answer(prompts, nullptr, {.batch = 4}, 150));
  EXPECT_EQ(model.preemptions, 0);
  const auto drafter = model.train_drafter({.block_size = 8}, model.prompts, model.expected["greedy"]);
  for (ServedDrafter* with : {static_cast<ServedDrafter*>(nullptr), drafter.get()}) {
    EXPECT_EQ(texts_of(model.answer(prompts, with, {.batch = 4, .max_pages = 6}, 150)), roomy);
    EXPECT_GT(model.preemptions, 0);
  }
}

class GreedyWith : public ::testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, GreedyWith, ::testing::Values("qwen3_5", "gemma4", "gpt_oss"),
                         [](const auto& run) { return run.param; });

TEST_P(GreedyWith, IsTheSameWhenRunningSequencesDecodeInPrefills) {
  const auto cpu = open_cpu();
  TinyModel model(*cpu, GetParam());
  const auto drafter = model.train_drafter({.block_size = 8}, model.prompts, model.expected["greedy"]);
  Texts prompts;
  for (const size_t index : {0, 1, 2, 1, 2, 0, 2}) prompts.push_back(model.prompts[index]);
  // The answers have different lengths, so that prompts arrive while others run.
  const auto stops = [](std::span<const int32_t> answer) { return std::ssize(answer) == 15 + answer.front() % 23; };
  for (ServedDrafter* with : {static_cast<ServedDrafter*>(nullptr), drafter.get()}) {
    const Texts expected = texts_of(model.answer(prompts, with, {.batch = 3, .stops = stops}));
    const int64_t apart = model.forward_passes;
    EXPECT_EQ(texts_of(model.answer(prompts, with, {.batch = 3, .stops = stops, .decodes_in_prefills = true})),
              expected);
    EXPECT_LT(model.forward_passes, apart);
  }
}

Texts branching_prompts() {
  Texts prompts;
  for (const Sample& sample : branching_samples(2, 12)) prompts.push_back(sample.tokens);
  return prompts;
}

TEST(Greedy, IsTheSameWithCachedPrefixesEvenWhenTheyAreEvicted) {
  const auto cpu = open_cpu();
  const Texts prompts = branching_prompts();
  for (const char* name : {"qwen3", "qwen3_5", "mistral"}) {
    TinyModel model(*cpu, name);
    const auto drafter = model.train_drafter({.block_size = 4}, model.prompts, model.expected["greedy"]);
    const std::vector<Answer> plain = model.answer(prompts, drafter.get(), {.batch = 4, .length = 700}, 12);
    const int64_t all = model.prefilled;
    for (const auto& [batch, pages] : {std::pair(1, 99), {5, 99}, {40, 999}, {5, 1}}) {
      const std::vector<Answer> cached = model.answer(
          prompts, drafter.get(), {.batch = batch, .length = 700, .max_pages = pages, .prefix_cache = true}, 12);
      EXPECT_EQ(texts_of(cached), texts_of(plain)) << name << batch;
      EXPECT_EQ(AcceptanceStatistics::of(cached, 4).by_position, AcceptanceStatistics::of(plain, 4).by_position);
      EXPECT_LT(model.prefilled, pages > 1 ? all * 2 / 3 : all) << name << batch;
    }
  }
}

DS_ON_EACH_BACK_END(CachedPrefill);

// Rounding may change a choice on a GPU, so the cache may cost a few more matches with FP32 than a plain prefill does.
TEST_P(CachedPrefill, ChoosesAsAPlainPrefillDoes) {
  const Texts prompts = branching_prompts();
  const auto cpu = open_cpu();
  const Texts exact = texts_of(TinyModel(*cpu, "qwen3_5").answer(prompts, nullptr, {.length = 700}, 2));
  TinyModel model(device(), "qwen3_5");
  const auto matches = [&](bool prefix_cache) {
    const Texts texts =
        texts_of(model.answer(prompts, nullptr, {.batch = 8, .length = 700, .prefix_cache = prefix_cache}, 2));
    return std::transform_reduce(texts.begin(), texts.end(), exact.begin(), 0, std::plus(), std::equal_to());
  };
  EXPECT_GE(matches(true), matches(false) - (device().is_gpu() ? std::ssize(prompts) / 8 : 0));
}

TEST(Greedy, WithPenaltiesIsTheSameWithADrafter) {
  const auto cpu = open_cpu();
  TinyModel model(*cpu, "qwen3");
  const Generator::Settings settings{.batch = 3, .sampling = {.penalties = {1.3F, 0.5F, 0.5F}}};
  const Texts penalised = texts_of(model.answer(model.prompts, nullptr, settings));
  EXPECT_NE(penalised, Texts(model.expected["greedy"]));
  const auto drafter = model.train_drafter({.block_size = 8}, model.prompts, penalised);
  const std::vector<Answer> answers = model.answer(model.prompts, drafter.get(), settings);
  EXPECT_EQ(texts_of(answers), penalised);
  EXPECT_GT(AcceptanceStatistics::of(answers, 8).total.length(), 2);
}

// The same weights, served with a smaller block, are the reference.
TEST(Greedy, FewerDraftTokensShrinkTheBlock) {
  const auto cpu = open_cpu();
  TinyModel model(*cpu, "qwen3");
  const Texts greedy = model.expected["greedy"];
  const auto drafter = model.train_drafter({.block_size = 8, .arch = "dflash2"}, model.prompts, greedy);
  const std::vector<Answer> shrunk = model.answer(model.prompts, drafter.get(), {.batch = 3, .draft_tokens = 3});
  EXPECT_EQ(texts_of(shrunk), greedy);
  const auto statistics = AcceptanceStatistics::of(shrunk, 8);
  EXPECT_GT(statistics.by_position[2], 0);
  EXPECT_EQ(statistics.by_position[3], 0);
  const std::vector<Answer> reference = model.answer(model.prompts, model.serve_last_drafter(4).get(), {.batch = 3});
  EXPECT_EQ(AcceptanceStatistics::of(reference, 8).by_position, statistics.by_position);
}

TEST(Greedy, IsTheSameWhenTheNumberOfDraftTokensChangesFromStepToStep) {
  const auto cpu = open_cpu();
  TinyModel model(*cpu, "qwen3_5");
  const Texts greedy = model.expected["greedy"];
  const auto drafter = model.train_drafter({.block_size = 8}, model.prompts, greedy);
  model.before_step = [](Generator& generator, int64_t step) { generator.limit_draft_tokens(mix(step) % 3 * 4); };
  const std::vector<Answer> answers =
      model.answer(model.prompts, drafter.get(), {.batch = 3, .decodes_in_prefills = true});
  EXPECT_EQ(texts_of(answers), greedy);
  EXPECT_GT(AcceptanceStatistics::of(answers, 8).total.length(), 2);
}

TEST(Greedy, StopsInsideABlock) {
  const auto cpu = open_cpu();
  TinyModel model(*cpu, "qwen3");
  const Texts greedy = model.expected["greedy"];
  const auto drafter = model.train_drafter({.block_size = 8}, model.prompts, greedy);
  for (size_t length = 1; length < 12; ++length) {
    const auto stops = [&](std::span<const int32_t> answer) { return answer.size() == length; };
    const Answer answer = model.answer({model.prompts[2]}, drafter.get(), {.stops = stops}, 11)[0];
    EXPECT_EQ(answer.tokens, Tokens(greedy[2].begin(), greedy[2].begin() + length));
    EXPECT_FALSE(answer.cut);
  }
  EXPECT_TRUE(model.answer({model.prompts[2]}, drafter.get(), {}, 11)[0].cut);
}

Generator::Settings sampling_of(const TinyModel& model, bool samples_drafts) {
  const Json& sampled = model.expected["sampled"];
  return {.batch = 64,
          .sampling = {sampled["temperature"], sampled["top_k"], sampled["top_p"]},
          .samples_drafts = samples_drafts};
}

TEST(Sampled, SpeculativeAnswersFollowTheDistributionThatTransformersGives) {
  const auto cpu = open_cpu();
  for (const char* name : {"qwen3", "qwen3_5"}) {
    TinyModel model(*cpu, name);
    const Generator::Settings settings = sampling_of(model, false);
    const auto drafter = model.train_drafter({.block_size = 4}, {model.prompts[1]}, {model.expected["greedy"][1]});
    const std::vector<Answer> answers = model.answer(Texts(4000, model.prompts[1]), drafter.get(), settings, 4);
    EXPECT_GT(AcceptanceStatistics::of(answers, 4).by_position[0], 0.1);

    const Texts texts = texts_of(answers);
    EXPECT_LT(continuation_sigmas(texts, model.expected["sampled"]["continuations"]), 4) << name;
    EXPECT_EQ(texts_of(model.answer(Texts(200, model.prompts[1]), nullptr, settings, 4)),
              Texts(texts.begin(), texts.begin() + 200));
  }
}

TEST(Sampled, DraftsOfEveryArchitectureKeepThatDistribution) {
  const auto cpu = open_cpu();
  TinyModel model(*cpu, "qwen3");
  const Texts prompts(4000, model.prompts[1]);
  // The drafter learns from sampled answers, so that its own distribution is spread too.
  const Texts some(16, model.prompts[1]);
  const Texts plain = texts_of(model.answer(some, nullptr, sampling_of(model, false), 4));
  for (const std::string& arch : DrafterArchitecture::names()) {
    const auto drafter = model.train_drafter({.block_size = 4, .arch = arch}, some, plain);
    const std::vector<Answer> answers = model.answer(prompts, drafter.get(), sampling_of(model, true), 4);
    EXPECT_GT(AcceptanceStatistics::of(answers, 5).by_position[1], 0.03) << arch;
    const Texts texts = texts_of(answers);
    EXPECT_LT(continuation_sigmas(texts, model.expected["sampled"]["continuations"]), 4) << arch;
    EXPECT_NE(Texts(texts.begin(), texts.begin() + 16), plain) << arch;
  }
}

DS_ON_EACH_BACK_END(InBf16);

// One near tie changes all later tokens, so each token is compared with FP32's choice after the same prefix.
TEST_P(InBf16, NearlyEveryTokenIsTheOneThatFp32Chooses) {
  const auto cpu = open_cpu();
  for (const char* name : {"qwen2_yarn", "qwen3", "qwen3_5", "qwen3_moe"}) {
    TinyModel reference(*cpu, name);
    TinyModel model(device(), name, "bf16");
    const auto drafter =
        model.train_drafter({.block_size = 8}, model.prompts, texts_of(model.answer(model.prompts, nullptr, {})));
    for (ServedDrafter* with : {static_cast<ServedDrafter*>(nullptr), drafter.get()}) {
      const std::vector<Answer> answers = model.answer(model.prompts, with, {.batch = 3});
      Texts prefixes;
      Tokens chosen;
      for (const Answer& answer : answers) {
        for (Tokens text = model.prompts[answer.id]; const int32_t token : answer.tokens) {
          prefixes.push_back(text);
          text.push_back(chosen.emplace_back(token));
        }
      }
      const auto one_token = [](std::span<const int32_t>) { return true; };
      int64_t same = 0;
      for (const Answer& answer : reference.answer(prefixes, nullptr, {.batch = 16, .stops = one_token}))
        same += answer.tokens[0] == chosen[answer.id] ? 1 : 0;
      RecordProperty(std::string(name) + (with != nullptr ? " drafted" : ""), same);
      EXPECT_GE(same, 0.9 * chosen.size()) << name;
      if (with != nullptr) {
        EXPECT_GT(AcceptanceStatistics::of(answers, 8).total.length(), 1.2) << name;
      }
    }
  }
}

TEST(Statistics, CountPassesByPositionAndContextAndTakePromptsAsTheDraws) {
  const std::vector<Answer> answers{{.passes = {{10, 3, 4}, {14, 0, 1}}},
                                    {.passes = {{127, 1, 2}, {128, 1, 1}}},
                                    {},
                                    {.passes = {{300, 2, 3}}},
                                    {.passes = {{5, 0, 1}}}};
  const auto statistics = AcceptanceStatistics::of(answers, 4);
  EXPECT_EQ(statistics.total.length(), 2);
  EXPECT_THAT(statistics.by_position, ::testing::ElementsAre(4.0 / 6, 2.0 / 6, 1.0 / 6));
  ASSERT_EQ(statistics.by_context.size(), 3);
  EXPECT_EQ(statistics.by_context[0].counts.committed, 8);
  EXPECT_EQ(statistics.by_context[1].from, 128);
  EXPECT_EQ(statistics.by_context[2].counts.length(), 3);
  // The four answers have residuals of ±1, and t is 3.182 for three degrees of freedom.
  EXPECT_NEAR(statistics.interval.value().second, 2 + 3.182 * std::sqrt(4 * 4.0 / 3) / 6, 0.012);
  EXPECT_FALSE(AcceptanceStatistics::of(std::span(answers).first(4), 4).interval);
}

}  // namespace
}  // namespace draftsmith::testing
