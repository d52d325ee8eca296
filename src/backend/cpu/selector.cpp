#include "ops/selector.h"

#include <algorithm>
#include <array>

#include "backend/cpu/cpu_device.h"
#include "backend/cpu/vector_math.h"
#include "core/gumbel.h"

namespace draftsmith::cpu {
namespace {

using Scores = std::array<float, ops::Candidates::kMax>;

void top_k(CpuDevice& cpu, const ops::TopK& op) {
  cpu.for_each(op.logits.rows, op.logits.cols, [&](int64_t row, float* logits) {
    load_row(op.logits, row, logits);
    const int64_t count = op.out.ids.cols;
    auto* ids = op.out.ids.row<int32_t>(row);
    auto* best = op.out.logits.row<float>(row);
    std::fill_n(ids, count, 0);
    std::fill_n(best, count, kMinusInfinity);
    for (int32_t id = 0; id < op.logits.cols; ++id) {
      if (!(logits[id] > best[count - 1])) continue;
      int64_t place = count - 1;
      for (; place > 0 && logits[id] > best[place - 1]; --place) {
        best[place] = best[place - 1];
        ids[place] = ids[place - 1];
      }
      best[place] = logits[id];
      ids[place] = id;
    }
  });
}

// Holds one row's vectors in 4 · rank floats of scratch memory.
struct SelectorRow {
  const ops::Selector& op;
  int64_t row;
  float* hidden;
  float* previous = hidden + op.hidden.cols;
  float* gate = previous + op.hidden.cols;
  float* successor = gate + op.hidden.cols;
  const int32_t* ids = op.candidates.ids.row<int32_t>(row);
  Scores scores{};

  // Scores every candidate and returns the index of the best.
  int64_t score(int32_t previous_token) {
    const int64_t rank = op.hidden.cols;
    const int64_t count = op.candidates.ids.cols;
    load_row(op.hidden, row, hidden);
    load_row(op.predecessor, previous_token, previous);
    for (int64_t i = 0; i < rank; ++i) gate[i] = previous[i] * hidden[i];
    for (int64_t place = 0; place < count; ++place) {
      load_row(op.successor, ids[place], successor);
      scores[place] = op.candidates.logits.row<float>(row)[place] + dot(gate, successor, rank);
    }
    return std::max_element(scores.begin(), scores.begin() + count) - scores.begin();
  }
};

// Records the row's scores, and returns the index of a candidate drawn from their softmax.
int64_t draw_candidate(const ops::SelectPath& op, SelectorRow& row) {
  const int64_t count = op.scores.cols;
  store_row(row.scores.data(), op.scores, row.row);
  for (int64_t place = 0; place < count; ++place) {
    row.scores[place] =
        row.scores[place] / op.temperature + gumbel_draw(*op.keys.row<uint64_t>(row.row), row.ids[place]);
  }
  return std::max_element(row.scores.begin(), row.scores.begin() + count) - row.scores.begin();
}

void select_path(CpuDevice& cpu, const ops::SelectPath& op) {
  const int64_t size = op.tokens.cols / op.anchors.cols;
  cpu.for_each(op.anchors.cols, 4 * op.selector.hidden.cols, [&](int64_t block, float* scratch) {
    int32_t* tokens = op.tokens.row<int32_t>() + block * size;
    tokens[0] = op.anchors.row<int32_t>()[block];
    for (int64_t position = 1; position < size; ++position) {
      SelectorRow row{op.selector, block * size + position, scratch};
      int64_t best = row.score(std::max(tokens[position - 1], 0));
      if (op.temperature > 0) best = draw_candidate(op, row);
      tokens[position] = std::isfinite(row.scores[best]) ? row.ids[best] : ops::SelectPath::kNotFinite;
    }
  });
}

void selector_backward(const ops::SelectorLoss& op, SelectorRow& row, float* d_gate) {
  const int64_t rank = op.gates.cols;
  const int64_t count = op.d_scores.cols;
  const int64_t label = std::find(row.ids, row.ids + count, op.labels.row<int32_t>()[row.row]) - row.ids;
  const float max_value = maximum(row.scores.data(), count);
  const float labelled = label < count ? row.scores[label] : 0;
  const float total = exp_shifted(row.scores.data(), count, max_value);
  op.losses.row<float>()[row.row] = label < count ? max_value + std::log(total) - labelled : 0;
  const float weight = label < count ? op.weights.row<float>()[row.row] : 0;
  std::fill_n(d_gate, rank, 0.0F);
  for (int64_t place = 0; place < count; ++place) {
    const float d_score = weight * (row.scores[place] / total - (place == label ? 1.0F : 0.0F));
    op.d_scores.row<float>(row.row)[place] = d_score;
    load_row(op.selector.successor, row.ids[place], row.successor);
    for (int64_t i = 0; i < rank; ++i) d_gate[i] += d_score * row.successor[i];
  }
  store_row(row.gate, op.gates, row.row);
  for (int64_t i = 0; i < rank; ++i) {
    op.d_previous.row<float>(row.row)[i] = d_gate[i] * row.hidden[i];
    d_gate[i] *= row.previous[i];
  }
  store_row(d_gate, op.d_hidden, row.row);
}

void selector_loss(CpuDevice& cpu, const ops::SelectorLoss& op) {
  const int64_t rank = op.selector.hidden.cols;
  cpu.for_each(op.previous.cols, 5 * rank, [&](int64_t index, float* scratch) {
    SelectorRow row{op.selector, index, scratch + rank};
    op.predictions.row<int32_t>()[index] = row.ids[row.score(op.previous.row<int32_t>()[index])];
    if (op.labels) selector_backward(op, row, scratch);
  });
}

DS_VECTORISED void add_scaled(float* sum, const float* x, int64_t count, float factor) {
  for (int64_t i = 0; i < count; ++i) sum[i] += factor * x[i];
}

void add_from_rows(CpuDevice& cpu, const ops::AddFromRows& op) {
  const int64_t cols = op.out.cols;
  cpu.for_each(op.out.rows, 2 * cols, [&](int64_t row, float* sum) {
    load_row(op.out, row, sum);
    for (int64_t place = 0; place < op.indices.cols; ++place) {
      load_row(op.table, op.indices.row<int32_t>(row)[place], sum + cols);
      add_scaled(sum, sum + cols, cols, op.factors.row<float>(row)[place]);
    }
    store_row(sum, op.out, row);
  });
}

void add_to_rows(CpuDevice& cpu, const ops::AddToRows& op) {
  constexpr int64_t kOwners = 16;
  cpu.for_each(kOwners, 0, [&](int64_t owner, float*) {
    for (int64_t entry = 0; entry < op.indices.size(); ++entry) {
      const int32_t index = op.indices.row<int32_t>()[entry];
      if (index % kOwners != owner) continue;
      add_scaled(op.table.row<float>(index), op.x.row<float>(entry / op.indices.cols), op.x.cols,
                 op.factors ? op.factors.row<float>()[entry] : 1);
    }
  });
}

}  // namespace

void register_selector(Device& device) {
  device.register_op(top_k);
  device.register_op(select_path);
  device.register_op(selector_loss);
  device.register_op(add_from_rows);
  device.register_op(add_to_rows);
}

}  // namespace draftsmith::cpu
