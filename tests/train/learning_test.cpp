// These tests compare with what PyTorch and the dflash package computed for tests/oracle/learning_fixtures.py.
#include <format>

#include <numeric>
#include "core/random.h"
#include "decode/passes.h"
#include "io/files.h"
#include "model/drafter/files.h"
#include "model/drafter/served.h"
#include "model/target/target.h"
#include "ops/optimizer.h"
#include "support/back_ends.h"
#include "support/cases.h"
#include "support/project.h"
#include "train/muon.h"
#include "train/newton_schulz.h"
#include "train/trainer.h"

namespace draftsmith::testing {
namespace {

std::vector<Precision> every_precision(const Device& device) {
  std::vector precisions{Precision::named("bf16", device)};
  if (!device.is_gpu()) precisions.push_back(Precision::named("fp32", device));
  return precisions;
}

DS_ON_EACH_BACK_END(Learning);

// In BF16 a near tie can change a label or a candidate, which moves all gradients at once. The tolerance in BF16 is
// therefore twice the largest error of any tensor in PyTorch.
TEST_P(Learning, EveryObjectiveOnDflash2MatchesAutograd) {
  const TensorFiles files = TensorFiles::open_file(fixture("learning/case.safetensors"));
  const Batch batch = read_batch(files);
  const std::map<std::string, Objective> objectives{{"ce", {}},
                                                    {"kl", {.mix = {0, 1, 0}}},
                                                    {"tv", {.mix = {0, 0, 1}}},
                                                    {"teacher", {.teacher_labels = true}},
                                                    {"dpace", {.dpace = true}},
                                                    {"all", {true, {0.25F, 0.5F, 2}, true}}};
  for (const auto& [name, objective] : objectives) {
    for (const Precision& precision : every_precision(device())) {
      const double limit = precision.name == "fp32" ? 1e-4 : 2 * read_values<float>(files, name + ".bf16_error")[0];
      const auto errors = drafter_gradients(device(), precision, fixture("models/qwen3_5"), fixture("learning"),
                                            {&batch, 1}, 0, objective)
                              .errors_against(files, name);
      EXPECT_THAT(errors, ::testing::Each(::testing::Pair(::testing::_, ::testing::Le(limit))))
          << name << ", " << precision.name;
      EXPECT_EQ(errors.size(), name == "ce" ? 1 + 6 + 2 * 15 : 3);
    }
  }
}

TEST_P(Learning, MuonMatchesPyTorch) {
  const TensorFiles files = TensorFiles::open_file(fixture("learning/muon.safetensors"));
  for (const std::string name : {"wide", "tall"}) {
    for (const Precision& precision : every_precision(device())) {
      const std::vector<float> start = read_values<float>(files, name + ".start");
      const std::vector<int64_t>& shape = files.find(name + ".start")->shape;
      device().reserve_arena(int64_t{256} << 20U);
      const Arena::Scope scope(device().arena());
      const Tensor gradients = device().upload_async(read_values<float>(files, name + ".gradients"), DType::kF32, 3);
      MuonStep step{0.1F,
                    0.3F,
                    0.5F,
                    {},
                    device().upload_async(std::vector<float>(start.size()), DType::kF32),
                    device().upload_async(start, DType::kF32),
                    device().arena().alloc(precision.activations, shape[0], shape[1])};
      for (int64_t row = 0; row < gradients.rows; ++row) {
        step.gradient = gradients.row_range(row, 1);
        step.run(device());
      }
      std::vector<float> change = device().download<float>(step.master);
      for (size_t i = 0; i < start.size(); ++i) change[i] -= 0.97F * 0.97F * 0.97F * start[i];
      EXPECT_LE(relative_error(change, read_values<float>(files, name + ".change")),
                precision.name == "fp32" ? 1e-4 : 2 * read_values<float>(files, name + ".bf16_error")[0])
          << name << ", " << precision.name;
    }
  }
}

// A gradient's singular values fall off quickly, which is the hard case for the Gram form. Here they fall as 1/k^power.
TEST_P(Learning, NewtonSchulzThroughTheGramMatrixIsMoreExactThanInBf16) {
  const std::unique_ptr<Device> cpu = open_cpu();
  for (const auto& [rows, cols, power] : {std::tuple(200, 520, 0), {200, 520, 1}, {520, 200, 2}}) {
    std::vector<float> values(static_cast<size_t>(rows) * cols);
    for (int k = 1; k <= 200; ++k) {
      std::vector<float> line(cols);
      for (int col = 0; col < cols; ++col) line[col] = bell_draw(random_key(1, k, col));
      for (int row = 0; row < rows; ++row) {
        const float weight = bell_draw(random_key(2, k, row)) / static_cast<float>(std::pow(k, power));
        for (int col = 0; col < cols; ++col) values[row * cols + col] += weight * line[col];
      }
    }
    const auto result_of = [&](auto iteration, Device& on, DType dtype) {
      on.reserve_arena(int64_t{256} << 20U);
      const Arena::Scope scope(on.arena());
      const Tensor x = on.arena().alloc(dtype, rows, cols);
      const float squared_norm = std::inner_product(values.begin(), values.end(), values.begin(), 0.0F);
      on.run(ops::ToUnitNorm{on.upload_async(values, DType::kF32),
                             on.upload_async(std::vector{squared_norm}, DType::kF32), x.reshaped(1, x.size())});
      return on.download_floats(iteration(on, x, on.arena().alloc_like(x)));
    };
    const std::vector<float> exact = result_of(orthogonalise, *cpu, DType::kF32);
    EXPECT_LE(relative_error(result_of(orthogonalise_through_gram, *cpu, DType::kF32), exact), 1e-4) << power;
    EXPECT_LE(relative_error(result_of(orthogonalise_through_gram, device(), DType::kF16), exact),
              relative_error(result_of(orthogonalise, device(), DType::kBF16), exact))
        << power;
  }
}

TEST(Dflash2, DraftsAsThePackageDoes) {
  const std::unique_ptr<Device> cpu = open_cpu();
  const TensorFiles files = TensorFiles::open_file(fixture("learning/case.safetensors"));
  const Batch batch = read_batch(files);
  const std::vector<int32_t> expected = read_values<int32_t>(files, "drafts");
  Log log(std::cerr);
  const TargetConfig config = TargetConfig::read(fixture("models/qwen3_5"));
  Target target(*cpu, config, Precision::named("fp32", *cpu));
  target.load(TargetCheckpoint::open(fixture("models/qwen3_5"), config), log);
  ServedDrafter drafter(*cpu, read_drafter_config(fixture("learning"), config), DType::kF32);
  drafter.load(fixture("learning"), log);
  DecodingPasses passes(*cpu, target, &drafter, {}, {.length = 128});
  for (size_t block = 0; block < batch.anchors.size(); ++block) {
    const int32_t anchor = batch.anchors[block];
    if (batch.positions[anchor] == 0) continue;
    const auto text = std::span(batch.tokens).first(anchor + 1).last(batch.positions[anchor] + 1);
    EXPECT_THAT(drafts_after(passes, text, 15), ::testing::ElementsAreArray(&expected[block * 15], 15));
  }
}

const Words kEverything{"--arch",   "dflash2", "--optimizer",    "muon",  "--loss",   "ce=0.2,kl=0.3,tv",
                        "--labels", "teacher", "--slot-weights", "dpace", "--layers", "2"};

TEST(Dflash2, StartsFromADflashDrafterWithItsDrafts) {
  const Project project;
  const Words exact{"--precision", "fp32", "--held-out", "4"};
  ASSERT_THAT(project.train(exact + Words{"--steps", "12", "--layers", "2", "--lr", "0.01"}, "first"), Ends(0));
  const Words unchanged = exact + Words{"--init", project.folder / "first/drafter", "--steps", "1", "--lr", "0"};
  ASSERT_THAT(project.train(unchanged, "plain"), Ends(0));
  ASSERT_THAT(project.train(unchanged + Words{"--arch", "dflash2"}), Ends(0, "DFlash 2"));
  const Json plain = project.metrics("plain")[0];
  const Json second = project.metrics()[0];
  EXPECT_GT(plain["eval_acceptance_length"], 1.2);
  EXPECT_NEAR(second["eval_loss"], plain["eval_loss"], 1e-5);
  for (const char* key : {"eval_acceptance_length", "eval_acceptance_by_slot"})
    EXPECT_EQ(second.at(key), plain.at(key));
  EXPECT_THAT(project.train({"--init", project.folder / "run/drafter", "--arch", "dflash"}, "back"),
              Ends(2, "--arch", "has dflash2"));
}

TEST(Method, ResumesBitForBitAndKeepsItsChoices) {
  const Project project;
  const Words flags{"--steps", "6", "--checkpoint-every", "3"};
  ASSERT_THAT(project.train(flags + kEverything, "unbroken"), Ends(0, "6 of 6 layers", "Muon's moments"));
  ASSERT_THAT(project.train(flags + kEverything), Ends(0));
  project.cut_after(3);
  EXPECT_THAT(project.train(flags + Words{"--arch", "dflash2", "--layers", "2", "--optimizer", "adamw"}),
              Ends(2, "--optimizer was muon, and is adamw"));
  ASSERT_THAT(project.train(flags + Words{"--arch", "dflash2", "--layers", "2"}), Ends(0, "resuming after step 3"));
  EXPECT_TRUE(project.state(6, "run") == project.state(6, "unbroken"));
  EXPECT_TRUE(project.state(6, "run", "variance.fc").empty());
  EXPECT_FALSE(project.state(6, "run", "variance.candidate_selector.successor").empty());
}

TEST_P(Learning, DoesNotDependOnThePassesOrOnStoringTheFeatures) {
  const Project project;
  const Words machine{"--device",    device().is_gpu() ? "cuda" : "cpu",
                      "--precision", "bf16",
                      "--kernels",   GetParam() == "cuda_portable" ? "portable" : "auto"};
  // These flags give enough block positions for several chunks of the loss on a GPU.
  const Words flags = kEverything + machine + Words{"--anchor-rate", "1", "--batch-tokens", "2000", "--steps", "2"};
  const Words extract = Words{"extract",  "--target", project.target(),   "--data", project.folder / "chat.jsonl",
                              "--layers", "2",        "--no-target-check"} +
                        machine;
  ASSERT_THAT(project.call(extract + Words{"--out", project.folder / "taps"}), Ends(0));
  project.expect_refusal(flags + Words{"--features", project.folder / "taps"}, "--final-states");
  ASSERT_THAT(project.call(extract + Words{"--out", project.folder / "features", "--final-states"}), Ends(0));
  ASSERT_THAT(project.train(flags), Ends(0));
  ASSERT_THAT(project.train(flags + Words{"--micro-batch-anchors", "50", "--micro-batch-tokens", "500", "--features",
                                          project.folder / "features"},
                            "other"),
              Ends(0));
  for (const char* key : {"loss", "gradient_norm"}) {
    const double expected = project.metrics()[0][key];
    EXPECT_NEAR(project.metrics("other")[0][key], expected, expected / 256) << key;
  }
}

// An untrained drafter is about equally bad at every block position, so all weighted means of its losses are close.
TEST_P(Learning, ReportsDpacesLossAsAWeightedMean) {
  const Project project;
  const Words flags{"--device", device().is_gpu() ? "cuda" : "cpu", "--steps", "1", "--slot-weights"};
  ASSERT_THAT(project.train(flags + Words{"decay"}, "decay"), Ends(0));
  ASSERT_THAT(project.train(flags + Words{"dpace", "--micro-batch-anchors", "5"}), Ends(0));
  const double expected = project.metrics("decay")[0]["loss"];
  EXPECT_NEAR(project.metrics()[0]["loss"], expected, expected / 20);
}

TEST(Method, IsMuonAndDpaceByDefaultAndGentlerOnATrainedDrafter) {
  const Project project;
  ASSERT_THAT(project.train({}, "first"),
              Ends(0, "optimizer muon, loss ce, labels data, position weights dpace", "learning rate 0.005\n"));
  EXPECT_THAT(read_text_file(project.folder / "first/drafter/config.json"), Says("DFlashDraftModel"));
  EXPECT_THAT(project.train({"--init", project.folder / "first/drafter"}), Ends(0, "learning rate 0.001\n"));
  EXPECT_THAT(project.train({"--optimizer", "adamw"}, "adamw"), Ends(0, "learning rate 0.001\n"));
}

TEST(Method, RefusesABadLossAndHasThePapersRecipe) {
  const Project project;
  for (const char* loss : {"mse", "ce=", "ce=-1", "ce=nan", "kl,kl", "tv=1x", ","})
    project.expect_refusal({"--loss", loss}, "is not a mix");
  ASSERT_THAT(project.train({"--recipe", "paper", "--noise", "0.5"}), Ends(0, "optimizer adamw, loss ce, labels data"));
  EXPECT_THAT(read_text_file(project.folder / "run/config.toml"),
              Says("lr = 0.0006\n", "anchor-rate = 0.1666", "noise = 0.5\n"));
}

}  // namespace
}  // namespace draftsmith::testing
