// On an H100 or H200 these shapes make one full wave of GluMatmul, so the models take their fused path.
#include <gmock/gmock.h>

#include "model/drafter/forward.h"
#include "model/edited_model.h"
#include "model/target/target.h"
#include "support/back_ends.h"

namespace draftsmith::testing {
namespace {

constexpr int32_t kWaveRows = 500;
constexpr int64_t kWaveCols = 5792;
constexpr int64_t kArenaBytes = int64_t{256} << 20U;

TargetConfig wide_target() {
  EditedModel model("models/qwen3");
  // With a narrow residual stream, the random MLP would add too little to it for a mistake to show.
  model.config["hidden_size"] = 1024;
  model.config["intermediate_size"] = kWaveCols;
  return TargetConfig::read(model.save());
}

// Returns the residual stream after the target's first layer, and after a drafter of one layer that reads it.
std::array<std::vector<float>, 2> residual_streams(Device& device, std::string_view precision_name) {
  const Precision precision = Precision::named(precision_name, device);
  Target target(device, wide_target(), TargetFormats::of(precision), 1);
  const DrafterConfig config = DrafterConfig::for_target(target.config(), {.layers = 1});
  const DrafterWeights::Sizes sizes = DrafterWeights::sizes(config);
  Memory matrices;
  Memory norms;
  const DrafterWeights weights =
      DrafterWeights::view(config, device.allocate_vector(precision.activations, sizes.matrices, matrices),
                           device.allocate_vector(DType::kF32, sizes.norms, norms));
  device.reserve_arena(kArenaBytes);
  target.randomise(1);
  randomise_weights(device, weights.table, 2);

  Sample sample{.loss_mask = std::vector<uint8_t>(kWaveRows)};
  std::vector<ops::KeySpans> spans;
  for (int32_t row = 0; row < kWaveRows; ++row) {
    sample.tokens.push_back(row % 89);
    spans.push_back({row, row + 1});
  }
  Batch batch;
  batch.add(sample, {});
  const Arena::Scope scope(device.arena());
  const ForwardPass pass = ForwardPass::packed(device, batch);
  const Tensor x = target.forward(batch.tokens, pass);
  std::vector<float> of_target = device.download_floats(x);
  DrafterForward drafter(device, config, weights, {});
  const Tensor drafted =
      drafter.run_layers(x, {.rope_table = drafter.rope_table(pass.positions),
                             .spans = {{config.layers.front(), device.upload_async(spans, DType::kI32, kWaveRows)}},
                             .block_size = 4});
  return {std::move(of_target), device.download_floats(drafted)};
}

DS_ON_EACH_BACK_END(FusedGlu);

TEST_P(FusedGlu, GivesTheTargetAndTheDrafterTheResultsOfFp32) {
  int fused = 0;
  device().observe([&](std::string_view name, double) { fused += name == "glu_matmul" ? 1 : 0; });
  const auto actual = residual_streams(device(), "bf16");
  const auto expected = residual_streams(*open_cpu(), "fp32");
  EXPECT_EQ(fused, device().fuses_glu(kWaveRows, kWaveCols) ? 2 : 0);
  // A layer rounds to BF16 about ten times, each by at most 2^−8.
  EXPECT_LT(relative_error(actual[0], expected[0]), 0.02);
  EXPECT_LT(relative_error(actual[1], expected[1]), 0.02);
}

TEST_P(FusedGlu, GivesAnFp8TargetTheResultsOfTheEmulation) {
  if (!device().computes_fp8()) GTEST_SKIP() << "this device has no FP8";
  int fused = 0;
  device().observe([&](std::string_view name, double) { fused += name == "glu_matmul" ? 1 : 0; });
  const auto actual = residual_streams(device(), "fp8-target");
  EXPECT_EQ(fused, device().fuses_glu(kWaveRows, kWaveCols) ? 2 : 0);
  // A different rounding to BF16 can move a value to the next FP8 value, which is up to 2^−3 of it away.
  EXPECT_LT(relative_error(actual[0], residual_streams(*open_cpu(), "fp8-target")[0]), 0.05);
}

}  // namespace
}  // namespace draftsmith::testing
