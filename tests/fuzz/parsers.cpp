#include "fuzz/parsers.h"

#include <cstring>
#include <fstream>

#include "data/feature_shard.h"
#include "data/rows.h"
#include "data/sample_maker.h"
#include "data/token_cache.h"
#include "support/files.h"
#include "text/jinja/json.h"
#include "text/jinja/render.h"
#include "text/unicode.h"
#include "tune/autotuner.h"

namespace draftsmith::testing {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kVocabulary = 1000;

fs::path saved(std::string_view name, std::string_view content) {
  static const TempFolder folder;
  return folder.write(name, content);
}

std::vector<std::string> files_in(std::string_view folder, std::string_view ending) {
  std::vector<std::string> contents;
  for (const auto& entry : fs::directory_iterator(fixture(folder))) {
    if (entry.path().native().ends_with(ending)) contents.push_back(read_text_file(entry));
  }
  std::ranges::sort(contents);
  return contents;
}

bool check_jinja(std::string_view source) try {
  static const jinja::Value variables = jinja::parse_json(R"({"add_generation_prompt": true, "bos_token": "<s>",
      "eos_token": "</s>",
      "tools": [{"type": "function", "function": {"name": "f", "description": "F", "parameters": {"x": [1, 2.5]}}}],
      "messages": [{"role": "system", "content": "S"}, {"role": "user", "content": " Qé "},
                   {"role": "assistant", "content": "<think>R</think>A"}, {"role": "user", "content": "Again"}]})");
  const jinja::Program program = jinja::parse(source);
  const std::string text = jinja::render(program, variables.entries(), {.budget = 1U << 20U});
  DS_CHECK(is_valid_utf8(text) && text == jinja::render(program, variables.entries(), {.budget = 1U << 20U}));
  return true;
} catch (const jinja::TemplateError& error) {
  DS_CHECK(error.line > 0);
  return false;
}

std::vector<std::string> jinja_seeds() {
  std::vector<std::string> seeds = files_in("templates", ".jinja");
  std::ifstream snippets(fixture("text/snippets.jsonl"));
  for (std::string line; std::getline(snippets, line);) {
    const jinja::Value source = jinja::parse_json(line)["source"];
    if (source.is_string() && check_jinja(source.text())) seeds.push_back(source.text());
  }
  return seeds;
}

bool check_safetensors(std::string_view bytes) {
  TensorFiles files;
  try {
    files = TensorFiles::open_file(saved("model.safetensors", bytes));
  } catch (const UserError&) {
    return false;
  }
  for (const auto& [name, tensor] : files.tensors()) {
    DS_CHECK(tensor.offset >= 8 && tensor.bytes == TensorHeading{name, tensor.dtype, tensor.shape}.bytes());
    std::string content(tensor.bytes, '\0');
    tensor.read(0, std::as_writable_bytes(std::span(content)));
    DS_CHECK(content == bytes.substr(tensor.offset, tensor.bytes));
  }
  return true;
}

std::vector<std::string> safetensors_seeds() {
  const std::vector<TensorHeading> tensors{{"a", "BF16", {2, 3}}, {"b.c", "F32", {}}, {"d", "F4", {0, 8}}};
  return {safetensors_header(tensors, {{"key", "value"}}) + std::string(16, 'x'), safetensors_header({}, {})};
}

// The input is tokenizer.json, optionally followed by a NUL byte and tokenizer_config.json.
bool check_tokenizer(std::string_view bytes) try {
  const size_t end = bytes.find('\0');
  saved("model/tokenizer_config.json", end == std::string_view::npos ? "{}" : bytes.substr(end + 1));
  const Tokenizer tokenizer = Tokenizer::load(saved("model/tokenizer.json", bytes.substr(0, end)).parent_path());
  const std::vector<int32_t> ids = tokenizer.encode(" ab  abab 12 <s> <x>b e\u0301 潮\n\n<|im_end|>'s");
  DS_CHECK(std::ranges::all_of(ids, [&](int32_t id) { return id >= 0 && id < tokenizer.size(); }));
  tokenizer.decode(ids);
  return true;
} catch (const UserError&) {
  return false;
} catch (const jinja::TemplateError& error) {
  DS_CHECK(holds(error.what(), "cannot split this text"));
  return false;
}

std::vector<std::string> tokenizer_seeds() {
  const std::string first = R"json({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}]},
      "added_tokens": [{"id": 6, "content": "<s>", "special": true, "lstrip": true, "single_word": false}],
      "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": true},
          {"type": "Split", "pattern": {"Regex": " ?\\p{L}+|\\s+(?!\\S)"}, "behavior": "Isolated", "invert": false},
          {"type": "ByteLevel", "use_regex": false}]}, "decoder": {"type": "ByteLevel"},
      "model": {"type": "BPE", "ignore_merges": false, "vocab": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ġab": 4, "1": 5},
                "merges": [["a", "b"], "Ġ ab"]}})json";
  const std::string second = R"({"added_tokens_decoder": {"7": {"content": "<x>", "rstrip": true, "normalized": true}},
      "eos_token": {"content": "<|im_end|>"}, "extra_special_tokens": ["<y>"]})";
  return {first, first + '\0' + second};
}

// A valid checksum is appended, or else the parsing behind that check would never run.
void check_token_cache(std::string bytes) {
  const uint64_t checksum = Digest().add(bytes).value();
  bytes.append(reinterpret_cast<const char*>(&checksum), sizeof(checksum));
  const TokenCache cache(saved("samples.tokens", bytes), kVocabulary);
  int64_t tokens = 0;
  for (const SampleView& sample : cache.samples()) {
    DS_CHECK(std::ranges::min(sample.tokens) >= 0 && std::ranges::max(sample.tokens) < kVocabulary);
    DS_CHECK(sample.supervised_tokens == std::ranges::count(sample.loss_mask, 1) && sample.supervised_tokens > 0);
    tokens += std::ssize(sample.tokens);
  }
  DS_CHECK(tokens == cache.summary().tokens() && tokens >= cache.summary().length_at(1));
}

void check_shard(std::string_view bytes) {
  static const FeatureManifest manifest = FeatureManifest::read(fixture("features-format-1/fp8"));
  static const TokenCache tokens(fixture("features-format-1/fp8/samples.tokens"), kVocabulary);
  const fs::path folder = saved(FeatureManifest::shard_name(0), bytes).parent_path();
  ShardReader(folder, manifest, manifest.id(), 0, tokens.samples()).check_all();
}

// A damaged choice must be tuned again, and never used.
void check_tuning(std::string_view bytes) {
  const fs::path folder = saved("tuning/.keep", "").parent_path();
  const auto choose = [&] { return Autotuner({folder, "machine"}).choose("key", [] { return "best"; }); };
  saved("tuning/" + digest(std::string("draftsmith tuning 1\nmachine\nkey\n")), bytes);
  DS_CHECK(choose() == "best");
}

// The first byte says which kind of file follows.
bool check_caches(std::string_view bytes) try {
  const std::string_view file = bytes.substr(std::min<size_t>(1, bytes.size()));
  if (bytes.starts_with('M')) {
    const FeatureManifest manifest = FeatureManifest::read(saved(FeatureManifest::kName, file).parent_path());
    for (const FeatureManifest::Shard& shard : manifest.shards) DS_CHECK(shard_file_bytes(manifest.shape, shard) > 0);
  } else if (bytes.starts_with('S')) {
    check_shard(file);
  } else if (bytes.starts_with('K')) {
    check_tuning(file);
  } else {
    check_token_cache(std::string(file));
  }
  return true;
} catch (const UserError&) {
  return false;
}

std::vector<std::string> cache_seeds() {
  const fs::path folder = fixture("features-format-1/fp8");
  const std::string tokens = read_text_file(folder / FeatureManifest::kTokensName);
  const std::string choice = "draftsmith tuning 1\nmachine\nkey\nbest";
  return {'T' + tokens.substr(0, tokens.size() - 8), 'M' + read_text_file(folder / FeatureManifest::kName),
          'S' + read_text_file(folder / FeatureManifest::shard_name(0)), 'K' + choice + '\n' + digest(choice) + '\n'};
}

bool check_rows(std::string_view bytes) try {
  constexpr int64_t kMaxLength = 700;
  static const fs::path model = fixture("text/qwen-kind");
  static SampleMaker maker({.max_length = kMaxLength, .vocabulary_size = kVocabulary}, Tokenizer::load(model),
                           ChatTemplate::load(model, {}, {}));
  bool all_kept = true;
  Rows rows({saved("chat.jsonl", bytes)}, 100);
  while (const std::optional<Row> row = rows.next()) {
    RowResult result;
    const bool skipped = catch_skip([&] { result = maker.make(row->parse()); }).has_value();
    DS_CHECK(skipped == result.samples.empty());
    all_kept = all_kept && !skipped;
    for (const Sample& sample : result.samples) {
      DS_CHECK(sample.tokens.size() == sample.loss_mask.size() && sample.tokens.size() <= kMaxLength);
      DS_CHECK(SampleView(sample).supervised_tokens > 0);
    }
  }
  return all_kept;
} catch (const UserError&) {
  return false;
}

std::vector<std::string> row_seeds() {
  std::vector<std::string> seeds;
  for (const char* ending : {".jsonl", "array.json", ".zst"})
    std::ranges::copy_if(files_in("data-cases", ending), std::back_inserter(seeds), check_rows);
  seeds.emplace_back("system,prompt,input,response\r\nBe brief.,\"Add, \"\"please\"\".\",\"1\n2\",3\r\n");
  seeds.emplace_back("prompt\tcompletion\nQ\tA\n");
  seeds.emplace_back(R"({"input_ids": [5, 6, 7, 0], "loss_mask": [-100, 1, 1, 1], "attention_mask": [1, 1, 1, 0]})");
  return seeds;
}

}  // namespace

Parser parser_named(std::string_view name) {
  const std::map<std::string_view, Parser> parsers{{"jinja", {check_jinja, jinja_seeds}},
                                                   {"safetensors", {check_safetensors, safetensors_seeds}},
                                                   {"tokenizer", {check_tokenizer, tokenizer_seeds}},
                                                   {"caches", {check_caches, cache_seeds}},
                                                   {"rows", {check_rows, row_seeds}}};
  return parsers.at(name);
}

}  // namespace draftsmith::testing
