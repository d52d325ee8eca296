#include "backend/cuda/device/scaled_rows.cuh"
#include "ops/cached.h"

namespace draftsmith::cuda {
namespace {

constexpr int kTaps = ops::CausalConv::kTaps;
constexpr int kThreads = 128;
constexpr int kStripRows = 32;
constexpr int kRowsInFlight = 8;

__device__ float channel(uint2 packed, int i) { return (i % 2 == 0 ? low_of : high_of)(i < 2 ? packed.x : packed.y); }

// A thread slides down a strip of rows for four channels, and keeps their history in registers.
template <bool kContinues, bool kScaled>
__global__ void __launch_bounds__(kThreads)
    conv_kernel(ScaledRows<kScaled> x, const float4* weights, const int32_t* positions, int rows, int cols,
                Rows<bf16> out, Rows<const bf16> earlier, const int32_t* earlier_rows) {
  await_earlier_kernels();
  const int col = global_thread() * 4;
  if (col >= cols) return;
  // The rows that the matmul wrote last are still in the L2 cache, so they go first.
  const int first = (gridDim.y - 1 - blockIdx.y) * kStripRows;
  const auto load = [&](int row) { return *reinterpret_cast<const uint2*>(x.values[row] + col); };
  const auto load_before_document = [&](int row, int back) {
    const int from = kContinues ? earlier_rows[row * (kTaps - 1) + back - 1] : -1;
    return from >= 0 ? *reinterpret_cast<const uint2*>(earlier[from] + col) : uint2{};
  };
  float4 weight[4];
  float history[4][kTaps - 1];  // newest first
#pragma unroll
  for (int back = 1; back < kTaps; ++back) {
    const uint2 packed = positions[first] >= back ? load(first - back) : load_before_document(first, back);
#pragma unroll
    for (int i = 0; i < 4; ++i) history[i][back - 1] = channel(packed, i) * x.row_scale(max(first - back, 0));
  }
  // A channel's scale is the same in every row, so it goes into the weights.
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float4 taps = weights[col + i];
    const float scale = x.col_scale(col + i);
    weight[i] = {taps.x * scale, taps.y * scale, taps.z * scale, taps.w * scale};
  }

  const auto slide = [&]<bool kPlain>(std::bool_constant<kPlain>) {
    const auto within = [&](int row) { return kPlain ? row : min(row, rows - 1); };
    for (int group = first; group < (kPlain ? first + kStripRows : min(first + kStripRows, rows));
         group += kRowsInFlight) {
      uint2 packed[kRowsInFlight];
      int position[kRowsInFlight]{};
      float scale[kRowsInFlight];
#pragma unroll
      for (int r = 0; r < kRowsInFlight; ++r) {
        packed[r] = load(within(group + r));
        if (!kPlain) position[r] = positions[within(group + r)];
        scale[r] = x.row_scale(within(group + r));
      }
#pragma unroll
      for (int r = 0; r < kRowsInFlight; ++r) {
        if (!kPlain && position[r] == 0) {
#pragma unroll
          for (int back = 1; back < kTaps; ++back) {
            const uint2 before = load_before_document(within(group + r), back);
#pragma unroll
            for (int i = 0; i < 4; ++i) history[i][back - 1] = channel(before, i);
          }
        }
        float result[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          float* past = history[i];
          const float now = channel(packed[r], i) * scale[r];
          result[i] = silu(weight[i].x * past[2] + weight[i].y * past[1] + weight[i].z * past[0] + weight[i].w * now);
          past[2] = past[1];
          past[1] = past[0];
          past[0] = now;
        }
        if (kPlain || group + r < rows)
          *reinterpret_cast<uint2*>(out[group + r] + col) = {pack(result[0], result[1]), pack(result[2], result[3])};
      }
    }
  };
  // kPlain skips the checks for the last row and for a document's start, which most strips do not need.
  if (first + kStripRows <= rows && positions[first + kStripRows - 1] >= kStripRows) return slide(std::true_type());
  slide(std::false_type());
}

void causal_conv(CudaDevice& gpu, const ops::CausalConv& op) {
  const auto launch = [&](auto kernel) {
    gpu.launch_early(kernel, {{blocks_for(op.x.cols, 4 * kThreads), blocks_for(op.x.rows, kStripRows)}, kThreads}, op.x,
                     op.weight.row<float4>(), op.positions.row<int32_t>(), op.x.rows, op.x.cols, op.out, op.history,
                     op.history_rows.row<int32_t>());
  };
  if (op.x.has_deferred_scales()) return launch(conv_kernel<false, true>);
  launch(op.history ? conv_kernel<true, false> : conv_kernel<false, false>);
}

constexpr int kStepRows = 4;

// A thread handles four channels of kStepRows rows, so that it reads fewer bytes of weights than of inputs. With
// kOneSequence those rows belong to one sequence, and share most of their inputs.
template <bool kOneSequence>
__global__ void __launch_bounds__(kThreads)
    step_kernel(Rows<const bf16> x, const float4* weights, const ops::SequenceSlot* sequence_slots, int rows,
                int rows_per_sequence, int cols, Rows<bf16> history, int ring, Rows<bf16> out) {
  await_earlier_kernels();
  const int col = global_thread() * 4;
  if (col >= cols) return;
  uint2 inputs[kStepRows][kTaps];  // newest first
  int ring_rows[kStepRows];
  int last = 0;
#pragma unroll
  for (int r = 0; r < kStepRows; ++r) {
    const int first = blockIdx.y * kStepRows;
    const int row = kOneSequence ? first + r : min(first + r, rows - 1);
    const int sequence = (kOneSequence ? first : row) / rows_per_sequence;
    const ops::SequenceSlot sequence_slot = sequence_slots[sequence];
    const int index = row - sequence * rows_per_sequence;
    const int position = sequence_slot.length + index;
    const int newest = kOneSequence && r > 0 ? (last + 1 < ring ? last + 1 : 0) : position % ring;
    last = newest;
    ring_rows[r] = sequence_slot.slot * ring + newest;
#pragma unroll
    for (int back = 0; back < kTaps; ++back) {
      if (kOneSequence && r > 0 && back > 0) {
        inputs[r][back] = inputs[r - 1][back - 1];
        continue;
      }
      const bf16* from =
          back == 0 || back <= index ? x[row - back] : history[ring_rows[r] - back + (back > newest ? ring : 0)];
      inputs[r][back] = back <= position ? *reinterpret_cast<const uint2*>(from + col) : uint2{};
    }
  }
  float4 weight[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) weight[i] = weights[col + i];
#pragma unroll
  for (int r = 0; r < kStepRows; ++r) {
    const int row = blockIdx.y * kStepRows + r;
    if (row >= rows) return;
    const auto convolve = [&](int i) {
      return silu(weight[i].x * channel(inputs[r][3], i) + weight[i].y * channel(inputs[r][2], i) +
                  weight[i].z * channel(inputs[r][1], i) + weight[i].w * channel(inputs[r][0], i));
    };
    *reinterpret_cast<uint2*>(history[ring_rows[r]] + col) = inputs[r][0];
    *reinterpret_cast<uint2*>(out[row] + col) = {pack(convolve(0), convolve(1)), pack(convolve(2), convolve(3))};
  }
}

void causal_conv_step(CudaDevice& gpu, const ops::CausalConvStep& op) {
  const Tensor& x = op.conv.x;
  gpu.launch_early(op.rows_per_sequence() % kStepRows == 0 ? step_kernel<true> : step_kernel<false>,
                   {{blocks_for(x.cols, 4 * kThreads), blocks_for(x.rows, kStepRows)}, kThreads}, x,
                   op.conv.weight.row<float4>(), op.sequence_slots.row<ops::SequenceSlot>(), x.rows,
                   op.rows_per_sequence(), x.cols, op.history, op.ring, op.conv.out);
}

}  // namespace

void register_causal_conv(Device& device) {
  device.register_op(causal_conv);
  device.register_op(causal_conv_step);
}

}  // namespace draftsmith::cuda
