#include "text/pre_tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <string>

#include "text/bpe.h"
#include "text/normalizer.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

using jinja::Value;

constexpr std::string_view kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

std::string describe(int pcre2_error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(pcre2_error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// The patterns in tokenizer.json are for Oniguruma. Syntax that PCRE2 reads differently is rewritten or refused.
std::string from_oniguruma(std::string_view pattern) {
  std::string result;
  bool in_class = false;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const std::string_view two = pattern.substr(at, 2);
    const bool repeated_count = two == "}+" && at > 0 && pattern[at - 1] >= '0' && pattern[at - 1] <= '9';
    const bool other_meaning = two.size() == 2 && two[0] == '\\' && std::string_view("bBhHvwWQ").find(two[1]) < 8;
    if (other_meaning || (in_class ? two[0] == '[' || two == "&&" : repeated_count)) {
      jinja::unsupported(excerpt(two) + " in the pattern " + excerpt(pattern));
    }
    if (two[0] == '\\') {
      // PCRE2's \s matches U+180E, which Oniguruma's does not.
      result += two == "\\s" ? "\\p{White_Space}" : two == "\\S" ? "\\P{White_Space}" : two;
      ++at;
    } else {
      result += two[0];
      in_class = two[0] == '[' || (in_class && two[0] != ']');
    }
  }
  return result;
}

std::shared_ptr<pcre2_code> compile(std::string_view pattern, bool literal = false) {
  const std::string source = literal ? std::string(pattern) : from_oniguruma(pattern);
  const uint32_t options =
      PCRE2_UTF | (literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), options, &error, &offset, nullptr);
  if (code == nullptr) jinja::unsupported("the pattern " + excerpt(pattern) + " (" + describe(error) + ")");
  // The JIT is only for speed. Where the system forbids it, PCRE2 interprets the pattern.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  return {code, pcre2_code_free};
}

// This avoids `\p{N}`, because `tokenizers` classifies digits by a newer Unicode than its patterns use. utf8proc's
// Unicode is likewise newer than PCRE2's.
void split_digits(std::string_view piece, bool singly, std::vector<std::string_view>& words) {
  while (!piece.empty()) {
    const Character first = first_character(piece);
    const bool digits = is_numeral(first.code);
    const std::string_view rest = digits && singly
                                      ? piece.substr(first.bytes)
                                      : strip_start(piece, [&](char32_t code) { return is_numeral(code) == digits; });
    words.push_back(piece.substr(0, piece.size() - rest.size()));
    piece = rest;
  }
}

}  // namespace

PreTokenizer::Scratch::Scratch() : match_(pcre2_match_data_create(1, nullptr), pcre2_match_data_free) {}

PreTokenizer::PreTokenizer(const Value& description) {
  if (!description.is_missing()) add_steps(description);
}

void PreTokenizer::add_steps(const Value& description) {
  const std::string& type = description["type"].text();
  if (byte_level_) jinja::unsupported(excerpt(type) + " after `ByteLevel`");
  if (type == "Sequence") {
    for (const Value& step : description["pretokenizers"].items()) add_steps(step);
  } else if (type == "Digits") {
    steps_.push_back({.single_digits = description["individual_digits"].truthy()});
  } else if (type == "ByteLevel") {
    if (description["add_prefix_space"].truthy()) jinja::unsupported("`add_prefix_space`");
    const Value& use_regex = description["use_regex"];
    if (use_regex.is_missing() || use_regex.truthy()) steps_.push_back({compile(kByteLevelPattern)});
    byte_level_ = true;
  } else if (type == "Metaspace") {
    const Value& splits = description["split"];
    if (!steps_.empty() || splits.is_missing() || splits.truthy()) jinja::unsupported("`Metaspace` on words");
    if (description["replacement"].text() != kMetaspace) jinja::unsupported("`Metaspace` with another `replacement`");
    metaspace_scheme_ = description["prepend_scheme"].text();
  } else if (type == "Split") {
    const std::string& behavior = description["behavior"].text();
    const bool merges = behavior == "MergedWithPrevious" && !description["invert"].truthy();
    const bool keeps_all = merges || behavior == "Isolated";
    if (!keeps_all && behavior != "Removed") jinja::unsupported("`Split` with behavior " + excerpt(behavior));
    const bool literal = description["pattern"]["String"].is_defined();
    const bool invert = description["invert"].truthy();
    steps_.push_back({.pattern = compile(description["pattern"][literal ? "String" : "Regex"].text(), literal),
                      .keep_matches = keeps_all || invert,
                      .keep_gaps = keeps_all || !invert,
                      .merges_with_previous = merges});
  } else {
    jinja::unsupported(excerpt(type));
  }
}

void PreTokenizer::apply(const Step& step, std::string_view piece, Scratch& scratch) {
  if (!step.pattern) return split_digits(piece, step.single_digits, scratch.words_);
  const auto keep = [&](bool wanted, size_t start, size_t end) {
    if (wanted && end > start) scratch.words_.push_back(piece.substr(start, end - start));
  };
  const auto match = [&](size_t from, uint32_t options) {
    return pcre2_match(step.pattern.get(), reinterpret_cast<PCRE2_SPTR>(piece.data()), piece.size(), from,
                       PCRE2_NO_UTF_CHECK | options, scratch.match_.get(), nullptr);
  };
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(scratch.match_.get());
  size_t done = 0;
  for (size_t from = 0; from < piece.size();) {
    int status = match(from, 0);
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = match(from, PCRE2_NO_JIT);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) jinja::reject("the tokenizer's pattern cannot split this text: " + describe(status));
    const size_t start = step.merges_with_previous ? done : bounds[0];
    keep(step.keep_gaps, done, start);
    keep(step.keep_matches, start, bounds[1]);
    from = done = bounds[1];
    if (bounds[0] == bounds[1] && from < piece.size()) from += first_character(piece.substr(from)).bytes;
  }
  keep(step.keep_gaps, done, piece.size());
}

const std::vector<std::string_view>& PreTokenizer::split(std::string_view text, After after, Scratch& scratch) const {
  if (!metaspace_scheme_.empty()) {
    scratch.rewritten_ = replace_all(text, " ", kMetaspace);
    const bool prepends = metaspace_scheme_ == "always" ? after != After::kText
                                                        : metaspace_scheme_ == "first" && after == After::kNothing;
    if (prepends && !scratch.rewritten_.starts_with(kMetaspace)) scratch.rewritten_.insert(0, kMetaspace);
    text = scratch.rewritten_;
  }
  scratch.words_.assign(1, text);
  for (const Step& step : steps_) {
    scratch.pieces_.swap(scratch.words_);
    scratch.words_.clear();
    for (const std::string_view piece : scratch.pieces_) apply(step, piece, scratch);
  }
  return scratch.words_;
}

}  // namespace draftsmith
