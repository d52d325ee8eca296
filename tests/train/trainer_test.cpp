#include "train/trainer.h"

#include "backend/cpu/cpu_device.h"
#include "bench/workload.h"
#include "features/online_features.h"
#include "model/families/families.h"
#include "support/back_ends.h"
#include "support/cases.h"
#include "support/files.h"
#include "train/learning_rate.h"
#include "train/validation.h"

namespace draftsmith::testing {
namespace {

TEST(Schedule, WarmsUpThenFollowsACosine) {
  const auto rate = [](int64_t step) { return LearningRateSchedule().rate_at(step, 100, 2); };
  EXPECT_FLOAT_EQ(rate(1), 0.5);
  EXPECT_FLOAT_EQ(rate(4), 2);
  EXPECT_FLOAT_EQ(rate(37), 1.5);
  EXPECT_FLOAT_EQ(rate(53), 1);
  EXPECT_GT(rate(100), 0);
  EXPECT_LT(rate(100), 1e-3);
  EXPECT_FLOAT_EQ(LearningRateSchedule().rate_at(1, 1, 2), 2);
}

TEST(Schedule, WithACoolDownHoldsThePeakAndThenFallsLinearly) {
  const LearningRateSchedule schedule{.cool_down = 0.25};
  EXPECT_FLOAT_EQ(schedule.rate_at(2, 100, 2), 1);
  EXPECT_FLOAT_EQ(schedule.rate_at(76, 100, 2), 2);
  EXPECT_FLOAT_EQ(schedule.rate_at(91, 100, 2), 0.8F);
  EXPECT_FLOAT_EQ(schedule.rate_at(100, 100, 2), 0.08F);
  EXPECT_FLOAT_EQ(schedule.rate_at(91, 200, 2), 2);
  EXPECT_FLOAT_EQ(schedule.rate_at(1, 1, 2), 2);
  const LearningRateSchedule linear{.cool_down = 1};
  EXPECT_FLOAT_EQ(linear.rate_at(5, 100, 2), 2);
  EXPECT_FLOAT_EQ(linear.rate_at(53, 100, 2), 1);
}

TEST(Acceptance, FollowsDecodingFromBlockToBlock) {
  Batch batch;
  batch.add(Sample{std::vector<int32_t>(12), {0, 1, 1, 1, 1, 1, 1, 1, 0, 1, 1, 1}}, {});
  // The first answer's blocks start at rows 1, 4 and 5, and commit 3, 1 and 2 tokens. The second answer's two blocks,
  // from row 9, commit 1 token each.
  const Acceptance acceptance = walk_answers(batch, std::vector{0, 2, 9, 9, 0, 2, 9, 0, 0, 0, 1, 0});
  EXPECT_EQ(acceptance.committed_tokens, 8);
  EXPECT_EQ(acceptance.verify_passes, 5);
  EXPECT_THAT(acceptance.accepted_by_position, ::testing::ElementsAre(3, 2));
}

// Returns a small hybrid target whose sizes suit FP8.
TargetConfig small_hybrid() {
  return read_any_family(ConfigReader::parse(R"({"model_type": "qwen3_5", "vocab_size": 272, "hidden_size": 128,
      "intermediate_size": 208, "num_hidden_layers": 6, "rope_theta": 1e7, "num_attention_heads": 2,
      "num_key_value_heads": 1, "head_dim": 256, "linear_num_key_heads": 1, "linear_key_head_dim": 128,
      "linear_value_head_dim": 16, "linear_num_value_heads": 8})",
                                             "config.json"));
}

// Returns the gradient of one step on 2,500 labels, which is more than one chunk of logits.
std::vector<float> gradient(Device& device, std::string_view precision_name, int64_t micro_batch_tokens,
                            int64_t anchors_per_pass = INT32_MAX) {
  const Precision precision = Precision::named(precision_name, device);
  const TargetConfig config = small_hybrid();
  const DrafterConfig drafter_config = DrafterConfig::for_target(config, {.layers = 2});
  const Workload workload{.tokens = 371, .document_length = 150, .anchor_rate = 0.5};
  const std::vector<Sample> samples = workload.documents(config.vocabulary, 0);
  BatchPlan::Settings batching = workload.batching(0);
  batching.micro_batch_tokens = micro_batch_tokens;
  const std::vector<SampleView> views = views_of(samples);
  const BatchPlan plan(views, batching);

  Target target(device, config, precision, {drafter_config.taps});
  OnlineFeatures features(target, {drafter_config.taps});
  DrafterParameters drafter(device, drafter_config, precision);
  Communicator alone(device);
  Trainer trainer(features, target.embedding_and_head(), drafter, alone,
                  {.noise = 0.01F, .anchors_per_pass = anchors_per_pass});
  device.reserve_arena(device.measure([&] { trainer.run_largest_step(plan.bounds()); }).arena_bytes);
  target.randomise(0);
  drafter.randomise(0);
  // The first step leaves gradients behind that the second must not add to.
  trainer.compute_gradients(plan.micro_batches(1));
  trainer.compute_gradients(plan.micro_batches(0));
  std::vector<float> values = device.download<float>(trainer.optimizer().gradients().matrices);
  std::ranges::copy(device.download<float>(trainer.optimizer().gradients().norms), std::back_inserter(values));
  return values;
}

TEST(Accumulation, GivesTheWholeBatchsGradient) {
  const auto cpu = open_cpu();
  const std::vector<float> whole = gradient(*cpu, "fp32", 371);
  EXPECT_LE(relative_error(gradient(*cpu, "fp32", 150), whole), 1e-5);
  EXPECT_LE(relative_error(gradient(*cpu, "fp32", 371, 50), whole), 1e-5);
}

// This device defers FP8 scales as the portable kernels do, so that a machine without a GPU tests the models' part.
TEST(DeferredScales, ChangeAGradientOnlyByRounding) {
  struct DeferringCpu : cpu::CpuDevice {
    bool scales_fp8_apart() const override { return true; }
  } deferring;
  const std::vector<float> exact = gradient(*open_cpu(), "fp32", 371);
  const std::vector<float> applied = gradient(*open_cpu(), "fp8", 230);
  const std::vector<float> deferred = gradient(deferring, "fp8", 230);
  EXPECT_NE(deferred, applied);
  EXPECT_LE(relative_error(deferred, exact), 1.1 * relative_error(applied, exact));
}

DS_ON_EACH_BACK_END(Precisions);

TEST_P(Precisions, TheDefaultIsFp8OnlyWhereItIsFaster) {
  const auto automatic = [&](const TargetConfig& target) { return Precision::choose("auto", device(), target); };
  TargetConfig large = TargetConfig::preset("qwen3.6-27b");
  EXPECT_EQ(automatic(large).name == "fp8", device().is_gpu() && device().computes_fp8());
  EXPECT_FALSE(automatic(small_hybrid()).fp8_target);
  std::get<DeltaNetSpec>(large.layers[0].mixer).value_heads = 3;
  EXPECT_FALSE(automatic(large).fp8_target);
}

// FP8 has four bits fewer than BF16, and fewer tensors are rounded to it. The fixture tests check BF16's own error
// against PyTorch's.
TEST_P(Precisions, Fp8ErrsByAtMostSixteenTimesAsMuchAsBf16) {
  if (!device().computes_fp8()) GTEST_SKIP() << "no FP8";
  const std::vector<float> exact = gradient(*open_cpu(), "fp32", 371);
  const double of_bf16 = relative_error(gradient(*open_cpu(), "bf16", 230), exact);
  const double of_fp8_target = relative_error(gradient(device(), "fp8-target", 230), exact);
  const double of_fp8 = relative_error(gradient(device(), "fp8", 230), exact);
  EXPECT_GT(of_fp8_target, 2 * of_bf16) << "the target is not in FP8";
  EXPECT_GT(of_fp8, 1.1 * of_fp8_target) << "the drafter is not in FP8";
  EXPECT_LE(of_fp8, 16 * of_bf16);
}

}  // namespace
}  // namespace draftsmith::testing
