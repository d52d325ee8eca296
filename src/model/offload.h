#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <ranges>

namespace draftsmith {

// Says what a run keeps in the host's memory for lack of room on the device. No choice here changes a result.
struct Offload {
  int64_t layers = 0;  // The target streams this many of its layers.
  bool embedding = false;
  bool optimizer = false;  // the drafter's master weights and moments
  // The target runs this many micro-batches along with the current one, so that one transfer of a layer serves all.
  int64_t batches_ahead = 0;

  bool any() const { return layers > 0 || embedding || optimizer; }

  // Returns this with its layers lowered as far as still fits, or nothing if no number fits.
  std::optional<Offload> with_fewest_layers(const std::function<bool(const Offload&)>& fits) const {
    const auto with = [&](int64_t count) {
      return Offload{count, embedding, optimizer, count > 0 ? batches_ahead : 0};
    };
    // The first streamed layers save less than their buffers take, so the search cannot start from none.
    if (fits(with(0))) return with(0);
    if (layers == 0 || !fits(*this)) return std::nullopt;
    const auto counts = std::views::iota(int64_t{1}, layers);
    return with(
        1 + (std::ranges::partition_point(counts, [&](int64_t count) { return !fits(with(count)); }) - counts.begin()));
  }
};

}  // namespace draftsmith
