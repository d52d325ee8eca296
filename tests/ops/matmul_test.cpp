#include "ops/matmul.h"

#include <format>
#include <sstream>

#include "backend/open_device.h"
#include "ops/compare.h"
#include "ops/rows.h"
#include "support/files.h"

namespace draftsmith::testing {
namespace {

using Form = ops::Matmul::Form;

constexpr MatmulCase kCases[] = {{Form::kForward, 77, 144, 208},
                                 {Form::kForward, 1, 48, 32, true},
                                 {Form::kForward, 301, 80, 1040, false, true},
                                 {Form::kInputGradient, 45, 112, 528},
                                 {Form::kInputGradient, 130, 64, 96, false, true},
                                 {Form::kWeightGradient, 96, 176, 333},
                                 // Training sums a weight's gradient over thousands of rows.
                                 {Form::kWeightGradient, 64, 48, 8200},
                                 {Form::kWeightGradient, 272, 32, 7, false, true}};

DS_ON_EACH_BACK_END(Matmul);

TEST_P(Matmul, ComputesEachForm) {
  for (const MatmulCase& c : kCases) {
    SCOPED_TRACE(std::format("{} by {} by {}", c.rows, c.cols, c.depth));
    compare_with_reference(device(), matmul(c));
  }
}

TEST_P(Matmul, AppliesAGlu) {
  // On Hopper, the last two give each cluster several tiles, and the last has two bands of rows.
  for (GluMatmulCase shape : {GluMatmulCase{1, 16, 16},
                              {301, 208, 336, false, ops::Glu::kGeGlu},
                              {257, 176, 128},
                              {512, 192, 1104},
                              {70, 11808, 144},
                              {2600, 1072, 80}}) {
    SCOPED_TRACE(std::format("{} by {} by {}", shape.rows, shape.cols, shape.depth));
    compare_with_reference(device(), glu_matmul(shape));
    shape.fp8 = true;
    if (device().computes_fp8()) compare_with_reference(device(), glu_matmul(shape), DType::kBF16);
  }
}

TEST_P(Matmul, TakesAnOddVocabulary) {
  compare_with_reference(device(), matmul({Form::kForward, 19, 1001, 64}));
  compare_with_reference(device(), matmul({Form::kInputGradient, 19, 64, 1001}));
}

TEST_P(Matmul, InFp8StaysNearTheExactMatmulAndMatchesTheEmulation) {
  if (!device().computes_fp8()) GTEST_SKIP() << "no FP8";
  const auto cpu = open_cpu();
  for (const MatmulCase& c : kCases) {
    SCOPED_TRACE(std::format("{} by {} by {}", c.rows, c.cols, c.depth));
    Workbench in_fp8(device(), DType::kBF16);
    Workbench exact(*cpu, DType::kF32);
    matmul_in_fp8(c)(in_fp8);
    matmul(c)(exact);
    EXPECT_LE(relative_error(in_fp8.results()[0].values, exact.results()[0].values), kFp8Rounding);
    compare_with_reference(device(), matmul_in_fp8(c), DType::kBF16);
  }
}

// cuBLASLt's split-K fault dropped the end of the sum at about 1% of these depths. The tuner sees 8,000 first, as its
// choice then serves all of them.
TEST_P(Matmul, SumsTheWholeDepthWhereSplitKDidNot) {
  if (GetParam() != "cuda") GTEST_SKIP() << "the fault is cuBLASLt's";
  constexpr int64_t kOutputRows = 576;
  std::ostringstream unread;
  Log log(unread);
  for (const bool tune : {true, false}) {
    const auto gpu = open_device("cuda", log, {.tune = tune});
    gpu->reserve_arena(int64_t{256} << 20U);
    for (const Form form : {Form::kWeightGradient, Form::kForward, Form::kInputGradient}) {
      for (const int64_t cols : {384, 576, 1728}) {
        const Arena::Scope scope(gpu->arena());
        const auto ones = [&](int64_t width, bool depth_is_rows) {
          const Tensor all =
              gpu->arena().alloc(DType::kBF16, depth_is_rows ? 8192 : width, depth_is_rows ? width : 8192);
          gpu->run(ops::Fill{.out = all, .mean = 1});
          return [=](int64_t depth) { return depth_is_rows ? all.row_range(0, depth) : all.col_range(0, depth); };
        };
        const auto a = ones(kOutputRows, form == Form::kWeightGradient);
        const auto b = ones(cols, form != Form::kForward);
        const Tensor out = gpu->arena().alloc(DType::kF32, kOutputRows, cols);
        const auto is_right_at = [&](int64_t depth) {
          gpu->run(ops::Matmul{.form = form, .a = a(depth), .b = b(depth), .out = out});
          return std::ranges::count(gpu->download<float>(out.row_range(kOutputRows - 1, 1)), depth) == cols;
        };
        std::vector<int64_t> wrong;
        is_right_at(8000);
        for (int64_t depth = 7000; depth <= 8192; depth += form == Form::kWeightGradient ? 1 : 8) {
          if (!is_right_at(depth)) wrong.push_back(depth);
        }
        EXPECT_THAT(wrong, ::testing::IsEmpty())
            << wrong.size() << " depths; form " << static_cast<int>(form) << ", " << cols << " columns, tune " << tune;
      }
    }
  }
}

TEST_P(Matmul, TuningLeavesTheResultAloneAndIsKeptForSimilarSizes) {
  if (!device().is_gpu()) GTEST_SKIP() << "only a GPU is tuned";
  const TempFolder cache;
  std::ostringstream unread;
  Log log(unread);
  for (const int64_t rows : {1531, 1400}) {
    const auto tuned = open_device(
        "cuda", log, {.portable = GetParam() == "cuda_portable", .tune = true, .tuning_cache = cache.path()});
    compare_with_reference(*tuned, matmul({Form::kForward, rows, 2048, 2048, false, true}));
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(cache.path()), {}), 2) << "one choice and its lock";
  }
}

}  // namespace
}  // namespace draftsmith::testing
