#include <fstream>
#include <sstream>

#include "backend/dry_run_gpu.h"
#include "data/conversation.h"
#include "data/feature_manifest.h"
#include "data/token_cache.h"
#include "io/files.h"
#include "plan/memory_plan.h"
#include "support/back_ends.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

namespace fs = std::filesystem;

// This fixture has the 27B model's config without its weights, and documents that reach --max-length.
class Plan : public ::testing::Test {
 protected:
  Plan() {
    for (const auto& entry : fs::directory_iterator(project_.target())) {
      if (entry.path().filename().string().starts_with("model.")) fs::remove(entry);
    }
    Json layers = Json::array();
    for (int layer = 1; layer <= 64; ++layer) layers.push_back(layer % 4 == 0 ? "full_attention" : "linear_attention");
    const Json sizes = {{"vocab_size", 248320},       {"hidden_size", 5120},
                        {"intermediate_size", 17408}, {"num_hidden_layers", 64},
                        {"layer_types", layers},      {"num_attention_heads", 24},
                        {"num_key_value_heads", 4},   {"head_dim", 256},
                        {"linear_num_key_heads", 16}, {"linear_num_value_heads", 48},
                        {"linear_key_head_dim", 128}, {"linear_value_head_dim", 128}};
    for (const auto& [key, value] : sizes.items()) project_.edit("config.json", "/text_config/" + key, value);
    std::string answer;
    for (int sentence = 0; sentence < 1000; ++sentence) answer += "The water rises at six and falls again by noon. ";
    const Json row = {
        {"messages", {{{"role", "user"}, {"content", "Go on."}}, {{"role", "assistant"}, {"content", answer}}}}};
    std::ofstream(project_.folder / "chat.jsonl", std::ios::app) << row << '\n';
  }

  Outcome dry_run(const Words& flags) const {
    return project_.train(
        flags + Words{"--dry-run", "--json", "--block-size", "16", "--held-out", "0", "--batch-tokens", "16384"});
  }
  Json planned(const Words& flags) const {
    const Outcome outcome = dry_run(flags);
    EXPECT_THAT(outcome, Ends(0, "memory for", "in all", "disk: "));
    EXPECT_FALSE(is_present(project_.folder / "run"));
    return Json::parse(outcome.out);
  }

  Outcome plan_extraction(const Words& flags) const {
    return project_.call(Words{"extract", "--target", project_.target(), "--data", project_.folder / "chat.jsonl",
                               "--out", project_.folder / "features", "--dry-run"} +
                         flags);
  }
  // Writes what `extract` would leave for these flags, apart from the shards, which a dry run does not open.
  std::string describe_features(const Words& flags) const {
    Words prepare{"prepare", "--target", project_.target(), "--data", project_.folder / "chat.jsonl", "--json"};
    if (const auto length = std::ranges::find(flags, "--max-length"); length != flags.end())
      prepare = prepare + Words{length[0], length[1]};
    const fs::path folder = project_.folder / "described";
    fs::create_directories(folder);
    fs::copy(Json::parse(project_.call(prepare).out)["cache"].get<std::string>(), folder / FeatureManifest::kTokensName,
             fs::copy_options::overwrite_existing);
    const TokenCache tokens(folder / FeatureManifest::kTokensName, 248320);
    FeatureManifest manifest{.data_names = {"chat.jsonl"},
                             .data = tokens.fingerprint(),
                             .precision = "bf16",
                             .taps = {1, 16, 31, 46, 61},
                             .shape = {DType::kBF16, 5, 5120}};
    manifest.shards = {{.first = 0, .samples = tokens.summary().samples(), .tokens = tokens.summary().tokens()}};
    manifest.write(folder);
    return folder;
  }

  Project project_;
};

TEST_F(Plan, GivesStepsTokensMemoryAndDiskWithoutTheWeights) {
  const Json plan = planned({"--gpu-memory", "141"});
  EXPECT_EQ(plan["steps"], 3);
  EXPECT_GT(plan["tokens"], 3 * 8192);
  EXPECT_EQ(plan["precision"], "fp8");
  EXPECT_DOUBLE_EQ(planned({"--gpu-memory", "141", "--optimizer", "adamw"})["checkpoint_gb"], 12 * 1.730213120);
  // Muon keeps no variance, so only the norms have one.
  constexpr double kNorms = 12 * 5120 + 10 * 128;
  constexpr double kCheckpoint = 8 * 1.730213120 + 4e-9 * kNorms;
  EXPECT_DOUBLE_EQ(plan["checkpoint_gb"], kCheckpoint);
  EXPECT_DOUBLE_EQ(plan["disk_gb"], 3 * kCheckpoint + 2 * 2 * 1.730213120);
  EXPECT_THAT(dry_run({"--gpu-memory", "141"}).log, Says("disk: up to 48.4 GB; ")) << "this host's disk plays no part";
  EXPECT_EQ(planned({"--gpu-memory", "128GiB"})["planned_peak_gb"], plan["planned_peak_gb"]);
}

TEST_F(Plan, LowersMuonsRateForAWideTarget) {
  EXPECT_THAT(dry_run({"--gpu-memory", "141"}), Ends(0, "learning rate 0.0017\n"));
  EXPECT_THAT(dry_run({"--gpu-memory", "141", "--optimizer", "adamw"}), Ends(0, "learning rate 6e-04\n"));
}

TEST_F(Plan, DefaultsFitThemselvesToTheCard) {
  int64_t anchors = INT64_MAX;
  for (const int gigabytes : {141, 68, 63}) {
    const Json plan = planned({"--gpu-memory", std::to_string(gigabytes)});
    EXPECT_LE(plan["planned_peak_gb"], gigabytes);
    EXPECT_LT(plan["micro_batch_anchors"], anchors);
    anchors = plan["micro_batch_anchors"];
  }
}

TEST_F(Plan, TakesTheSplitLayoutOnlyWhereBothModelsDoNotFit) {
  EXPECT_THAT(dry_run({"--gpu-memory", "96", "--devices", "0,1,2,3"}),
              Ends(0, "layout: data on 4 ranks, since both models fit"));
  EXPECT_THAT(dry_run({"--gpu-memory", "40", "--devices", "0,1,2,3"}),
              Ends(0, "layout: split:", "since both models together need", "each target rank"));
  EXPECT_EQ(planned({"--gpu-memory", "96", "--devices", "0,1,2,3,4,5,6,7", "--layout", "split:5+3"})["layout"],
            "split:5+3");
  EXPECT_THAT(dry_run({"--gpu-memory", "96", "--devices", "0,1", "--layout", "split:2+2"}), Ends(2, "does not add up"));
  EXPECT_THAT(dry_run({"--gpu-memory", "96", "--layout", "split:2"}), Ends(2, "is not a layout"));
}

TEST_F(Plan, OffloadsOnlyWhereNothingElseFitsAndHidesTheTransfers) {
  EXPECT_EQ(planned({"--gpu-memory", "63"})["offload"]["host_gb"], 0);
  double host_gigabytes = 0;
  double hours = planned({"--gpu-memory", "141"})["estimated_hours"];
  for (const int gigabytes : {48, 32, 24}) {
    const Json plan = planned({"--gpu-memory", std::to_string(gigabytes)});
    const Json& offload = plan["offload"];
    EXPECT_LE(plan["planned_peak_gb"], gigabytes);
    EXPECT_EQ(plan["precision"], "fp8");
    EXPECT_EQ(offload["optimizer"], gigabytes < 48);
    EXPECT_EQ(offload["batches_ahead"], 1) << "the transfers take longer than one pass of 8,192 tokens";
    EXPECT_GT(offload["host_gb"], std::exchange(host_gigabytes, offload["host_gb"]));
    EXPECT_GT(plan["planned_host_gb"], offload["host_gb"].get<double>() + plan["snapshot_gb"].get<double>());
    EXPECT_GE(plan["estimated_hours"], std::exchange(hours, plan["estimated_hours"]));
  }
  EXPECT_THAT(dry_run({"--gpu-memory", "24"}), Ends(0, "of the target's 62 layers, streamed for 16384 tokens at a time",
                                                    "master weights and moments", "offloading adds about"));
}

TEST_F(Plan, TakesSmallPassesBeforeItClipsSamplesOnTheSmallestCard) {
  const Outcome outcome = dry_run({"--gpu-memory", "17", "--max-length", "auto"});
  ASSERT_THAT(outcome, Ends(0, "--max-length auto is "));
  EXPECT_GE(std::stoi(outcome.log.substr(outcome.log.find("--max-length auto is ") + 21)), 8192);
}

TEST_F(Plan, RefusesWithSettingsThatReallyFit) {
  EXPECT_THAT(dry_run({"--gpu-memory", "24", "--devices", "0,1", "--layout", "split:1+1"}),
              Ends(2, "\n    no --layout\n", "such GPUs (--devices) and no --layout"));
  for (const char* gigabytes : {"14", "15", "16", "18"}) {
    const Outcome refusal = dry_run({"--gpu-memory", gigabytes, "--precision", "fp8"});
    ASSERT_THAT(refusal, Ends(2, "needs at least"));
    EXPECT_GT(std::stod(refusal.log.substr(refusal.log.find("needs at least ") + 15)), std::stod(gigabytes) - 0.55);
  }
  EXPECT_THAT(dry_run({"--gpu-memory", "18", "--precision", "fp8"}), Ends(2, "\n    --precision fp8-target\n"));
  planned({"--gpu-memory", "18", "--precision", "fp8-target"});
  EXPECT_THAT(dry_run({"--gpu-memory", "8"}), Ends(2, "no setting makes it fit"));
}

// Each line of the list is a remedy, made of parts that are joined by "with".
TEST_F(Plan, EveryListedRemedyFitsAndNoneShrinksTheDrafter) {
  for (const Words& flags : {Words{"--gpu-memory", "16"},
                             Words{"--gpu-memory", "24", "--precision", "bf16", "--micro-batch-anchors", "4096"}}) {
    const Outcome refusal = dry_run(flags);
    ASSERT_THAT(refusal, Ends(2, "would fit:", "--max-length"));
    EXPECT_THAT(refusal.log, ::testing::Not(Says("--layers")));
    std::istringstream lines(refusal.log.substr(refusal.log.find("would fit:\n") + 11));
    for (std::string line; std::getline(lines, line);) {
      SCOPED_TRACE(line);
      Words changed = flags;
      if (holds(line, "no --micro-batch-anchors")) changed.resize(4);
      if (const size_t at = line.find(" such GPUs"); at != std::string::npos)
        changed = changed + Words{"--devices", join(Words(line[at - 1] - '0', "0"), ",")};
      std::istringstream words(line);
      for (std::string word, value; words >> word;) {
        if ((word == "--precision" || word == "--max-length") && words >> value)
          changed = Project::with_flags(changed, {word, value});
      }
      if (holds(line, "--features")) changed = changed + Words{"--features", describe_features(changed)};
      planned(changed);
    }
  }
}

TEST_F(Plan, SaysThatItAssumesFp8) {
  EXPECT_THAT(dry_run({"--gpu-memory", "96"}), Ends(0, "assumes a GPU with FP8", "--precision bf16"));
  EXPECT_THAT(dry_run({"--gpu-memory", "96", "--precision", "bf16"}).log, ::testing::Not(Says("assumes")));
}

TEST_F(Plan, ExtractionPlansForAnotherCardAndItsRemediesFit) {
  EXPECT_THAT(plan_extraction({"--gpu-memory", "48"}), Ends(0, "memory: ", "in fp8-target", "assumes a GPU with FP8"));
  EXPECT_THAT(plan_extraction({"--gpu-memory", "48", "--precision", "bf16"}), Ends(0, "the target streams"));
  EXPECT_THAT(plan_extraction({"--gpu-memory", "6", "--precision", "bf16"}),
              Ends(2, "remedy: pass --precision fp8-target"));
  EXPECT_THAT(plan_extraction({"--gpu-memory", "6", "--precision", "fp8-target"}), Ends(0));
  EXPECT_THAT(plan_extraction({"--gpu-memory", "4"}), Ends(2, "remedy: free the device"));
  bool has_shortened = false;
  for (const char* gigabytes : {"5", "5.5", "6"}) {
    const Outcome outcome = plan_extraction({"--gpu-memory", gigabytes});
    const size_t advice = outcome.log.find("pass --max-length ");
    if (advice == std::string::npos) continue;
    has_shortened = true;
    const std::string length = std::to_string(std::stoi(outcome.log.substr(advice + 18)));
    EXPECT_THAT(plan_extraction({"--gpu-memory", gigabytes, "--max-length", length}), Ends(0));
  }
  EXPECT_TRUE(has_shortened);
}

TEST_F(Plan, RefusesBeforeItLooksForTheWeights) {
  project_.edit("config.json", "/text_config/intermediate_size", 1 << 20);
  project_.expect_refusal({}, "needs at least");
}

TEST(CpuPlan, DoesNotCountTheMemoryOfTheProcessThatStartedIt) {
  const Project project;
  const std::vector<char> ballast(500'000'000, 1);
  const Outcome outcome = Process(project.train_command({"--dry-run", "--json"})).wait();
  EXPECT_LT(Json::parse(outcome.out)["planned_peak_gb"], 0.5);
}

TEST(DiskPlan, RefusesMoreCheckpointsThanThereIsRoomFor) {
  const Project project;
  project.edit("config.json", "/text_config/intermediate_size", 1 << 17);
  project.expect_refusal({"--random-weights", "--keep-checkpoints", "100000", "--micro-batch-tokens", "64"},
                         "of disk space", "--keep-checkpoints");
}

DS_ON_EACH_BACK_END(MemoryPlans);

TEST_P(MemoryPlans, ADryRunGpuNeedsWhatARealOneDoesOrALittleMore) {
  if (!device().is_gpu() || !device().computes_fp8()) GTEST_SKIP() << "needs a GPU with FP8";
  const auto dry_run_gpu = make_dry_run_gpu(INT64_MAX);
  for (const auto& [preset, precision] : {std::pair{"qwen3.6-27b", "bf16"},
                                          {"qwen3.6-27b", "fp8-target"},
                                          {"qwen3.6-27b", "fp8"},
                                          {"qwen3.6-35b-a3b", "bf16"},
                                          {"qwen3.6-35b-a3b", "fp8"}}) {
    const TargetConfig target = TargetConfig::preset(preset);
    for (const BatchBounds bounds : {BatchBounds{8192, 2, 512}, {32768, 100, 64}, {512, 16, 512}}) {
      const RunShape shape{
          target, DrafterConfig::for_target(target, {}), Precision::named(precision, device()), {}, bounds};
      const int64_t real = max_bytes(plan_memory(device(), shape));
      EXPECT_GE(max_bytes(plan_memory(*dry_run_gpu, shape)), real);
      EXPECT_LE(max_bytes(plan_memory(*dry_run_gpu, shape)), real + real / 50);
    }
  }
}

}  // namespace
}  // namespace draftsmith::testing
