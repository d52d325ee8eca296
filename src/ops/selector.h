#pragma once

#include <string_view>

#include "core/tensor.h"

// DFlash 2's selector chooses among the likeliest tokens of each block position, given the token before it.
namespace draftsmith::ops {

struct Candidates {
  static constexpr int64_t kMax = 32;
  Tensor ids;     // I32 [rows, count], contiguous
  Tensor logits;  // F32, likewise

  Candidates row_range(int64_t first, int64_t count) const {
    return {ids.row_range(first, count), logits.row_range(first, count)};
  }
  void check(int64_t rows) const {
    DS_CHECK(ids.is(DType::kI32, rows, logits.cols) && logits.is(DType::kF32, rows, ids.cols) && ids.cols <= kMax);
  }
};

// Finds each row's largest logits, in descending order, with ties going to the lowest id. A row that holds a NaN gets
// ids that are valid but meaningless.
struct TopK {
  static constexpr std::string_view kName = "top_k";
  Tensor logits;  // [rows, vocabulary]
  Candidates out;

  void check() const {
    out.check(logits.rows);
    DS_CHECK(out.ids.cols <= logits.cols);
  }
};

// score(c) = logit(c) + Σ_r predecessor[previous, r] · hidden[r] · successor[c, r].
// The candidate with the highest score is chosen, and ties go to the earlier candidate.
struct Selector {
  Candidates candidates;
  Tensor hidden;       // [rows, rank]
  Tensor predecessor;  // [vocabulary, rank]
  Tensor successor;

  void check() const {
    candidates.check(hidden.rows);
    DS_CHECK(hidden.cols % 8 == 0 && predecessor.is(hidden.dtype, successor.rows, hidden.cols));
    DS_CHECK(successor.is_like(predecessor));
  }
};

// Chooses the tokens of each block in order, from its anchor on. Each choice is the next position's previous token.
struct SelectPath {
  static constexpr std::string_view kName = "select_path";
  static constexpr int32_t kNotFinite = -1;
  Selector selector;
  Tensor anchors;  // I32 [1, blocks]
  Tensor tokens;   // I32 [1, rows]; a block's first token is its anchor
  // Above 0, each choice is drawn from the softmax of the scores, with ops::Sample's noise.
  float temperature = 0;
  Tensor keys;    // with a temperature: one 64-bit key per row, as I32 [rows, 2]
  Tensor scores;  // with a temperature: F32, like the candidates. Anchors' rows are left as they are.

  void check() const {
    selector.check();
    DS_CHECK(tokens.is(DType::kI32, 1, selector.hidden.rows) && tokens.cols % anchors.cols == 0);
    DS_CHECK(temperature == 0 || (keys.is(DType::kI32, tokens.cols, 2) && scores.is_like(selector.candidates.logits)));
  }
};

// Runs the selector with teacher forcing, on the true previous tokens. With labels, it also computes the cross-entropy
// over the candidates and its gradients, which are zero for a row whose label is not a candidate.
struct SelectorLoss {
  static constexpr std::string_view kName = "selector_loss";
  Selector selector;
  Tensor previous;     // I32 [1, rows]
  Tensor predictions;  // I32 [1, rows]
  Tensor labels;       // optional, I32 [1, rows]; the fields below are needed only with it
  Tensor weights;      // F32 [1, rows]
  Tensor losses;       // F32 [1, rows], not weighted
  Tensor d_scores;     // F32, like the candidates
  Tensor gates;        // F32 [rows, rank]: predecessor[previous] ⊙ hidden
  Tensor d_previous;   // F32 [rows, rank]: the gradient of predecessor[previous]
  Tensor d_hidden;     // may be selector.hidden

  void check() const {
    selector.check();
    const Tensor& hidden = selector.hidden;
    DS_CHECK(previous.is(DType::kI32, 1, hidden.rows) && predictions.is_like(previous));
    if (!labels) return;
    DS_CHECK(labels.is_like(previous) && weights.is(DType::kF32, 1, hidden.rows) && losses.is_like(weights));
    DS_CHECK(d_scores.is_like(selector.candidates.logits) && gates.is(DType::kF32, hidden.rows, hidden.cols));
    DS_CHECK(d_previous.is_like(gates) && d_hidden.is_like(hidden));
  }
};

// out[i] += Σ_j factors[i, j] · table[indices[i, j]]
struct AddFromRows {
  static constexpr std::string_view kName = "add_from_rows";
  Tensor table;
  Tensor indices;  // I32 [rows, count], contiguous
  Tensor factors;  // F32, likewise
  Tensor out;

  void check() const {
    Candidates{indices, factors}.check(out.rows);
    DS_CHECK(out.is(table.dtype, indices.rows, table.cols) && out.cols % 8 == 0);
  }
};

// table[indices[i, j]] += factors[i, j] · x[i], in a fixed order.
struct AddToRows {
  static constexpr std::string_view kName = "add_to_rows";
  Tensor x;        // F32
  Tensor indices;  // I32 [rows, count], contiguous
  Tensor factors;  // optional, F32, likewise
  Tensor table;    // F32

  void check() const {
    DS_CHECK(x.is(DType::kF32, indices.rows, table.cols) && table.dtype == DType::kF32 && x.cols % 8 == 0);
    DS_CHECK(!factors || factors.is(DType::kF32, indices.rows, indices.cols));
  }
};

}  // namespace draftsmith::ops
