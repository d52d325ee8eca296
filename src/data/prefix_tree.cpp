#include "data/prefix_tree.h"
#include <algorithm>
#include <numeric>

namespace draftsmith {
namespace {

// Adds documents in sorted order, in which each shares its longest prefix with the one before it.
class TreeBuilder {
 public:
  explicit TreeBuilder(const PrefixTree* common) : common_(common) {
    if (common == nullptr) return;
    for (const PrefixTree::Segment& segment : common->segments) nodes_.push_back({segment, {}});
  }

  // Returns the node at which the document ends.
  int32_t add(Tokens document) {
    const int32_t cached = common_ != nullptr ? common_->match(document).segment : -1;
    const int32_t shared = shared_length(document, previous_);
    last_ = shared > end_of(cached) ? branch_at(shared, cached) : cached;
    previous_ = document;
    if (const int32_t start = end_of(last_); start < std::ssize(document)) {
      nodes_.push_back(
          {{.parent = last_, .position = start, .rows = static_cast<int32_t>(document.size()) - start}, document});
      last_ = static_cast<int32_t>(nodes_.size()) - 1;
    }
    return last_;
  }

  // Appends the new nodes to the tree by depth, and returns each node's segment.
  std::vector<int32_t> finish(PrefixTree& tree) const {
    std::vector<int32_t> order(nodes_.size());
    std::iota(order.begin(), order.end(), 0);
    std::vector<int32_t> segment_of = order;
    std::vector<int32_t> depths(nodes_.size());
    for (const int32_t node : order) {
      for (int32_t above = node; above >= tree.common_segments; above = nodes_[above].segment.parent) ++depths[node];
    }
    std::ranges::stable_sort(order, {}, [&](int32_t node) { return depths[node]; });
    for (const int32_t node : std::span(order).subspan(tree.common_segments)) {
      PrefixTree::Segment segment = nodes_[node].segment;
      if (segment.parent >= 0) segment.parent = segment_of[segment.parent];
      segment.first_row = static_cast<int32_t>(tree.common_rows() + std::ssize(tree.tokens));
      std::ranges::copy(nodes_[node].document.subspan(segment.position, segment.rows), std::back_inserter(tree.tokens));
      segment_of[node] = static_cast<int32_t>(tree.segments.size());
      tree.segments.push_back(segment);
    }
    return segment_of;
  }

 private:
  struct Node {
    PrefixTree::Segment segment;
    Tokens document;  // any document that passes through it
  };

  int32_t end_of(int32_t node) const { return node >= 0 ? nodes_[node].segment.end() : 0; }

  // Returns a node of the previous document that ends at `position`, or less than kMinShared tokens before it.
  int32_t branch_at(int32_t position, int32_t cached) {
    int32_t node = last_;
    while (nodes_[node].segment.position >= position) node = nodes_[node].segment.parent;
    // The previous document may go on through a common segment that this one leaves half-way, and that cannot be split.
    if (nodes_[node].document.empty()) return cached;
    const PrefixTree::Segment whole = nodes_[node].segment;
    if (position == whole.end() && whole.rows >= PrefixTree::kMinParentRows) return node;
    if (position - whole.position < PrefixTree::kMinShared) return whole.parent;

    // The node keeps its end, since documents and children refer to that.
    const int32_t rows = std::min(position - whole.position, whole.rows - PrefixTree::kMinParentRows);
    const auto start = static_cast<int32_t>(nodes_.size());
    nodes_[node].segment = {.parent = start, .position = whole.position + rows, .rows = whole.rows - rows};
    nodes_.push_back({{.parent = whole.parent, .position = whole.position, .rows = rows}, nodes_[node].document});
    return start;
  }

  const PrefixTree* common_;
  std::vector<Node> nodes_;
  Tokens previous_;
  int32_t last_ = -1;
};

}  // namespace

int32_t shared_length(Tokens one, Tokens other) {
  // Whole blocks are compared first, since that becomes a memcmp.
  constexpr size_t kBlock = 256;
  size_t same = 0;
  while (same + kBlock <= std::min(one.size(), other.size()) &&
         std::equal(&one[same], &one[same] + kBlock, &other[same]))
    same += kBlock;
  return static_cast<int32_t>(std::ranges::mismatch(one.subspan(same), other.subspan(same)).in1 - one.begin());
}

bool sorts_before(Tokens one, Tokens other) {
  const int32_t shared = shared_length(one, other);
  return shared < std::ssize(other) && (shared == std::ssize(one) || one[shared] < other[shared]);
}

void append_rows(std::span<const RowRange> ranges, std::vector<int32_t>& rows, int32_t skipped, int32_t count) {
  for (const RowRange range : ranges) {
    const int32_t start = std::min(skipped, range.count);
    const int32_t taken = std::min(range.count - start, count);
    rows.resize(rows.size() + taken);
    std::iota(rows.end() - taken, rows.end(), range.first + start);
    skipped -= start;
    count -= taken;
  }
}

PrefixTree PrefixTree::of_documents(const std::vector<int32_t>& tokens, std::span<const int32_t> offsets) {
  PrefixTree tree{.tokens = tokens};
  for (size_t next = 1; next < offsets.size(); ++next)
    tree.segments.push_back({.first_row = offsets[next - 1], .rows = offsets[next] - offsets[next - 1]});
  return tree;
}

PrefixTree PrefixTree::merge(std::span<const Tokens> documents, std::shared_ptr<const PrefixTree> common,
                             std::vector<int32_t>& ends) {
  PrefixTree tree{.common = std::move(common)};
  if (tree.common) tree.segments = tree.common->segments;
  tree.common_segments = static_cast<int32_t>(tree.segments.size());
  std::vector<size_t> order(documents.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, sorts_before, [&](size_t index) { return documents[index]; });
  TreeBuilder builder(tree.common.get());
  ends.resize(documents.size());
  for (const size_t index : order) ends[index] = builder.add(documents[index]);
  const std::vector<int32_t> segment_of = builder.finish(tree);
  for (int32_t& end : ends) end = segment_of[end];
  return tree;
}

std::vector<RowRange> PrefixTree::rows_up_to(int32_t segment) const {
  std::vector<RowRange> ranges;
  for (; segment >= 0; segment = segments[segment].parent)
    ranges.push_back({segments[segment].first_row, segments[segment].rows});
  std::ranges::reverse(ranges);
  return ranges;
}

PrefixTree::Match PrefixTree::match(Tokens document) const {
  Match found;
  for (int32_t index = 0; index < std::ssize(segments); ++index) {
    const Segment& segment = segments[index];
    if (segment.parent != found.segment || segment.rows < kMinParentRows) continue;
    const int32_t shared =
        shared_length(document.subspan(segment.position), Tokens(tokens).subspan(segment.first_row, segment.rows));
    found.tokens = std::max(found.tokens, segment.position + shared);
    if (shared == segment.rows) found.segment = index;
  }
  return found;
}

}  // namespace draftsmith
