#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace draftsmith {

using Tokens = std::span<const int32_t>;

int32_t shared_length(Tokens one, Tokens other);
bool sorts_before(Tokens one, Tokens other);

struct RowRange {
  int32_t first = 0;
  int32_t count = 0;
};

// Appends the numbers of the ranges' rows, from the `skipped`-th on, and at most `count` of them.
void append_rows(std::span<const RowRange> ranges, std::vector<int32_t>& rows, int32_t skipped = 0,
                 int32_t count = INT32_MAX);

// Holds several documents with each shared prefix once, as the radix tree of SGLang does (Zheng et al., 2023,
// arXiv:2312.07104). Every token of a segment has a row, and the segments' rows lie end to end.
struct PrefixTree {
  // A branch point costs a recurrent state and a kernel launch, so fewer shared tokens than this are read again.
  static constexpr int32_t kMinShared = 32;
  static constexpr int32_t kMinParentRows = 3;

  struct Segment {
    int32_t parent = -1;
    int32_t position = 0;  // of its first token, within the documents
    int32_t first_row = 0;
    int32_t rows = 0;

    int32_t end() const { return position + rows; }
  };

  struct Match {
    int32_t segment = -1;  // the last of the whole segments that start the document
    int32_t tokens = 0;    // how far the document follows the tree, which may be into a further segment
  };

  // Returns a tree that shares nothing.
  static PrefixTree of_documents(const std::vector<int32_t>& tokens, std::span<const int32_t> offsets);
  // Returns a tree that extends `common`, which may be null. `ends` receives each document's last segment.
  static PrefixTree merge(std::span<const Tokens> documents, std::shared_ptr<const PrefixTree> common,
                          std::vector<int32_t>& ends);

  // Returns the rows from a document's start to the end of this segment.
  std::vector<RowRange> rows_up_to(int32_t segment) const;
  // The tree must extend no other.
  Match match(Tokens document) const;
  int32_t end_of(int32_t segment) const { return segment >= 0 ? segments[segment].end() : 0; }
  int64_t common_rows() const { return common ? std::ssize(common->tokens) : 0; }

  // The common tree's segments come first. The others follow by depth, so that neighbours can run in parallel.
  std::vector<Segment> segments;
  std::vector<int32_t> tokens;  // by row, after the common tree's
  std::shared_ptr<const PrefixTree> common;
  int32_t common_segments = 0;
};

}  // namespace draftsmith
