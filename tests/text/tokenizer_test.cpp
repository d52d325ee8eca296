#include "text/tokenizer.h"

#include "text/fixture_rows.h"
#include "text/model_files.h"
#include "text/unicode.h"

namespace draftsmith::testing {
namespace {

using jinja::Value;
using ::testing::ElementsAre;

// Loads the Qwen-kind tokenizer with some parts replaced.
Tokenizer patched(const Value& patch, std::string_view config = "{}") {
  jinja::Dict parts = read_json_object(fixture("text/qwen-kind/tokenizer.json")).entries();
  parts.insert(parts.end(), patch.entries().begin(), patch.entries().end());
  const TempFolder folder;
  folder.write("tokenizer.json", to_json(Value::dict(parts)));
  folder.write("tokenizer_config.json", config);
  return Tokenizer::load(folder.path());
}

TEST(Tokenizer, EncodesAndDecodesAsTransformersDoes) {
  for (const std::string kind : {"text/qwen-kind", "text/llama-kind"}) {
    const Tokenizer tokenizer = Tokenizer::load(fixture(kind));
    Encoder with_cache(tokenizer);
    for (const Value& row : fixture_rows(kind + "-ids.jsonl")) {
      std::vector<int32_t> ids;
      with_cache.append(row["text"].text(), ids);
      EXPECT_EQ(ids, ids_of(row["ids"])) << kind << ": " << row["text"].text();
      EXPECT_EQ(tokenizer.decode(ids), row["decoded"].text());
    }
  }
}

TEST(Tokenizer, RunsThePreTokenizersAndAddedTokenFlagsThatTheFileLists) {
  for (const Value& row : fixture_rows("text/tokenizer-variants.jsonl")) {
    EXPECT_EQ(patched(row["patch"]).encode(row["text"].text()), ids_of(row["ids"])) << to_json(row["patch"]);
  }
}

TEST(Tokenizer, WithByteFallbackEncodesAsTheTokenizersLibraryDoesEvenInPieces) {
  jinja::Dict parts;
  for (const Value& row : fixture_rows("text/byte-fallback.jsonl")) {
    std::ranges::copy(row["patch"].entries(), std::back_inserter(parts));
    const Tokenizer tokenizer = patched(Value::dict(parts));
    for (size_t index = 0; const Value& text : row["texts"].items())
      EXPECT_EQ(tokenizer.encode(text.text()), ids_of(row["ids"].items()[index++])) << text.text();

    const std::vector<int32_t> whole = tokenizer.encode("<s>How 港many<|im_end|>\n");
    std::vector<int32_t> in_pieces;
    for (Encoder encoder(tokenizer); const char* piece : {"<s>", "How 港", "many", "<|im_end|>", "\n"})
      encoder.append(piece, in_pieces);
    EXPECT_EQ(in_pieces, whole);
    EXPECT_THAT(tokenizer.decode(whole), ::testing::ContainsRegex("^<s> ?How 港many<"));
  }
}

TEST(Tokenizer, TakesAddedTokensFromTheConfigToo) {
  const Tokenizer tokenizer = patched(Value::dict({}), R"({"eos_token": {"content": "<end>"},
      "added_tokens_decoder": {"974": {"content": "<|audio|>", "special": true}}})");
  EXPECT_THAT(tokenizer.encode("<|audio|><end>"), ElementsAre(974, 975));
  EXPECT_EQ(tokenizer.size(), 976);
  EXPECT_EQ(tokenizer.find("<|audio|>"), 974);
}

TEST(Tokenizer, KeepsAVeryLongWord) {
  const Tokenizer tokenizer = Tokenizer::load(fixture("text/qwen-kind"));
  const std::string text = std::string(50'000, 'a') + std::string(50'000, ' ') + "x";
  const std::vector<int32_t> ids = tokenizer.encode(text);
  EXPECT_LT(ids.size(), text.size());
  EXPECT_TRUE(tokenizer.decode(ids) == text);
}

TEST(Tokenizer, NamesTheFileAndThePartThatItCannotRun) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]}})",
       "normalizer: `Lowercase` is not supported"},
      {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": " +"}}})", "`Replace` without a plain string"},
      {R"({"pre_tokenizer": {"type": "Metaspace"}})", "pre_tokenizer: `Metaspace` on words"},
      {R"({"pre_tokenizer": null})", "without `ByteLevel`"},
      {R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": true}})", "`add_prefix_space`"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "MergedWithNext"}})", "`MergedWithNext`"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "[a&&b]"}}})", "`&&`"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "(a"}}})", "`(a`"},
      {R"({"model": {"type": "Unigram"}})", "model: `Unigram`"},
      {R"({"model": {"byte_fallback": true, "vocab": {}, "merges": []}})", "`ByteLevel` with `byte_fallback`"},
      {R"({"model": {"byte_fallback": true, "unk_token": "?", "vocab": {}}})", "stands in for missing bytes"},
      {R"({"model": {"vocab": {"a": 0}, "merges": ["a a"]}})", "the merge `\"a a\"`"},
      {R"({"model": {"vocab": {"a": 99999999999}}})", "99999999999 is out of range"},
      {R"({"model": {"vocab": []}})", "model: expected an object, found a list"},
      {R"({"decoder": {"type": "WordPiece"}})", "decoder: `WordPiece`"},
      {R"({"added_tokens": [{"id": 1}]})", "added_tokens: expected a string"}};
  for (const auto& [patch, problem] : cases) {
    const Value parts = jinja::parse_json(patch);
    EXPECT_THAT([&] { patched(parts); }, Refuses("tokenizer.json: ", problem, "remedy: "));
  }
}

TEST(Tokenizer, RefusesAMissingOrDamagedFile) {
  const TempFolder folder;
  const auto load = [&] { Tokenizer::load(folder.path()); };
  EXPECT_THAT(load, Refuses("tokenizer.json: is missing"));
  folder.write("tokenizer.json", R"({"model": {"vocab)");
  EXPECT_THAT(load, Refuses("tokenizer.json: is not valid JSON"));
  folder.write("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(load, Refuses("Git LFS"));
}

// Sorting the marks by exchanging neighbours would take minutes at this length.
TEST(Tokenizer, NormalisesAVeryLongRunOfCombiningMarks) {
  constexpr int kPairs = 400000;
  std::string mixed = "a";
  std::string below;
  std::string above;
  for (int pair = 0; pair < kPairs; ++pair) {
    mixed += "\u0301\u0316";
    below += "\u0316";
    above += pair > 0 ? "\u0301" : "";
  }
  EXPECT_TRUE(to_nfc(mixed) == "\u00e1" + below + above);
}

}  // namespace
}  // namespace draftsmith::testing
