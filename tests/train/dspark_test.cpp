// These tests compare with what the speculators package computed for tests/oracle/dspark_fixtures.py.
#include "decode/passes.h"
#include "io/files.h"
#include "model/drafter/files.h"
#include "model/drafter/served.h"
#include "support/back_ends.h"
#include "support/cases.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

constexpr Objective kDeepSpecLoss{.teacher_labels = true, .mix = {0.1F, 0, 0.9F}};

TEST(Dspark, LossAndGradientsMatchSpeculators) {
  const std::unique_ptr<Device> cpu = open_cpu();
  const TensorFiles files = TensorFiles::open_file(fixture("dspark/case.safetensors"));
  const Batch batch = read_batch(files);
  for (const auto& [name, tensors] : {std::pair("from_anchor", 1 + 3 + 11 + 4), {"after_anchor", 1 + 3}}) {
    // The same batch twice has the same mean, and its second gradients are accumulated.
    for (const size_t copies : {1, 2}) {
      const auto errors = drafter_gradients(*cpu, Precision::named("fp32", *cpu), fixture("models/qwen3"),
                                            fixture("dspark") / name, std::vector(copies, batch), 0, kDeepSpecLoss)
                              .errors_against(files, name);
      EXPECT_THAT(errors, ::testing::Each(::testing::Pair(::testing::_, ::testing::Le(1e-4)))) << name;
      EXPECT_EQ(errors.size(), tensors);
    }
  }
}

TEST(Dspark, DraftsAsSpeculatorsMarkovHeadDoes) {
  const std::unique_ptr<Device> cpu = open_cpu();
  const TensorFiles files = TensorFiles::open_file(fixture("dspark/case.safetensors"));
  const Batch batch = read_batch(files);
  Log log(std::cerr);
  const TargetConfig config = TargetConfig::read(fixture("models/qwen3"));
  Target target(*cpu, config, Precision::named("fp32", *cpu));
  target.load(TargetCheckpoint::open(fixture("models/qwen3"), config), log);
  for (const std::string name : {"from_anchor", "after_anchor"}) {
    const std::vector<int32_t> expected = read_values<int32_t>(files, name + ".drafts");
    ServedDrafter drafter(*cpu, read_drafter_config(fixture("dspark") / name, config), DType::kF32);
    drafter.load(fixture("dspark") / name, log);
    ASSERT_EQ(drafter.max_draft_tokens(), 7);
    DecodingPasses passes(*cpu, target, &drafter, {}, {.length = 128});
    for (size_t block = 0; block < batch.anchors.size(); block += 9) {
      const auto text = std::span(batch.tokens).first(batch.anchors[block] + 1);
      EXPECT_THAT(drafts_after(passes, text, 7), ::testing::ElementsAreArray(&expected[block * 7], 7)) << name;
    }
  }
}

DS_ON_EACH_BACK_END(DsparkOn);

// In FP8 the Markov head's gradient comes from the quantised gradient of the logits.
TEST_P(DsparkOn, TheMarkovHeadsGradientSurvivesRounding) {
  const std::unique_ptr<Device> cpu = open_cpu();
  // The target's widths do not suit FP8 on a GPU, so the drafter gets others, and only it is in FP8.
  const Project project;
  project.edit("config.json", "/text_config/intermediate_size", 64);
  ASSERT_THAT(project.train({"--arch", "dspark", "--random-weights"}), Ends(0));
  Batch batch = read_batch(TensorFiles::open_file(fixture("dspark/case.safetensors")));
  const auto gradient = [&](Device& on, std::string_view name) {
    Precision precision = Precision::named(name, on);
    precision.fp8_target = false;
    return drafter_gradients(on, precision, fixture("models/qwen3_5"), project.folder / "run/drafter", {&batch, 1})
        .by_name.at("markov_head.markov_w2.weight");
  };
  const std::vector<float> exact = gradient(*cpu, "fp32");
  EXPECT_LE(relative_error(gradient(device(), "bf16"), exact), 1.0 / 64);
  if (device().computes_fp8()) {
    EXPECT_LE(relative_error(gradient(device(), "fp8"), exact), 1.0 / 8);
  }
}

TEST(Dspark, ResumesBitForBitAndGoesThroughEveryLayout) {
  const Project project;
  const Words flags{"--arch", "dspark", "--steps", "4", "--checkpoint-every", "2"};
  ASSERT_THAT(project.train(flags), Ends(0, "drafter: DSpark", R"("method":"dspark")", R"("num_speculative_tokens":8)",
                                         "DSPARK", "--speculative-dspark-block-size 8", "draft-dspark"));
  const std::string weights = project.weights();
  project.cut_after(2);
  ASSERT_THAT(project.train(flags), Ends(0));
  EXPECT_EQ(project.weights(), weights);

  const auto convert = [&](const std::string& from, const std::string& format, const std::string& to) {
    EXPECT_THAT(
        project.call({"export", "--drafter", project.folder / from, "--format", format, "--out", project.folder / to}),
        Ends(0));
    return project.folder / to;
  };
  const Json config = read_json_file(project.folder / "run/drafter/config.json");
  EXPECT_EQ(config["architectures"][0], "Qwen3DSparkModel");
  EXPECT_EQ(config["sample_from_anchor"], true);
  EXPECT_EQ(read_json_file(convert("run/drafter", "speculators", "nested") / "config.json")["sample_from_anchor"],
            true);
  EXPECT_EQ(read_json_file(convert("nested", "hf", "back") / "config.json"), config);
  EXPECT_THAT(read_text_file(convert("back", "gguf", "d.gguf")),
              Says("markov_w1.weight", "conf_proj.bias", std::string("dflash.sample_from_anchor\7\0\0\0\1", 30)));

  // DeepSpec writes no dflash_config.
  project.edit("../back/config.json", "/dflash_config", nullptr);
  EXPECT_EQ(read_json_file(convert("back", "hf", "flat") / "config.json"), config);
  project.edit("../back/config.json", "/markov_head_type", "rnn");
  EXPECT_THAT(project.train({"--init", project.folder / "back"}, "other"), Ends(2, "only vanilla is supported"));
}

TEST(Dspark, StartsFromADflashDrafterWithItsDrafts) {
  const Project project;
  ASSERT_THAT(project.train({"--steps", "20", "--held-out", "3"}), Ends(0));
  const Outcome extended = project.train(
      {"--init", project.folder / "run/drafter", "--arch", "dspark", "--held-out", "3", "--steps", "1", "--lr", "0"},
      "more");
  ASSERT_THAT(extended, Ends(0, R"("num_speculative_tokens":7)"));
  EXPECT_EQ(read_json_file(project.folder / "more/drafter/config.json")["sample_from_anchor"], false);
  EXPECT_NEAR(project.metrics("more").back()["eval_loss"], project.metrics().back()["eval_loss"], 0.02);
}

}  // namespace
}  // namespace draftsmith::testing
