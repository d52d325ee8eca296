// These tests read the checkpoints that real tools wrote for tests/oracle/quantised_fixtures.py.
#include <algorithm>
#include <format>
#include <iostream>

#include "io/hub.h"
#include "model/edited_model.h"
#include "model/formats/stored_weight.h"
#include "model/target/checkpoint.h"
#include "support/back_ends.h"
#include "support/cases.h"

namespace draftsmith::testing {
namespace {

namespace fs = std::filesystem;

constexpr const char* kModule = "model.layers.0.self_attn.k_proj";
constexpr int64_t kHeight = 32;
constexpr int64_t kWidth = 64;

std::string in_module(std::string_view name) { return std::format("{}.{}", kModule, name); }
std::vector<float> matrix_of(const fs::path& model, const fs::path& adapter = {}) {
  return loaded_weights(model, adapter).at(in_module("weight"));
}
std::vector<float> decoded_by_makers(const fs::path& model) {
  return read_values<float>(TensorFiles::open_file(model / "decoded.safetensors"), in_module("weight"));
}
auto opening(const EditedModel& model) {
  return [folder = model.save()] { TargetCheckpoint::open(folder, TargetConfig::read(folder)); };
}

TEST(Quantised, EveryFormatGivesWhatItsMakersDecode) {
  int64_t formats = 0;
  for (const auto& entry : fs::directory_iterator(fixture("quantised"))) {
    const fs::path& folder = entry.path();
    SCOPED_TRACE(folder.filename().string());
    ++formats;
    const std::vector<float> ours = matrix_of(folder);
    const std::vector<float> expected = decoded_by_makers(folder);
    ASSERT_EQ(ours.size(), expected.size());
    // Some decoders compute in BF16, and round both a scale and its product.
    for (size_t i = 0; i < ours.size(); ++i) ASSERT_NEAR(ours[i], expected[i], std::abs(expected[i]) / 128) << i;

    // A large matrix loads in pieces, which need not start at a whole word of packed rows.
    const TensorFiles files = TensorFiles::open_model(folder);
    const auto weight = StoredWeight::open({in_module("weight"), {kHeight, kWidth}}, files, folder,
                                           TargetConfig::read(folder).quantisation);
    const auto first = ours.begin() + 11 * kWidth + 5;
    EXPECT_EQ(weight->dequantise(first - ours.begin(), 7 * kWidth), std::vector(first, first + 7 * kWidth));
  }
  EXPECT_EQ(formats, 22);
}

TEST(Quantised, AnAdapterIsAddedToTheDecodedWeights) {
  for (const char* name : {"quantised/awq", "quantised/ct-fp8-channel"}) {
    const EditedModel model(name);
    std::vector<float> expected = matrix_of(fixture(name));
    for (float& value : expected) value += 2;
    EXPECT_EQ(matrix_of(fixture(name), model.save_adapter(kModule, kHeight, kWidth)), expected) << name;
  }
}

TEST(Quantised, ScalesBesideAnUnquantisedWeightDoNotMultiplyIt) {
  EditedModel model("quantised/ct-fp8-channel");
  const std::vector<float> ones(kHeight * kWidth, 1);
  model.tensors[in_module("weight")] = EditedModel::raw("F32", {kHeight, kWidth}, ones);
  EXPECT_EQ(matrix_of(model.save()), ones);
}

TEST(Quantised, SmoothingScalesMultiplyTheColumns) {
  EditedModel model("quantised/modelopt-nvfp4");
  std::vector<float> expected = matrix_of(model.save());
  std::vector<float> scales(kWidth, 1);
  scales[5] = 4;
  for (int64_t row = 0; row < kHeight; ++row) expected[row * kWidth + 5] *= 4;
  model.tensors[in_module("pre_quant_scale")] = EditedModel::raw("F32", {kWidth}, scales);
  EXPECT_EQ(matrix_of(model.save()), expected);
}

// Two groups of 48 and 16 columns have the same shapes as two of 32.
TEST(Quantised, AShortLastGroupTakesItsSizeFromTheConfig) {
  EditedModel model("quantised/gptq-asymmetric");
  std::vector<int32_t> groups(kWidth, 1);
  std::fill_n(groups.begin(), 48, 0);
  model.tensors[in_module("g_idx")] = EditedModel::raw("I32", {kWidth}, groups);
  const std::vector<float> expected = matrix_of(model.save());
  model.tensors.erase(in_module("g_idx"));
  EXPECT_NE(matrix_of(model.save()), expected);
  model.config["quantization_config"]["group_size"] = 48;
  EXPECT_EQ(matrix_of(model.save()), expected);
}

TEST(Quantised, TheConfigOfAnOlderToolIsFoundBesideConfigJson) {
  EditedModel model("quantised/gptq-v2-reordered");
  const std::vector<float> expected = matrix_of(model.save());
  model.folder.write("model/quantize_config.json", model.config["quantization_config"].dump());
  model.config.erase("quantization_config");
  EXPECT_EQ(matrix_of(model.save()), expected);
  model.folder.write("model/hf_quant_config.json", R"({"quantization": {"quant_algo": "W4A8_AWQ"}})");
  EXPECT_THAT(opening(model), Refuses("hf_quant_config.json", "W4A8_AWQ", "BF16 release"));
  for (const char* name : {"model/hf_quant_config.json", "model/quantize_config.json"}) fs::remove(model.folder / name);
  EXPECT_THAT(opening(model), Refuses("no quantization_config"));
}

TEST(Quantised, WhatWouldBeMisreadIsRefusedFromTheConfigAlone) {
  struct Case {
    const char* model;
    const char* pointer;
    Json value;
    const char* named;
  };
  const Json rotation = Json::parse(R"({"u": {"apply": [{"location": "weight_input"}, {"location": "input"}]}})");
  for (const auto& [name, pointer, value, named] :
       std::vector<Case>{{"awq", "/quant_method", "bitsandbytes", "bitsandbytes"},
                         {"awq", "/quant_method", "gguf", "gguf"},
                         {"awq", "/version", "GEMV", "GEMV"},
                         {"awq", "/bits", 3, "bits is 3"},
                         {"gptq", "/checkpoint_format", "marlin", "marlin"},
                         {"gptq", "/rotation", "hadamard", "rotates"},
                         {"gptq", "/dynamic/+:.*mlp.*/bits", 2, "bits is 2"},
                         {"auto-round", "/packing_format", "auto_round:llm_compressor", "llm_compressor"},
                         {"auto-round", "/rotation_config/block_size", 32, "rotates"},
                         {"ct-int4", "/format", "marlin-24", "marlin-24"},
                         {"ct-int4", "/config_groups/group_0/weights/num_bits", 3, "num_bits is 3"},
                         {"ct-int4", "/sparsity_config/format", "sparse-24-bitmask", "sparse-24-bitmask"},
                         {"ct-int4", "/transform_config/config_groups", rotation, "apply[1].location"},
                         {"ct-fp8-channel", "/config_groups/group_0/weights/scale_dtype", "torch.uint8", "MXFP8"},
                         {"fp8-tensor", "/weight_block_size", {64, 64}, "128 by 128"},
                         {"modelopt-nvfp4", "/quant_algo", "NVFP4_SVD", "NVFP4_SVD"},
                         {"modelopt-nvfp4", "/quantized_layers/lm_head/quant_algo", "W4A16_AWQ", "W4A16_AWQ"}}) {
    Json config = read_json_file(fixture("quantised") / name / "config.json");
    config["quantization_config"][Json::json_pointer(pointer)] = value;
    const TempFolder folder;
    folder.write("config.json", config.dump());
    EXPECT_THAT([&] { TargetConfig::read(folder.path()); }, Refuses("config.json", named, "BF16 release")) << pointer;
    EXPECT_EQ(TargetConfig::read_shapes(folder.path()).hidden, kWidth);
  }
}

TEST(Quantised, OtherSpellingsOfAConfigGiveTheSameWeights) {
  for (const auto& [name, spelling] :
       {std::pair{"auto-round", R"({"quant_method": "auto-round", "packing_format": "auto_round:gptq"})"},
        {"modelopt-nvfp4", R"({"quantization": {"quant_algo": "NVFP4"}})"},
        {"modelopt-nvfp4", R"({"quant_method": "modelopt_fp4"})"}}) {
    EditedModel model(std::string("quantised/") + name);
    const std::vector<float> expected = matrix_of(model.save());
    model.config["quantization_config"] = Json::parse(spelling);
    EXPECT_EQ(matrix_of(model.save()), expected) << spelling;
  }
}

TEST(Quantised, MlxAndGgufAreRefusedByName) {
  EditedModel model("models/llama");
  model.config["quantization"] = {{"group_size", 64}, {"bits", 4}};
  EXPECT_THAT(opening(model), Refuses("MLX"));
  const fs::path gguf = model.folder.write("gguf/model-Q4_K_M.gguf", "GGUF");
  EXPECT_THAT([&] { TargetConfig::read(gguf.parent_path()); }, Refuses("in GGUF", "safetensors"));
  Log log(std::cerr);
  EXPECT_THAT([&] { locate_model(gguf, ModelFiles::kAll, {}, log); }, Refuses("in GGUF", "safetensors"));
}

TEST(Quantised, AMissingOrUnknownTensorIsRefusedByName) {
  for (const auto& [name, tensor] : {std::pair{"awq", "qzeros"},
                                     {"gptq", "scales"},
                                     {"gptq-v2-reordered", "g_idx"},
                                     {"ct-int4-asymmetric", "weight_zero_point"},
                                     {"ct-int4", "weight_scale"},
                                     {"ct-int8", "weight_scale"},
                                     {"ct-nvfp4", "weight_global_scale"},
                                     {"ct-mxfp4", "weight_scale"},
                                     {"modelopt-nvfp4", "weight_scale_2"}}) {
    EditedModel model(std::string("quantised/") + name);
    auto taken = model.tensors.extract(in_module(tensor));
    EXPECT_THAT(opening(model), Refuses("no tensor " + in_module(tensor))) << name;
    model.tensors[in_module("svdquant_lora_a")] = taken.mapped();
    model.tensors.insert(std::move(taken));
    EXPECT_THAT(opening(model), Refuses(in_module("svdquant_lora_a"))) << name;
  }
  EditedModel int8("quantised/ct-int8");
  int8.tensors[in_module("weight_scale")] = EditedModel::raw("U8", {kHeight, 2}, std::vector<uint8_t>(2 * kHeight));
  EXPECT_THAT(opening(int8), Refuses("MXFP8"));
  int8.tensors[in_module("SCB")] = int8.tensors.extract(in_module("weight_scale")).mapped();
  EXPECT_THAT(opening(int8), Refuses("bitsandbytes"));

  EditedModel gptq("quantised/gptq");
  gptq.tensors[in_module("g_idx")] = EditedModel::raw("I32", {kWidth}, std::vector<int32_t>(kWidth, 2));
  EXPECT_THAT([&] { matrix_of(gptq.save()); }, Refuses("g_idx", "not among the 2"));
}

DS_ON_EACH_BACK_END(Fp8Checkpoints);

TEST_P(Fp8Checkpoints, WithAScaleForEachChannelOrTensorAreUsedAsStored) {
  if (!device().computes_fp8()) GTEST_SKIP() << "no FP8";
  Log log(std::cerr);
  for (const char* name : {"ct-fp8-channel", "ct-fp8-tensor", "fp8-tensor", "modelopt-fp8", "modelopt-fp8-channel"}) {
    const fs::path folder = fixture("quantised") / name;
    constexpr int64_t kSkipped = 3;
    ops::Weight weight;
    const Memory memory = device().allocate_for(
        [&](Arena& arena) { weight = ops::fp8_format().alloc(ops::fp8_format(), arena, kHeight - kSkipped, kWidth); });
    WeightPart part = WeightPart::of(in_module("weight"), {kHeight, kWidth}, weight);
    part.first_element = kSkipped * kWidth;
    load_weights(device(), {part}, TensorFiles::open_model(folder), log);
    const std::vector<float> exact = matrix_of(folder);
    EXPECT_EQ(device().download_floats(weight.data), std::vector(exact.begin() + part.first_element, exact.end()))
        << name;

    const WeightEdit clear = [](int64_t, std::span<float> values) { std::ranges::fill(values, 0); };
    load_weights(device(), {part}, TensorFiles::open_model(folder), log, {{part.name, clear}});
    EXPECT_THAT(device().download_floats(weight.data), ::testing::Each(0)) << "an adapter must still apply";
  }
}

}  // namespace
}  // namespace draftsmith::testing
