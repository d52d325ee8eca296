// These tests run the program as users call it, on a tiny qwen3_5 model.
#include <fstream>

#include "io/files.h"
#include "support/back_ends.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr std::string_view kShard = "model.safetensors-00002-of-00002.safetensors";

DS_ON_EACH_BACK_END(TrainOnDevice);

TEST_P(TrainOnDevice, LearnsARepeatedAnswerAndRepeatsItself) {
  const Project project;
  const Words flags{"--device",
                    device().is_gpu() ? "cuda" : "cpu",
                    "--kernels",
                    GetParam() == "cuda_portable" ? "portable" : "auto",
                    "--layers",
                    "1",
                    "--steps",
                    "120",
                    "--lr",
                    "1e-2",
                    "--batch-tokens",
                    "200",
                    "--micro-batch-tokens",
                    "100",
                    "--anchor-rate",
                    "0.5",
                    "--held-out",
                    "3",
                    "--eval-every",
                    "50",
                    "--json"};
  const Outcome outcome = project.train(flags);
  ASSERT_EQ(outcome.status, 0) << outcome.log;
  EXPECT_GT(Json::parse(outcome.out)["eval_acceptance_length"], 4);
  EXPECT_THAT(outcome.log, AllOf(HasSubstr("tokens/s"), HasSubstr(" left"), HasSubstr("acceptance length")));

  std::ifstream metrics(project.folder / "run/metrics.jsonl");
  int step = 0;
  for (std::string line; std::getline(metrics, line);) {
    const Json row = Json::parse(line);
    EXPECT_EQ(row["step"], ++step);
    EXPECT_TRUE(row["loss"].is_number() && row["tokens_per_second"] > 0 && row["tokens"] <= 200) << line;
    EXPECT_EQ(row.contains("eval_acceptance_length"), step % 50 == 0 || step == 120) << line;
  }
  EXPECT_EQ(step, 120);
  ASSERT_EQ(project.train(flags, "again").status, 0);
  EXPECT_TRUE(project.weights() == project.weights("again"));
}

TEST(Train, ItsConfigFileRepeatsTheRunAsWindowsSavesItToo) {
  const Project project;
  const std::string chat_template =
      project.folder.write("odd \"name\" #1, é\\.jinja", read_text_file(project.target() / "chat_template.jinja"));
  ASSERT_EQ(project
                .train({"--seed", "7", "--layers", "2", "--window", "9", "--causal", "--noise", "0.3", "--weight-decay",
                        "0.1", "--chat-template", chat_template, "--template-arg", "enable_thinking=false",
                        "--template-arg", R"(unused={"a": [1, "b"]})"})
                .status,
            0);
  std::string saved = "\xEF\xBB\xBF";
  for (const char c : read_text_file(project.folder / "run/config.toml"))
    saved += c == '\n' ? "\r\n" : std::string(1, c);
  const Outcome again = project.call({"train", "--config", project.folder.write("saved.toml", saved), "--out",
                                      project.folder / "again", "--device", "cpu"});
  ASSERT_EQ(again.status, 0) << again.log;
  EXPECT_TRUE(project.weights() == project.weights("again"));
  EXPECT_EQ(read_text_file(project.folder / "run/config.toml"), read_text_file(project.folder / "again/config.toml"));
}

TEST(Train, SkipsCountsAndNamesABrokenLine) {
  const Project project;
  std::ofstream(project.folder / "chat.jsonl", std::ios::app) << "{\"messages\": [{\"role\": \"us\n";
  const Outcome outcome = project.train();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.log, AllOf(HasSubstr("chat.jsonl:25"), HasSubstr("24 kept, 1 skipped")));
}

TEST(BadInput, AMissingOrCutOffShardOrALfsPointer) {
  const Project project;
  const fs::path shard = project.target() / kShard;
  fs::resize_file(shard, fs::file_size(shard) - 1);
  project.expect_refusal({}, kShard, "cut");
  write_text_file(shard, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n");
  project.expect_refusal({}, kShard, "git lfs pull");
  fs::remove(shard);
  project.expect_refusal({}, kShard, "missing");
}

TEST(BadInput, ShapesThatContradictTheConfig) {
  const Project project;
  project.edit("config.json", "/text_config/intermediate_size", 64);
  project.expect_refusal({}, ".safetensors", "layers.0.mlp.gate_proj.weight", "[56, 48]", "[64, 48]");
  project.edit("config.json", "/text_config/hidden_size", "wide");
  project.expect_refusal({}, "config.json", "hidden_size", "wide");
}

TEST(BadInput, AnUnsupportedArchitectureOrTokenizerPart) {
  const Project project;
  project.edit("tokenizer.json", "/pre_tokenizer", {{"type", "Metaspace"}});
  project.expect_refusal({}, "tokenizer.json", "Metaspace");
  project.edit("config.json", "/quantization_config", {{"quant_method", "bitsandbytes"}});
  project.expect_refusal({}, "config.json", "bitsandbytes");
  project.edit("config.json", "/model_type", "gemma3");
  project.expect_refusal({}, "config.json", "gemma3", "qwen3_5");
  project.edit("config.json", "/text_config/model_type", "gemma3_text");
  project.expect_refusal({}, "none of vLLM, SGLang and llama.cpp can serve");
}

TEST(BadInput, NoSupervisedText) {
  const Project project;
  project.folder.write("chat.jsonl", R"({"messages": [{"role": "user", "content": "Anyone there?"}]})");
  project.expect_refusal({}, "chat.jsonl", "assistant");
}

TEST(BadInput, FlagsThatCannotBeMet) {
  const Project project;
  project.expect_refusal({"--device", "cuda:99"}, "CUDA");
  project.expect_refusal({"--taps", "1,5"}, "--taps", "layer 5");
  project.expect_refusal({"--lr", "nan"}, "--lr", "nan");
  project.expect_refusal({"--held-out", "24"}, "--held-out", "24");
  project.expect_refusal({"--mask-token", "1024"}, "--mask-token", "1024");
  project.expect_refusal({"--precision", "fp8"}, "multiples of 16", "56");
  project.expect_refusal({"--config", project.folder.write("typo.toml", "learning_rate = 1\n")}, "learning_rate");
}

TEST(Bench, PrintsOneJsonObjectWithTheDocumentedKeys) {
  const Project project;
  const auto bench = [&](const std::string& subject) {
    return Json::parse(project
                           .call({"bench", subject, "--target", project.target(), "--device", "cpu", "--tokens", "96",
                                  "--document-length", "48", "--steps", "1", "--json"})
                           .out);
  };
  const Json step = bench("step");
  for (const char* key : {"ms_per_step", "target_ms", "drafter_ms", "tokens_per_second", "peak_gb", "first_step_s"})
    EXPECT_TRUE(step.contains(key) && step[key].is_number()) << key;
  EXPECT_TRUE(bench("kernels")["kernels"]["gated delta rule"]["ms"].is_number());
}

}  // namespace
}  // namespace draftsmith::testing
