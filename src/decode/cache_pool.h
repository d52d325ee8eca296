#pragma once

#include <list>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>
#include "model/kv_cache.h"

namespace draftsmith {

// Says where a prefill starts, and at which positions it leaves a state for later prompts.
struct PrefillPlan {
  struct Branch {
    int32_t position = 0;
    int32_t slot = -1;
  };

  Branch start;
  std::vector<Branch> branches;
};

// Hands out the KV cache's pages and sequence slots. What running sequences leave free keeps the prefixes of earlier
// prompts, as in vLLM's prefix caching. A prefix is whole pages, which sequences share, and a slot with the recurrent
// state after them. The prefix that was used longest ago gives way first.
class CachePool {
 public:
  // Each of a prompt's whole pages has a hash of the tokens up to its end.
  using PageHashes = std::vector<uint64_t>;

  explicit CachePool(const KvCache::Size& size);

  // Hashes a prompt's pages, and notes them, so that a prefix is kept where two prompts part.
  PageHashes note_prompt(std::span<const int32_t> prompt);
  // Returns how many of a prompt's tokens are cached.
  int64_t cached_tokens(const PageHashes& hashes) const {
    return static_cast<int64_t>(cached_pages(hashes)) * ops::kPageRows;
  }

  // Gives a sequence its slot and `pages` pages, if that leaves `spare_pages` free. If the prompt `is_continued` by a
  // later one, its last whole page is kept too.
  std::optional<PrefillPlan> admit(CachedSequence& sequence, const PageHashes& hashes, bool is_continued, int64_t pages,
                                   int64_t spare_pages);
  // The prefixes that admit() planned with are not evicted until this is called, which the prefill must follow.
  void finish_admitting() { ++prefills_; }
  // Returns whether the sequence could be given `pages` pages in all.
  bool grow(CachedSequence& sequence, int64_t pages);
  void release(CachedSequence& sequence);

 private:
  struct Prefix {
    uint64_t hash = 0;
    int32_t slot = -1;
    std::vector<int32_t> pages;
    int64_t last_prefill = -1;
  };
  using Prefixes = std::list<Prefix>;

  size_t cached_pages(const PageHashes& hashes) const;
  // These two evict prefixes as needed, and return whether that much is then free.
  bool free_slot();
  bool free_pages(int64_t count);
  void evict(Prefixes::iterator prefix);
  int32_t take_slot();
  void share(std::span<const int32_t> pages, std::vector<int32_t>& to);
  void drop(std::span<const int32_t> pages);

  std::vector<int32_t> free_slots_;
  std::vector<int32_t> free_pages_;
  std::vector<int32_t> users_;  // by page
  Prefixes prefixes_;           // the least recently used first
  std::unordered_map<uint64_t, Prefixes::iterator> by_hash_;
  std::unordered_map<uint64_t, bool> is_shared_;  // by the hash of each recent prompt's pages
  int64_t prefills_ = 0;
};

}  // namespace draftsmith
