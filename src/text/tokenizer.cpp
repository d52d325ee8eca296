#include "text/tokenizer.h"

#include <algorithm>

#include "core/error.h"
#include "io/digest.h"
#include "io/files.h"
#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/jinja/json.h"
#include "text/model_files.h"
#include "text/normalizer.h"
#include "text/pre_tokenizer.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

using jinja::Value;

constexpr std::string_view kSupportedKind =
    "choose a target whose tokenizer is BPE, either byte-level as in Qwen or with byte fallback as in Llama 2";

// Runs `read` on one part of a file, and names both in whatever goes wrong.
template <typename Read>
auto read_part(const std::filesystem::path& file, const Value& content, const std::string& part, const Read& read) {
  try {
    return read(content[part]);
  } catch (const jinja::TemplateError& error) {
    const bool unsupported = error.cause == jinja::TemplateError::Cause::kUnsupported;
    throw UserError(file.string(), part + ": " + error.what(),
                    unsupported ? kSupportedKind : "repair the file or download it again");
  }
}

// Tokens are decoded as their model's kind implies, so the decoder may hold only that kind's steps.
void check_decoder(const Value& decoder, bool byte_fallback) {
  if (decoder.is_missing()) return;
  const std::string& type = decoder["type"].text();
  if (type == "Sequence") {
    for (const Value& step : decoder["decoders"].items()) check_decoder(step, byte_fallback);
    return;
  }
  const bool restores_spaces = type == "Replace" && to_text(decoder["pattern"]["String"]) == kMetaspace;
  const bool of_fallback = restores_spaces || type == "ByteFallback" || type == "Fuse" || type == "Strip";
  if (byte_fallback ? !of_fallback : type != "ByteLevel") jinja::unsupported(excerpt(type));
}

AddedToken read_added_token(const Value& id, const Value& token) {
  const bool special = token["special"].truthy();
  return {.id = read_token_id(id),
          .text = token["content"].text(),
          .special = special,
          .normalized = token["normalized"].is_missing() ? !special : token["normalized"].truthy(),
          .single_word = token["single_word"].truthy(),
          .takes_space_before = token["lstrip"].truthy(),
          .takes_space_after = token["rstrip"].truthy()};
}

// tokenizer_config.json overrides tokenizer.json's flags, and may add tokens that it lacks.
std::vector<AddedToken> read_added_tokens(const std::filesystem::path& folder, const Value& description,
                                          const Bpe& bpe) {
  StringMap<AddedToken> by_text;
  auto next_id = static_cast<int32_t>(bpe.tokens().size());
  const auto add = [&](AddedToken token) {
    if (const auto known = by_text.find(token.text); known != by_text.end()) token.id = known->second.id;
    next_id = std::max(next_id, token.id + 1);
    by_text[token.text] = token;
  };
  read_part(folder / "tokenizer.json", description, "added_tokens", [&](const Value& tokens) {
    if (tokens.is_missing()) return;
    for (const Value& token : tokens.items()) add(read_added_token(token["id"], token));
  });

  const std::filesystem::path config = folder / "tokenizer_config.json";
  read_part(config, read_optional_json_object(config), "added_tokens_decoder", [&](const Value& tokens) {
    if (tokens.is_missing()) return;
    for (const auto& [id, token] : tokens.entries()) {
      if (id.empty() || id.size() > 9 || id.find_first_not_of("0123456789") != std::string::npos) {
        jinja::reject(excerpt(id) + " is not a token id");
      }
      add(read_added_token(Value::integer(std::stoi(id)), token));
    }
  });

  for (const auto& [name, named] : read_special_tokens(folder)) {
    for (const Value& text : named.is_list() ? named.items() : jinja::List{named}) {
      if (!text.is_string() || text.text().empty() || by_text.contains(text.text())) continue;
      add({.id = bpe.find(text.text()).value_or(next_id), .text = text.text(), .special = true});
    }
  }

  std::vector<AddedToken> tokens;
  tokens.reserve(by_text.size());
  for (const auto& [text, token] : by_text) tokens.push_back(token);
  std::ranges::sort(tokens, {}, &AddedToken::id);
  return tokens;
}

}  // namespace

struct Tokenizer::Parts {
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  Bpe bpe;
  std::vector<AddedToken> added;
  AddedTokenFinder in_raw_text;
  AddedTokenFinder in_normalized_text;
  std::string fingerprint;
  std::string pre_tokenizer_json;

  const AddedToken* find_added(int32_t id) const {
    const auto found = std::ranges::lower_bound(added, id, {}, &AddedToken::id);
    return found != added.end() && found->id == id ? &*found : nullptr;
  }
};

Tokenizer Tokenizer::load(const std::filesystem::path& model_folder) {
  const std::filesystem::path file = model_folder / "tokenizer.json";
  if (!std::filesystem::exists(file)) {
    throw UserError(file.string(), "is missing",
                    "copy it from the base model, or write it with the tokenizer's `save_pretrained` in transformers");
  }
  const Value description = read_json_object(file);
  Parts parts{read_part(file, description, "normalizer", [](const Value& part) { return Normalizer(part); }),
              read_part(file, description, "pre_tokenizer", [](const Value& part) { return PreTokenizer(part); }),
              read_part(file, description, "model", [](const Value& part) { return Bpe(part); })};
  const bool byte_fallback = parts.bpe.has_byte_fallback();
  read_part(file, description, "pre_tokenizer", [&](const Value&) {
    if (parts.pre_tokenizer.is_byte_level() != byte_fallback) return;
    jinja::unsupported(byte_fallback ? "`ByteLevel` with `byte_fallback`"
                                     : "a tokenizer without `ByteLevel` or `byte_fallback`");
  });
  read_part(file, description, "decoder", [&](const Value& part) { check_decoder(part, byte_fallback); });
  parts.added = read_added_tokens(model_folder, description, parts.bpe);
  for (AddedToken token : parts.added) {
    if (token.normalized) token.text = parts.normalizer.apply(token.text, true);
    (token.normalized ? parts.in_normalized_text : parts.in_raw_text).add(token);
  }
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"})
    parts.fingerprint += is_present(model_folder / name) ? digest(read_text_file(model_folder / name)) : "-";
  parts.pre_tokenizer_json = to_json(description["pre_tokenizer"]);
  Tokenizer tokenizer;
  tokenizer.parts_ = std::make_shared<const Parts>(std::move(parts));
  return tokenizer;
}

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
  std::vector<int32_t> ids;
  Encoder(*this).append(text, ids);
  return ids;
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) {
    if (const AddedToken* added = parts_->find_added(id)) {
      text += added->text;
    } else if (static_cast<size_t>(id) < parts_->bpe.tokens().size()) {
      text += parts_->bpe.tokens()[id];
    }
  }
  return text;
}

int32_t Tokenizer::size() const {
  const auto merged = static_cast<int32_t>(parts_->bpe.tokens().size());
  return parts_->added.empty() ? merged : std::max(merged, parts_->added.back().id + 1);
}

std::optional<int32_t> Tokenizer::find(std::string_view token_text) const {
  const auto added = std::ranges::find(parts_->added, token_text, &AddedToken::text);
  return added != parts_->added.end() ? added->id : parts_->bpe.find(token_text);
}

std::span<const AddedToken> Tokenizer::added_tokens() const { return parts_->added; }

const std::string& Tokenizer::fingerprint() const { return parts_->fingerprint; }

const std::string& Tokenizer::pre_tokenizer_json() const { return parts_->pre_tokenizer_json; }

class Encoder::State {
 public:
  explicit State(const Tokenizer& tokenizer) : parts_(tokenizer.parts_) {}

  void append(std::string_view text, std::vector<int32_t>& ids) {
    parts_->in_raw_text.split(text, ids, [&](std::string_view raw) {
      const AddedToken* before = ids.empty() ? nullptr : parts_->find_added(ids.back());
      const bool starts_stretch = ids.empty() || (before != nullptr && !before->normalized);
      parts_->in_normalized_text.split(parts_->normalizer.apply(raw, starts_stretch), ids,
                                       [&](std::string_view plain) { append_plain(plain, ids); });
    });
  }

 private:
  // These two limits keep the word cache near 20 MB for real text.
  static constexpr size_t kCachedWords = 1U << 17U;
  static constexpr size_t kLongestCachedWord = 64;

  void append_plain(std::string_view text, std::vector<int32_t>& ids) {
    using enum PreTokenizer::After;
    const auto after = ids.empty() ? kNothing : parts_->find_added(ids.back()) != nullptr ? kAddedToken : kText;
    for (std::string_view word : parts_->pre_tokenizer.split(text, after, scratch_)) {
      while (!word.empty()) {
        const std::string_view piece = parts_->bpe.first_piece(word);
        append_word(piece, ids);
        word.remove_prefix(piece.size());
      }
    }
  }

  void append_word(std::string_view word, std::vector<int32_t>& ids) {
    if (word.size() > kLongestCachedWord) return parts_->bpe.append_word(word, ids);
    auto cached = words_.find(word);
    if (cached == words_.end()) {
      if (words_.size() == kCachedWords) words_.clear();
      cached = words_.try_emplace(std::string(word)).first;
      parts_->bpe.append_word(word, cached->second);
    }
    for (const int32_t id : cached->second) ids.push_back(id);
  }

  std::shared_ptr<const Tokenizer::Parts> parts_;
  PreTokenizer::Scratch scratch_;
  StringMap<std::vector<int32_t>> words_;
};

Encoder::Encoder(const Tokenizer& tokenizer) : state_(std::make_unique<State>(tokenizer)) {}

Encoder::~Encoder() = default;

void Encoder::append(std::string_view text, std::vector<int32_t>& ids) {
  DS_CHECK(is_valid_utf8(text));
  state_->append(text, ids);
}

}  // namespace draftsmith
