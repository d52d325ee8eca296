// These tests check that kills, signals and damaged files lose nothing that was saved.
#include <csignal>
#include <format>
#include <fstream>
#include <random>
#include <thread>

#include "io/digest.h"
#include "io/files.h"
#include "io/safetensors.h"
#include "support/back_ends.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::Not;

constexpr std::string_view kOnlyPart = "part-0-of-1.safetensors";

Words small() { return {"--layers", "1", "--batch-tokens", "200", "--held-out", "3"}; }
Words six_steps() { return small() + Words{"--steps", "6", "--checkpoint-every", "2", "--keep-checkpoints", "9"}; }
Words endless() { return small() + Words{"--steps", "100000"}; }

bool is_saving(const Project& project) {
  std::error_code error;
  for (fs::recursive_directory_iterator entry(project.folder / "run/checkpoints", error);
       !error && entry != fs::end(entry); entry.increment(error)) {
    if (entry->path().extension() == ".partial") return true;
  }
  return false;
}

// The drafter records its target's path, so `target` must have six letters for the two files to be comparable.
void expect_same_run(const Project& project, int steps, std::string_view target = "target") {
  std::string unbroken = project.weights("unbroken");
  EXPECT_TRUE(project.weights() == unbroken.replace(unbroken.find("/target") + 1, target.size(), target));
  EXPECT_TRUE(project.state(steps, "run") == project.state(steps, "unbroken"));
  const std::vector<Json> rows = project.metrics();
  const std::vector<Json> expected = project.metrics("unbroken");
  ASSERT_EQ(rows.size(), steps);
  for (int step = 0; step < steps; ++step) {
    for (const char* key : {"step", "loss", "tokens", "eval_acceptance_length"})
      ASSERT_EQ(rows[step].value(key, Json()), expected[step].value(key, Json())) << key << " of step " << step + 1;
  }
}

// Makes a run that was interrupted after step 4, and an uninterrupted copy to compare it with.
void prepare_cut_run(const Project& project) {
  ASSERT_THAT(project.train(six_steps(), "unbroken"), Ends(0));
  fs::copy(project.folder / "unbroken", project.folder / "run", fs::copy_options::recursive);
  project.cut_after(4);
}

void flip_bit(const fs::path& file, int64_t byte) {
  std::string bytes = read_text_file(file);
  bytes[byte] ^= 1;
  write_text_file(file, bytes);
}

// A third of the kills land during a save, a third anywhere in a step, and a third while the program starts.
void expect_kills_to_change_no_bit(const Project& project, const Words& machine, int min_kills) {
  constexpr int kSteps = 160;
  const Words flags =
      small() + machine +
      Words{"--steps", std::to_string(kSteps), "--checkpoint-every", "2", "--eval-every", "7", "--lr", "1e-2"};
  ASSERT_THAT(Process(project.train_command(flags, "unbroken")).wait(), Ends(0));
  std::mt19937 random(1);
  int during_a_save = 0;
  for (int kills = 0; kills < min_kills || during_a_save == 0;) {
    Process process(project.train_command(flags));
    const auto goal = project.steps_recorded() + 1 + static_cast<int64_t>(random() % 4);
    const auto kind = kills % 3;
    if (kind != 2)
      process.runs_until([&] { return project.steps_recorded() >= goal && (kind == 1 || is_saving(project)); });
    if (kind != 0) std::this_thread::sleep_for(std::chrono::microseconds(random() % (kind == 1 ? 10'000 : 150'000)));
    process.signal(SIGKILL);
    const Outcome outcome = process.wait();
    EXPECT_THAT(outcome.log, Not(Says("damaged")));
    if (outcome.status == 0) {
      expect_same_run(project, kSteps);
      fs::remove_all(project.folder / "run");
      continue;
    }
    ASSERT_THAT(outcome, Ends(128 + SIGKILL));
    ++kills;
    during_a_save += is_saving(project) ? 1 : 0;
    if (is_present(project.weights_file())) TensorFiles::open_file(project.weights_file());
  }
  ::testing::Test::RecordProperty("kills_during_a_save", during_a_save);
  ASSERT_THAT(Process(project.train_command(flags)).wait(), Ends(0));
  expect_same_run(project, kSteps);
  EXPECT_EQ(std::distance(fs::directory_iterator(project.folder / "run/checkpoints"), {}), 2);
}

Words machine_of(const std::string& back_end) {
  return {"--device", back_end == "cpu" ? "cpu" : "cuda", "--kernels",
          back_end == "cuda_portable" ? "portable" : "auto"};
}

DS_ON_EACH_BACK_END(Kills);

TEST_P(Kills, AtRandomMomentsChangeNoBit) {
  expect_kills_to_change_no_bit(Project(), machine_of(GetParam()), device().is_gpu() ? 5 : 50);
}

// Only a GPU sorts the tokens with atomics, whose order could leak into a result.
TEST_P(Kills, ChangeNoBitWithAMixtureOfExperts) {
  if (!device().is_gpu()) GTEST_SKIP() << "needs a GPU";
  for (const char* precision : {"bf16", device().computes_fp8() ? "fp8" : "bf16"})
    expect_kills_to_change_no_bit(Project("qwen3_5_moe"), machine_of(GetParam()) + Words{"--precision", precision}, 5);
}

TEST(Signals, SaveAndStopAndTheSameCommandGoesOn) {
  const Project project;
  int64_t steps = 0;
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) {
    Process process(project.train_command(endless() + Words{"--json"}));
    ASSERT_TRUE(process.runs_until([&] { return project.steps_recorded() > steps; })) << process.wait();
    process.signal(signal);
    const Outcome outcome = process.wait();
    ASSERT_THAT(outcome,
                Ends(1, "the same command resumes", steps == 0 ? "" : std::format("resuming after step {} ", steps)));
    steps = Json::parse(outcome.out)["steps"];
    EXPECT_EQ(project.steps_recorded(), steps);
    EXPECT_TRUE(is_present(project.checkpoint(steps) / kOnlyPart) && is_present(project.weights_file()));
  }
}

TEST(Resume, RefusesASecondProcess) {
  const Project project;
  Process first(project.train_command(endless()));
  ASSERT_TRUE(first.runs_until([&] { return project.steps_recorded() > 0; })) << first.wait();
  EXPECT_THAT(project.train(endless()), Ends(2, "is in use by another process"));
  const int64_t steps = project.steps_recorded();
  EXPECT_TRUE(first.runs_until([&] { return project.steps_recorded() > steps; }));
}

TEST(Resume, SavesByTime) {
  const Project project;
  ASSERT_THAT(project.train(small() + Words{"--steps", "5", "--checkpoint-minutes", "1e-9", "--keep-checkpoints", "9"}),
              Ends(0));
  EXPECT_GE(std::distance(fs::directory_iterator(project.folder / "run/checkpoints"), {}), 3);
}

TEST(Resume, AFinishedRunSaysSoAndChangesNothing) {
  const Project project;
  const Outcome first = project.train({"--json"});
  const auto written = fs::last_write_time(project.weights_file());
  const Outcome again = project.train({"--json"});
  EXPECT_THAT(again, Ends(0, "already finished"));
  EXPECT_EQ(again.out, first.out);
  const Words from_config{"train",    "--config", project.folder / "run/config.toml", "--out", project.folder / "run",
                          "--device", "cpu"};
  EXPECT_THAT(project.call(from_config), Ends(0, "already finished"));
  EXPECT_THAT(project.train({"--seed", "1"}), Ends(2, "--seed was 0, and is 1"));
  EXPECT_EQ(fs::last_write_time(project.weights_file()), written);
  EXPECT_EQ(project.steps_recorded(), 3);
}

TEST(Resume, MakesALostDrafterAgain) {
  const Project project;
  ASSERT_THAT(project.train(), Ends(0));
  const std::string weights = project.weights();
  fs::remove(project.weights_file());
  EXPECT_THAT(project.train(), Ends(0, "will be made again", "resuming after step 3"));
  EXPECT_TRUE(project.weights() == weights);
}

TEST(Resume, LeavesAnotherRunsDrafterAlone) {
  const Project project;
  fs::create_directories(project.folder / "run");
  fs::copy(fs::directory_iterator(fixture("models/drafters"))->path(), project.folder / "run/drafter");
  const std::string weights = project.weights();
  EXPECT_THAT(project.train(), Ends(2, "drafter of another run"));
  EXPECT_TRUE(project.weights() == weights);
}

TEST(Resume, RefusesAChangedSettingByName) {
  const Project project;
  prepare_cut_run(project);
  EXPECT_THAT(project.train(six_steps() + Words{"--lr", "0.002", "--noise", "0"}),
              Ends(2, "--lr was 0.005, and is 0.002", "--noise was 0.05, and is 0", "--allow-change lr,noise"));
  const Outcome taps = project.train(six_steps() + Words{"--taps", "0,2"});
  EXPECT_THAT(taps, Ends(2, "--taps was"));
  EXPECT_THAT(taps.log, Not(Says("--allow-change")));

  std::string rows = read_text_file(project.folder / "chat.jsonl");
  const fs::path moved = project.folder.write("moved.jsonl", rows);
  const fs::path edited = project.folder.write("edited.jsonl", rows.replace(rows.find("six"), 3, "ten"));
  EXPECT_THAT(project.train(six_steps() + Words{"--data", edited}), Ends(2, "--data was"));
  fs::copy(project.target(), project.folder / "backup");
  project.set_weights("layers.1.mlp.up_proj.weight", 0.01F);
  EXPECT_THAT(project.train(six_steps()), Ends(2, "--target was"));

  ASSERT_THAT(project.train(six_steps() +
                            Words{"--data", moved, "--target", project.folder / "backup", "--no-background-saves"}),
              Ends(0, "resuming after step 4"));
  expect_same_run(project, 6, "backup");
}

TEST(Resume, TakesAChangeThatIsAllowed) {
  const Project project;
  ASSERT_THAT(project.train(), Ends(0));
  EXPECT_THAT(project.train({"--steps", "5", "--allow-change", "steps"}),
              Ends(0, "--steps was 3, and is 5", "resuming after step 3"));
  EXPECT_EQ(project.steps_recorded(), 5);
  EXPECT_THAT(project.train({"--steps", "2", "--allow-change", "steps"}), Ends(2, "is past the 2 steps"));
}

TEST(Damage, IsNamedAndTheCheckpointBeforeIsUsed) {
  const auto check = [](std::string_view named, const std::function<void(const fs::path&)>& damage) {
    const Project project;
    prepare_cut_run(project);
    damage(project.checkpoint(4) / kOnlyPart);
    ASSERT_THAT(project.train(six_steps()),
                Ends(0, "step 4 is damaged", kOnlyPart, named, "falling back to the checkpoint of step 2"));
    expect_same_run(project, 6);
    EXPECT_TRUE(is_present(project.checkpoint(4) += ".damaged"));
  };
  check("cut", [](const fs::path& file) { fs::resize_file(file, fs::file_size(file) / 2); });
  check("", [](const fs::path& file) { fs::resize_file(file, 0); });
  check("does not match its checksum",
        [](const fs::path& file) { flip_bit(file, static_cast<int64_t>(fs::file_size(file)) - 9); });
  check("header does not match", [](const fs::path& file) {
    flip_bit(file, static_cast<int64_t>(read_text_file(file).find(R"(updates\":)")) + 10);
  });
}

TEST(Damage, AnywhereInTheHeaderIsHarmlessOrNoticed) {
  const Project project;
  prepare_cut_run(project);
  fs::rename(project.folder / "run", project.folder / "cut");
  const auto header = TensorFiles::open_file(project.checkpoint(4, "cut") / kOnlyPart).find("master.fc.weight")->offset;
  for (int64_t byte = 0; byte < header; byte += 211) {
    SCOPED_TRACE(byte);
    fs::remove_all(project.folder / "run");
    fs::copy(project.folder / "cut", project.folder / "run", fs::copy_options::recursive);
    flip_bit(project.checkpoint(4) / kOnlyPart, byte);
    ASSERT_THAT(project.train(six_steps()), Ends(0, "resuming"));
    expect_same_run(project, 6);
  }
}

TEST(Damage, ToEveryCheckpointIsRefusedAndNothingIsDeleted) {
  const Project project;
  prepare_cut_run(project);
  for (const int step : {2, 4}) fs::resize_file(project.checkpoint(step) / kOnlyPart, 9000);
  EXPECT_THAT(project.train(six_steps()), Ends(2, "step 4 is damaged", "step 2 is damaged", "no valid checkpoint"));
  EXPECT_EQ(fs::file_size(project.checkpoint(2) / kOnlyPart), 9000);
  EXPECT_EQ(project.steps_recorded(), 6);
}

// A limit on a file's size fails a write part of the way through, as a full disk does.
TEST(Damage, AFullDiskIsNamedAndLosesNothing) {
  const Project project;
  prepare_cut_run(project);
  const uintmax_t blocks = fs::file_size(project.checkpoint(4) / kOnlyPart) / 512 - 10;
  const Words limited{"sh", "-c", R"(ulimit -f "$0" && exec "$@")", std::to_string(blocks)};
  EXPECT_THAT(Process(limited + project.train_command(six_steps())).wait(),
              Ends(2, kOnlyPart, "cannot write", "free some disk space"));
  EXPECT_FALSE(is_saving(project));
  ASSERT_THAT(project.train(six_steps()), Ends(0, "resuming after step 4"));
  expect_same_run(project, 6);
}

// The fixture is step 4 of six_steps() in FP32, as the first release wrote it. Never regenerate it.
TEST(Format, Version1Resumes) {
  const Project project;
  const Words flags = six_steps() + Words{"--precision", "fp32"};
  fs::create_directories(project.checkpoint(4));
  fs::copy(fixture("checkpoint-format-1"), project.checkpoint(4));
  ASSERT_THAT(project.train(flags), Ends(0, "resuming after step 4"));
  ASSERT_THAT(project.train(flags + paper_method(), "unbroken"), Ends(0));
  for (const char* kind : {"master.", "mean.", "variance."})
    EXPECT_LE(relative_error(project.state(6, "run", kind), project.state(6, "unbroken", kind)), 1e-4) << kind;
}

TEST(Format, ANewerOneIsRefusedAndNotTakenForDamage) {
  const Project project;
  prepare_cut_run(project);
  const std::string state = R"({"format": 2})";
  write_safetensors(project.checkpoint(4) / kOnlyPart, {}, {{"state", state}, {"state_checksum", digest(state)}});
  EXPECT_THAT(project.train(six_steps()), Ends(2, "has format 2", "newer Draftsmith"));
}

}  // namespace
}  // namespace draftsmith::testing
