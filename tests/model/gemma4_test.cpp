#include "job/fingerprints.h"
#include "model/drafter/files.h"
#include "model/edited_model.h"
#include "support/cases.h"

namespace draftsmith::testing {
namespace {

// The Hub's configs name the full layers' sizes once, and wrap the text model.
void use_the_hubs_keys(Json& config) {
  config.erase("per_layer_config");
  config.update({{"global_head_dim", 32}, {"num_global_key_value_heads", 1}});
  config = {{"model_type", "gemma4"}, {"text_config", config}};
}

TEST(Gemma4, ReadsTheHubsConfigAsItDoesTheOneThatTransformersSaves) {
  EditedModel model("models/gemma4");
  use_the_hubs_keys(model.config);
  EXPECT_TRUE(loaded_weights(model.save()) == loaded_weights(fixture("models/gemma4")));
  EXPECT_EQ(fingerprint_v1::of_target(TargetConfig::read(model.save()), nullptr),
            fingerprint_v1::of_target(TargetConfig::read(fixture("models/gemma4")), nullptr));
}

TEST(Gemma4, HasItsSoftCapAndEachRopeInTheFingerprint) {
  const std::string plain = fingerprint_v1::of_target(TargetConfig::read(fixture("models/gemma4")), nullptr);
  for (const char* key : {"/final_logit_softcapping", "/rope_parameters/full_attention/rope_theta",
                          "/rope_parameters/sliding_attention/rope_theta"}) {
    EditedModel model("models/gemma4");
    model.config[Json::json_pointer(key)] = 77;
    EXPECT_NE(fingerprint_v1::of_target(TargetConfig::read(model.save()), nullptr), plain) << key;
  }
}

TEST(Gemma4, RefusesWhatItWouldMiscompute) {
  const Json changes = {
      {"hidden_size_per_layer_input", 256}, {"num_kv_shared_layers", 2}, {"use_bidirectional_attention", "all"},
      {"hidden_activation", "relu"},        {"attention_bias", true},    {"rope_parameters", nullptr}};
  for (const auto& change : changes.items()) {
    EditedModel model("models/gemma4");
    model.config[change.key()] = change.value();
    EXPECT_THAT([&] { TargetConfig::read(model.save()); }, Refuses(change.key()));
  }
}

TEST(Gemma4, RefusesADrafterThatMayHaveLearntTheScaledEmbedding) {
  const TargetConfig target = TargetConfig::read(fixture("models/gemma4"));
  Json config = drafter_config_json(DrafterConfig::for_target(target, {}));
  config["dflash_config"]["mask_token_id"] = 4;
  const TempFolder folder;
  const auto read = [&] { read_drafter_config(folder.write("config.json", config.dump()).parent_path(), target); };
  EXPECT_NO_THROW(read());
  config["dflash_config"].erase("input_embedding_scale");
  EXPECT_THAT(read, Refuses("input_embedding_scale", "set the key to 1"));
}

}  // namespace
}  // namespace draftsmith::testing
