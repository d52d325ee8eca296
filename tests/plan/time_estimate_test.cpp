#include "plan/time_estimate.h"

#include "backend/dry_run_gpu.h"
#include "bench/workload.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

// The times are those that docs/performance.md records for an H200.
TEST(TimeEstimate, IsNearTheRecordedSteps) {
  struct Recorded {
    const char* preset;
    const char* precision;
    const char* arch;
    double step_ms;
    int64_t length = 4096;
    bool muon = false;
  };
  const auto device = make_dry_run_gpu(INT64_MAX);
  for (const Recorded& recorded : {Recorded{"qwen3.6-27b", "bf16", "", 847},
                                   {"qwen3.6-27b", "fp8-target", "", 575},
                                   {"qwen3.6-27b", "fp8", "", 486},
                                   {"qwen3.6-27b", "fp8", "dflash2", 512},
                                   {"qwen3.6-27b", "fp8", "", 486 - 13 + 169, 4096, true},
                                   {"qwen3.6-27b", "fp8", "", 32768 / 14.627, 32768},
                                   {"qwen3.6-35b-a3b", "bf16", "", 158},
                                   {"qwen3.6-35b-a3b", "fp8", "", 114}}) {
    const TargetConfig target = TargetConfig::preset(recorded.preset);
    const Workload workload{.tokens = std::max<int64_t>(8192, recorded.length), .document_length = recorded.length};
    const std::vector<Sample> documents = workload.documents(target.vocabulary, 0);
    const std::vector<SampleView> views(documents.begin(), documents.end());
    const std::vector<Batch> batches = BatchPlan(views, workload.batching(0)).micro_batches(0);
    const TimeEstimate estimate(*device,
                                {.target = target,
                                 .drafter = benchmark_drafter(target, {.arch = recorded.arch}),
                                 .precision = Precision::named(recorded.precision, *device),
                                 .optimizer = {.muon = recorded.muon}},
                                DeviceRates::of_h200());
    const double ms =
        1e3 * (estimate.target_seconds(batches) + estimate.drafter_seconds(batches) + estimate.update_seconds());
    RecordProperty(std::to_string(std::lround(recorded.step_ms)), std::to_string(std::lround(ms)));
    EXPECT_NEAR(ms / recorded.step_ms, 1, 0.1) << recorded.step_ms;
  }
}

TEST(TimeEstimate, FollowsTheEpochsTheRanksAndReplay) {
  const Project project;
  const auto hours = [&](const Words& flags) {
    const Outcome outcome =
        project.call(Words{"train", "--target", project.target(), "--data", project.folder / "chat.jsonl", "--out",
                           project.folder / "run", "--dry-run", "--json", "--held-out", "0", "--batch-tokens", "1024",
                           "--layers", "1", "--taps", "4", "--block-size", "4"} +
                     flags);
    EXPECT_THAT(outcome, Ends(0, "time: about "));
    return Json::parse(outcome.out)["estimated_hours"].get<double>();
  };
  const Words card{"--gpu-memory", "80"};
  const double six = hours(card);
  EXPECT_NEAR(hours(card + Words{"--epochs", "60"}) / six, 10, 0.5);
  EXPECT_NEAR(hours(card + Words{"--devices", "0,1", "--layout", "data"}) / six, 0.5, 0.01);
  EXPECT_LT(hours(card + Words{"--epochs", "2", "--replay", "3"}), 0.95 * six);
  EXPECT_NEAR(hours(card + Words{"--epochs", "2", "--replay", "3", "--replay-memory", "0"}) / six, 1, 0.01);
  EXPECT_GT(hours({"--device", "cpu"}), six);
}

}  // namespace
}  // namespace draftsmith::testing
