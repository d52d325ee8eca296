#include "backend/dry_run_gpu.h"

#include <format>

#include "core/log.h"
#include "ops/attention.h"
#include "ops/block_conv.h"
#include "ops/delta_net.h"
#include "ops/experts.h"
#include "ops/matmul.h"

namespace draftsmith {
namespace {

// Each operation allocates at least as much scratch memory as the portable or the Hopper kernels do. A test on the GPU
// checks that.
class DryRunGpu final : public Device {
 public:
  explicit DryRunGpu(int64_t bytes) : bytes_(bytes) {
    register_default([this] { alloc(kLittle); });
    register_op<ops::BlockConvBackward>([this](const ops::BlockConvBackward& op) { alloc(512 * op.d_base.bytes()); });
    // A matmul needs cuBLASLt's workspace, and a second output for tuning or for scaling.
    register_op<ops::Matmul>(
        [this](const ops::Matmul& op) { alloc((int64_t{64} << 20U) + (op.addend ? op.out.bytes() + 256 : 0)); });
    register_op<ops::SymmetricMatmul>([this](const ops::SymmetricMatmul&) { alloc(int64_t{64} << 20U); });
    // The backward pass needs the accumulators of dQ, and three numbers for each query row and head.
    register_op<ops::AttentionBackward>([this](const ops::AttentionBackward& op) {
      alloc(kLittle + 4 * (op.d_q.rows + 130) * (op.d_q.cols + 3 * op.forward.heads()));
    });
    // Each assignment needs its activations in BF16 and in FP8, its output, a scale and two indices.
    register_op<ops::RoutedExperts>([this](const ops::RoutedExperts& op) {
      alloc(kLittle + op.assignments() * (3 * op.intermediate() + 2 * op.x.cols + 12));
    });
    // The delta rule needs a ChunkRecord for each value head and chunk of 64 tokens.
    register_op<ops::GatedDeltaRule>([this](const ops::GatedDeltaRule& op) {
      alloc(kLittle + (op.q.rows / 64 + op.documents()) * op.value_heads() * 11024);
    });
  }

  std::string description() const override {
    return std::format("a GPU of {} with FP8", format_bytes(static_cast<double>(bytes_)));
  }
  bool is_gpu() const override { return true; }
  DType preferred_dtype() const override { return DType::kBF16; }
  bool computes_fp8() const override { return true; }
  bool scales_fp8_apart() const override { return true; }
  int64_t bytes_in_use() const override { return kContext; }
  int64_t bytes_free() const override { return bytes_ - kContext; }
  Memory allocate_pinned(int64_t) override { fail_check("only a dry run"); }
  std::unique_ptr<Event> record() override { fail_check("only a dry run"); }

 private:
  static constexpr int64_t kLittle = int64_t{32} << 20U;
  static constexpr int64_t kContext = 550'000'000;

  Memory allocate_block(int64_t) override { fail_check("only a dry run"); }
  void copy(void*, const void*, int64_t) override { fail_check("only a dry run"); }

  void alloc(int64_t bytes) { arena().alloc(DType::kF32, 1, bytes / 4); }

  int64_t bytes_;
};

}  // namespace

std::unique_ptr<Device> make_dry_run_gpu(int64_t bytes) { return std::make_unique<DryRunGpu>(bytes); }

}  // namespace draftsmith
