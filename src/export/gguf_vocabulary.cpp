#include "export/gguf_vocabulary.h"

#include <algorithm>
#include <format>

#include "core/error.h"
#include "text/model_files.h"
#include "text/tokenizer.h"

namespace draftsmith {
namespace {

using jinja::Value;

enum GgufTokenType : int32_t {
  kNormalToken = 1,
  kControlToken = 3,
  kUserDefinedToken = 4,
  kUnusedToken = 5,
  kByteToken = 6
};

// Returns the steps of one part of tokenizer.json, which is either a single step or a list of steps under `key`.
jinja::List steps_of(const Value& part, std::string_view key) {
  return part[key].is_list() ? part[key].items() : jinja::List{part};
}

bool is_text(const Value& value, std::string_view text) { return value.is_string() && value.text() == text; }

// Returns llama.cpp's name for the pre-tokenizer. A wrong name does no harm, because llama.cpp splits text only with
// the target's tokenizer.
std::string pre_tokenizer_name(const Value& description) {
  const Value first = steps_of(description["pre_tokenizer"], "pretokenizers").front();
  if (is_text(first["type"], "Digits")) return "smollm";
  if (is_text(first["type"], "ByteLevel")) return "gpt-2";
  const Value& pattern = first["pattern"]["Regex"];
  const auto holds = [&](std::string_view part) {
    return pattern.is_string() && pattern.text().find(part) != std::string::npos;
  };
  if (holds(R"([\p{L}\p{M}]+|\p{N}| ?)")) return "qwen35";
  if (holds(R"(\p{L}+|\p{N}| ?)")) return "qwen2";
  return holds(R"(\p{L}+|\p{N}{1,3}| ?)") ? "llama-bpe" : "default";
}

void set_tokens(GgufFile& file, const Tokenizer& tokenizer, const Value& model, int64_t rows) {
  std::vector<std::string> texts(rows);
  std::vector<int32_t> types(rows, kUnusedToken);
  for (int64_t id = 0; id < rows; ++id) texts[id] = std::format("[PAD{}]", id);
  for (const auto& [text, id] : model["vocab"].entries()) {
    texts.at(id.as_int()) = text;
    const bool is_byte = model["byte_fallback"].truthy() && text.size() == 6 && text.starts_with("<0x");
    types.at(id.as_int()) = is_byte ? kByteToken : kNormalToken;
  }
  for (const AddedToken& token : tokenizer.added_tokens()) {
    const bool is_marker = token.text.starts_with("<|") && token.text.ends_with("|>");
    texts.at(token.id) = token.text;
    types.at(token.id) = token.special || is_marker ? kControlToken : kUserDefinedToken;
  }
  file.set_list("tokenizer.ggml.tokens", texts);
  file.set_list("tokenizer.ggml.token_type", types);

  std::vector<std::string> merges;
  for (const Value& merge : model["merges"].items())
    merges.push_back(merge.is_string() ? merge.text() : merge.items()[0].text() + " " + merge.items()[1].text());
  file.set_list("tokenizer.ggml.merges", merges);
}

void set_special_tokens(GgufFile& file, const Tokenizer& tokenizer, const std::filesystem::path& folder, int64_t rows) {
  const Value named = Value::dict(read_special_tokens(folder));
  const Value config = read_json_object(folder / "config.json");
  for (const auto& [name, key] : {std::pair{"bos", "bos"}, {"eos", "eos"}, {"unk", "unknown"}, {"pad", "padding"}}) {
    const Value& text = named[std::format("{}_token", name)];
    int64_t id = text.is_string() ? tokenizer.find(text.text()).value_or(-1) : -1;
    for (const Value& place : {config, config["text_config"]}) {
      if (const Value& number = place[std::format("{}_token_id", name)]; id < 0 && number.is_integral())
        id = number.as_int();
    }
    if (id >= 0 && id < rows) file.set<uint32_t>(std::format("tokenizer.ggml.{}_token_id", key), id);
  }
}

bool starts_with_special_token(const Value& description) {
  return std::ranges::any_of(steps_of(description["post_processor"], "processors"), [](const Value& step) {
    const Value& layout = step["single"];
    return layout.is_list() && !layout.items().empty() && layout.items().front()["SpecialToken"].is_defined();
  });
}

}  // namespace

void set_gguf_vocabulary(GgufFile& file, const std::filesystem::path& model_folder, int64_t rows) {
  // Loading the tokenizer validates the fields of tokenizer.json that are read below.
  const Tokenizer tokenizer = Tokenizer::load(model_folder);
  if (tokenizer.size() > rows) {
    throw UserError((model_folder / "tokenizer.json").string(),
                    std::format("has {} tokens, but the target's vocab_size is {}", tokenizer.size(), rows),
                    "use the tokenizer that was saved with the target");
  }
  const Value description = read_json_object(model_folder / "tokenizer.json");
  const bool is_sentencepiece = description["model"]["byte_fallback"].truthy();
  file.set<std::string>("tokenizer.ggml.model", is_sentencepiece ? "llama" : "gpt2");
  file.set<std::string>("tokenizer.ggml.pre", is_sentencepiece ? "default" : pre_tokenizer_name(description));
  set_tokens(file, tokenizer, description["model"], rows);
  set_special_tokens(file, tokenizer, model_folder, rows);
  file.set<bool>("tokenizer.ggml.add_bos_token", starts_with_special_token(description));
}

}  // namespace draftsmith
