#include <format>
#include <numeric>
#include <tuple>

#include "core/fp8.h"
#include "model/drafter/config.h"
#include "model/edited_model.h"
#include "model/target/checkpoint.h"
#include "support/cases.h"

namespace draftsmith::testing {
namespace {

constexpr const char* kFused = "model.layers.1.mlp.experts.gate_up_proj";
constexpr int64_t kExperts = 4;
constexpr int64_t kGateUpRows = 48;
constexpr int64_t kHidden = 32;

// Stores one layer's fused gate and up matrices as FP8 ones, with scales that count up from 1.
void store_in_fp8(EditedModel& model, const std::string& scale_ending, const std::vector<int64_t>& scale_shape) {
  model.tensors[kFused] = EditedModel::raw("F8_E4M3", {kExperts, kGateUpRows, kHidden},
                                           std::vector(kExperts * kGateUpRows * kHidden, Float8E4M3(1.0F)));
  std::vector<float> scales(std::accumulate(scale_shape.begin(), scale_shape.end(), int64_t{1}, std::multiplies()));
  std::iota(scales.begin(), scales.end(), 1);
  model.tensors[kFused + scale_ending] = EditedModel::raw("F32", scale_shape, scales);
}

TEST(FusedExperts, TakeTheirScalesApartWithThem) {
  struct Case {
    std::string ending;
    std::vector<int64_t> shape;
    float of_last_row;  // of expert 2's up projection
  };
  for (const auto& [ending, shape, expected] :
       std::vector<Case>{{"_scale", {kExperts, kGateUpRows, 1}, 3 * kGateUpRows},
                         {"_scale_inv", {kExperts, 1, 1}, 3},
                         {"_weight_scale", {kExperts, 2}, 6},
                         {"_weight_scale", {}, 1}}) {
    EditedModel model("models/qwen3_moe_fused");
    store_in_fp8(model, ending, shape);
    EXPECT_EQ(loaded_weights(model.save()).at("model.layers.1.mlp.experts.2.up_proj.weight").back(), expected)
        << ending;
  }
}

TEST(FusedExperts, AreRefusedWhereTheyDoNotDivide) {
  EditedModel model("models/qwen3_moe_fused");
  const auto load = [&] { loaded_weights(model.save()); };
  model.tensors[kFused].shape = {kExperts, kHidden, kGateUpRows};
  EXPECT_THAT(load, Refuses(kFused, "24 gate rows"));
  model.tensors[kFused].shape = {2 * kExperts, kGateUpRows / 2, kHidden};
  EXPECT_THAT(load, Refuses(kFused, "4 experts"));
  // A block of scales would hold both gate rows and up rows.
  store_in_fp8(model, "_scale_inv", {kExperts, 2, 1});
  EXPECT_THAT(load, Refuses("_scale_inv", "24 gate rows"));
}

TEST(InterleavedExperts, AreReadFromMxfp4AndRefusedInOtherLayouts) {
  const std::string fused = "model.layers.1.mlp.experts.gate_up_proj";
  constexpr int64_t kRows = 64;
  EditedModel model("models/gpt_oss");
  model.config["quantization_config"] = {{"quant_method", "mxfp4"}};
  model.tensors.erase(fused);
  // Each byte holds 1 and then −6, and row r of expert e is scaled by 2^(r − e).
  model.tensors[fused + "_blocks"] =
      EditedModel::raw("U8", {kExperts, kRows, 1, 16}, std::vector<uint8_t>(kExperts * kRows * 16, 0xf2));
  std::vector<uint8_t> exponents(kExperts * kRows);
  for (int64_t i = 0; i < std::ssize(exponents); ++i) exponents[i] = 127 + i % kRows - i / kRows;
  model.tensors[fused + "_scales"] = EditedModel::raw("U8", {kExperts, kRows, 1}, exponents);
  const auto load = [&] { return loaded_weights(model.save()); };
  const auto weights = load();
  const auto second_row = [&](const std::string& matrix) {
    return std::span(weights.at("model.layers.1.mlp.experts." + matrix + ".weight")).subspan(kHidden, 2);
  };
  EXPECT_THAT(second_row("0.gate_proj"), ::testing::ElementsAre(4, -24));
  EXPECT_THAT(second_row("2.up_proj"), ::testing::ElementsAre(2, -12));

  model.tensors[fused + "_scales"].shape = {kExperts / 2, 2 * kRows, 1};
  EXPECT_THAT(load, Refuses("_scales", "4 experts"));
  model.tensors[fused + "_weight_scale"] = model.tensors.extract(fused + "_scales").mapped();
  EXPECT_THAT(load, Refuses("_weight_scale", "no part of a supported format"));
}

TEST(FusedExperts, TakeAnAdapterForOneExpertOrTheRouterAndRefuseOneForAll) {
  const EditedModel model("models/granitemoe");
  const std::string moe = "model.layers.2.block_sparse_moe.";
  const auto plain = loaded_weights(fixture("models/granitemoe"));
  const auto adapted = [&](const std::string& module, int64_t rows) {
    return loaded_weights(fixture("models/granitemoe"), model.save_adapter(moe + module, rows, kHidden));
  };
  for (const auto& [module, rows, name] :
       {std::tuple{"experts.4.up_proj", 16, "experts.4.up_proj.weight"}, {"router.layer", 6, "router.weight"}}) {
    auto expected = plain;
    for (float& value : expected.at(moe + name)) value += 2;
    EXPECT_TRUE(adapted(module, rows) == expected) << module;
  }
  EXPECT_THAT([&] { adapted("input_linear", 32); }, Refuses("fused experts", "merge"));
}

TEST(MixtureConfigs, GiveTheDrafterOfZLabFor35bA3b) {
  const DrafterConfig drafter = DrafterConfig::for_target(TargetConfig::preset("qwen3.6-35b-a3b"), {});
  EXPECT_EQ(drafter.intermediate, 6144);
  EXPECT_EQ(std::tuple(drafter.attention.heads, drafter.attention.kv_heads, drafter.attention.head_dim),
            std::tuple(32, 4, 128));
  EXPECT_EQ(DrafterConfig::for_target(TargetConfig::read(fixture("models/granitemoe")), {}).intermediate, 3 * kHidden);
}

TEST(MixtureConfigs, TakeEitherKeyForTheNumberOfExpertsAndRefuseTooManyChoices) {
  EditedModel model("models/qwen3_moe");
  model.config.erase("num_local_experts");
  model.config["num_experts"] = 5;
  EXPECT_EQ(TargetConfig::read(model.save()).experts()->experts, 5);
  model.config["num_experts_per_tok"] = 6;
  EXPECT_THAT([&] { TargetConfig::read(model.save()); }, Refuses("num_experts_per_tok", "the 5 experts"));
}

}  // namespace
}  // namespace draftsmith::testing
