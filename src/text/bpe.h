#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/jinja/value.h"

namespace draftsmith {

// This limit is above any real vocabulary, and low enough for a table indexed by id.
constexpr int32_t kMaxTokenId = 1 << 22;

// SentencePiece spells a space as this character.
constexpr std::string_view kMetaspace = "▁";

struct StringHash : std::hash<std::string_view> {
  using is_transparent = void;
};
template <typename Mapped>
using StringMap = std::unordered_map<std::string, Mapped, StringHash, std::equal_to<>>;

int32_t read_token_id(const jinja::Value& id);

// Byte-pair encoding (Sennrich et al., 2015, arXiv:1508.07909), as the `model` part of tokenizer.json describes it.
// It merges bytes, or else characters as SentencePiece does (Kudo and Richardson, 2018, arXiv:1808.06226), with byte
// fallback for those that the vocabulary lacks. Tokens are held as the bytes that they stand for.
class Bpe {
 public:
  explicit Bpe(const jinja::Value& model);

  bool has_byte_fallback() const { return byte_fallback_; }
  // Returns the start of `word` up to a place that no merge spans, or all of it. Without a pre-tokenizer a word is a
  // whole text, and these pieces can be cached.
  std::string_view first_piece(std::string_view word) const;
  void append_word(std::string_view word, std::vector<int32_t>& ids) const;
  std::optional<int32_t> find(std::string_view bytes) const;
  // The tokens are indexed by id.
  const std::vector<std::string>& tokens() const { return tokens_; }

 private:
  struct Merge {
    int32_t rank;
    int32_t result;
  };

  // Returns a token's key in `ids_`, or nothing if no text can give that token.
  std::optional<std::string> key_of(std::string_view spelling) const;
  void read_merges(const jinja::List& merges);
  std::vector<int32_t> first_symbols(std::string_view word) const;

  std::vector<std::string> tokens_;
  StringMap<int32_t> ids_;
  std::array<int32_t, 256> byte_ids_{};
  std::unordered_map<uint64_t, Merge> merges_;
  std::array<bool, 256> merges_with_metaspace_{};  // by the last byte before it
  bool ignore_merges_;
  bool byte_fallback_;
};

}  // namespace draftsmith
