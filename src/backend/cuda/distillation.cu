#include "backend/cuda/device/row_output.cuh"
#include "ops/distillation.h"

namespace draftsmith::cuda {
namespace {

constexpr int kThreads = 512;

struct Pairs {
  Rows<const bf16> student;
  Rows<const bf16> teacher;
  const float* student_shifts;
  const float* teacher_shifts;
  const int32_t* teacher_rows;
  int cols;

  // Calls visit(col, log q, log p) for this thread's part of the thread block's row. Rows are padded, and the padding
  // gets zero probability.
  template <typename Visit>
  __device__ void for_each(Visit visit) const {
    const int position = teacher_rows[blockIdx.x];
    const float q_shift = student_shifts[blockIdx.x];
    const float p_shift = teacher_shifts[position];
#pragma unroll 2
    for (int col = threadIdx.x * 8; col < cols; col += kThreads * 8) {
      const Float8 q = load8(student[blockIdx.x] + col);
      const Float8 p = load8(teacher[position] + col);
      visit(col, make_float8([&](int i) { return col + i < cols ? q[i] - q_shift : -1e30F; }),
            make_float8([&](int i) { return col + i < cols ? p[i] - p_shift : -1e30F; }));
    }
  }
};

__device__ float probability(float logarithm) { return fast_exp2(logarithm * kLog2E); }

// A thread block handles one row. It reads the row once for the sums, once more for the scale if the output is FP8, and
// once to write the gradient.
template <typename Out>
__global__ void __launch_bounds__(kThreads)
    mixed_kernel(Pairs pairs, ops::LossMix mix, const int32_t* labels, const float* weights, float* losses,
                 float* overlaps, Rows<Out> out, float* scales) {
  const int row = blockIdx.x;
  float divergence = 0;
  float overlap = 0;
  float q_below_p = 0;
  pairs.for_each([&](int, const Float8& log_q, const Float8& log_p) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float q = probability(log_q[i]);
      const float p = probability(log_p[i]);
      divergence += p * (log_p[i] - log_q[i]);
      overlap += fminf(q, p);
      q_below_p += q < p ? q : 0;
    }
  });
  const float loss = reduce_block(mix.kl * divergence - mix.tv * overlap, Sum());
  q_below_p = reduce_block(q_below_p, Sum());
  if (threadIdx.x == 0) losses[row] = mix.ce * losses[row] + mix.tv + loss;
  if (overlaps != nullptr) {
    overlap = reduce_block(overlap, Sum());
    if (threadIdx.x == 0) overlaps[row] = overlap;
  }

  const float weight = weights[row];
  const int label = labels[row];
  const auto gradients = [&](int col, const Float8& log_q, const Float8& log_p) {
    return pack(make_float8([&](int i) {
      return weight * mix.gradient(probability(log_q[i]), probability(log_p[i]), col + i == label, q_below_p);
    }));
  };
  if constexpr (std::is_same_v<Out, bf16>) {
    pairs.for_each([&](int col, const Float8& log_q, const Float8& log_p) {
      *reinterpret_cast<uint4*>(out[row] + col) = gradients(col, log_q, log_p);
    });
  } else {
    float largest = 0;
    pairs.for_each([&](int col, const Float8& log_q, const Float8& log_p) {
      largest = largest_magnitude(unpack(gradients(col, log_q, log_p)), largest);
    });
    const float scale = fp8_scale(reduce_block(largest, Max()));
    if (threadIdx.x == 0) scales[row] = scale;
    const float factor = 1 / scale;
    pairs.for_each([&](int col, const Float8& log_q, const Float8& log_p) {
      store_fp8(out[row] + col, unpack(gradients(col, log_q, log_p)), factor);
    });
  }
}

void mixed_loss(CudaDevice& gpu, const ops::MixedLoss& op) {
  const ops::CrossEntropyBackward& student = op.student;
  DS_CHECK(student.logits.stride % 8 == 0 && op.teacher_logits.stride % 8 == 0);
  const Pairs pairs{student.logits,
                    op.teacher_logits,
                    student.log_sum_exp.row<float>(),
                    op.teacher_log_sum_exp.row<float>(),
                    op.teacher_rows.row<int32_t>(),
                    static_cast<int>(student.logits.cols)};
  const auto launch = [&](auto kernel) {
    gpu.launch(kernel, {static_cast<unsigned>(student.logits.rows), kThreads}, pairs, op.mix,
               student.labels.row<int32_t>(), student.weights.row<float>(), op.losses.row<float>(),
               op.overlaps.row<float>(), student.out, student.out.scales);
  };
  if (student.out.dtype == DType::kFP8) {
    launch(mixed_kernel<uint8_t>);
  } else {
    launch(mixed_kernel<bf16>);
  }
}

__global__ void __launch_bounds__(32)
    pace_kernel(const float* losses, const int32_t* offsets, int blocks, float* weights) {
  const int64_t block = global_thread();
  if (block >= blocks) return;
  ops::PaceWeights::apply(losses + offsets[block], offsets[block + 1] - offsets[block], weights + offsets[block]);
}

void pace_weights(CudaDevice& gpu, const ops::PaceWeights& op) {
  const int64_t blocks = op.block_offsets.cols - 1;
  gpu.launch(pace_kernel, {blocks_for(blocks, 32), 32}, op.losses.row<float>(), op.block_offsets.row<int32_t>(), blocks,
             op.weights.row<float>());
}

}  // namespace

void register_distillation(Device& device) {
  device.register_op(mixed_loss);
  device.register_op(pace_weights);
}

}  // namespace draftsmith::cuda
