#include "ops/matmul.h"

#include <format>
#include <sstream>

#include "backend/open_device.h"
#include "ops/quantise.h"
#include "ops/workbench.h"
#include "support/files.h"

namespace draftsmith::testing {
namespace {

using Form = ops::Matmul::Form;

struct Case {
  Form form;
  int64_t rows;
  int64_t cols;
  int64_t depth;
  bool bias = false;
  bool accumulates = false;
};

constexpr Case kCases[] = {{Form::kForward, 77, 144, 208},
                           {Form::kForward, 1, 48, 32, true},
                           {Form::kForward, 301, 80, 1040, false, true},
                           {Form::kInputGradient, 45, 112, 528},
                           {Form::kInputGradient, 130, 64, 96, false, true},
                           {Form::kWeightGradient, 96, 176, 333},
                           {Form::kWeightGradient, 272, 32, 7, false, true}};

ops::Matmul product(Workbench& w, const Case& c) {
  ops::Matmul op{.form = c.form};
  op.a = op.a_is_transposed() ? w.random(c.depth, c.rows) : w.random(c.rows, c.depth);
  op.b = op.b_is_transposed() ? w.random(c.cols, c.depth) : w.random(c.depth, c.cols);
  if (c.bias) op.bias = w.random(1, c.cols, 8);
  op.out = w.matrix(w.draw(c.rows * c.cols, 8), c.rows, c.form == Form::kWeightGradient ? DType::kF32 : op.a.dtype);
  if (c.accumulates) op.addend = op.out;
  return op;
}

DS_ON_EACH_BACK_END(Matmul);

TEST_P(Matmul, ComputesEachForm) {
  for (const Case& c : kCases) {
    SCOPED_TRACE(std::format("{} by {} by {}", c.rows, c.cols, c.depth));
    compare_with_reference(device(), [&](Workbench& w) {
      const ops::Matmul op = product(w, c);
      w.run(op);
      w.expect("out", op.out, c.form == Form::kWeightGradient ? kFloatSums : kOneRounding);
    });
  }
}

TEST_P(Matmul, TakesAnOddVocabulary) {
  compare_with_reference(device(), [&](Workbench& w) {
    const ops::Matmul logits = product(w, {Form::kForward, 19, 1001, 64});
    const ops::Matmul back = product(w, {Form::kInputGradient, 19, 64, 1001});
    w.run(logits);
    w.run(back);
    w.expect("logits", logits.out, kOneRounding);
    w.expect("back", back.out, kOneRounding);
  });
}

TEST_P(Matmul, InFp8StaysNearTheExactProductAndMatchesTheEmulation) {
  if (!device().computes_fp8()) GTEST_SKIP() << "no FP8";
  const auto cpu = open_cpu();
  for (const Case& c : kCases) {
    SCOPED_TRACE(std::format("{} by {} by {}", c.rows, c.cols, c.depth));
    const auto compute = [&](Device& on, bool fp8) {
      Workbench w(on, fp8 ? DType::kBF16 : DType::kF32);
      const ops::Matmul op = product(w, c);
      w.run(std::function<void()>([&] { fp8 ? ops::multiply_in_fp8(on, op) : on.run(op); }));
      return w.read(op.out);
    };
    const std::vector<float> actual = compute(device(), true);
    EXPECT_LE(relative_error(actual, compute(*cpu, false)), kFp8Rounding);
    // Both round their result, and the portable path rounds before it scales.
    EXPECT_LE(worst_row_error(actual, compute(*cpu, true), c.cols), 3 * kOneRounding);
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
    compare_with_reference(*tuned, [&](Workbench& w) {
      const ops::Matmul op = product(w, {Form::kForward, rows, 2048, 2048, false, true});
      w.run(op);
      w.expect("out", op.out, kOneRounding);
    });
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(cache.path()), {}), 2) << "one choice and its lock";
  }
}

}  // namespace
}  // namespace draftsmith::testing
