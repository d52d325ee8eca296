// These tests compare with what the speculators package's MTP layer drafted for tests/oracle/mtp_fixtures.py.
#include <nlohmann/json.hpp>
#include <sstream>

#include "core/random.h"
#include "decode/generator.h"
#include "io/files.h"
#include "model/mtp_head.h"
#include "support/back_ends.h"
#include "support/cases.h"
#include "support/files.h"
#include "support/statistics.h"

namespace draftsmith::testing {
namespace {

constexpr int32_t kMtpDrafts = 3;

// Holds a fixture model whose MTP head has partly learnt its greedy answers.
struct ModelWithHead {
  ModelWithHead(Device& on, const std::string& name, std::string_view precision = "fp32")
      : generated(read_json_file(fixture("generated.json"))[name]),
        config(TargetConfig::read(fixture("models") / name)),
        target(on, config, Precision::named(precision, on)),
        head(on, config, target.formats().activations) {
    std::ostringstream messages;
    Log log(messages);
    TargetCheckpoint checkpoint = TargetCheckpoint::open(fixture("models") / name, config);
    const TensorFiles trained = TensorFiles::open_file(fixture("mtp") / (name + ".safetensors"));
    checkpoint.files.take_starting_with("mtp.");
    for (const auto& [tensor, stored] : trained.tensors()) checkpoint.files.replace(tensor, stored);
    target.load(checkpoint, log);
    head.load(checkpoint, log);
    drafts = read_values<int32_t>(trained, "drafts");
  }

  // Returns PyTorch's drafts once so many tokens of an answer are written.
  std::span<const int32_t> drafts_after(int64_t prompt, int64_t written) const {
    return std::span(drafts).subspan((prompt * (generated["greedy"][0].size() - 1) + written - 1) * kMtpDrafts,
                                     kMtpDrafts);
  }
  std::vector<Answer> answer(const std::vector<std::vector<int32_t>>& prompts, Generator::Settings settings,
                             int64_t tokens) {
    settings.length = 128;
    settings.draft_tokens = kMtpDrafts;
    Generator generator(target.device(), target, &head, settings);
    for (int64_t id = 0; id < std::ssize(prompts); ++id)
      generator.submit({id, prompts[id], tokens, random_key(7, id), true});
    std::vector<Answer> answers(prompts.size());
    while (!generator.idle()) {
      for (const Answer& ended : generator.advance()) answers[ended.id] = ended;
    }
    return answers;
  }

  Json generated;
  TargetConfig config;
  Target target;
  MtpHead head;
  std::vector<int32_t> drafts;
};

// Returns the share of positions at which the head's drafts are not PyTorch's.
double share_of_other_drafts(Device& device, const std::string& name, std::string_view precision) {
  ModelWithHead model(device, name, precision);
  DecodingPasses passes(device, model.target, &model.head, {}, {.length = 128, .draft_tokens = kMtpDrafts});
  double other = 0;
  double compared = 0;
  for (int64_t prompt = 0; prompt < 4; ++prompt) {
    std::vector<int32_t> text = model.generated["prompts"][prompt];
    for (int64_t written = 1; written < 40; ++written, ++compared) {
      text.push_back(model.generated["greedy"][prompt][written - 1]);
      other += std::ranges::equal(drafts_after(passes, text, kMtpDrafts), model.drafts_after(prompt, written)) ? 0 : 1;
    }
  }
  return other / compared;
}

DS_ON_EACH_BACK_END(Mtp);

// In BF16 a near tie changes a draft token or an expert, and with it the drafts that follow. The CPU in BF16 shows how
// often that happens to each model.
TEST_P(Mtp, DraftsAsPyTorchDoes) {
  for (const char* name : {"qwen3_5", "qwen3_5_moe"}) {
    if (device().is_gpu()) {
      EXPECT_LE(share_of_other_drafts(device(), name, "bf16"), 2 * share_of_other_drafts(*open_cpu(), name, "bf16"))
          << name;
    } else {
      EXPECT_EQ(share_of_other_drafts(device(), name, "fp32"), 0) << name;
    }
  }
}

TEST(MtpInABatch, KeepsTheTextAndAcceptsWhatPyTorchDraftedAfterRollbacksAndCachedPrefixes) {
  const auto cpu = open_cpu();
  ModelWithHead model(*cpu, "qwen3_5");
  std::vector<std::vector<int32_t>> prompts = model.generated["prompts"];
  for (size_t again = 0; again < 4; ++again) prompts.push_back(prompts[again]);
  std::vector<int64_t> by_accepted(kMtpDrafts + 1);
  for (const Answer& answer :
       model.answer(prompts, {.batch = 3, .prefix_cache = true, .decodes_in_prefills = true}, 40)) {
    ASSERT_EQ(answer.tokens, std::vector<int32_t>(model.generated["greedy"][answer.id % 4]));
    for (int64_t written = 1; const VerifyPass& pass : answer.passes) {
      const std::span drafts = model.drafts_after(answer.id % 4, written);
      EXPECT_EQ(pass.accepted,
                std::ranges::mismatch(drafts, std::span(answer.tokens).subspan(written)).in1 - drafts.begin());
      ++by_accepted[pass.accepted];
      written += pass.committed;
    }
  }
  EXPECT_THAT(by_accepted, ::testing::Each(::testing::Gt(0)));
}

TEST(MtpInABatch, SampledDraftsKeepTheDistributionThatTransformersGives) {
  const auto cpu = open_cpu();
  ModelWithHead model(*cpu, "qwen3_5");
  const Json& sampled = model.generated["sampled"];
  std::vector<std::vector<int32_t>> texts;
  int64_t accepted = 0;
  for (const Answer& answer : model.answer(std::vector(4000, std::vector<int32_t>(model.generated["prompts"][1])),
                                           {.batch = 64,
                                            .sampling = {sampled["temperature"], sampled["top_k"], sampled["top_p"]},
                                            .samples_drafts = true},
                                           4)) {
    texts.push_back(answer.tokens);
    accepted += answer.passes.front().accepted;
  }
  EXPECT_GT(accepted, 200);
  EXPECT_LT(continuation_sigmas(texts, sampled["continuations"]), 4);
}

}  // namespace
}  // namespace draftsmith::testing
