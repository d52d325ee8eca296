#include "backend/imagined_gpu.h"

#include <format>

#include "core/log.h"
#include "ops/attention.h"
#include "ops/block_conv.h"
#include "ops/delta_net.h"
#include "ops/distillation.h"
#include "ops/loss.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/optimizer.h"
#include "ops/quantise.h"
#include "ops/rope.h"
#include "ops/rows.h"
#include "ops/selector.h"
#include "ops/swiglu.h"

namespace draftsmith {
namespace {

// Each operation takes at least the scratch memory that either set of CUDA kernels does. A test on the GPU holds them
// to that.
class ImaginedGpu final : public Device {
 public:
  explicit ImaginedGpu(int64_t bytes) : bytes_(bytes) {
    offer_with_little_scratch<ops::AdamW, ops::AddDot, ops::AddNoise, ops::Attention, ops::CausalConv, ops::Convert,
                              ops::CrossEntropy, ops::CrossEntropyBackward, ops::Fill, ops::GatedHeadNorm,
                              ops::GatherRows, ops::HeadNormRope, ops::HeadNormRopeBackward, ops::Quantise,
                              ops::RmsNorm, ops::RmsNormBackward, ops::RopeTable, ops::SwiGlu, ops::SwiGluBackward>();
    offer_with_little_scratch<ops::AddFromRows, ops::AddToRows, ops::BlockConv, ops::Descend, ops::MixedLoss,
                              ops::Nesterov, ops::PaceWeights, ops::SelectorLoss, ops::ToUnitNorm, ops::TopK>();
    offer<ops::BlockConvBackward>([this](const ops::BlockConvBackward& op) { take(512 * op.d_base.bytes()); });
    // cuBLASLt's workspace, and a second output for tuning or for scaling.
    offer<ops::Matmul>(
        [this](const ops::Matmul& op) { take((int64_t{64} << 20U) + (op.addend ? op.out.bytes() + 256 : 0)); });
    // The sums of dQ, and three numbers for each query and head.
    offer<ops::AttentionBackward>([this](const ops::AttentionBackward& op) {
      take(kLittle + 4 * (op.d_q.rows + 130) * (op.d_q.cols + 3 * op.forward.heads()));
    });
    // A record for each head and chunk of 64 tokens.
    offer<ops::GatedDeltaRule>([this](const ops::GatedDeltaRule& op) {
      take(kLittle + (op.q.rows / 64 + op.documents()) * op.value_heads() * 11024);
    });
  }

  std::string description() const override {
    return std::format("a GPU of {}", format_bytes(static_cast<double>(bytes_)));
  }
  bool is_gpu() const override { return true; }
  DType preferred_dtype() const override { return DType::kBF16; }
  bool computes_fp8() const override { return true; }
  int64_t bytes_in_use() const override { return kContext; }
  int64_t bytes_free() const override { return bytes_ - kContext; }
  Memory allocate_pinned(int64_t) override { fail_check("only a rehearsal"); }
  std::unique_ptr<Event> record() override { fail_check("only a rehearsal"); }

 private:
  static constexpr int64_t kLittle = int64_t{32} << 20U;
  static constexpr int64_t kContext = 550'000'000;

  Memory allocate_block(int64_t) override { fail_check("only a rehearsal"); }
  void copy(void*, const void*, int64_t) override { fail_check("only a rehearsal"); }

  void take(int64_t bytes) { stack().take(DType::kF32, 1, bytes / 4); }
  template <typename... Ops>
  void offer_with_little_scratch() {
    (offer<Ops>([this](const Ops&) { take(kLittle); }), ...);
  }

  int64_t bytes_;
};

}  // namespace

std::unique_ptr<Device> imagine_gpu(int64_t bytes) { return std::make_unique<ImaginedGpu>(bytes); }

}  // namespace draftsmith
