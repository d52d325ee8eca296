#pragma once

#include <memory>
#include <optional>
#include <set>

#include "data/chat_format.h"
#include "decode/generator.h"
#include "io/hub.h"
#include "text/tokenizer.h"

namespace draftsmith {

// What the user asked for, in `eval` and `regenerate` alike.
struct DecodeSettings {
  std::string target;
  std::string adapter;
  bool random_weights = false;
  std::string precision = "auto";
  uint64_t seed = 0;

  std::vector<std::filesystem::path> data;
  std::filesystem::path chat_template;
  std::vector<std::string> template_arguments;
  std::vector<std::string> role_map;
  int64_t max_length = 8192;
  std::optional<int64_t> limit;  // of rows

  int64_t max_new_tokens = 0;
  std::optional<float> temperature;
  std::optional<int32_t> top_k;
  std::optional<float> top_p;
  std::optional<int64_t> batch;

  ops::Sampling sampling(const ops::Sampling& defaults) const {
    return {temperature.value_or(defaults.temperature), top_k.value_or(defaults.top_k), top_p.value_or(defaults.top_p)};
  }
};

// A target's small files: all that says how to talk to it.
class ChatModel {
 public:
  ChatModel(const DecodeSettings& settings, const HubSettings& hub, Log& log);

  const TargetConfig& config() const { return config_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }
  const ChatTemplate& chat_template() const { return template_; }
  const ChatFormat& format() const { return format_; }
  // generation_config.json's, or greedy.
  const ops::Sampling& recommended_sampling() const { return recommended_; }

  // Throws SkipRow where it leaves no room for an answer within `max_length`.
  std::vector<int32_t> encode_prompt(const std::string& prompt, Encoder& encoder, int64_t max_length) const;
  // At an end-of-sequence token, or at the template's end marker, however many tokens that is.
  bool stops(std::span<const int32_t> answer) const;
  // Valid UTF-8, without what stopped it.
  std::string text_of(const Answer& answer) const;

 private:
  void read_generation_settings();

  std::filesystem::path folder_;
  TargetConfig config_;
  Tokenizer tokenizer_;
  ChatTemplate template_;
  ChatFormat format_;
  std::set<int32_t> stop_tokens_;
  ops::Sampling recommended_;
};

}  // namespace draftsmith
