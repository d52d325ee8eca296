#include "text/bpe.h"

#include <format>
#include <queue>

#include "text/jinja/json.h"
#include "text/normalizer.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

using jinja::Value;

constexpr int32_t kNoToken = -1;

// The file spells a printable byte as that character, and the other 68 as U+0100 onwards.
constexpr auto kByteOfCharacter = [] {
  std::array<int16_t, 256 + 68> bytes{};
  bytes.fill(-1);
  for (int byte = 0, spare = 256; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[printable ? byte : spare++] = static_cast<int16_t>(byte);
  }
  return bytes;
}();

std::optional<std::string> spelled_bytes(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const Character character = first_character(spelling);
    if (character.code >= kByteOfCharacter.size() || kByteOfCharacter[character.code] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteOfCharacter[character.code]);
    spelling.remove_prefix(character.bytes);
  }
  return bytes;
}

uint64_t pair_key(int32_t left, int32_t right) {
  return static_cast<uint64_t>(static_cast<uint32_t>(left)) << 32U | static_cast<uint32_t>(right);
}

}  // namespace

int32_t read_token_id(const Value& id) {
  if (id.as_int() < 0 || id.as_int() > kMaxTokenId) jinja::reject("token id " + to_text(id) + " is out of range");
  return static_cast<int32_t>(id.as_int());
}

Bpe::Bpe(const Value& model)
    : ignore_merges_(model["ignore_merges"].truthy()), byte_fallback_(model["byte_fallback"].truthy()) {
  if (model["type"].is_defined() && model["type"].text() != "BPE") jinja::unsupported(excerpt(model["type"].text()));
  for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model[option].truthy()) jinja::unsupported(excerpt(option));
  }
  for (const auto& [spelling, number] : model["vocab"].entries()) {
    const int32_t id = read_token_id(number);
    const std::optional<std::string> key = key_of(spelling);
    if (key) ids_[*key] = id;
    if (static_cast<size_t>(id) >= tokens_.size()) tokens_.resize(id + 1);
    tokens_[id] = byte_fallback_ ? replace_all(spelling, kMetaspace, " ") : key.value_or(spelling);
  }
  for (int byte = 0; byte < 256; ++byte) {
    const std::string alone(1, static_cast<char>(byte));
    byte_ids_[byte] = find(byte_fallback_ ? std::format("<0x{:02X}>", byte) : alone).value_or(kNoToken);
    if (byte_ids_[byte] != kNoToken) {
      tokens_[byte_ids_[byte]] = alone;
    } else if (model["unk_token"].truthy() && !find(alone)) {
      jinja::unsupported("an `unk_token` that stands in for missing bytes");
    }
  }
  read_merges(model["merges"].items());
}

std::optional<std::string> Bpe::key_of(std::string_view spelling) const {
  return byte_fallback_ ? std::optional(std::string(spelling)) : spelled_bytes(spelling);
}

void Bpe::read_merges(const jinja::List& merges) {
  merges_.reserve(merges.size());
  for (size_t rank = 0; rank < merges.size(); ++rank) {
    const Value& merge = merges[rank];
    std::optional<std::string> left;
    std::optional<std::string> right;
    if (merge.is_string()) {
      const std::string_view both = merge.text();
      left = key_of(both.substr(0, both.find(' ')));
      right = key_of(both.substr(both.find(' ') + 1));
    } else if (merge.items().size() == 2) {
      left = key_of(merge.items()[0].text());
      right = key_of(merge.items()[1].text());
    }
    const auto id_of = [&](const std::optional<std::string>& bytes) {
      const std::optional<int32_t> id = bytes ? find(*bytes) : std::nullopt;
      if (!id) jinja::reject("the merge " + excerpt(to_json(merge)) + " needs a token that the vocabulary lacks");
      return *id;
    };
    const uint64_t key = pair_key(id_of(left), id_of(right));
    merges_[key] = {static_cast<int32_t>(rank), id_of(*left + *right)};
    if (left->empty() || !right->starts_with(kMetaspace)) continue;
    // The left token ends as it is spelled, unless it is a fallback byte.
    for (const char last : {left->back(), tokens_[id_of(left)].back()})
      merges_with_metaspace_[static_cast<unsigned char>(last)] = true;
  }
}

std::optional<int32_t> Bpe::find(std::string_view bytes) const {
  const auto found = ids_.find(bytes);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

std::string_view Bpe::first_piece(std::string_view word) const {
  if (!byte_fallback_ || ignore_merges_) return word;
  size_t end = word.find(kMetaspace, 1);
  while (end != std::string_view::npos && merges_with_metaspace_[static_cast<unsigned char>(word[end - 1])])
    end = word.find(kMetaspace, end + 1);
  return word.substr(0, end);
}

std::vector<int32_t> Bpe::first_symbols(std::string_view word) const {
  std::vector<int32_t> ids;
  while (!word.empty()) {
    const std::string_view unit = byte_fallback_ ? word.substr(0, first_character(word).bytes) : word;
    word.remove_prefix(unit.size());
    if (const std::optional<int32_t> id = byte_fallback_ ? find(unit) : std::nullopt) {
      ids.push_back(*id);
      continue;
    }
    for (const char byte : unit) ids.push_back(byte_ids_[static_cast<unsigned char>(byte)]);
  }
  // As in `tokenizers`, a byte that the vocabulary lacks is dropped.
  std::erase(ids, kNoToken);
  return ids;
}

void Bpe::append_word(std::string_view word, std::vector<int32_t>& ids) const {
  if (const auto whole = ignore_merges_ ? find(word) : std::nullopt) {
    ids.push_back(*whole);
    return;
  }

  // A linked list and a heap keep a word of a million letters fast.
  struct Symbol {
    int32_t id, previous, next;
  };
  std::vector<Symbol> symbols;
  symbols.reserve(word.size());
  for (const int32_t id : first_symbols(word)) {
    const auto place = static_cast<int32_t>(symbols.size());
    symbols.push_back({id, place - 1, place + 1});
  }
  const auto end = static_cast<int32_t>(symbols.size());
  const auto merge_at = [&](int32_t left) -> const Merge* {
    if (left < 0 || symbols[left].next == end) return nullptr;
    const auto found = merges_.find(pair_key(symbols[left].id, symbols[symbols[left].next].id));
    return found == merges_.end() ? nullptr : &found->second;
  };
  using RankAndPlace = std::pair<int32_t, int32_t>;
  std::priority_queue<RankAndPlace, std::vector<RankAndPlace>, std::greater<>> candidates;
  const auto queue_merge = [&](int32_t left) {
    if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left);
  };

  for (int32_t left = 0; left < end; ++left) queue_merge(left);
  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;
    Symbol& right = symbols[symbols[left].next];
    right.id = kNoToken;
    symbols[left].id = merge->result;
    symbols[left].next = right.next;
    if (right.next != end) symbols[right.next].previous = left;
    queue_merge(symbols[left].previous);
    queue_merge(left);
  }
  for (int32_t place = 0; place != end; place = symbols[place].next) ids.push_back(symbols[place].id);
}

}  // namespace draftsmith
