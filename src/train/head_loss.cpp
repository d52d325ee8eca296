#include "train/head_loss.h"

#include <algorithm>

#include "ops/loss.h"
#include "ops/matmul.h"
#include "ops/optimizer.h"
#include "ops/quantise.h"
#include "ops/rows.h"

namespace draftsmith {

Fp8Head::Fp8Head(Device& device, const Tensor& head) : device_(device), head_(head) {
  memory_ = device.allocate_for([&](Arena& memory) {
    forward_ = memory.alloc(DType::kFP8, head.rows, head.cols);
    transposed_ = memory.alloc(DType::kFP8, head.cols, head.rows);
  });
}

void Fp8Head::prepare() {
  if (prepared_) return;
  device_.run(ops::Quantise{.x = head_, .out = forward_});
  device_.run(ops::Quantise{.x = head_, .transposed = true, .out = transposed_});
  prepared_ = !device_.in_dry_run();
}

namespace {

// Computes the loss one chunk of rows at a time, in buffers that are sized for the largest chunk.
class HeadLossChunks {
 public:
  HeadLossChunks(Device& device, const HeadLoss& loss)
      : device_(device),
        loss_(loss),
        // A chunk has enough rows that reading the LM head again for each chunk costs little.
        max_rows_(std::min<int64_t>(device.is_gpu() ? 2048 : 512, round_up(loss.states.rows, 128))),
        log_sum_exp_(device.arena().alloc_like(loss.weights)),
        losses_(device.arena().alloc_like(loss.weights)),
        logits_(alloc_logits()),
        d_logits_(loss.fp8_head != nullptr ? device.arena().alloc(DType::kFP8, max_rows_, loss.head.rows) : logits_),
        teacher_logits_(loss.objective.needs_teacher() ? alloc_logits() : Tensor{}) {}

  void run() {
    for (int64_t first = 0; first < loss_.states.rows;) {
      const int64_t count = rows_from(first);
      run_chunk(first, count);
      first += count;
    }
    device_.run(ops::AddDot{.a = losses_, .b = loss_.weights, .total = loss_.total});
  }

 private:
  Tensor alloc_logits() { return device_.arena().alloc_padded(loss_.states.dtype, max_rows_, loss_.head.rows); }

  int64_t rows_from(int64_t first) const {
    const int64_t rows = loss_.states.rows;
    if (device_.in_dry_run()) return std::min(max_rows_, rows - first);
    if (loss_.objective.dpace) return *(std::ranges::upper_bound(loss_.block_offsets, first + max_rows_) - 1) - first;
    return std::min(round_up(ceil_div(rows, ceil_div(rows, max_rows_)), 128), rows - first);
  }

  // Pads the upload to the size of the largest chunk, so that a dry run's measurement covers every chunk.
  Tensor upload_async(std::vector<int32_t> values) {
    const int64_t count = std::ssize(values);
    values.resize(max_rows_ + 1);
    return device_.upload_async(values, DType::kI32).col_range(0, count);
  }

  Tensor project(const Tensor& states, const Tensor& buffer, bool is_target) {
    const Arena::Scope scope(device_.arena());
    const Tensor logits = buffer.row_range(0, states.rows);
    const bool fp8 = loss_.fp8_head != nullptr;
    device_.run(ops::Matmul{.a = fp8 ? ops::quantised(device_, states) : states,
                            .b = fp8 ? loss_.fp8_head->forward() : loss_.head,
                            .out = logits});
    if (is_target && loss_.logit_cap > 0) device_.run(ops::SoftCap{logits, loss_.logit_cap});
    return logits;
  }

  // Blocks overlap, so several rows can share a teacher position. Its logits are computed only once.
  ops::MixedLoss teacher_logits_for(int64_t first, int64_t count) {
    const std::span<const int32_t> wanted = loss_.teacher_rows.subspan(first, count);
    std::vector<int32_t> positions(wanted.begin(), wanted.end());
    std::ranges::sort(positions);
    if (!device_.in_dry_run()) positions.erase(std::ranges::unique(positions).begin(), positions.end());
    std::vector<int32_t> teacher_rows(count);
    for (int64_t row = 0; row < count; ++row)
      teacher_rows[row] = static_cast<int32_t>(std::ranges::lower_bound(positions, wanted[row]) - positions.begin());

    Arena& arena = device_.arena();
    const int64_t size = std::ssize(positions);
    const Tensor states = arena.alloc(loss_.states.dtype, size, loss_.states.cols);
    device_.run(ops::GatherRows{loss_.teacher_states, upload_async(std::move(positions)), states});
    const ops::CrossEntropy statistics{project(states, teacher_logits_, true), upload_async(std::vector<int32_t>(size)),
                                       arena.alloc(DType::kF32, 1, size), arena.alloc(DType::kF32, 1, size),
                                       arena.alloc(DType::kI32, 1, size)};
    device_.run(statistics);
    const Tensor rows = upload_async(std::move(teacher_rows));
    if (loss_.objective.teacher_labels) {
      device_.run(ops::GatherRows{statistics.predictions.reshaped(size, 1), rows,
                                  loss_.labels.col_range(first, count).reshaped(count, 1)});
    }
    return {.teacher_logits = statistics.logits, .teacher_log_sum_exp = statistics.log_sum_exp, .teacher_rows = rows};
  }

  void apply_dpace_weights(int64_t first, int64_t count) {
    std::vector<int32_t> offsets;
    for (const int32_t offset : loss_.block_offsets) {
      if (offset >= first && offset <= first + count) offsets.push_back(offset);
    }
    device_.run(ops::PaceWeights{losses_, upload_async(std::move(offsets)), loss_.weights});
  }

  void run_chunk(int64_t first, int64_t count) {
    const Arena::Scope scope(device_.arena());
    const Objective& objective = loss_.objective;
    const auto part = [&](const Tensor& by_row) { return by_row.col_range(first, count); };
    ops::MixedLoss mixed = objective.needs_teacher() ? teacher_logits_for(first, count) : ops::MixedLoss{};
    const Tensor logits = project(loss_.states.row_range(first, count), logits_, loss_.are_targets_states);
    if (loss_.architecture != nullptr) loss_.architecture->on_logits(first, logits);
    device_.run(
        ops::CrossEntropy{logits, part(loss_.labels), part(log_sum_exp_), part(losses_), part(loss_.predictions)});

    if (!loss_.d_states) return;

    if (objective.dpace) apply_dpace_weights(first, count);
    mixed.student = {logits, part(loss_.labels), part(log_sum_exp_), part(loss_.weights),
                     d_logits_.row_range(0, count)};
    mixed.mix = objective.mix;
    mixed.losses = part(losses_);
    if (loss_.overlaps) mixed.overlaps = part(loss_.overlaps);
    if (objective.mix.needs_teacher()) {
      device_.run(mixed);
    } else {
      device_.run(mixed.student);
    }
    const bool fp8 = loss_.fp8_head != nullptr;
    device_.run(ops::Matmul{.form = fp8 ? ops::Matmul::Form::kForward : ops::Matmul::Form::kInputGradient,
                            .a = mixed.student.out,
                            .b = fp8 ? loss_.fp8_head->transposed() : loss_.head,
                            .out = loss_.d_states.row_range(first, count),
                            .fast_accumulation = false});
    if (loss_.architecture == nullptr || !loss_.architecture->reads_logit_gradients()) return;
    // Without FP8, the gradient has already replaced the logits.
    if (fp8) device_.run(ops::Convert{mixed.student.out, logits});
    loss_.architecture->on_logit_gradients(first, logits);
  }

  Device& device_;
  const HeadLoss& loss_;
  int64_t max_rows_;
  Tensor log_sum_exp_;
  Tensor losses_;
  Tensor logits_;
  Tensor d_logits_;
  Tensor teacher_logits_;
};

}  // namespace

void HeadLoss::run(Device& device) const {
  if (fp8_head != nullptr) fp8_head->prepare();
  const Arena::Scope scope(device.arena());
  HeadLossChunks(device, *this).run();
}

}  // namespace draftsmith
