#include <sstream>

#include "eval/evaluation.h"
#include "model/edited_model.h"
#include "support/back_ends.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

std::vector<std::array<int32_t, 3>> passes_of(const Trial& trial) {
  std::vector<std::array<int32_t, 3>> passes;
  for (const Answer& answer : trial.answers) {
    for (const auto& [context, accepted, committed] : answer.passes) passes.push_back({context, accepted, committed});
  }
  return passes;
}

// The MTP head and the drafter have both partly learnt the target's greedy answers, so passes accept all sorts of
// counts.
TEST(EvalFromPrefills, AcceptsExactlyWhatDecodingDoesInFp32) {
  const Project project;
  EditedModel model("models/qwen3_5");
  const TensorFiles head = TensorFiles::open_file(fixture("mtp/qwen3_5.safetensors"));
  for (const auto& [name, tensor] : head.tensors()) {
    if (!name.starts_with("mtp.")) continue;
    EditedModel::Raw& raw = model.tensors[name] = {tensor.dtype, tensor.shape, std::string(tensor.bytes, 0)};
    tensor.read(0, std::as_writable_bytes(std::span(raw.bytes)));
  }
  EvalSettings settings;
  settings.target = model.save();
  std::filesystem::copy(fixture("text/qwen-kind"), settings.target);
  settings.machine.precision = "fp32";
  settings.max_new_tokens = 30;
  settings.draft_tokens = {2, 7};
  settings.baseline = false;

  const Json generated = read_json_file(fixture("generated.json"))["qwen3_5"];
  std::vector<Prompt> prompts;
  std::string rows;
  for (size_t i = 0; i < generated["prompts"].size(); ++i) {
    std::vector<int32_t> tokens = prompts.emplace_back(Prompt{generated["prompts"][i]}).tokens;
    std::vector<int> mask(tokens.size());
    for (const int32_t token : generated["greedy"][i]) tokens.push_back(token);
    mask.resize(tokens.size(), 1);
    rows += Json{{"input_ids", tokens}, {"loss_mask", mask}}.dump() + '\n';
  }
  ASSERT_THAT(project.train({"--data", project.folder.write("own.jsonl", rows), "--steps", "40", "--layers", "1",
                             "--arch", "dflash2", "--held-out", "0", "--anchor-rate", "1", "--lr", "0.02"}),
              Ends(0));

  std::ostringstream messages;
  Log log(messages);
  const ChatModel chat(settings, {}, log);
  const std::vector drafters{DrafterSource::open(project.folder / "run/drafter", chat.config(), {}, log)};
  const std::unique_ptr<Device> cpu = open_cpu();
  const Evaluation decoded = Evaluation::run(*cpu, {settings, chat, drafters, prompts}, {}, log);
  for (const Answer& answer : decoded.results.front().longest().answers) prompts[answer.id].answer = answer.tokens;
  const Evaluation prefilled = Evaluation::run(*cpu, {settings, chat, drafters, prompts, 0, true}, {}, log);

  EXPECT_EQ(prefilled.first_choice_share, 1);
  ASSERT_EQ(prefilled.results.size(), 2);
  for (size_t drafter = 0; drafter < 2; ++drafter) {
    for (size_t count = 0; count < 2; ++count) {
      const Trial& trial = prefilled.results[drafter].trials.at(count);
      EXPECT_EQ(passes_of(trial), passes_of(decoded.results[drafter].trials.at(count)));
      EXPECT_GT(trial.acceptance.total.length(), 1.3);
      EXPECT_LT(trial.acceptance.total.length(), trial.draft_tokens + 0.95);
    }
  }
}

}  // namespace
}  // namespace draftsmith::testing
