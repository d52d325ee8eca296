#include "ops/quantise.h"

namespace draftsmith::ops {

Tensor quantised(Device& device, const Tensor& x, bool transposed) {
  if (x.dtype == DType::kFP8 && !transposed) return x;
  const Tensor out = transposed ? device.arena().alloc(DType::kFP8, x.cols, round_up(x.rows, kFp8Multiple))
                                : device.arena().alloc(DType::kFP8, x.rows, x.cols);
  device.run(Quantise{.x = x, .transposed = transposed, .out = out});
  return out;
}

void run_unscaled_matmul(Device& device, Tensor a, Tensor b, const Tensor& out) {
  DS_CHECK(device.scales_fp8_apart());
  a.scales = b.scales = nullptr;
  device.run(Matmul{.a = a, .b = b, .out = out});
}

void run_matmul_in_fp8(Device& device, Matmul op) {
  const Arena::Scope scope(device.arena());
  op.a = quantised(device, op.a, op.a_is_transposed());
  op.b = quantised(device, op.b, !op.b_is_transposed());
  // A gradient sums many small terms, which fast accumulation would drop.
  if (op.form != Matmul::Form::kForward) op.fast_accumulation = false;
  op.form = Matmul::Form::kForward;
  device.run(op);
}

}  // namespace draftsmith::ops
