#include "train/head_loss.h"

#include <algorithm>

#include "ops/loss.h"
#include "ops/matmul.h"
#include "ops/optimizer.h"
#include "ops/quantise.h"

namespace draftsmith {

Fp8Head::Fp8Head(Device& device, const Tensor& head) : device_(device), head_(head) {
  const auto lay_out = [&](Stack memory) {
    forward_ = memory.take(DType::kFP8, head.rows, head.cols);
    transposed_ = memory.take(DType::kFP8, head.cols, head.rows);
    return memory.peak();
  };
  const int64_t bytes = lay_out(Stack::counting());
  memory_ = device.allocate(bytes);
  lay_out({memory_.get(), bytes});
}

void Fp8Head::prepare() {
  if (prepared_) return;
  device_.run(ops::Quantise{.x = head_, .out = forward_});
  device_.run(ops::Quantise{.x = head_, .transposed = true, .out = transposed_});
  prepared_ = !device_.rehearsing();
}

void HeadLoss::run(Device& device) const {
  const bool fp8 = fp8_head != nullptr;
  if (fp8) fp8_head->prepare();
  // Enough rows that reading the head again for each chunk costs little.
  const int64_t most_rows = std::min<int64_t>(device.is_gpu() ? 2048 : 512, round_up(states.rows, 128));
  const int64_t chunk_rows = round_up(ceil_div(states.rows, ceil_div(states.rows, most_rows)), 128);
  const Stack::Scope scope(device.stack());
  const Tensor log_sum_exp = device.stack().take_like(weights);
  const Tensor losses = device.stack().take_like(weights);
  const Tensor chunk = device.stack().take_padded(states.dtype, most_rows, head.rows);
  const Tensor gradient_chunk = fp8 ? device.stack().take(DType::kFP8, most_rows, head.rows) : chunk;
  const Tensor inputs = fp8 ? ops::quantised(device, states) : states;
  const Tensor forward_head = fp8 ? fp8_head->forward() : head;
  const Tensor backward_head = fp8 ? fp8_head->transposed() : head;
  for (int64_t first = 0; first < states.rows; first += chunk_rows) {
    const int64_t count = std::min(chunk_rows, states.rows - first);
    const auto part = [&](const Tensor& by_row) { return by_row.col_range(first, count); };
    const Tensor logits = chunk.row_range(0, count);
    device.run(ops::Matmul{.a = inputs.row_range(first, count), .b = forward_head, .out = logits});
    device.run(ops::CrossEntropy{.logits = logits,
                                 .labels = part(labels),
                                 .log_sum_exp = part(log_sum_exp),
                                 .losses = part(losses),
                                 .predictions = part(predictions)});
    if (!d_states) continue;
    const Tensor d_logits = gradient_chunk.row_range(0, count);
    device.run(ops::CrossEntropyBackward{.logits = logits,
                                         .labels = part(labels),
                                         .log_sum_exp = part(log_sum_exp),
                                         .weights = part(weights),
                                         .out = d_logits});
    device.run(ops::Matmul{.form = fp8 ? ops::Matmul::Form::kForward : ops::Matmul::Form::kInputGradient,
                           .a = d_logits,
                           .b = backward_head,
                           .out = d_states.row_range(first, count),
                           .fast_accumulation = false});
  }
  device.run(ops::AddDot{.a = losses, .b = weights, .total = total});
}

}  // namespace draftsmith
