#include "model/drafter/sharding.h"

#include <algorithm>
#include <ranges>

namespace draftsmith {
namespace {

// A weight of one row, such as the confidence head's, is stored and updated with the norms.
bool is_matrix(const WeightPart& part) { return part.shape.size() == 2 && part.shape.front() > 1; }

int64_t offset_of(const Tensor& part, const Tensor& whole) { return part.row<float>() - whole.row<float>(); }

}  // namespace

Sharding::Sharding(const DrafterConfig& config, int rank, int ranks)
    : rank_(rank),
      layout_(DrafterWeights::view(config,
                                   Arena::counting().alloc(DType::kF32, 1, DrafterWeights::sizes(config).total()))) {
  for (const WeightPart& part : std::views::reverse(layout_.table)) {
    if (!is_matrix(part)) continue;
    buckets_.push_back({.is_matrix = true,
                        .first = offset_of(part.destination, layout_.matrices),
                        .size = part.destination.size(),
                        .projection_rows = part.is_projection ? part.destination.rows : 0});
  }
  buckets_.push_back({false, 0, layout_.norms.cols});

  std::vector<Bucket*> by_size;
  by_size.reserve(buckets_.size());
  for (Bucket& bucket : buckets_) by_size.push_back(&bucket);
  std::ranges::stable_sort(by_size, std::greater(), &Bucket::size);
  std::vector<int64_t> shares(ranks);
  for (Bucket* bucket : by_size) {
    const auto smallest = std::ranges::min_element(shares);
    bucket->owner = static_cast<int>(smallest - shares.begin());
    bucket->share_offset = *smallest;
    *smallest += round_up(bucket->size, Arena::kAlignment);
  }
  share_size_ = std::ranges::max(shares);
}

WeightTable Sharding::table(const std::function<Tensor(const Bucket&)>& locate) const {
  WeightTable table = layout_.table;
  auto next_matrix = buckets_.rbegin() + 1;
  for (WeightPart& part : table) {
    const Bucket& bucket = is_matrix(part) ? *next_matrix++ : buckets_.back();
    Tensor& tensor = part.destination;
    tensor = owns(bucket) ? locate(bucket)
                                .col_range(offset_of(tensor, bucket.in(layout_)), tensor.size())
                                .reshaped(tensor.rows, tensor.cols)
                          : tensor.row_range(0, 0);
  }
  return table;
}

}  // namespace draftsmith
