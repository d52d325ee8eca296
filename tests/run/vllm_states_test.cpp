// These tests train from files in the form that vLLM writes. tests/conformance has the real server write them.
#include <format>
#include <fstream>

#include "data/conversation.h"
#include "io/files.h"
#include "model/edited_model.h"
#include "support/back_ends.h"
#include "support/cases.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

// A tap cannot be the last layer, so the states come from a copy of the target whose last layer is repeated.
class VllmStates : public ::testing::Test {
 protected:
  static constexpr int64_t kHidden = 48;

  VllmStates() {
    EditedModel longer("models/qwen3_5");
    longer.config["text_config"]["num_hidden_layers"] = 7;
    longer.config["text_config"]["layer_types"].push_back("linear_attention");
    for (const auto& [name, tensor] : std::map(longer.tensors)) {
      if (const size_t at = name.find("layers.5."); at != std::string::npos)
        longer.tensors[std::string(name).replace(at, 9, "layers.6.")] = tensor;
    }
    const std::filesystem::path target = longer.save();
    const std::unique_ptr<Device> cpu = open_cpu();
    for (int row = 0; row < 6; ++row) {
      Sample sample;
      for (int at = 0; at < 20 + row; ++at) {
        sample.tokens.push_back(5 + (at < 4 ? at : row * 31 + at * at) % 900);
        sample.loss_mask.push_back(at >= 6 ? 1 : 0);
      }
      // The rows are in another order than the files, and each request has a token more than its row.
      rows_.insert(0, Json{{"input_ids", sample.tokens}, {"loss_mask", sample.loss_mask}}.dump() + '\n');
      sample.tokens.push_back(3);
      sample.loss_mask.push_back(0);
      Batch batch;
      batch.add(sample, {});
      ids_.emplace_back(sample.tokens.begin(), sample.tokens.end());
      states_.push_back(tapped_states(*cpu, Precision::named("fp32", *cpu), target, {1, 3, 5}, batch));
    }
    project_.folder.write("chat.jsonl", rows_);
    for (int row = 0; row < 6; ++row) write_request(row);
  }

  void write_request(int row, std::map<std::string, EditedModel::Raw> tensors = {}) const {
    const int64_t tokens = std::ssize(ids_[row]);
    tensors.emplace("token_ids", EditedModel::raw("I64", {tokens}, ids_[row]));
    tensors.emplace("hidden_states", EditedModel::raw("F32", {tokens, 3, kHidden}, states_[row]));
    project_.folder.write(std::format("states/hs_{}.safetensors", row), EditedModel::file_of(tensors));
  }
  static Words method() {
    return {"--taps", "1,3", "--layers", "1", "--precision", "fp32", "--held-out", "0", "--loss", "kl"};
  }
  Words from_files(const Words& more = {}) const {
    return Project::with_flags(method() + Words{"--features", project_.folder / "states"}, more);
  }
  void expect_losses_as_online(std::string_view run, double rounding) const {
    ASSERT_THAT(project_.train(method(), "online"), Ends(0));
    for (const char* key : {"loss", "gradient_norm"})
      EXPECT_NEAR(project_.metrics(run)[0][key].get<double>() / project_.metrics("online")[0][key].get<double>(), 1,
                  rounding);
  }

  Project project_;
  std::string rows_;
  std::vector<std::vector<int64_t>> ids_;
  std::vector<std::vector<float>> states_;
};

// The KL loss reads the final states, which the files hold before the final norm.
TEST_F(VllmStates, TrainAsTheTargetsOwnDo) {
  ASSERT_THAT(project_.train(from_files()), Ends(0, "vLLM's layer ids [2,4], and then the last layer"));
  expect_losses_as_online("run", 1.0 / 256);
}

TEST_F(VllmStates, TrainForAnArchitectureThatCannotBeRunFromItsThreeTensors) {
  EditedModel unknown("models/qwen3_5");
  unknown.config["model_type"] = "new_kind";
  std::erase_if(unknown.tensors, [](const auto& entry) { return holds(entry.first, "layers."); });
  const std::string target = unknown.save();
  std::filesystem::copy(fixture("text/qwen-kind"), target);
  EXPECT_THAT(project_.train({"--target", target}),
              Ends(2, "new_kind", R"("eagle_aux_hidden_state_layer_ids":[2,3,4,6])",
                   "--features states --data dataset --taps 1,2,3"));
  ASSERT_THAT(project_.train(from_files({"--target", target})), Ends(0, "does not know this architecture"));
  EXPECT_THAT(project_.call({"export", "--drafter", project_.folder / "run/drafter", "--format", "speculators", "--out",
                             project_.folder / "exported"}),
              Ends(0));

  unknown.config["text_config"]["final_logit_softcapping"] = 30;
  EXPECT_THAT(project_.train(from_files({"--target", unknown.save()}), "capped"), Ends(2, "--loss ce --labels data"));
  EXPECT_THAT(project_.train(from_files({"--target", target, "--loss", "ce"}), "capped"), Ends(0));
}

TEST_F(VllmStates, AreRefusedWhereTheyDoNotMatch) {
  project_.expect_refusal(from_files({"--taps", "1"}), "holds 3 hidden states", "--taps names 1");
  project_.expect_refusal({"--features", project_.folder / "states"}, "--taps names 0");
  EXPECT_THAT(project_.call({"train", "--target", project_.target(), "--features", project_.folder / "states", "--out",
                             project_.folder / "run", "--device", "cpu"}),
              Ends(2, "no loss mask"));

  write_request(2, {{"hidden_states", EditedModel::raw("F32", {23, 2, 72}, states_[2])}});
  project_.expect_refusal(from_files(), "hs_2.safetensors: has other layers");
  ids_[2][9] = 1000;
  write_request(2);
  project_.expect_refusal(from_files(), "of 1 of the 6 samples", "chat.jsonl:4",
                          "hs_2.safetensors, has the id 1000 at position 9");
  ids_[2].resize(9);
  states_[2].resize(kHidden * 9 * 3);
  write_request(2);
  project_.expect_refusal(from_files(), "ends after 9 of its 22 tokens", "--max-length 9");
  EXPECT_THAT(project_.train(from_files({"--max-length", "9"})), Ends(0));
}

}  // namespace
}  // namespace draftsmith::testing
