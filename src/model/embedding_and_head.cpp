#include "model/embedding_and_head.h"
#include "ops/matmul.h"
#include "ops/rows.h"

namespace draftsmith {

Tensor EmbeddingAndHead::embed(Device& device, const std::vector<int32_t>& tokens) const {
  const Tensor indices = device.upload_async(tokens, DType::kI32);
  const Tensor x = device.arena().alloc(dtype(), indices.cols, embedding.cols);
  device.run(ops::GatherRows{.table = embedding, .indices = indices, .out = x});
  return x;
}

Tensor EmbeddingAndHead::logits(Device& device, const Tensor& states) const {
  const Tensor out = device.arena().alloc_padded(states.dtype, states.rows, head.rows);
  device.run(ops::Matmul{.a = states, .b = head, .out = out});
  return out;
}

Tensor EmbeddingAndHead::target_logits(Device& device, const Tensor& states) const {
  const Tensor out = logits(device, states);
  if (logit_cap > 0) device.run(ops::SoftCap{out, logit_cap});
  return out;
}

}  // namespace draftsmith
