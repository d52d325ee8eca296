// These tests check that a target gives the same hidden states, bit for bit, wherever its weights live.
#include <format>
#include <sstream>

#include "features/online_features.h"
#include "model/edited_model.h"
#include "support/back_ends.h"

namespace draftsmith::testing {
namespace {

struct StreamedStates {
  std::vector<float> values;
  int64_t streamed_bytes = 0;
  int64_t unpacked_matrices = 0;
};

// Runs five batches of different lengths through the whole target.
StreamedStates states_with(Device& device, const TargetCheckpoint& checkpoint, std::string_view precision_name,
                           const Offload& offload, bool is_random = false) {
  const TargetConfig& config = checkpoint.config;
  const Precision precision = Precision::named(precision_name, device);
  std::vector<Batch> batches(5);
  for (size_t i = 0; i < batches.size(); ++i) {
    Sample sample{.loss_mask = std::vector<uint8_t>(40 - 7 * i)};
    for (size_t at = 0; at < sample.loss_mask.size(); ++at)
      sample.tokens.push_back(static_cast<int32_t>((i + at * at) % config.vocabulary));
    batches[i].add(sample, {});
  }
  Target target(device, config, TargetFormats::of(precision), std::ssize(config.layers),
                {offload, is_random ? nullptr : &checkpoint});
  // The longer batches go in chunks, each with a KV cache of its own.
  OnlineFeatures online(target, {{0}, true}, 24, {.rows = 40}, offload.batches_ahead);
  StreamedStates states{.streamed_bytes = target.streamed_bytes()};
  const auto run = [&] {
    states.values.clear();
    online.expect(pointers_to(batches));
    for (const Batch& batch : batches) {
      const Arena::Scope scope(device.arena());
      const Tensor features = device.arena().alloc(precision.activations, batch.rows(), online.feature_width());
      online.compute_features(batch, features);
      std::ranges::copy(device.download_floats(features), std::back_inserter(states.values));
    }
  };
  device.reserve_arena(device.measure(run).arena_bytes);
  std::ostringstream messages;
  Log log(messages);
  is_random ? target.randomise(3) : target.load(checkpoint, log);
  device.observe([&](std::string_view name, double) { states.unpacked_matrices += name == "unpack" ? 1 : 0; });
  run();
  device.observe({});
  return states;
}

TargetCheckpoint checkpoint_in(const std::filesystem::path& folder, const std::filesystem::path& adapter = {}) {
  return TargetCheckpoint::open(folder, TargetConfig::read(folder), adapter);
}

// The fixtures have one layer. The copies get other norms, so that a layer in the wrong buffer would show.
void repeat_layer(EditedModel& model, int layers) {
  model.config["num_hidden_layers"] = layers;
  for (const auto& [name, tensor] : std::map(model.tensors)) {
    for (int layer = 1; layer < layers && name.starts_with("model.layers.0."); ++layer) {
      model.tensors[std::format("model.layers.{}{}", layer, name.substr(14))] =
          name.ends_with("layernorm.weight")
              ? EditedModel::raw("F32", tensor.shape, std::vector(tensor.shape[0], static_cast<float>(1 + layer)))
              : tensor;
    }
  }
}

DS_ON_EACH_BACK_END(Streaming);

TEST_P(Streaming, ChangesNoBitOfTheStates) {
  for (const char* name : {"qwen3_5", "qwen3_5_moe", "granitemoe", "gemma4_moe", "gpt_oss"}) {
    const TargetCheckpoint checkpoint = checkpoint_in(fixture("models") / name);
    const int64_t layers = std::ssize(checkpoint.config.layers);
    for (const bool is_random : {false, true}) {
      const StreamedStates resident = states_with(device(), checkpoint, "bf16", {}, is_random);
      EXPECT_EQ(resident.streamed_bytes, 0);
      for (const Offload& offload :
           {Offload{1}, Offload{layers - 1, true, false, 1}, Offload{layers, true, false, 3}}) {
        const StreamedStates streamed = states_with(device(), checkpoint, "bf16", offload, is_random);
        EXPECT_GT(streamed.streamed_bytes, 0);
        EXPECT_TRUE(streamed.values == resident.values) << name << ", " << offload.layers << " layers";
      }
    }
  }
}

TEST_P(Streaming, KeepsPackedWeightsPackedAndChangesNoBit) {
  for (const char* name : {"auto-round-awq", "awq", "ct-int4", "ct-int4-asymmetric", "ct-mixed", "ct-mxfp4", "ct-nvfp4",
                           "gptq-asymmetric", "gptq-v2-reordered", "modelopt-nvfp4"}) {
    EditedModel model(std::string("quantised/") + name);
    repeat_layer(model, 3);
    const TargetCheckpoint checkpoint = checkpoint_in(model.save());
    for (const char* precision : {device().is_gpu() ? "bf16" : "fp32", "bf16", "fp8-target"}) {
      if (precision == std::string_view("fp8-target") && !device().computes_fp8()) continue;
      SCOPED_TRACE(std::format("{} in {}", name, precision));
      const StreamedStates streamed = states_with(device(), checkpoint, precision, {3});
      EXPECT_TRUE(streamed.values == states_with(device(), checkpoint, precision, {}).values);
      EXPECT_GT(streamed.unpacked_matrices, 0);
      EXPECT_LT(streamed.streamed_bytes, states_with(device(), checkpoint, precision, {3}, true).streamed_bytes);
    }
  }
}

TEST_P(Streaming, VisitsEachLayerOnceForSeveralBatchesAndMergesAnAdapter) {
  const EditedModel model("quantised/awq");
  const TargetCheckpoint plain = checkpoint_in(model.save());
  constexpr int64_t kMatrices = 7;
  EXPECT_EQ(states_with(device(), plain, "bf16", {1}).unpacked_matrices, 5 * kMatrices);
  EXPECT_EQ(states_with(device(), plain, "bf16", {.layers = 1, .batches_ahead = 2}).unpacked_matrices, 2 * kMatrices);

  const TargetCheckpoint adapted =
      checkpoint_in(model.save(), model.save_adapter("model.layers.0.mlp.up_proj", 64, 64));
  const StreamedStates streamed = states_with(device(), adapted, "bf16", {1});
  EXPECT_EQ(streamed.unpacked_matrices, 5 * (kMatrices - 1));
  EXPECT_TRUE(streamed.values == states_with(device(), adapted, "bf16", {}).values);
  EXPECT_FALSE(streamed.values == states_with(device(), plain, "bf16", {}).values);
}

}  // namespace
}  // namespace draftsmith::testing
