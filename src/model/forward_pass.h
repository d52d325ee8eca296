#pragma once

#include <memory>
#include <span>
#include <vector>
#include "data/batch.h"
#include "model/kv_cache.h"
#include "ops/attention.h"
#include "ops/device.h"

namespace draftsmith {

// Describes the rows of one forward pass: their positions, and the keys that each attends to. Its tensors are in the
// device's arena, in the scope of the caller that made it.
struct ForwardPass {
  enum class Kind : uint8_t {
    kPacked,   // whole documents end to end, without a KV cache
    kPrefill,  // segments of sequences end to end, which read their prefixes from the KV cache and extend it
    kDecode,   // the same number of new rows for every sequence, which attend to the KV cache
  };
  struct Sequence {
    const CachedSequence* cached;
    int32_t rows;
  };
  // A segment continues a prefix that the KV cache holds, or that an earlier segment of the same pass puts there.
  struct Segment {
    // A slot holds the convolution's inputs only of the segment that wrote it, so a continued segment needs this many.
    static constexpr int32_t kMinContinuedRows = ops::CausalConv::kTaps - 1;

    int32_t position = 0;  // the prefix's length
    int32_t rows = 0;
    std::vector<RowRange> cache_rows;  // for the prefix, the segment and perhaps more
    int32_t initial_slot = -1;         // the slot with the recurrent state after the prefix, if there is a prefix
    int32_t final_slot = -1;           // the slot for the state after the segment, if that is needed

    int32_t end() const { return position + rows; }
  };
  // A scan is one call of a recurrent mixer, over documents of which none continues another.
  struct Scan {
    int64_t first_row = 0;
    int64_t rows = 0;
    Tensor document_offsets;
    Tensor sequence_slots;
  };
  // A prefill's attention copies each segment's keys side by side, for as many segments at a time as there is room.
  struct KeyGroup {
    int64_t first_row = 0;
    int64_t rows = 0;
    int64_t keys = 0;
    std::vector<Segment> segments;
  };

  static ForwardPass packed(Device& device, const Batch& batch);
  // `max_keys` bounds the copies of keys, and must be at least the length of any segment with its prefix. `ring` is the
  // KV cache's.
  static ForwardPass prefill(Device& device, std::span<const Segment> segments, int64_t ring, int64_t max_keys);
  static ForwardPass decode(Device& device, const KvCache& cache, std::span<const Sequence> sequences);

  // Appends a decode step's rows to a prefill's, so that both share each layer's matmuls, as in Sarathi (Agrawal et
  // al., 2023, arXiv:2308.16369).
  void append_decode_step(Device& device, ForwardPass step);

  int64_t rows() const { return std::ssize(row_positions); }
  int64_t rows_before_decode_step() const { return rows() - (decode_step ? decode_step->rows() : 0); }
  // Writes the rows' keys and values, [k | v], to one layer's pages.
  void append_kv(Device& device, const Tensor& keys_and_values, const Tensor& pages) const;
  // Runs `attention`. Unless the pass is packed, the keys and values come from `pages` instead. A sliding `window`
  // replaces the spans with causal ones of at most that many keys.
  void attend(Device& device, ops::Attention attention, const Tensor& pages, int64_t window = 0) const;

  Kind kind = Kind::kPacked;
  std::vector<int32_t> row_positions;
  Tensor positions;
  std::vector<ops::KeySpans> row_spans;  // causal
  Tensor causal_spans;                   // the same, on the device
  std::vector<Scan> scans;

  // A packed pass has none of the following.
  const KvCache* cache = nullptr;            // null too in a chunk, whose layers have a cache only while they run
  std::vector<int32_t> row_cache_rows;       // by row: where its keys and values go
  Tensor cache_rows;                         // the same, on the device
  std::vector<int32_t> previous_cache_rows;  // by row: the cache row of the token before it, or −1
  Tensor page_table;                         // in a decode step
  int32_t most_logged = 0;                   // in a decode step; see ops::GatedDeltaRuleStep

  // Only a prefill has the following.
  // Of the other fields, only the positions and the cache rows cover this step's rows too.
  std::shared_ptr<const ForwardPass> decode_step;
  std::vector<KeyGroup> key_groups;
  Tensor segment_positions;
  Tensor conv_rows_read;     // see ops::CausalConv::history_rows
  Tensor conv_rows_written;  // by row: where the convolution's ring buffer keeps it, or −1
};

}  // namespace draftsmith
