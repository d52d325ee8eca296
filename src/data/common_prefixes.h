#pragma once

#include "data/prefix_tree.h"

namespace draftsmith {

// Returns the prefixes whose caching spares the target the most tokens of `documents`, or null if none is worth its
// memory. The tree holds at most `max_tokens`, where a branch point's recurrent states count as 1,024 tokens.
std::shared_ptr<const PrefixTree> find_common_prefixes(std::span<const Tokens> documents, int64_t max_tokens);

}  // namespace draftsmith
