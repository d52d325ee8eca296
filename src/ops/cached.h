#pragma once

#include <string_view>

#include "ops/attention.h"
#include "ops/delta_net.h"

// Attention and Gated DeltaNet for a decode step, which extends every sequence by the same few rows. All cached state
// is indexed by token position, so rolling back rejected tokens only means passing a shorter length in the next step.
namespace draftsmith::ops {

constexpr int32_t kPageRows = 64;

// Attention over a paged KV cache, as in PagedAttention (Kwon et al., 2023, arXiv:2309.06180).
struct PagedAttention {
  static constexpr std::string_view kName = "paged_attention";
  // k and v hold every page of the KV cache. A span's context interval counts positions in the query's own sequence,
  // and its block interval is empty.
  Attention attention;
  Tensor page_table;  // I32 [sequences, pages of the longest sequence]

  int64_t rows_per_sequence() const { return attention.q.rows / page_table.rows; }

  void check() const {
    attention.check();
    DS_CHECK(page_table.dtype == DType::kI32 && attention.q.rows % page_table.rows == 0 && !attention.log_sum_exp);
  }
};

struct CausalConvStep {
  static constexpr std::string_view kName = "causal_conv_step";
  CausalConv conv;
  Tensor sequence_slots;  // SequenceSlot as I32 [sequences, 4]
  Tensor history;         // [sequence slots · ring, channels]: a ring buffer of the latest inputs
  int64_t ring = 0;

  int64_t rows_per_sequence() const { return conv.x.rows / sequence_slots.rows; }

  void check() const {
    conv.check();
    DS_CHECK(sequence_slots.dtype == DType::kI32 && conv.x.rows % sequence_slots.rows == 0 &&
             ring >= SequenceSlot::ring_for(rows_per_sequence()));
    DS_CHECK(history.dtype == conv.x.dtype && history.cols == conv.x.cols);
  }
};

// The gated delta rule for a decode step. The stored state S lags behind its sequence, and an update log holds the
// updates made since. A step replays those updates, stores S if SequenceSlot::stores_state() says so, and writes the
// new rows' updates to the update log alone. So a roll-back never has to undo S, and S is written at most once in
// kStoreStateAfter tokens.
struct GatedDeltaRuleStep {
  static constexpr std::string_view kName = "gated_delta_rule_step";
  GatedDeltaRule rule;              // with sequence_slots and states
  Tensor update_log;                // F32 [sequence slots · ring, value heads · entry_size()]
  int32_t most_logged = INT32_MAX;  // a bound on the updates that any sequence has to replay

  // An update log entry holds the unit key, the correction β(v − Sᵀk), and the decay e^g padded to four floats.
  static constexpr int64_t entry_size(int64_t key_dim, int64_t value_dim) { return key_dim + value_dim + 4; }
  int64_t ring() const { return update_log.rows / rule.states.rows; }
  int64_t rows_per_sequence() const { return rule.q.rows / rule.documents(); }

  void check() const {
    rule.check();
    DS_CHECK(rule.states && rule.q.rows % rule.documents() == 0 &&
             ring() >= SequenceSlot::ring_for(rows_per_sequence()));
    DS_CHECK(update_log.is(DType::kF32, rule.states.rows * ring(),
                           rule.value_heads() * entry_size(rule.key_dim, rule.value_dim())));
  }
};

}  // namespace draftsmith::ops
