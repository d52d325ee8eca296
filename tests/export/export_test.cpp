// The checks in tests/conformance compare these formats with the servers and their converters.
#include <cmath>
#include <format>

#include "export/serving.h"
#include "io/files.h"
#include "model/drafter/files.h"
#include "support/back_ends.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr std::string_view kDecoded = R"({"acceptance_length": 3.456, "acceptance_interval": [3.2, 3.7], "prompts": 16,
  "per_position": [0.8, 0.55], "temperature": 0, "tokens_per_second": 210, "baseline_tokens_per_second": 70,
  "device": "a card", "drafter_step": 3})";

class Export : public ::testing::Test {
 protected:
  void train(const Words& flags = {}) {
    ASSERT_THAT(project.train(flags + Words{"--layers", "2", "--held-out", "2"}), Ends(0));
    fs::remove(drafter / "eval.json");
  }
  Outcome to(const std::string& format, std::string_view out, const Words& more = {}) const {
    return project.call(Words{"export", "--drafter", drafter, "--format", format, "--out", project.folder / out} +
                        more);
  }
  std::string read(std::string_view file) const { return read_text_file(project.folder / file); }
  std::vector<fs::path> all_files() const {
    std::vector<fs::path> files(fs::recursive_directory_iterator(project.folder.path()), {});
    std::ranges::sort(files);
    return files;
  }
  template <typename... Parts>
  void expect_refusal(const std::string& format, std::string_view out, const Words& more, const Parts&... parts) const {
    const std::vector<fs::path> before = all_files();
    EXPECT_THAT(to(format, out, more), Ends(2, "remedy: ", parts...));
    EXPECT_EQ(all_files(), before);
  }

  Project project;
  fs::path drafter = project.folder / "run/drafter";
};

TEST_F(Export, ThroughSpeculatorsAndBackIsTheTrainedDrafter) {
  train({"--window", "12", "--causal"});
  ASSERT_THAT(to("speculators", "new/nested/"), Ends(0));
  drafter = project.folder / "new/nested";
  fs::create_directory(project.folder / "empty");
  ASSERT_THAT(to("hf", "empty"), Ends(0));
  EXPECT_EQ(read("empty/config.json"), read("run/drafter/config.json"));
  EXPECT_TRUE(read("empty/model.safetensors") == project.weights());
}

TEST_F(Export, WritesWhatSpeculatorsWrites) {
  drafter = fixture("fine-tunes/drafters/dflash");
  ASSERT_THAT(to("speculators", "out", {"--target", project.target()}), Ends(0, "vLLM makes all of them causal"));
  const Json ours = read_json_file(project.folder / "out/config.json").flatten();
  for (const Json theirs = read_json_file(fixture("fine-tunes/drafters/speculators/config.json")).flatten();
       const auto& [key, value] : theirs.items()) {
    // The converter ran with another target and fills in transformers' defaults, so these keys may differ.
    const auto holds = [&](const char* part) { return key.find(part) != std::string::npos; };
    if (std::ranges::any_of(std::array{"/verifier/", "auto_map", "transformers_version", "os_token_id", "pad_token_id",
                                       "initializer_range", "max_window_layers", "use_cache"},
                            holds))
      continue;
    EXPECT_EQ(ours.value(key, Json("missing")), value) << key;
  }
  EXPECT_EQ(ours["/speculators_config/verifier/name_or_path"], project.target().string());
  EXPECT_EQ(ours["/speculators_config/verifier/architectures/0"], "Qwen3_5ForConditionalGeneration");
  EXPECT_THAT(read("out/README.md"), Says("Not measured in decoding", "do not record it"));
}

TEST_F(Export, AGgufFileHoldsTheTensorsInLlamaCppsOrderOfAxes) {
  train({"--taps", "1,3"});
  const Outcome outcome = to("gguf", "d.gguf", {"--json"});
  ASSERT_THAT(outcome, Ends(0));
  const Json summary = Json::parse(outcome.out);
  EXPECT_EQ(summary["target"], project.target().string());
  EXPECT_THAT(read_text_file(summary["card"]), HasSubstr("llama-server -m TARGET.gguf -md DRAFTER.gguf --spec-type"));

  const auto bytes = []<typename... T>(T... values) {
    return (std::string(reinterpret_cast<const char*>(&values), sizeof(values)) + ...);
  };
  const std::string file = read("d.gguf");
  const auto holds = [&](const std::string& part) { return file.find(part) != std::string::npos; };
  EXPECT_TRUE(file.starts_with("GGUF" + bytes(3, int64_t{25})));
  EXPECT_TRUE(holds("dflash.target_layers" + bytes(9, 5, int64_t{2}, 2, 4)));
  EXPECT_TRUE(holds("dflash.attention.causal" + bytes(7, false)));
  EXPECT_TRUE(holds("tokenizer.ggml.tokens" + bytes(9, 8, int64_t{1024})));
  EXPECT_TRUE(holds("tokenizer.ggml.pre" + bytes(8, int64_t{6}) + "qwen35"));
  EXPECT_TRUE(holds("fc.weight" + bytes(2, int64_t{96}, int64_t{48}, 30, int64_t{0})));
  const TensorFiles weights = TensorFiles::open_model(drafter);
  const StoredTensor& last = *weights.find("layers.1.mlp.down_proj.weight");
  EXPECT_EQ(file.find(project.weights().substr(last.offset, last.bytes)) % 32, 0U);
}

TEST_F(Export, TheCardGivesTheTargetTheRecipeAndWhatWasMeasured) {
  train({"--lr", "0.004", "--adapter", fixture("fine-tunes/adapters/patterns")});
  project.folder.write("run/drafter/eval.json", kDecoded);
  ASSERT_THAT(to("hf", "out"), Ends(0, "serve it with a target that has this merged in"));
  const double held_out = project.metrics().back()["eval_acceptance_length"];
  EXPECT_THAT(
      read("out/README.md"),
      Says("a local `qwen3_5` model", "a local adapter", "`lr: 0.004`", "after step 3",
           "**3.46** in decoding (95% interval 3.20 to 3.70), on 16 prompts at temperature 0", "80%, 55%",
           "210.0 tokens/s, against 70.0", "`a card`", std::format("**{:.2f}** on the answers held", held_out)));
  EXPECT_THAT(read("out/README.md"), Not(HasSubstr("base_model")));
  EXPECT_EQ(read("out/eval.json"), kDecoded);

  project.edit("../run/drafter/eval.json", "/drafter_step", 2);
  ASSERT_THAT(to("hf", "stale"), Ends(0, "step 2, not this one"));
  EXPECT_THAT(read("stale/README.md"), Not(HasSubstr("3.46")));
}

TEST_F(Export, ATargetFromTheHubIsTheCardsBaseModel) {
  project.publish_target('a');
  train({"--target", "acme/tiny"});
  EXPECT_THAT(to("hf", "out").out, HasSubstr("vllm serve acme/tiny "));
  EXPECT_THAT(read("out/README.md"), ::testing::StartsWith("---\nbase_model: \"acme/tiny\"\n"));
}

TEST_F(Export, TheCardHoldsNoLocalPathAndNoUsersText) {
  train({"--init", fixture("models/drafters/full"), "--adapter", fixture("fine-tunes/adapters/patterns"),
         "--template-arg", "note=\"secret\"", "--map-role", "secret=user", "--map-column", "answer=secret"});
  fs::copy(project.target(), project.folder / "merged");
  ASSERT_THAT(to("hf", "out", {"--target", project.folder / "merged"}), Ends(0));
  ASSERT_THAT(to("gguf", "d.gguf"), Ends(0));
  for (const char* card : {"out/README.md", "d.gguf.md"}) {
    EXPECT_THAT(read(card), Says("a local drafter", "DRAFTER", "template-arg: (given, not shown)"));
    for (const std::string& text :
         {project.folder.path().filename().string(), std::string("fixtures"), std::string("secret")})
      EXPECT_THAT(read(card), Not(HasSubstr(text)));
  }
}

TEST_F(Export, LeavesOutAnotherDraftersEvaluationAndWarnsOfPathsInItsOwn) {
  train();
  ASSERT_THAT(project.train({"--seed", "1"}, "other"), Ends(0));
  for (const auto& [measured, said] : {std::pair<std::string, std::string>{"mtp", "measured the target's MTP head"},
                                       {project.folder / "other/drafter", "measured another drafter"},
                                       {project.folder / "run/drafter", "names your local paths"}}) {
    project.folder.write("run/drafter/eval.json",
                         project
                             .call({"eval", "--target", project.target(), "--drafter", measured, "--data",
                                    project.folder / "chat.jsonl", "--limit", "1", "--max-new-tokens", "3", "--json"})
                             .out);
    EXPECT_THAT(to("hf", said), Ends(0, said));
    EXPECT_EQ(is_present(project.folder / said / "eval.json"), said.starts_with("names"));
  }
}

TEST_F(Export, TextFromAnEvaluationStaysTextInTheCard) {
  train();
  Json decoded = Json::parse(kDecoded);
  decoded["device"] = "a```b\n# <img src=x>";
  project.folder.write("run/drafter/eval.json", decoded.dump());
  ASSERT_THAT(to("hf", "out"), Ends(0));
  EXPECT_THAT(read("out/README.md"), Says("on ```` a```b # <img src=x> ````\n"));
}

TEST_F(Export, BadInputLeavesEverythingAsItWas) {
  train();
  project.folder.write("taken/notes.txt", "mine");
  expect_refusal("hf", "taken", {}, "already there");
  expect_refusal("speculators", "run/drafter", {}, "already there");
  expect_refusal("gguf", "taken/notes.txt", {}, "already there");
  expect_refusal("gguf", "taken", {}, "taken/drafter.gguf");
  project.folder.write("d.gguf.md", "mine");
  expect_refusal("gguf", "d.gguf", {}, "d.gguf.md", "would replace it");
  expect_refusal("hf", "taken/notes.txt/below", {}, "cannot be written");
  expect_refusal("onnx", "out", {}, "--format");
  expect_refusal("hf", "out", {"--target", fixture("models/qwen3")}, "vocab_size");
  expect_refusal("gguf", "out", {"--target", fixture("models/qwen3_5")}, "tokenizer.json");
  project.folder.write("run/drafter/eval.json", "");
  expect_refusal("hf", "out", {}, "eval.json");
  fs::remove(drafter / "eval.json");

  const StoredTensor last = *TensorFiles::open_model(drafter).find("layers.1.mlp.down_proj.weight");
  const BFloat16 not_a_number(NAN);
  Descriptor(last.file, O_WRONLY).write_at(last.offset, std::as_bytes(std::span(&not_a_number, 1)));
  for (const char* format : {"hf", "gguf"}) expect_refusal(format, "out", {}, last.name, "not finite");

  fs::rename(project.target(), project.folder / "moved");
  expect_refusal("hf", "out", {}, "is not there", "--target");
  drafter = project.folder / "run";
  expect_refusal("hf", "out", {}, "run/drafter");
  drafter = fixture("fine-tunes/drafters/dflash");
  expect_refusal("hf", "out", {}, "does not say", "--target");
}

TEST(Serving, AShellGivesEachServerItsArgumentsUnchanged) {
  const std::string target = "my $(models)/it's `here`\x1b\u009b";
  const std::string drafter = "a \"run\";\n/drafter";
  const DrafterConfig config{.layers = {{}}, .block_size = 16};
  const Outcome outcome = Process({"bash", "-c",
                                   R"(show() { printf '<%s>' "$@"; }
                                      for name in vllm python draftsmith llama-server; do eval "$name() { show \"\$@\"; }"; done
                                      )" +
                                       printable(serving_commands({target}, Speculation::of(drafter + "/", config)))})
                              .wait();
  ASSERT_THAT(outcome, Ends(0));
  EXPECT_THAT(outcome.out,
              Says("<serve><" + target +
                       R"(><--speculative-config><{"method":"dflash","model":"a \"run\";\n/drafter/",)"
                       R"("num_speculative_tokens":15}>)",
                   "<--model-path><" + target + ">", "<" + drafter + "/><--speculative-num-draft-tokens><16>",
                   "<--out><" + drafter + ".gguf>", "<-md><" + drafter + ".gguf>", "<--spec-draft-n-max><15>"));
}

TEST_F(Export, AfterAnAdapterEveryCommandNamesTheMergedModel) {
  const Outcome trained = project.train({"--adapter", fixture("fine-tunes/adapters/patterns")});
  const std::string script = trained.log.substr(trained.log.find("to serve it"));
  EXPECT_THAT(script, Says("vllm serve MERGED_MODEL ", "--model-path MERGED_MODEL ", "--target MERGED_MODEL ",
                           "-m MERGED_MODEL.gguf"));
  EXPECT_THAT(script + to("hf", "out").out + to("gguf", "d.gguf").out, Not(HasSubstr(project.target().string())));
  fs::copy(project.target(), project.folder / "merged");
  EXPECT_THAT(to("hf", "for-merged", {"--target", project.folder / "merged"}).out,
              Says("vllm serve " + (project.folder / "merged").string()));
}

TEST(Serving, GivesTheLeastVersionsTheRevisionAndAHybridsLimit) {
  const TargetConfig hybrid = TargetConfig::preset("qwen3.6-27b");
  EXPECT_THAT(
      serving_commands({"acme/tiny@v2", hybrid}, Speculation::of("drafter", DrafterConfig::for_target(hybrid, {}))),
      Says("# vLLM 0.20.0 or newer", "vllm serve acme/tiny --revision v2 ", " --max-num-seqs 8\n", "2.4 GB",
           "# SGLang 0.5.11 or newer", "--model-path acme/tiny --revision v2 ", "--target acme/tiny@v2 "));
  const TargetConfig dense = TargetConfig::read(fixture("models/qwen3"));
  EXPECT_THAT(serving_commands({"acme/tiny", dense}, Speculation::of("drafter", DrafterConfig::for_target(dense, {}))),
              Not(::testing::AnyOf(HasSubstr("--max-num-seqs"), HasSubstr("samples these drafts"))));
  EXPECT_THAT(serving_commands({"acme/tiny", hybrid},
                               Speculation::of("drafter", DrafterConfig::for_target(hybrid, {.arch = "dflash2"}))),
              Says("vLLM 0.28.0", "SGLang 0.5.19", "At a temperature it samples these drafts"));
}

TEST(Serving, TakesTheCountOfDraftTokensTheMtpHeadAndSampledDrafts) {
  const TargetConfig hybrid = TargetConfig::preset("qwen3.6-27b");
  EXPECT_THAT(serving_commands({"acme/tiny", hybrid}, {DrafterConfig::for_target(hybrid, {}), "drafter", 7, true}),
              Says(R"("num_speculative_tokens":7,"draft_sample_method":"probabilistic"}' --max-num-seqs 16)",
                   "It drafts greedily with DFlash", "--speculative-num-draft-tokens 8", "--spec-draft-n-max 7"));
  const std::string mtp = serving_commands({"acme/tiny", hybrid}, {.draft_tokens = 3});
  EXPECT_THAT(mtp, Says(R"({"method":"mtp","num_speculative_tokens":3})",
                        "NEXTN --speculative-num-steps 3 --speculative-eagle-topk 1 --speculative-num-draft-tokens 4\n",
                        "TARGET.gguf --spec-type draft-mtp --spec-draft-n-max 3"));
  EXPECT_THAT(mtp, Not(HasSubstr("draftsmith export")));
}

TEST_F(Export, LeavesOutAnEvaluationOfEarlierWeights) {
  train();
  project.folder.write("run/drafter/eval.json", project
                                                    .call({"eval", "--target", project.target(), "--drafter", drafter,
                                                           "--data", project.folder / "chat.jsonl", "--limit", "1",
                                                           "--max-new-tokens", "3", "--device", "cpu", "--json"})
                                                    .out);
  ASSERT_THAT(project.train({"--layers", "2", "--held-out", "2", "--steps", "5", "--allow-change", "steps"}),
              Ends(0, "the drafter of step 5"));
  EXPECT_THAT(to("hf", "out"), Ends(0, "measured the drafter of step 3, not this one"));
}

}  // namespace
}  // namespace draftsmith::testing
