#include "ops/quantise.h"

#include "ops/rows.h"

namespace draftsmith::ops {

Tensor quantised(Device& device, const Tensor& x, bool transposed, float* scales) {
  if (x.dtype == DType::kFP8) return x;
  Tensor out = transposed ? device.arena().alloc(DType::kFP8, x.cols, round_up(x.rows, kFp8Multiple))
                          : device.arena().alloc(DType::kFP8, x.rows, x.cols);
  if (scales != nullptr) out.scales = scales;
  device.run(Quantise{.x = x, .transposed = transposed, .out = out});
  return out;
}

void run_matmul_in_fp8(Device& device, Matmul op) {
  const Arena::Scope scope(device.arena());
  op.a = quantised(device, op.a, op.a_is_transposed(), op.out.scales);
  op.b = quantised(device, op.b, !op.b_is_transposed(), op.out.col_scales);
  // A gradient sums many small terms, which fast accumulation would drop.
  if (op.form != Matmul::Form::kForward) op.fast_accumulation = false;
  op.form = Matmul::Form::kForward;
  device.run(op);
}

Tensor with_deferred_scales(Device& device, Tensor out) {
  // The kernels read the scales of eight columns at a time.
  if (!device.scales_fp8_apart() || out.cols % 8 != 0) return out;
  out.scales = device.arena().alloc(DType::kF32, 1, out.rows).row<float>();
  out.col_scales = device.arena().alloc(DType::kF32, 1, out.cols).row<float>();
  return out;
}

Tensor with_scales_applied(Device& device, const Tensor& x) {
  if (x.has_deferred_scales()) device.run(Scale{x});
  return x.without_scales();
}

}  // namespace draftsmith::ops
