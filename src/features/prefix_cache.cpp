#include "features/prefix_cache.h"
#include <algorithm>
#include <numeric>
#include "ops/rows.h"

namespace draftsmith {
namespace {

// Copies a contiguous tensor of any type to the start of a larger one, in rows that suit the kernel.
void copy_to_start(Device& device, const Tensor& from, const Tensor& to) {
  if (!from) return;
  const int64_t values = from.bytes() / size_of(DType::kBF16);
  const int64_t cols = std::gcd(values, 4096);
  const auto view = [&](const Tensor& tensor) { return Tensor{tensor.data, DType::kBF16, values / cols, cols, cols}; };
  device.run(ops::GatherRows{.table = view(from), .out = view(to)});
}

PrefixTree largest_tree(int64_t rows, int64_t documents) {
  const Batch batch = largest_batch({.rows = rows, .documents = documents}, 1);
  return PrefixTree::of_documents(batch.tokens, batch.document_offsets);
}

}  // namespace

PrefixCache::PrefixCache(Target& target, FeatureSpec spec, int64_t chunk_tokens, const BatchBounds& bounds)
    : target_(target),
      spec_(std::move(spec)),
      bounds_(bounds),
      prefill_{chunk_tokens, std::max({bounds.rows, bounds.tree_rows, bounds.common_rows})} {
  memory_ = target.device().allocate_for([&](Arena& memory) {
    if (bounds.common_rows > 0)
      common_layers_ =
          target.allocate_cache(ChunkedPrefill::cache_size(bounds.common_rows, bounds.common_segments), memory);
    features_ = memory.alloc(target.formats().activations, bounds.common_rows + bounds.tree_rows,
                             spec_.states() * target.config().hidden);
  });
}

void PrefixCache::read_common(const PrefixTree& common) {
  Device& device = target_.device();
  const Arena::Scope scope(device.arena());
  target_.forward(common.tokens,
                  Chunks{prefill_.passes(device, common, true), [&](int64_t layer) { return common_layers_[layer]; }},
                  {spec_, features_.row_range(0, std::ssize(common.tokens))});
}

void PrefixCache::read_tree(const PrefixTree& tree) {
  if (tree.tokens.empty()) return;
  Device& device = target_.device();
  const Arena::Scope scope(device.arena());
  const KvCache::Size size =
      ChunkedPrefill::cache_size(features_.rows, bounds_.common_segments + bounds_.tree_documents);
  const auto cache_of = [&](int64_t layer) {
    const KvCache::Layer cache = target_.allocate_cache(layer, size, device.arena());
    for (const auto part : {&KvCache::Layer::keys_and_values, &KvCache::Layer::conv_history, &KvCache::Layer::states}) {
      if (tree.common) copy_to_start(device, common_layers_[layer].*part, cache.*part);
    }
    return cache;
  };
  target_.forward(tree.tokens, Chunks{prefill_.passes(device, tree), cache_of},
                  {spec_, features_.row_range(tree.common_rows(), std::ssize(tree.tokens))});
}

void PrefixCache::compute_features(const Batch& batch, const Tensor& features) {
  if (batch.tree->common && batch.tree->common != common_) read_common(*(common_ = batch.tree->common));
  if (batch.tree != tree_) read_tree(*(tree_ = batch.tree));
  Device& device = target_.device();
  const Arena::Scope scope(device.arena());
  device.run(ops::GatherRows{features_, device.upload_async(batch.tree_rows, DType::kI32), features});
}

void PrefixCache::run_largest_trees() {
  if (bounds_.common_rows > 0) read_common(largest_tree(bounds_.common_rows, bounds_.common_segments));
  read_tree(largest_tree(bounds_.tree_rows, std::min(bounds_.tree_rows, bounds_.tree_documents)));
}

}  // namespace draftsmith
