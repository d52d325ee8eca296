// These tests run the commands with the CPU standing in for a small card.
#include <csignal>
#include <format>

#include "io/files.h"
#include "support/back_ends.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

// The target's MLPs are wide, so that weights take most of the memory, as they do in real models.
class SmallCard : public ::testing::Test {
 protected:
  SmallCard() { project_.edit("config.json", "/text_config/intermediate_size", 8192); }

  Words on_card(double gigabytes, const Words& command) const {
    return Words{"env", std::format("DRAFTSMITH_CPU_DEVICE_BYTES={:.0f}", gigabytes * 1e9),
                 "DRAFTSMITH_CACHE=" + (project_.folder / "cache").string()} +
           command;
  }
  Words train_command(double gigabytes, std::string_view run, const Words& more = {}) const {
    const Words usual{"--random-weights",
                      "--json",
                      "--layers",
                      "1",
                      "--taps",
                      "1,4",
                      "--precision",
                      "bf16",
                      "--batch-tokens",
                      "256",
                      "--micro-batch-tokens",
                      "64",
                      "--micro-batch-anchors",
                      "4",
                      "--held-out",
                      "4",
                      "--steps",
                      "4",
                      "--optimizer",
                      "adamw"};
    return on_card(gigabytes, project_.train_command(Project::with_flags(usual, more), run));
  }
  static Json result_of(const Words& command) {
    const Outcome outcome = Process(command).wait();
    EXPECT_THAT(outcome, Ends(0));
    return Json::parse(outcome.out);
  }
  // Returns the sizes of a card for which the last 4 MB do not fit, and of the smallest card that will do.
  std::array<double, 2> small_cards(const Words& more = {}) const {
    const auto plan = [&](double gigabytes) {
      return Process(train_command(gigabytes, "plan", more) + Words{"--dry-run"}).wait();
    };
    const double whole = Json::parse(plan(10).out)["planned_peak_gb"];
    double least = whole;
    for (const double step : {0.016, 0.008, 0.004, 0.002, 0.001}) least -= plan(least - step).status == 0 ? step : 0;
    return {whole - 0.004, least};
  }
  Words command_of(const std::string& name) const {
    return {program(), name, "--target", project_.target(), "--random-weights", "--device", "cpu"};
  }

  Project project_;
};

TEST_F(SmallCard, TrainsTheSameDrafterBitForBitWithinItsMemory) {
  const Words replay{"--replay", "2", "--replay-window", "300"};
  EXPECT_EQ(result_of(train_command(10, "resident", replay))["offload"]["host_gb"], 0);
  std::vector<Json> offloads;
  for (const double gigabytes : small_cards()) {
    const std::string run = std::to_string(gigabytes);
    const Json result = result_of(train_command(gigabytes, run, replay));
    // The plan counts 0.1 GB for libraries, which this device does not see.
    EXPECT_LE(result["peak_gb"], gigabytes - 0.1);
    EXPECT_TRUE(project_.weights(run) == project_.weights("resident"));
    EXPECT_EQ(project_.state(4, run), project_.state(4, "resident"));
    offloads.push_back(result["offload"]);
  }
  EXPECT_GT(offloads[0]["streamed_layers"], 0);
  EXPECT_GT(offloads[0]["batches_ahead"], 0);
  EXPECT_EQ(offloads[1]["streamed_layers"], 5);
  EXPECT_EQ(offloads[1]["optimizer"], true);
}

TEST_F(SmallCard, ResumesUnderAnotherCapAfterAKill) {
  const Words more{"--steps", "12", "--checkpoint-every", "2", "--optimizer", "muon"};
  result_of(train_command(10, "unbroken", more));
  const auto [larger, smaller] = small_cards(more);
  Process process(train_command(smaller, "run", more));
  ASSERT_TRUE(process.runs_until([&] { return is_present(project_.checkpoint(6)); }));
  process.signal(SIGKILL);
  process.wait();
  EXPECT_THAT(Process(train_command(larger, "run", more)).wait(), Ends(0, "resuming after step", "offloaded to"));
  EXPECT_TRUE(project_.weights() == project_.weights("unbroken"));
}

TEST_F(SmallCard, TwoRanksShareTheHostsCopyAndAgreeWithOne) {
  const Words more{"--precision", "fp32", "--layout", "data"};
  result_of(train_command(10, "one", more));
  // A rank among several also has a buffer for messages.
  const Json two = result_of(mpirun(2) + train_command(small_cards(more)[1] + 0.005, "two", more));
  // A layer has 4.9 MB, and the host holds each streamed one once.
  const double layers = two["offload"]["streamed_layers"];
  EXPECT_GE(layers, 4);
  EXPECT_LT(two["offload"]["host_gb"], 0.005 * layers + (two["offload"]["optimizer"] == true ? 0.015 : 0.001));
  EXPECT_LT(relative_error(project_.state(4, "two", "master."), project_.state(4, "one", "master.")), 1e-5);
}

TEST_F(SmallCard, ExtractsTheSameFeatures) {
  const auto shard_on = [&](double gigabytes, const std::string& out, const std::string& says) {
    const Words flags{
        "--data", project_.folder / "chat.jsonl", "--out", project_.folder / out, "--taps", "1,4", "--precision",
        "fp32",   "--micro-batch-tokens",         "64",    "--no-prefix-cache"};
    EXPECT_THAT(Process(on_card(gigabytes, command_of("extract") + flags)).wait(), Ends(0, says));
    std::string shards;
    for (const auto& entry : std::filesystem::directory_iterator(project_.folder / out)) {
      if (entry.path().extension() == ".safetensors") shards += read_text_file(entry);
    }
    EXPECT_FALSE(shards.empty());
    return shards;
  };
  EXPECT_TRUE(shard_on(0.125, "streamed", "the target streams") == shard_on(10, "resident", "complete"));
}

TEST_F(SmallCard, EvalFallsBackToPrefillsAndRegeneratePointsToAServer) {
  project_.edit("config.json", "/text_config/num_hidden_layers", 24);
  project_.edit("config.json", "/text_config/layer_types", Words(24, "full_attention"));
  result_of(train_command(10, "run", {"--steps", "1"}));
  const auto eval = [&](const std::filesystem::path& data) {
    return Process(on_card(0.06, command_of("eval") + Words{"--drafter", project_.folder / "run/drafter", "--data",
                                                            data, "--limit", "4", "--json", "--report",
                                                            project_.folder / "eval.html"}))
        .wait();
  };
  const Outcome outcome = eval(project_.folder / "chat.jsonl");
  ASSERT_THAT(outcome, Ends(0, "no room to decode", "layers are streamed", "do not look like the target's own"));
  const Json json = Json::parse(outcome.out);
  EXPECT_EQ(json["method"], "prefill");
  EXPECT_GE(json["acceptance_length"], 1);
  EXPECT_TRUE(json["tokens_per_second"].is_null());
  EXPECT_LT(json["first_choice_share"], 0.1) << "these are not a random target's own answers";
  EXPECT_THAT(read_text_file(project_.folder / "eval.html"), Says("no speed was measured"));
  EXPECT_THAT(eval(project_.folder.write("prompts.jsonl", R"({"prompt": "Tide?"})")),
              Ends(2, "no row has an answer", "regenerate --endpoint"));

  const Words files{"--data", project_.folder / "chat.jsonl", "--out", project_.folder / "own.jsonl"};
  EXPECT_THAT(Process(on_card(0.06, command_of("regenerate") + files)).wait(), Ends(2, "pass --endpoint"));
}

TEST_F(SmallCard, RefusesAHostWithTooLittleMemoryBeforeLoading) {
  project_.edit("config.json", "/text_config/intermediate_size", 1 << 24);
  project_.edit("config.json", "/text_config/hidden_size", 480);
  project_.edit("config.json", "/text_config/num_hidden_layers", 100);
  project_.edit("config.json", "/text_config/layer_types", Words(100, "full_attention"));
  // The 99 layers take 48 GB each, and the card holds at most a fifth of them.
  const Outcome outcome = Process(train_command(1000, "run", {"--taps", "98", "--max-length", "64"})).wait();
  EXPECT_THAT(outcome, Ends(2, "the host: this run needs at least 4", "of the host's memory"));
  EXPECT_FALSE(is_present(project_.folder / "run"));
}

}  // namespace
}  // namespace draftsmith::testing
