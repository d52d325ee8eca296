#include <format>

#include "job/fingerprints.h"
#include "model/families/families.h"
#include "support/files.h"

namespace draftsmith::testing {
namespace {

using ::testing::ElementsAre;

std::string mistral_config(std::string_view type, std::string_view more) {
  return std::format(R"({{"model_type": "{}", "vocab_size": 96, "hidden_size": 32, "intermediate_size": 40,
      "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1{}}})",
                     type, more);
}

TargetConfig read_mistral_config(const std::string& json) {
  return read_any_family(ConfigReader::parse(json, "config.json"));
}

std::vector<int64_t> windows_of(const std::string& json) {
  std::vector<int64_t> windows;
  std::ranges::transform(read_mistral_config(json).layers, std::back_inserter(windows),
                         [](const LayerSpec& layer) { return std::get<AttentionSpec>(layer.mixer).window; });
  return windows;
}

TEST(Mistral, HasTheWindowsThatTransformersGivesIt) {
  EXPECT_THAT(windows_of(mistral_config("mistral", "")), ElementsAre(4096, 4096));
  EXPECT_THAT(windows_of(mistral_config("mistral", R"(, "sliding_window": null)")), ElementsAre(0, 0));
  const std::string mixed = R"(, "sliding_window": 9, "layer_types": ["full_attention", "sliding_attention"])";
  EXPECT_THAT(windows_of(mistral_config("mistral", mixed)), ElementsAre(0, 9));
  EXPECT_THAT(windows_of(R"({"model_type": "mistral3", "text_config": )" + mistral_config("ministral", mixed) + "}"),
              ElementsAre(0, 9));
}

TEST(Mistral, TheWindowIsPartOfTheFingerprint) {
  const auto fingerprint = [](std::string_view more) {
    return fingerprint_v1::of_target(read_mistral_config(mistral_config("mistral", more)), nullptr);
  };
  EXPECT_NE(fingerprint(""), fingerprint(R"(, "sliding_window": 9)"));
}

TEST(Mistral, RefusesAnotherTextModel) {
  const std::string json = R"({"model_type": "mistral3", "text_config": )" + mistral_config("mistral4", "") + "}";
  EXPECT_THAT([&] { read_mistral_config(json); }, Refuses("text_config.model_type", "mistral4", "not supported"));
}

}  // namespace
}  // namespace draftsmith::testing
