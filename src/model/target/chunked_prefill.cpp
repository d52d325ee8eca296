#include "model/target/chunked_prefill.h"
#include <algorithm>

namespace draftsmith {
namespace {

// A segment that goes on in the next chunk leaves its state in one of two slots, which the chunks use in turn.
constexpr int32_t kCarrySlots = 2;
constexpr int32_t kMinPiece = ForwardPass::Segment::kMinContinuedRows;
static_assert(PrefixTree::kMinParentRows >= kMinPiece);

// Returns the slot for each segment's final state, or −1 if nothing continues it.
std::vector<int32_t> slots_of_segments(const PrefixTree& tree, bool keeps_every_state) {
  std::vector<bool> is_kept(tree.segments.size(), keeps_every_state);
  std::fill_n(is_kept.begin(), tree.common_segments, true);
  for (const PrefixTree::Segment& segment : tree.segments) {
    if (segment.parent >= 0) is_kept[segment.parent] = true;
  }
  std::vector<int32_t> slots;
  slots.reserve(is_kept.size());
  for (int32_t next = kCarrySlots; const bool kept : is_kept) slots.push_back(kept ? next++ : -1);
  return slots;
}

}  // namespace

KvCache::Size ChunkedPrefill::cache_size(int64_t rows, int64_t states) {
  return {.slots = kCarrySlots + states, .pages = ceil_div(rows, ops::kPageRows), .ring = kMinPiece};
}

std::vector<ForwardPass> ChunkedPrefill::passes(Device& device, const PrefixTree& tree, bool keeps_every_state) const {
  const auto capacity = static_cast<int32_t>(std::max(chunk_tokens, 4 * int64_t{kMinPiece}));
  const std::vector<int32_t> slots = slots_of_segments(tree, keeps_every_state);
  std::vector<ForwardPass> chunks;
  std::vector<ForwardPass::Segment> pieces;
  int32_t room = capacity;
  const auto end_chunk = [&] {
    if (!pieces.empty()) chunks.push_back(ForwardPass::prefill(device, pieces, kMinPiece, max_keys));
    pieces.clear();
    room = capacity;
  };
  for (int32_t index = tree.common_segments; index < std::ssize(tree.segments); ++index) {
    const PrefixTree::Segment& segment = tree.segments[index];
    const std::vector<RowRange> path = tree.rows_up_to(index);
    int32_t initial_slot = segment.parent >= 0 ? slots[segment.parent] : -1;
    int32_t left = segment.rows;
    for (; left > room; end_chunk()) {
      const int32_t rows = std::min(room, left - kMinPiece);
      if (rows < kMinPiece) continue;
      const auto carry_slot = static_cast<int32_t>(chunks.size() % kCarrySlots);
      pieces.push_back({segment.end() - left, rows, path, initial_slot, carry_slot});
      left -= rows;
      initial_slot = carry_slot;
    }
    pieces.push_back({segment.end() - left, left, path, initial_slot, slots[index]});
    room -= left;
  }
  end_chunk();
  // Other trees of this size may end their chunks a few rows earlier, and so have more tables to align.
  if (device.in_dry_run()) device.arena().alloc(DType::kI32, std::ssize(chunks) + 1, 4 * Arena::kAlignment);
  return chunks;
}

Chunks chunks_of(Target& target, const Batch& batch, int64_t chunk_tokens) {
  Device& device = target.device();
  if (batch.rows() <= chunk_tokens) return Chunks::of(ForwardPass::packed(device, batch));
  return {ChunkedPrefill{chunk_tokens, batch.rows()}.passes(
              device, PrefixTree::of_documents(batch.tokens, batch.document_offsets)),
          [&target, size = ChunkedPrefill::cache_size(batch.rows(), 0)](int64_t layer) {
            return target.allocate_cache(layer, size, target.device().arena());
          }};
}

}  // namespace draftsmith
