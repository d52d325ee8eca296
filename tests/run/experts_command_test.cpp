#include <numeric>

#include "io/files.h"
#include "support/back_ends.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

DS_ON_EACH_BACK_END(MixtureOfExperts);

TEST_P(MixtureOfExperts, RunsInEveryCommand) {
  const Project project("qwen3_5_moe");
  const Words machine{"--device", device().is_gpu() ? "cuda" : "cpu", "--kernels",
                      GetParam() == "cuda_portable" ? "portable" : "auto"};
  const Words common = Words{"--target", project.target(), "--json"} + machine;
  const std::string own = project.folder / "own.jsonl";
  ASSERT_THAT(
      project.call(Words{"regenerate", "--data", project.folder / "chat.jsonl", "--out", own, "--max-new-tokens", "9"} +
                   common),
      Ends(0));
  const Words flags = Words{"--data", own, "--taps", "0,2", "--layers", "1"} + machine;
  ASSERT_THAT(project.train(flags), Ends(0, "qwen3_5_moe, 2 of 6 experts for each token"));

  const std::string features = project.folder / "features";
  ASSERT_THAT(
      project.call(Words{"extract", "--data", own, "--taps", "0,2", "--out", features, "--no-target-check"} + common),
      Ends(0));
  ASSERT_THAT(project.train(flags + Words{"--features", features}, "offline"), Ends(0));
  const double loss = project.metrics().back()["loss"];
  EXPECT_NEAR(project.metrics("offline").back()["loss"], loss, loss / 100);

  const std::string drafter = project.folder / "run/drafter";
  const Outcome measured = project.call(
      Words{"eval", "--data", own, "--drafter", drafter, "--max-new-tokens", "9", "--limit", "4"} + common);
  ASSERT_THAT(measured, Ends(0));
  EXPECT_EQ(Json::parse(measured.out)["committed_tokens"], 4 * 8);
  EXPECT_THAT(project.call({"export", "--drafter", drafter, "--format", "gguf", "--out", project.folder / "d.gguf"}),
              Ends(0));
}

TEST_P(MixtureOfExperts, TrainsOnSeveralRanksAsOnOne) {
  if (GetParam() == "cuda_portable") GTEST_SKIP() << "the kernels make no difference";
  const Project project("qwen3_5_moe");
  const Words flags = paper_method() + Words{"--layers", "1", "--micro-batch-tokens", "200"};
  ASSERT_THAT(project.train(flags + Words{"--device", GetParam()}, "one"), Ends(0));
  const double loss = project.metrics("one").back()["loss"];
  for (const char* layout : {"data", "split:1+1"}) {
    const Words own = flags + Words{"--layout", layout};
    Process job(device().is_gpu() ? project.train_command(own + Words{"--devices", "0,0"}, layout)
                                  : mpirun(2) + project.train_command(own, layout));
    ASSERT_THAT(job.wait(), Ends(0));
    EXPECT_NEAR(project.metrics(layout).back()["loss"], loss, loss / 1000) << layout;
  }
}

TEST(ExpertsTarget, AResumeNoticesAnotherNumberOfExpertsForEachToken) {
  const Project project("qwen3_5_moe");
  ASSERT_THAT(project.train({"--checkpoint-every", "1"}), Ends(0));
  project.cut_after(2);
  project.edit("config.json", "/text_config/num_experts_per_tok", 3);
  EXPECT_THAT(project.train({"--checkpoint-every", "1"}), Ends(2, "--target", "fingerprint"));
}

TEST(ExpertsTarget, GraniteGetsTheRawEmbeddingAndNoSglangCommand) {
  const Project project("granitemoe");
  project.edit("config.json", "/vocab_size", 1024);
  ASSERT_THAT(project.train({"--random-weights"}), Ends(0, "note: SGLang cannot serve"));
  const std::filesystem::path out = project.folder / "exported";
  const Words command{"export", "--drafter", project.folder / "run/drafter", "--format", "hf"};
  const Json commands = Json::parse(project.call(command + Words{"--out", out, "--json"}).out)["commands"];
  EXPECT_TRUE(commands.contains("vLLM") && !commands.contains("SGLang"));
  EXPECT_THAT(read_text_file(out / "README.md"),
              Says("# vLLM 0.33.0 or newer", "# SGLang cannot serve a drafter for a granitemoe target."));
  EXPECT_EQ(read_json_file(out / "config.json")["dflash_config"]["input_embedding_scale"], 1);
}

TEST(ExpertsTarget, BenchmarksGiveTheLoadOnEachExpert) {
  const Project project("qwen3_5_moe");
  project.edit("config.json", "/text_config/num_experts", 40);
  for (const char* subject : {"step", "kernels"}) {
    const Json loads = Json::parse(project
                                       .call({"bench", subject, "--target", project.target(), "--device", "cpu",
                                              "--tokens", "400", "--warm-up-steps", "0", "--steps", "1", "--json"})
                                       .out)["expert_load"];
    const std::vector<int> even = loads["even"];
    const std::vector<int> skewed = loads["skewed"];
    EXPECT_EQ(std::reduce(even.begin(), even.end()), 800);
    EXPECT_THAT(even, ::testing::Each(::testing::AllOf(::testing::Gt(5), ::testing::Lt(40))));
    EXPECT_EQ(skewed[0] + skewed[10] + skewed[20] + skewed[30], 400);
  }
}

}  // namespace
}  // namespace draftsmith::testing
