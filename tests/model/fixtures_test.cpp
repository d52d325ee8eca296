// These tests compare with what transformers and the dflash package computed for tests/oracle/model_fixtures.py.
#include <algorithm>
#include <cmath>
#include <format>
#include <iostream>

#include "model/target/target.h"
#include "support/back_ends.h"
#include "support/cases.h"
#include "support/files.h"

namespace draftsmith::testing {
namespace {

constexpr double kFp32Limit = 1e-4;

std::vector<Precision> precisions_of(const Device& device) {
  std::vector precisions{Precision::named("bf16", device)};
  if (!device.is_gpu()) precisions.push_back(Precision::named("fp32", device));
  return precisions;
}

std::vector<float> columns(std::span<const float> matrix, int64_t rows, int64_t part, int64_t parts) {
  const int64_t width = std::ssize(matrix) / rows / parts;
  std::vector<float> values;
  for (int64_t row = 0; row < rows; ++row) {
    std::ranges::copy(matrix.subspan((row * parts + part) * width, width), std::back_inserter(values));
  }
  return values;
}

// In a mixture of experts, any rounding sends a few tokens to other experts, so BF16 is judged by the median token.
double median_row_error(std::span<const float> actual, std::span<const float> expected, int64_t rows) {
  const size_t cols = expected.size() / rows;
  std::vector<double> errors;
  for (size_t first = 0; first < expected.size(); first += cols)
    errors.push_back(relative_error(actual.subspan(first, cols), expected.subspan(first, cols)));
  if (std::ranges::any_of(errors, [](double error) { return std::isnan(error); })) return NAN;
  std::ranges::sort(errors);
  return errors[errors.size() / 2];
}

DS_ON_EACH_BACK_END(Fixtures);

TEST_P(Fixtures, TappedStatesMatchTransformers) {
  for (const char* name :
       {"llama", "llama3_rope", "qwen2", "qwen2_yarn", "qwen3", "qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_moe",
        "qwen3_moe_fused", "granitemoe", "mistral", "ministral", "ministral3", "gemma4", "gemma4_moe", "gpt_oss"}) {
    const std::filesystem::path target = fixture("models") / name;
    const TensorFiles files = TensorFiles::open_file(target / "case.safetensors");
    const Batch batch = read_batch(files);
    const auto taps = read_values<int32_t>(files, "taps");
    const auto expected = read_values<float>(files, "features");
    const auto pytorch_errors = read_values<float>(files, "bf16_error");
    for (const Precision& precision : precisions_of(device())) {
      const std::vector<float> actual = tapped_states(device(), precision, target, {taps.begin(), taps.end()}, batch);
      for (int64_t tap = 0; tap < std::ssize(taps); ++tap) {
        const std::vector<float> ours = columns(actual, batch.rows(), tap, std::ssize(taps));
        const std::vector<float> exact = columns(expected, batch.rows(), tap, std::ssize(taps));
        const bool by_median = precision.name != "fp32" && TargetConfig::read(target).experts() != nullptr;
        EXPECT_LE(by_median ? median_row_error(ours, exact, batch.rows()) : relative_error(ours, exact),
                  precision.name == "fp32" ? kFp32Limit : 2 * pytorch_errors[tap])
            << std::format("{}, {}, layer {}", name, precision.name, taps[tap]);
      }
    }
  }
}

TEST_P(Fixtures, ExpertsInFp8StayNearTransformers) {
  if (!device().computes_fp8()) GTEST_SKIP() << "no FP8";
  for (const char* name : {"qwen3_5_moe", "granitemoe", "gemma4_moe", "gpt_oss"}) {
    const std::filesystem::path target = fixture("models") / name;
    const TensorFiles files = TensorFiles::open_file(target / "case.safetensors");
    const Batch batch = read_batch(files);
    const auto taps = read_values<int32_t>(files, "taps");
    const auto actual =
        tapped_states(device(), Precision::named("fp8-target", device()), target, {taps.begin(), taps.end()}, batch);
    // FP8 has four bits fewer than BF16.
    EXPECT_LE(median_row_error(actual, read_values<float>(files, "features"), batch.rows()),
              16 * read_values<float>(files, "bf16_error").back())
        << name;
  }
}

// Neither the tapped states nor greedy text would show a wrong logit scale or soft cap.
TEST(Logits, MatchTransformers) {
  const auto cpu = open_cpu();
  Log log(std::cerr);
  for (const char* name : {"granitemoe", "qwen3_5_moe", "gemma4", "gpt_oss"}) {
    const std::filesystem::path folder = fixture("models") / name;
    const TensorFiles files = TensorFiles::open_file(folder / "case.safetensors");
    const Batch batch = read_batch(files);
    const TargetConfig config = TargetConfig::read(folder);
    Target target(*cpu, config, Precision::named("fp32", *cpu));
    target.load(TargetCheckpoint::open(folder, config), log);
    cpu->reserve_arena(int64_t{64} << 20U);
    const Arena::Scope scope(cpu->arena());
    const Tensor states = cpu->arena().alloc(DType::kF32, batch.rows(), config.hidden);
    target.forward(batch.tokens, ForwardPass::packed(*cpu, batch), {{.final_states = true}, states});
    const Tensor logits = target.embedding_and_head().target_logits(*cpu, states);
    const auto expected = read_values<float>(files, "logits");
    EXPECT_LE(relative_error(cpu->download_floats(logits.row_range(3, 1)), std::span(expected).last(logits.cols)),
              kFp32Limit)
        << name;
  }
}

TEST_P(Fixtures, LossAndGradientsMatchAutograd) {
  for (const char* name : {"full", "sliding", "causal", "mixed"}) {
    const std::filesystem::path drafter = fixture("models/drafters") / name;
    const TensorFiles files = TensorFiles::open_file(drafter / "case.safetensors");
    const Batch batch = read_batch(files);
    for (const Precision& precision : precisions_of(device())) {
      const auto check = [&](std::span<const float> actual, const std::string& prefix, const std::string& tensor) {
        const double limit =
            precision.name == "fp32" ? kFp32Limit : 2 * read_values<float>(files, "bf16_error." + tensor)[0];
        EXPECT_LE(relative_error(actual, read_values<float>(files, prefix + tensor)), limit)
            << std::format("{}, {}, {}", name, precision.name, tensor);
      };
      const Gradients result = drafter_gradients(device(), precision, fixture("models/qwen3_5"), drafter, {&batch, 1});
      check({&result.loss, 1}, "", "loss");
      EXPECT_EQ(result.by_name.size(), 3 + 2 * 11U);
      for (const auto& [tensor, gradient] : result.by_name) check(gradient, "grad.", tensor);
    }
  }
}

}  // namespace
}  // namespace draftsmith::testing
