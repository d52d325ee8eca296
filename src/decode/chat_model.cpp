#include "decode/chat_model.h"

#include <format>
#include <nlohmann/json.hpp>

#include "data/sample_maker.h"
#include "io/files.h"
#include "text/jinja/json.h"
#include "text/model_files.h"
#include "text/unicode.h"

namespace draftsmith {

ChatModel::ChatModel(const DecodeSettings& settings, const HubSettings& hub, Log& log)
    : folder_(locate_model(settings.target, ModelFiles::kWithoutWeights, hub, log)),
      config_(TargetConfig::read(folder_)),
      text_(TextFiles::load(
          folder_, settings.adapter.empty() ? "" : locate_model(settings.adapter, ModelFiles::kAdapter, hub, log),
          settings, log)),
      format_(text_.chat_template) {
  read_generation_settings(log);
}

void ChatModel::read_generation_settings(Log& log) {
  const std::filesystem::path file = folder_ / "generation_config.json";
  const jinja::Value generation = read_optional_json_object(file);
  const jinja::Value config = read_json_object(folder_ / "config.json");
  for (const jinja::Value& section : {generation, config, config["text_config"]}) {
    const jinja::Value& ids = section["eos_token_id"];
    for (const jinja::Value& id : ids.is_list() ? ids.items() : jinja::List{ids}) {
      if (id.is_integral()) stop_tokens_.insert(static_cast<int32_t>(id.as_int()));
    }
  }
  if (const std::optional<int32_t> id = text_.tokenizer.find(to_text(text_.chat_template.variable("eos_token"))))
    stop_tokens_.insert(*id);
  if (const AnswerSyntax* syntax = format_.syntax(); syntax != nullptr && !syntax->stop_after_calls.empty()) {
    if (const std::optional<int32_t> id = text_.tokenizer.find(std::string(syntax->stop_after_calls)))
      stop_tokens_.insert(*id);
  }

  const auto number = [&](const char* key, double fallback, double min_value, double max_value) {
    const jinja::Value& value = generation[key];
    if (value.is_missing()) return fallback;
    if (value.is_number() && value.as_real() >= min_value && value.as_real() <= max_value) return value.as_real();
    throw UserError(file.string(),
                    std::format("{} is {}, not a number from {} to {}", key, to_json(value), min_value, max_value),
                    "correct it");
  };
  // transformers and the servers apply the penalties in greedy decoding too.
  recommended_.penalties = {.repetition = static_cast<float>(number("repetition_penalty", 1, 1e-2, 100)),
                            .frequency = static_cast<float>(number("frequency_penalty", 0, -2, 2)),
                            .presence = static_cast<float>(number("presence_penalty", 0, -2, 2))};
  for (const char* key : {"min_p", "no_repeat_ngram_size"}) {
    if (generation[key].truthy()) log.warn(std::format("{}: {} is not supported, and is left out", file.string(), key));
  }
  if (!generation["do_sample"].truthy()) return;
  recommended_.temperature = static_cast<float>(number("temperature", 1, 0, 100));
  recommended_.top_k = std::max(0, static_cast<int32_t>(number("top_k", 0, -1, 1e9)));
  recommended_.top_p = static_cast<float>(number("top_p", 1, 1e-6, 1));
}

std::vector<int32_t> ChatModel::encode_prompt(const std::string& prompt, Encoder& encoder, int64_t max_length) const {
  std::vector<int32_t> tokens;
  encoder.append(prompt, tokens);
  if (std::ssize(tokens) >= max_length) {
    throw SkipRow(
        "prompt_fills_max_length",
        std::format("the prompt has {} tokens, and the limit is {}; raise --max-length", tokens.size(), max_length));
  }
  check_vocabulary(tokens, text_.tokenizer, config_.vocabulary);
  return tokens;
}

bool ChatModel::stops(std::span<const int32_t> answer) const {
  if (stop_tokens_.contains(answer.back())) return true;
  const std::string_view marker = trim(format_.end_marker());
  return !marker.empty() && holds(text_.tokenizer.decode(answer.last(std::min(answer.size(), marker.size()))), marker);
}

std::string ChatModel::text_of(const Answer& answer) const {
  constexpr size_t kLongestCharacter = 4;
  const bool has_stop_token = stop_tokens_.contains(answer.tokens.back());
  std::string text =
      text_.tokenizer.decode(std::span(answer.tokens).first(answer.tokens.size() - (has_stop_token ? 1 : 0)));
  if (const std::string& marker = format_.end_marker(); !answer.cut && !has_stop_token)
    text.resize(text.rfind(holds(text, marker) ? marker : trim(marker)));
  // The token limit can cut a UTF-8 character in two.
  for (size_t dropped = 0; dropped < kLongestCharacter && dropped <= text.size(); ++dropped) {
    if (is_valid_utf8(std::string_view(text).substr(0, text.size() - dropped)))
      return text.substr(0, text.size() - dropped);
  }
  return as_valid_utf8(text);
}

}  // namespace draftsmith
