#include <algorithm>
#include <cmath>
#include <format>
#include <numeric>

#include "core/random.h"
#include "doctor/scenarios.h"
#include "ops/cached.h"
#include "ops/rows.h"

namespace draftsmith::doctor {

Scenario paged_attention(const Heads& heads, int32_t sequences, int32_t rows_per_sequence, int32_t window) {
  return [=](Workbench& w) {
    constexpr int32_t kPages = 7;
    const int64_t width = heads.kv_count * heads.dim;
    // The sequences' pages are interleaved, and rows that no sequence has written stay NaN.
    const Tensor cache = w.output(sequences * kPages * ops::kPageRows, 2 * width);
    std::vector<int32_t> pages;
    std::vector<int32_t> cache_rows;
    std::vector<ops::KeySpans> spans;
    for (int32_t sequence = 0; sequence < sequences; ++sequence) {
      for (int32_t page = kPages - 1; page >= 0; --page) pages.push_back(page * sequences + sequence);
      const int32_t length = (382 + sequence * 193) % 383 + 1;
      for (int32_t position = 0; position < length + rows_per_sequence; ++position) {
        cache_rows.push_back(pages[sequence * kPages + position / ops::kPageRows] * ops::kPageRows +
                             position % ops::kPageRows);
        if (position >= length) spans.push_back({std::max(0, position + 1 - window), position + 1});
      }
    }
    w.run(ops::ScatterRows{w.random(std::ssize(cache_rows), 2 * width), w.table(cache_rows), cache});
    const int64_t rows = std::ssize(spans);
    const ops::PagedAttention op{{.q = w.random(rows, heads.count * heads.dim, 4),
                                  .k = cache.col_range(0, width),
                                  .v = cache.col_range(width, width),
                                  .spans = w.table(spans, rows),
                                  .head_dim = heads.dim,
                                  .gate = heads.dim == 256 ? w.random(rows, heads.count * heads.dim) : Tensor{},
                                  .out = w.output(rows, heads.count * heads.dim),
                                  .sinks = heads.has_sinks ? w.table(w.draw(heads.count, 3, 10)) : Tensor{}},
                                 w.table(pages, sequences)};
    w.run(op);
    // The attention weights, the partial outputs and the final output are each rounded.
    w.expect("out", op.attention.out, 3 * kOneRounding);
  };
}

Scenario delta_net_steps(const DeltaHeads& heads, int32_t rows_per_sequence) {
  return [=](Workbench& w) {
    constexpr int64_t kSlots = 5;
    constexpr int64_t kChannels = 264;
    // A step may have fewer rows than the ring was sized for.
    const auto ring = static_cast<int32_t>(ops::SequenceSlot::ring_for(std::max(rows_per_sequence, 2)));
    const int64_t key_width = heads.key_heads * heads.key_dim;
    const int64_t value_width = heads.value_heads * heads.value_dim;
    const Tensor states = w.dense(DType::kF32, kSlots, value_width * heads.key_dim);
    const Tensor update_log =
        w.dense(DType::kF32, kSlots * ring,
                heads.value_heads * ops::GatedDeltaRuleStep::entry_size(heads.key_dim, heads.value_dim));
    const Tensor history = w.random(kSlots * ring, kChannels);
    const Tensor taps = w.table(w.draw(kChannels * ops::CausalConv::kTaps), kChannels);
    const Tensor a_log = w.table(w.draw(heads.value_heads, 0.5F, heads.a_log));
    const Tensor dt_bias = w.table(w.draw(heads.value_heads));
    std::vector<ops::SequenceSlot> sequence_slots{{3, 1, 1}, {0, 70, 70}, {4, 2, 2}, {1, 128, 128}};
    const auto make_rule = [&](const Documents& documents) {
      const int64_t rows = documents.rows();
      return ops::GatedDeltaRule{w.random(rows, key_width),
                                 w.matrix(w.draw(rows * key_width, 1, heads.key_mean), rows),
                                 w.random(rows, value_width),
                                 heads.key_dim,
                                 w.random(rows, heads.value_heads, 3),
                                 w.random(rows, heads.value_heads, 2),
                                 a_log,
                                 dt_bias,
                                 w.table(documents.offsets),
                                 w.output(rows, value_width),
                                 w.table(sequence_slots, 4),
                                 states};
    };
    w.run(make_rule({1, 70, 2, 128}));

    for (int32_t step = 0; step < ops::SequenceSlot::kStoreStateAfter + 3; ++step) {
      Documents documents{rows_per_sequence, rows_per_sequence, rows_per_sequence, rows_per_sequence};
      for (int64_t row = 0; row < documents.rows(); ++row)
        documents.positions[row] += sequence_slots[row / rows_per_sequence].length;
      const ops::GatedDeltaRuleStep rule{make_rule(documents), update_log,
                                         ops::SequenceSlot::kStoreStateAfter + rows_per_sequence - 1};
      const ops::CausalConvStep conv{{w.random(documents.rows(), kChannels), taps, w.table(documents.positions),
                                      w.output(documents.rows(), kChannels)},
                                     rule.rule.sequence_slots,
                                     history,
                                     ring};
      w.run(conv);
      w.run(rule);
      w.expect(std::format("the convolution of step {}", step), conv.conv.out, kOneRounding);
      w.expect(std::format("the rule of step {}", step), rule.rule.out, 6 * kOneRounding);
      // One sequence accepts all its rows, one accepts a single row, and the others accept some.
      for (ops::SequenceSlot& sequence_slot : sequence_slots) {
        if (sequence_slot.stores_state()) sequence_slot.state_length = sequence_slot.length;
        sequence_slot.length +=
            sequence_slot.slot == 3 ? rows_per_sequence : 1 + sequence_slot.slot * step * step % rows_per_sequence;
      }
    }
  };
}

Scenario penalties() {
  return [](Workbench& w) {
    constexpr int32_t kVocabulary = 1000;
    std::vector<ops::Penalise::Occurrence> occurrences(700);
    for (int32_t i = 0; i < std::ssize(occurrences); ++i) occurrences[i] = {i % 3, i * 7 % kVocabulary, i % 4};
    const ops::Penalise op{
        w.random(3, kVocabulary, 4), {1.3F, 0.4F, 1.5F}, w.table(occurrences, std::ssize(occurrences))};
    w.run(op);
    w.expect("logits", op.logits, kOneRounding);
  };
}

Scenario sampling(int64_t vocabulary, const ops::Sampling& settings) {
  return [=](Workbench& w) {
    constexpr int64_t kRows = 9;
    std::vector<float> logits = w.draw(kRows * vocabulary, 2, -5);
    logits[7] = logits[vocabulary - 1] = 40;
    logits[2 * vocabulary - 1] = NAN;
    std::vector<uint64_t> keys(kRows);
    for (int64_t row = 0; row < kRows; ++row) keys[row] = mix(row);
    const ops::Sample op{w.matrix(logits, kRows), settings, w.table(keys, kRows), w.dense(DType::kI32, 1, kRows)};
    w.run(op);
    w.expect("tokens", op.tokens, kExact);
  };
}

Scenario rejection_sampling(int64_t vocabulary, int64_t candidates, const ops::Sampling& settings) {
  return [=](Workbench& w) {
    constexpr int32_t kRows = 24;
    constexpr int32_t kLikely = 5;
    // Both models favour the same few tokens, so that some drafts are accepted and some are not.
    const auto favouring = [&](int64_t cols) {
      std::vector<float> logits = w.draw(kRows * cols, 2, -8);
      for (int64_t row = 0; row < kRows; ++row) std::ranges::copy(w.draw(kLikely, 1, 4), &logits[row * cols]);
      return logits;
    };
    std::vector<uint64_t> keys(kRows);
    std::vector<int32_t> ids(kRows * candidates);
    std::vector<ops::RejectionSample::Draft> drafts;
    for (int32_t row = 0; row < kRows; ++row) {
      keys[row] = mix(row);
      std::iota(ids.begin() + row * candidates, ids.begin() + (row + 1) * candidates, 0);
      if (row % 8 != 7) drafts.push_back({row, kRows - 1 - row, row % kLikely});
    }
    const ops::Sample sample{w.matrix(favouring(vocabulary), kRows), settings, w.table(keys, kRows),
                             w.dense(DType::kI32, 1, kRows)};
    const ops::RejectionSample op{
        sample, w.table(drafts, std::ssize(drafts)),
        candidates > 0 ? w.table(favouring(candidates), kRows) : w.matrix(favouring(vocabulary), kRows),
        candidates > 0 ? w.table(ids, kRows) : Tensor{}};
    w.run(sample);
    w.run(op);
    w.expect("tokens", sample.tokens, kExact);
  };
}

}  // namespace draftsmith::doctor
