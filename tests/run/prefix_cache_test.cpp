#include <csignal>
#include "io/files.h"
#include "support/agent_logs.h"
#include "support/back_ends.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

class PrefixCaching : public OnEachBackEnd {
 protected:
  PrefixCaching() { project_.folder.write("chat.jsonl", agent_logs(14)); }

  // The CPU's bound below is for FP32, which is not the default on a processor with BF16 instructions.
  std::string precision() const { return device().is_gpu() ? "auto" : "fp32"; }
  Words flags(const Words& more) const {
    return Project::with_flags(
        paper_method() + Words{"--layers", "1", "--steps", "4", "--batch-tokens", "2600", "--micro-batch-tokens", "256",
                               "--held-out", "2", "--json", "--kernels",
                               GetParam() == "cuda_portable" ? "portable" : "auto", "--precision", precision()},
        more);
  }
  Words on_device(const Words& more) const {
    return flags(more) + Words{"--device", device().is_gpu() ? "cuda" : "cpu"};
  }
  Json train(const Words& more, std::string_view run) const {
    const Outcome outcome = project_.train(on_device(more), run);
    EXPECT_THAT(outcome, Ends(0));
    return Json::parse(outcome.out);
  }
  void expect_same_losses(std::string_view run, std::string_view reference) const {
    const std::vector<Json> rows = project_.metrics(run);
    const std::vector<Json> expected = project_.metrics(reference);
    ASSERT_EQ(rows.size(), expected.size());
    for (size_t step = 0; step < rows.size(); ++step) {
      EXPECT_EQ(rows[step]["tokens"], expected[step]["tokens"]);
      for (const char* key : {"loss", "gradient_norm", "eval_loss"})
        EXPECT_NEAR(rows[step].value(key, 1.0) / expected[step].value(key, 1.0), 1, device().is_gpu() ? 1e-2 : 1e-5)
            << run << ' ' << key;
    }
  }

  Project project_;
};
INSTANTIATE_TEST_SUITE_P(, PrefixCaching, ::testing::Values("cpu", "cuda", "cuda_portable"),
                         [](const auto& run) { return run.param; });

TEST_P(PrefixCaching, ChangesNoLossOnOneRankOrTwo) {
  const std::filesystem::path attention = project_.folder / "attention";
  std::filesystem::copy(fixture("text/qwen-kind"), attention);
  Json config = read_json_file(fixture("models/qwen3/config.json"));
  config["vocab_size"] = 1024;
  write_text_file(attention / "config.json", config.dump());
  for (const auto& [name, target] :
       {std::pair<std::string, Words>{"hybrid", {}}, {"attention", {"--target", attention, "--random-weights"}}}) {
    const Json plain = train(target + Words{"--no-prefix-cache"}, name + "-plain");
    const Json cached = train(target, name + "-one");
    expect_same_losses(name + "-one", name + "-plain");
    EXPECT_LT(cached["target_tokens"], plain["target_tokens"].get<double>() / 2.5);
    for (const std::string layout : {"data", "split:1+1"}) {
      // A rank that holds none of the target's layers draws another random LM head.
      if (layout != "data" && !target.empty()) continue;
      const Words own = flags(target + Words{"--layout", layout});
      Process job(device().is_gpu() ? project_.train_command(own + Words{"--devices", "0,0"}, name + layout)
                                    : mpirun(2) + project_.train_command(own, name + layout));
      ASSERT_THAT(job.wait(), Ends(0, "the prefix cache, for"));
      expect_same_losses(name + layout, name + "-plain");
    }
  }
}

TEST_P(PrefixCaching, KillsAndResumesAreBitIdentical) {
  const Words command = on_device({"--steps", "9", "--checkpoint-every", "1"});
  ASSERT_THAT(Process(project_.train_command(command, "unbroken")).wait(), Ends(0, "the prefix cache, for"));
  for (const int step : {2, 5}) {
    Process process(project_.train_command(command));
    ASSERT_TRUE(process.runs_until([&] { return std::filesystem::exists(project_.checkpoint(step)); }));
    process.signal(SIGKILL);
    process.wait();
  }
  ASSERT_THAT(Process(project_.train_command(command)).wait(), Ends(0));
  EXPECT_TRUE(project_.weights() == project_.weights("unbroken"));
}

TEST_P(PrefixCaching, ExtractsTheSameFeatures) {
  std::map<std::string, int64_t> read;
  for (const auto& [name, more] : {std::pair<std::string, Words>{"cached", {}}, {"plain", {"--no-prefix-cache"}}}) {
    const std::string folder = project_.folder / (name + "-features");
    const Outcome outcome =
        project_.call(Words{"extract", "--target", project_.target(), "--data", project_.folder / "chat.jsonl", "--out",
                            folder, "--layers", "1", "--no-target-check", "--micro-batch-tokens", "256", "--json",
                            "--device", device().is_gpu() ? "cuda" : "cpu", "--precision", precision()} +
                      more);
    ASSERT_THAT(outcome, Ends(0));
    read[name] = Json::parse(outcome.out)["target_tokens"];
    EXPECT_EQ(train({"--features", folder}, name)["target_tokens"], 0);
  }
  expect_same_losses("cached", "plain");
  EXPECT_LT(read["cached"], read["plain"] * 2 / 5);
}

TEST(PrefixCachePlan, IsLeftOutWhereNothingIsSharedAndShrinksToFit) {
  const Project project;
  const auto plan = [&](const Words& more) {
    return Json::parse(project.train(more + Words{"--dry-run", "--json"}).out);
  };
  EXPECT_EQ(plan({})["prefix_cache"], false);
  project.folder.write("chat.jsonl", agent_logs(200));
  const Words card{"--batch-tokens", "65536", "--gpu-memory"};
  const Json roomy = plan(card + Words{"80"});
  EXPECT_EQ(roomy["prefix_cache"], true);
  const double less = roomy["planned_peak_gb"].get<double>() - 0.001;
  EXPECT_LE(plan(card + Words{std::to_string(less)})["planned_peak_gb"], less);
}

TEST(PrefixCachePlan, MayBeTurnedOffHalfWay) {
  const Project project;
  project.folder.write("chat.jsonl", agent_logs(6));
  const Words flags{"--layers", "1", "--checkpoint-every", "1"};
  ASSERT_THAT(project.train(flags), Ends(0));
  const Json last = project.metrics().back();
  project.cut_after(2);
  ASSERT_THAT(project.train(flags + Words{"--no-prefix-cache"}), Ends(0, "differ by rounding"));
  EXPECT_EQ(project.metrics().back()["target_tokens"], last["tokens"]);
  EXPECT_LT(last["target_tokens"], last["tokens"]);
}

}  // namespace
}  // namespace draftsmith::testing
