#include "decode/cache_pool.h"
#include <algorithm>
#include <numeric>
#include "io/digest.h"

namespace draftsmith {
namespace {

// A prompt's last tokens are never part of a prefix. Its prefill needs a few rows, and a later turn's prompt often
// lacks the think tag that ends this one.
constexpr int64_t kUncachedTokens = 8;
constexpr size_t kMaxNotedPages = size_t{1} << 20U;

}  // namespace

CachePool::CachePool(const KvCache::Size& size) : free_slots_(size.slots), free_pages_(size.pages), users_(size.pages) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
  std::iota(free_pages_.rbegin(), free_pages_.rend(), 0);
}

CachePool::PageHashes CachePool::note_prompt(std::span<const int32_t> prompt) {
  if (is_shared_.size() > kMaxNotedPages) is_shared_.clear();
  PageHashes hashes;
  for (Digest so_far; std::ssize(prompt) >= ops::kPageRows + kUncachedTokens; prompt = prompt.subspan(ops::kPageRows)) {
    const auto [noted, is_new] =
        is_shared_.try_emplace(hashes.emplace_back(so_far.add(prompt.first(ops::kPageRows)).value()));
    noted->second = !is_new;
  }
  return hashes;
}

size_t CachePool::cached_pages(const PageHashes& hashes) const {
  size_t pages = hashes.size();
  while (pages > 0 && !by_hash_.contains(hashes[pages - 1])) --pages;
  return pages;
}

std::optional<PrefillPlan> CachePool::admit(CachedSequence& sequence, const PageHashes& hashes, bool is_continued,
                                            int64_t pages, int64_t spare_pages) {
  PrefillPlan plan;
  size_t cached = cached_pages(hashes);
  std::span<const int32_t> cached_part;
  if (cached > 0) {
    const auto prefix = by_hash_.at(hashes[cached - 1]);
    prefixes_.splice(prefixes_.end(), prefixes_, prefix);
    prefix->last_prefill = prefills_;
    plan.start = {static_cast<int32_t>(cached) * ops::kPageRows, prefix->slot};
    cached_part = prefix->pages;
  }
  if (!free_pages(pages - std::ssize(cached_part) + spare_pages) || !free_slot()) return {};
  sequence.sequence_slot.slot = take_slot();
  share(cached_part, sequence.pages);
  grow(sequence, pages);

  size_t shared = hashes.size();
  while (shared > cached && !(is_shared_.contains(hashes[shared - 1]) && is_shared_.at(hashes[shared - 1]))) --shared;
  for (const size_t kept : {shared, is_continued ? hashes.size() : 0}) {
    if (kept <= cached || !free_slot()) continue;
    const auto prefix =
        prefixes_.insert(prefixes_.end(), {.hash = hashes[kept - 1], .slot = take_slot(), .last_prefill = prefills_});
    by_hash_[prefix->hash] = prefix;
    share(std::span(sequence.pages).first(kept), prefix->pages);
    plan.branches.push_back({static_cast<int32_t>(kept) * ops::kPageRows, prefix->slot});
    cached = kept;
  }
  return plan;
}

bool CachePool::grow(CachedSequence& sequence, int64_t pages) {
  if (!free_pages(pages - std::ssize(sequence.pages))) return false;
  for (; std::ssize(sequence.pages) < pages; free_pages_.pop_back()) share({&free_pages_.back(), 1}, sequence.pages);
  return true;
}

void CachePool::release(CachedSequence& sequence) {
  free_slots_.push_back(sequence.sequence_slot.slot);
  drop(sequence.pages);
  sequence = {};
}

bool CachePool::free_slot() {
  if (free_slots_.empty() && !prefixes_.empty() && prefixes_.front().last_prefill < prefills_) evict(prefixes_.begin());
  return !free_slots_.empty();
}

bool CachePool::free_pages(int64_t count) {
  const auto frees_a_page = [&](const Prefix& prefix) {
    return prefix.last_prefill < prefills_ && users_[prefix.pages.back()] == 1;
  };
  while (std::ssize(free_pages_) < count) {
    const auto prefix = std::ranges::find_if(prefixes_, frees_a_page);
    if (prefix == prefixes_.end()) return false;
    evict(prefix);
  }
  return true;
}

void CachePool::evict(Prefixes::iterator prefix) {
  free_slots_.push_back(prefix->slot);
  drop(prefix->pages);
  by_hash_.erase(prefix->hash);
  prefixes_.erase(prefix);
}

int32_t CachePool::take_slot() {
  const int32_t slot = free_slots_.back();
  free_slots_.pop_back();
  return slot;
}

void CachePool::share(std::span<const int32_t> pages, std::vector<int32_t>& to) {
  for (const int32_t page : pages) ++users_[to.emplace_back(page)];
}

void CachePool::drop(std::span<const int32_t> pages) {
  for (const int32_t page : pages) {
    if (--users_[page] == 0) free_pages_.push_back(page);
  }
}

}  // namespace draftsmith
