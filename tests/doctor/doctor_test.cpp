#include <set>
#include <sstream>

#include "backend/cpu/cpu_device.h"
#include "doctor/findings.h"
#include "doctor/self_check.h"
#include "ops/norm.h"
#include "ops/rows.h"
#include "ops/swiglu.h"
#include "support/back_ends.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

namespace fs = std::filesystem;
using doctor::Finding;
using ::testing::ElementsAre;

Json finding_on(const Outcome& outcome, std::string_view subject) {
  for (const Json report = Json::parse(outcome.out); const Json& finding : report["findings"]) {
    if (finding["subject"].get<std::string>() == subject) return finding;
  }
  throw std::runtime_error(std::format("nothing on {} in {}", subject, outcome.out));
}

std::string summary_of(const Outcome& outcome, std::string_view subject) {
  const Json finding = finding_on(outcome, subject);
  return std::format("{}: {}; {}", finding["verdict"].get<std::string>(), finding["text"].get<std::string>(),
                     finding["remedy"].dump());
}

Outcome doctor_with_mock(const Words& variables) {
  const std::string mock = "LD_LIBRARY_PATH=" + (program().parent_path() / "mock").string();
  return Process(Words{"env", mock} + variables + Words{program(), "doctor", "--json", "--device", "cpu"}).wait();
}

DS_ON_EACH_BACK_END(Doctor);

TEST_P(Doctor, TheSelfCheckCatchesAPlantedMismatchAndRemembersOnlyAPass) {
  const TempFolder cache;
  std::ostringstream messages;
  Log log(messages);
  const doctor::KernelUse use{.training = false, .fp8 = device().is_gpu()};
  doctor::self_check(device(), use, cache.path(), log);
  EXPECT_THAT(messages.str(), Says("the kernels match"));

  // The planted norm only copies its input.
  device().register_op<ops::GatedHeadNorm>([&](const ops::GatedHeadNorm& op) {
    if (op.out.dtype == op.x.dtype) device().run(ops::GatherRows{.table = op.x, .out = op.out});
  });
  EXPECT_NO_THROW(doctor::self_check(device(), use, cache.path(), log));
  const TempFolder other_cache;
  EXPECT_THAT([&] { doctor::self_check(device(), use, other_cache.path(), log); },
              Refuses("norms and SwiGLU: ", "is off by", "--self-check off"));
  EXPECT_TRUE(fs::is_empty(other_cache.path()));
}

TEST_P(Doctor, FindsEveryKernelFamilySound) {
  std::set<std::string, std::less<>> checked;
  device().observe([&](std::string_view name, double) { checked.emplace(name); });
  const doctor::Findings findings = doctor::examine_kernels(device());
  EXPECT_THAT(checked, ::testing::IsSupersetOf(device().operation_names()))
      << "the self-check must run every operation";
  for (const Finding& finding : findings)
    EXPECT_EQ(finding.verdict, Finding::Verdict::kGood) << finding.subject << ": " << finding.text;
}

TEST(DoctorsKernels, NameTheFamiliesThatAreBroken) {
  cpu::CpuDevice broken;
  broken.register_op<ops::SwiGluBackward>([](const ops::SwiGluBackward&) {});
  broken.register_op<ops::AddNoise>([](const ops::AddNoise&) { throw std::runtime_error("an illegal address"); });
  Words faults;
  for (const Finding& finding : doctor::examine_kernels(broken)) {
    if (finding.verdict == Finding::Verdict::kFault)
      faults.push_back(finding.subject + ": " + finding.text + "; " + finding.remedy);
  }
  EXPECT_THAT(faults, ElementsAre(Says("norms and SwiGLU: d_gate_up is off by", "try"),
                                  Says("rows and noise: an illegal address, in the operation add_noise"),
                                  Says("FP8 rounding: d_gate_up is off by")));
}

TEST(DoctorsGpus, AnOldDriverAndAnOldCardAreFaults) {
  const Outcome outcome = doctor_with_mock({"MOCK_CUDA=12040", "MOCK_CAPABILITY=75"});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(summary_of(outcome, "driver"),
              Says("fault: 550.54.15, for CUDA 12.4", "mock/libcuda.so.550", "install NVIDIA driver 580"));
  EXPECT_THAT(summary_of(outcome, "GPU 1"), Says("fault: Mock GPU, 96.0 GB, sm_75", "Ampere"));
}

TEST(DoctorsGpus, ADriverThatShowsNoneIsAFault) {
  const Outcome outcome = doctor_with_mock({"MOCK_CUDA=13000", "CUDA_VISIBLE_DEVICES=9"});
  EXPECT_THAT(summary_of(outcome, "driver"), Says("ok: "));
  EXPECT_THAT(summary_of(outcome, "GPU"), Says("fault: ", "no CUDA-capable device", "CUDA_VISIBLE_DEVICES is '9'"));
}

TEST(DoctorsGpus, AreHeldAgainstTheArchitecturesBuiltIn) {
  const auto remedy = [](int capability) {
    return doctor::examine_gpus({.file = "libcuda", .cuda = 13000, .gpus = {{"A card", capability}}}, {80, 90})
        .back()
        .remedy;
  };
  EXPECT_EQ(remedy(86), "");
  EXPECT_EQ(remedy(90), "");
  EXPECT_THAT(remedy(120), Says("CUDA_ARCHS=120"));
  EXPECT_THAT(remedy(103), Says("CUDA_ARCHS=100"));
  EXPECT_THAT(
      doctor::examine_gpus({.file = "libcuda", .cuda = 13000, .gpus = {{"B300", 103}}}, {90, 100, 120}).back().text,
      Says("runs the sm_100 kernels"));
}

TEST(DoctorsHost, TakesNoLibraryFromTheCurrentFolder) {
  const TempFolder folder;
  folder.write("libm.so.6", "not a library");
  const Outcome outcome = Process({"env", "-C", folder.path(), program(), "--version"}).wait();
  EXPECT_EQ(outcome.status, 0) << outcome.log;
}

TEST(DoctorsHost, NamesFoldersThatCannotBeUsed) {
  const Project project;
  project.folder.write("cache", "");
  const Outcome outcome =
      project.call({"doctor", "--json", "--device", "cpu", "--out", project.folder / "chat.jsonl/run"});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(summary_of(outcome, "disk"), Says("fault: ", "chat.jsonl is not a folder", "--out"));
  EXPECT_THAT(summary_of(outcome, "tuning cache"), Says("note: ", "DRAFTSMITH_CACHE"));
  EXPECT_THAT(summary_of(outcome, "MPI"), Says("ok: Open MPI v", "libmpi.so"));
}

// The program runs with no modules and a bare environment, so no compiler or Python is on its path.
TEST(TheProgramAlone, StartsDiagnosesAndTrains) {
  const Project project;
  const fs::path alone = project.folder / "bin/draftsmith";
  fs::create_directories(alone.parent_path());
  fs::copy(program(), alone);
  const Words bare{"env", "-i", "HOME=" + project.folder.path().string(), "PATH=/nowhere", alone};
  const Outcome report = Process(bare + Words{"doctor", "--json", "--device", "cpu"}).wait();
  for (const char* library : {"cuBLASLt", "NCCL", "MPI"})
    EXPECT_THAT(summary_of(report, library), Says("this build has no", "`make build"));
  EXPECT_THAT(summary_of(report, "gated delta rule"), Says("ok: "));
  EXPECT_THAT(Process(bare + project.train_arguments({"--device", "auto"})).wait(),
              Ends(0, "since no GPU can be used"));
  EXPECT_THAT(Process(bare + Words{"doctor", "--device", "cuda"}).wait().out,
              Says("fault device", "remedy: build with"));
}

TEST(DoctorsLibraries, WarnOfACublasThatIsBadForTheCard) {
  const auto is_bad = [](int64_t version, int capability) {
    return doctor::known_cublas_fault(version, {{"a card", capability}}).has_value();
  };
  for (const int capability : {100, 103, 120, 121}) {
    EXPECT_TRUE(is_bad(130000, capability));
    EXPECT_FALSE(is_bad(130300, capability));
  }
  EXPECT_FALSE(is_bad(130000, 90));
}

}  // namespace
}  // namespace draftsmith::testing
