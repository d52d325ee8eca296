#include "model/forward_pass.h"
#include <algorithm>
#include <set>
#include "ops/rows.h"

namespace draftsmith {
namespace {

void read_keys_from(const Tensor& keys_and_values, ops::Attention& attention) {
  attention.k = keys_and_values.col_range(0, keys_and_values.cols / 2);
  attention.v = keys_and_values.col_range(attention.k.cols, attention.k.cols);
}

ops::Attention rows_of(ops::Attention attention, int64_t first, int64_t count, const Tensor& spans) {
  for (Tensor* by_row : {&attention.q, &attention.gate, &attention.out}) {
    if (*by_row) *by_row = by_row->row_range(first, count);
  }
  attention.spans = spans;
  return attention;
}

void group_keys(Device& device, std::span<const ForwardPass::Segment> segments, int64_t max_keys, ForwardPass& pass) {
  std::vector<ops::KeySpans>& spans = pass.row_spans;
  for (const ForwardPass::Segment& segment : segments) {
    DS_CHECK(segment.end() <= max_keys);
    if (spans.empty() || pass.key_groups.back().keys + segment.end() > max_keys)
      pass.key_groups.push_back({.first_row = std::ssize(spans)});
    ForwardPass::KeyGroup& group = pass.key_groups.back();
    const auto first_key = static_cast<int32_t>(group.keys);
    for (int32_t row = 0; row < segment.rows; ++row)
      spans.push_back({first_key, first_key + segment.position + row + 1});
    group.rows += segment.rows;
    group.keys += segment.end();
    group.segments.push_back(segment);
  }
  if (device.in_dry_run()) pass.key_groups.front().keys = max_keys;
  pass.causal_spans = device.upload_async(spans, DType::kI32, pass.rows());
}

// The table is made anew for each layer, since those of all a long sample's chunks would grow with its length squared.
Tensor upload_key_rows(Device& device, const ForwardPass::KeyGroup& group) {
  if (device.in_dry_run()) return device.arena().alloc(DType::kI32, 1, group.keys);
  std::vector<int32_t> rows;
  for (const ForwardPass::Segment& segment : group.segments) append_rows(segment.cache_rows, rows, 0, segment.end());
  return device.upload_async(rows, DType::kI32);
}

// The tables have room for a segment in every row, so that the arena's size depends on the rows alone.
void group_scans(Device& device, std::span<const ForwardPass::Segment> segments, ForwardPass& pass) {
  std::vector<int32_t> offsets;
  std::vector<ops::SequenceSlot> slots;
  std::vector<int64_t> counts;
  std::set<int32_t> written;
  for (int64_t row = 0; const ForwardPass::Segment& segment : segments) {
    if (row == 0 || written.contains(segment.initial_slot)) {
      pass.scans.push_back({.first_row = row});
      counts.push_back(0);
      offsets.push_back(0);
      written.clear();
    }
    if (segment.final_slot >= 0) written.insert(segment.final_slot);
    slots.push_back({.slot = segment.final_slot, .initial_slot = segment.initial_slot});
    offsets.push_back(offsets.back() + segment.rows);
    pass.scans.back().rows += segment.rows;
    ++counts.back();
    row += segment.rows;
  }
  offsets.resize(2 * pass.rows());
  slots.resize(pass.rows());
  const Tensor all_offsets = device.upload_async(offsets, DType::kI32);
  const Tensor all_slots = device.upload_async(slots, DType::kI32, pass.rows());
  for (int64_t scan = 0, first = 0; scan < std::ssize(counts); first += counts[scan++]) {
    pass.scans[scan].document_offsets = all_offsets.col_range(first + scan, counts[scan] + 1);
    pass.scans[scan].sequence_slots = all_slots.row_range(first, counts[scan]);
  }
}

void link_convolutions(Device& device, std::span<const ForwardPass::Segment> segments, int64_t ring,
                       ForwardPass& pass) {
  const auto ring_row = [&](int32_t slot, int32_t position) {
    return slot < 0 ? -1 : ops::SequenceSlot{.slot = slot}.ring_row(position, static_cast<int32_t>(ring));
  };
  std::vector<int32_t> positions;
  std::vector<int32_t> read;
  std::vector<int32_t> written;
  for (const ForwardPass::Segment& segment : segments) {
    for (int32_t row = 0; row < segment.rows; ++row) {
      const int32_t position = segment.position + row;
      positions.push_back(row);
      for (int32_t back = 1; back < ops::CausalConv::kTaps; ++back)
        read.push_back(back > row ? ring_row(segment.initial_slot, position - back) : -1);
      written.push_back(segment.rows - row < ops::CausalConv::kTaps ? ring_row(segment.final_slot, position) : -1);
    }
  }
  pass.segment_positions = device.upload_async(positions, DType::kI32);
  pass.conv_rows_read = device.upload_async(read, DType::kI32, pass.rows());
  pass.conv_rows_written = device.upload_async(written, DType::kI32);
}

}  // namespace

ForwardPass ForwardPass::packed(Device& device, const Batch& batch) {
  const std::vector<ops::KeySpans> spans = ops::causal_spans(batch.positions);
  return {
      .row_positions = batch.positions,
      .positions = device.upload_async(batch.positions, DType::kI32),
      .row_spans = spans,
      .causal_spans = device.upload_async(spans, DType::kI32, batch.rows()),
      .scans = {{.rows = batch.rows(), .document_offsets = device.upload_async(batch.document_offsets, DType::kI32)}}};
}

ForwardPass ForwardPass::prefill(Device& device, std::span<const Segment> segments, int64_t ring, int64_t max_keys) {
  ForwardPass pass{.kind = Kind::kPrefill};
  for (const Segment& segment : segments) {
    for (int32_t position = segment.position; position < segment.end(); ++position)
      pass.row_positions.push_back(position);
    append_rows(segment.cache_rows, pass.row_cache_rows, segment.position, segment.rows);
    if (segment.position == 0) pass.previous_cache_rows.push_back(-1);
    const int32_t first = std::max(0, segment.position - 1);
    append_rows(segment.cache_rows, pass.previous_cache_rows, first, segment.end() - 1 - first);
  }
  pass.positions = device.upload_async(pass.row_positions, DType::kI32);
  pass.cache_rows = device.upload_async(pass.row_cache_rows, DType::kI32);
  group_keys(device, segments, max_keys, pass);
  group_scans(device, segments, pass);
  link_convolutions(device, segments, ring, pass);
  return pass;
}

ForwardPass ForwardPass::decode(Device& device, const KvCache& cache, std::span<const Sequence> sequences) {
  ForwardPass pass{.kind = Kind::kDecode, .cache = &cache};
  std::vector<int32_t> offsets{0};
  std::vector<ops::SequenceSlot> slots;
  // Paged attention counts keys by their position in the sequence, and not by row.
  std::vector<ops::KeySpans>& spans = pass.row_spans;
  size_t max_pages = 0;
  for (const auto& [cached, rows] : sequences) {
    const int32_t start = slots.emplace_back(cached->sequence_slot).length;
    pass.most_logged = std::max(pass.most_logged, start - cached->sequence_slot.state_length);
    for (int32_t position = start; position < start + rows; ++position) {
      pass.row_positions.push_back(position);
      pass.row_cache_rows.push_back(cached->cache_row(position));
      pass.previous_cache_rows.push_back(position > 0 ? cached->cache_row(position - 1) : -1);
      spans.push_back({0, position + 1});
    }
    offsets.push_back(offsets.back() + rows);
    max_pages = std::max(max_pages, cached->pages.size());
  }
  std::vector<int32_t> table(sequences.size() * max_pages);
  for (size_t i = 0; i < sequences.size(); ++i) std::ranges::copy(sequences[i].cached->pages, &table[i * max_pages]);
  pass.positions = device.upload_async(pass.row_positions, DType::kI32);
  pass.causal_spans = device.upload_async(spans, DType::kI32, pass.rows());
  pass.scans.push_back({0, pass.rows(), device.upload_async(offsets, DType::kI32),
                        device.upload_async(slots, DType::kI32, std::ssize(slots))});
  pass.cache_rows = device.upload_async(pass.row_cache_rows, DType::kI32);
  pass.page_table = device.upload_async(table, DType::kI32, std::ssize(sequences));
  return pass;
}

void ForwardPass::append_decode_step(Device& device, ForwardPass step) {
  std::ranges::copy(step.row_positions, std::back_inserter(row_positions));
  std::ranges::copy(step.row_cache_rows, std::back_inserter(row_cache_rows));
  std::ranges::copy(step.previous_cache_rows, std::back_inserter(previous_cache_rows));
  positions = device.upload_async(row_positions, DType::kI32);
  cache_rows = device.upload_async(row_cache_rows, DType::kI32);
  decode_step = std::make_shared<const ForwardPass>(std::move(step));
}

void ForwardPass::append_kv(Device& device, const Tensor& keys_and_values, const Tensor& pages) const {
  device.run(ops::ScatterRows{.x = keys_and_values, .indices = cache_rows, .table = pages});
}

void ForwardPass::attend(Device& device, ops::Attention attention, const Tensor& pages, int64_t window) const {
  if (window > 0) {
    std::vector<ops::KeySpans> spans = row_spans;
    for (ops::KeySpans& span : spans)
      span.context_begin = static_cast<int32_t>(std::max<int64_t>(span.context_begin, span.context_end - window));
    attention.spans = device.upload_async(spans, DType::kI32, std::ssize(spans));
  }
  if (kind == Kind::kPacked) return device.run(attention);
  if (kind == Kind::kDecode) {
    read_keys_from(pages, attention);
    return device.run(ops::PagedAttention{attention, page_table});
  }
  for (const KeyGroup& group : key_groups) {
    const Arena::Scope scope(device.arena());
    const Tensor keys = device.arena().alloc(pages.dtype, group.keys, pages.cols);
    device.run(ops::GatherRows{pages, upload_key_rows(device, group), keys});
    ops::Attention part =
        rows_of(attention, group.first_row, group.rows, attention.spans.row_range(group.first_row, group.rows));
    read_keys_from(keys, part);
    device.run(part);
  }
  if (decode_step)
    decode_step->attend(device,
                        rows_of(attention, rows_before_decode_step(), decode_step->rows(), decode_step->causal_spans),
                        pages, window);
}

}  // namespace draftsmith
