#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace draftsmith {

// A token that is cut out of the text whole, before BPE sees it.
struct AddedToken {
  int32_t id = 0;
  std::string text;
  bool special = false;
  bool normalized = false;  // looked for after normalisation rather than before
  bool single_word = false;
  bool takes_space_before = false;
  bool takes_space_after = false;
};

// Byte-level BPE, or BPE with byte fallback, as a model's tokenizer.json describes it. It is immutable, cheap to copy
// and safe to share between threads.
class Tokenizer {
 public:
  static Tokenizer load(const std::filesystem::path& model_folder);

  // `text` must be valid UTF-8. Nothing is added around it, since chat templates write their own markers.
  // For many texts an Encoder is much faster.
  std::vector<int32_t> encode(std::string_view text) const;
  // Returns the tokens' bytes, which may end inside a character. An id without a token gives nothing.
  // A space that encoding put first stays, since the tokens may be an answer and not a whole text.
  std::string decode(std::span<const int32_t> ids) const;

  // Returns one more than the highest id. The target's embedding may have more rows.
  int32_t size() const;
  std::optional<int32_t> find(std::string_view token_text) const;
  // The tokens are in order of id.
  std::span<const AddedToken> added_tokens() const;
  // Returns a hash of the files that the tokenizer was loaded from.
  const std::string& fingerprint() const;
  // Returns tokenizer.json's `pre_tokenizer`.
  const std::string& pre_tokenizer_json() const;

 private:
  friend class Encoder;
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

// One thread's scratch space and cache of words.
class Encoder {
 public:
  explicit Encoder(const Tokenizer& tokenizer);
  Encoder(const Encoder&) = delete;
  Encoder& operator=(const Encoder&) = delete;
  ~Encoder();

  // The text continues what `ids` holds, which decides whether SentencePiece puts a space before it.
  void append(std::string_view text, std::vector<int32_t>& ids);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace draftsmith
