#include "text/added_tokens.h"

#include <algorithm>

#include "text/unicode.h"

namespace draftsmith {

void AddedTokenFinder::add(const AddedToken& token) {
  if (token.text.empty()) return;
  tokens_[token.text] = token;
  std::vector<size_t>& lengths = lengths_[static_cast<unsigned char>(token.text[0])];
  const auto place = std::ranges::lower_bound(lengths, token.text.size(), std::greater<>());
  if (place == lengths.end() || *place != token.text.size()) lengths.insert(place, token.text.size());
}

const AddedToken* AddedTokenFinder::longest_at(std::string_view text) const {
  for (const size_t length : lengths_[static_cast<unsigned char>(text[0])]) {
    const auto found = tokens_.find(text.substr(0, length));
    if (found != tokens_.end()) return &found->second;
  }
  return nullptr;
}

void AddedTokenFinder::split(std::string_view text, std::vector<int32_t>& ids,
                             const std::function<void(std::string_view)>& encode_between) const {
  size_t done = 0;
  for (size_t at = 0; at < text.size() && !tokens_.empty();) {
    const AddedToken* token = longest_at(text.substr(at));
    if (token == nullptr) {
      ++at;
      continue;
    }
    const std::string_view before = text.substr(0, at);
    at += token->text.size();
    const std::string_view after = text.substr(at);
    if (token->single_word && ((!before.empty() && is_word_character(last_character(before).code)) ||
                               (!after.empty() && is_word_character(first_character(after).code)))) {
      continue;
    }
    std::string_view between = before.substr(std::min(done, before.size()));
    if (token->takes_space_before) between = strip_end(between, is_white_space);
    if (!between.empty()) encode_between(between);
    ids.push_back(token->id);
    done = token->takes_space_after ? text.size() - strip_start(after, is_white_space).size() : at;
  }
  if (done < text.size()) encode_between(text.substr(done));
}

}  // namespace draftsmith
