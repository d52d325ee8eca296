#include <algorithm>
#include <array>
#include <cstring>

#include "backend/cpu/cpu_device.h"
#include "backend/cpu/vector_math.h"
#include "ops/cached.h"

namespace draftsmith::cpu {
namespace {

using Inputs = std::array<const std::byte*, ops::CausalConv::kTaps>;

// inputs[j] is the row j tokens back, or null before the document's start.
DS_VECTORISED void convolve_row(const ops::CausalConv& op, const Inputs& inputs, int64_t row, float* sum) {
  constexpr int64_t kTaps = ops::CausalConv::kTaps;
  const int64_t cols = op.x.cols;
  float* x = sum + cols;
  std::fill_n(sum, cols, 0.0F);
  for (int64_t back = kTaps - 1; back >= 0; --back) {
    if (inputs[back] == nullptr) continue;
    const float* tap = op.weight.row<float>() + kTaps - 1 - back;
    if (op.x.has_deferred_scales()) {
      load_row(op.x, row - back, x);
    } else {
      to_floats(inputs[back], op.x.dtype, cols, x);
    }
    for (int64_t i = 0; i < cols; ++i) sum[i] += tap[i * kTaps] * x[i];
  }
  for (int64_t i = 0; i < cols; ++i) sum[i] = silu(sum[i]);
  store_row(sum, op.out, row);
}

void causal_conv(CpuDevice& cpu, const ops::CausalConv& op) {
  cpu.for_each(op.x.rows, 2 * op.x.cols, [&](int64_t row, float* scratch) {
    Inputs inputs{};
    for (int32_t back = 0; back < std::ssize(inputs); ++back) {
      if (back <= op.positions.row<int32_t>()[row]) {
        inputs[back] = op.x.at(row - back);
      } else if (op.history && op.history_rows.row<int32_t>(row)[back - 1] >= 0) {
        inputs[back] = op.history.at(op.history_rows.row<int32_t>(row)[back - 1]);
      }
    }
    convolve_row(op, inputs, row, scratch);
  });
}

void causal_conv_step(CpuDevice& cpu, const ops::CausalConvStep& op) {
  const Tensor& x = op.conv.x;
  cpu.for_each(x.rows, 2 * x.cols, [&](int64_t row, float* scratch) {
    const ops::SequenceSlot& sequence_slot = *op.sequence_slots.row<ops::SequenceSlot>(row / op.rows_per_sequence());
    const int32_t position = op.conv.positions.row<int32_t>()[row];
    const auto remembered = [&](int32_t back) {
      return op.history.at(sequence_slot.ring_row(position - back, op.ring));
    };
    Inputs inputs{};
    for (int32_t back = 0; back < std::ssize(inputs) && back <= position; ++back)
      inputs[back] = position - back < sequence_slot.length ? remembered(back) : x.at(row - back);
    convolve_row(op.conv, inputs, row, scratch);
    std::memcpy(remembered(0), x.at(row), x.cols * size_of(x.dtype));
  });
}

void load_unit_vector(const Tensor& from, int64_t row, int64_t head, int64_t dim, float* out) {
  load(from, row, head * dim, dim, out);
  scale(out, dim, 1 / std::sqrt(dot(out, out, dim) + ops::GatedDeltaRule::kEpsilon));
}

float load_one(const Tensor& from, int64_t row, int64_t col) {
  float value = 0;
  load(from, row, col, 1, &value);
  return value;
}

// Holds one value head's Sᵀ, [value_dim, key_dim]. The state stays in the CPU's cache from token to token, so the
// chunked form would gain little here.
class Head {
 public:
  Head(const ops::GatedDeltaRule& op, int64_t head, float* scratch)
      : op_(op), head_(head), key_dim_(op.key_dim), value_dim_(op.value_dim()), state_(scratch) {
    std::fill_n(state_, size(), 0.0F);
  }

  static int64_t entry_size(const ops::GatedDeltaRule& op) {
    return ops::GatedDeltaRuleStep::entry_size(op.key_dim, op.value_dim());
  }
  static int64_t scratch_floats(const ops::GatedDeltaRule& op) {
    return op.value_dim() * op.key_dim + 2 * entry_size(op);
  }
  float* spare_entry() const { return state_ + size() + entry_size(op_); }

  void load_state(int64_t slot) { std::copy_n(op_.states.row<float>(slot) + head_ * size(), size(), state_); }
  void store_state(int64_t slot) const { std::copy_n(state_, size(), op_.states.row<float>(slot) + head_ * size()); }

  // Processes one token: writes the row's output, and records its update of the state in `entry`.
  DS_VECTORISED void advance(int64_t row, float* entry) {
    const int64_t key_head = head_ / (op_.value_heads() / op_.key_heads());
    float* k = entry;
    float* q = state_ + size();
    float* v = q + key_dim_;
    load_unit_vector(op_.q, row, key_head, key_dim_, q);
    load_unit_vector(op_.k, row, key_head, key_dim_, k);
    load(op_.v, row, head_ * value_dim_, value_dim_, v);
    const float beta = sigmoid(load_one(op_.b, row, head_));
    const float time = load_one(op_.a, row, head_) + op_.dt_bias.row<float>()[head_];
    const float softplus = time > 20 ? time : std::log1p(std::exp(time));
    const float decay = entry[key_dim_ + value_dim_] = fast_exp(-std::exp(op_.a_log.row<float>()[head_]) * softplus);
    for (int64_t j = 0; j < value_dim_; ++j) {
      float* memory = state_ + j * key_dim_;
      const float correction = entry[key_dim_ + j] = beta * (v[j] - decay * dot(memory, k, key_dim_));
      for (int64_t i = 0; i < key_dim_; ++i) memory[i] = decay * memory[i] + correction * k[i];
      v[j] = dot(memory, q, key_dim_);
    }
    scale(v, value_dim_, 1 / std::sqrt(static_cast<float>(key_dim_)));
    store(v, value_dim_, op_.out, row, head_ * value_dim_);
  }

  DS_VECTORISED void replay(const float* entry) {
    const float decay = entry[key_dim_ + value_dim_];
    for (int64_t j = 0; j < value_dim_; ++j) {
      float* memory = state_ + j * key_dim_;
      const float correction = entry[key_dim_ + j];
      for (int64_t i = 0; i < key_dim_; ++i) memory[i] = decay * memory[i] + correction * entry[i];
    }
  }

 private:
  int64_t size() const { return value_dim_ * key_dim_; }

  const ops::GatedDeltaRule& op_;
  int64_t head_;
  int64_t key_dim_;
  int64_t value_dim_;
  float* state_;
};

void gated_delta_rule(CpuDevice& cpu, const ops::GatedDeltaRule& op) {
  const int64_t heads = op.value_heads();
  cpu.for_each(op.documents() * heads, Head::scratch_floats(op), [&](int64_t task, float* scratch) {
    const int32_t* offsets = op.document_offsets.row<int32_t>() + task / heads;
    const ops::SequenceSlot slots =
        op.states ? *op.sequence_slots.row<ops::SequenceSlot>(task / heads) : ops::SequenceSlot{.slot = -1};
    Head head(op, task % heads, scratch);
    if (slots.initial_slot >= 0) head.load_state(slots.initial_slot);
    for (int64_t row = offsets[0]; row < offsets[1]; ++row) head.advance(row, head.spare_entry());
    if (slots.slot >= 0) head.store_state(slots.slot);
  });
}

void gated_delta_rule_step(CpuDevice& cpu, const ops::GatedDeltaRuleStep& step) {
  const ops::GatedDeltaRule& op = step.rule;
  const int64_t heads = op.value_heads();
  cpu.for_each(op.documents() * heads, Head::scratch_floats(op), [&](int64_t task, float* scratch) {
    const ops::SequenceSlot& sequence_slot = *op.sequence_slots.row<ops::SequenceSlot>(task / heads);
    const auto entry_at = [&](int32_t position) {
      return step.update_log.row<float>(sequence_slot.ring_row(position, step.ring())) +
             task % heads * Head::entry_size(op);
    };
    Head head(op, task % heads, scratch);
    head.load_state(sequence_slot.slot);
    for (int32_t position = sequence_slot.state_length; position < sequence_slot.length; ++position)
      head.replay(entry_at(position));
    if (sequence_slot.stores_state()) head.store_state(sequence_slot.slot);
    for (int32_t row = 0; row < step.rows_per_sequence(); ++row)
      head.advance(task / heads * step.rows_per_sequence() + row, entry_at(sequence_slot.length + row));
  });
}

}  // namespace

void register_delta_net(Device& device) {
  device.register_op(causal_conv);
  device.register_op(causal_conv_step);
  device.register_op(gated_delta_rule);
  device.register_op(gated_delta_rule_step);
}

}  // namespace draftsmith::cpu
