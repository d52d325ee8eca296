#pragma once

#include <memory>
#include <optional>
#include <set>

#include "data/chat_format.h"
#include "data/text_files.h"
#include "decode/generator.h"
#include "decode/settings.h"
#include "io/hub.h"
#include "text/tokenizer.h"

namespace draftsmith {

// Holds what is needed to chat with a target, apart from its weights: its config, tokenizer, template and stop tokens.
class ChatModel {
 public:
  ChatModel(const DecodeSettings& settings, const HubSettings& hub, Log& log);

  const TargetConfig& config() const { return config_; }
  const Tokenizer& tokenizer() const { return text_.tokenizer; }
  const ChatTemplate& chat_template() const { return text_.chat_template; }
  const std::set<int32_t>& stop_tokens() const { return stop_tokens_; }
  const ChatFormat& format() const { return format_; }
  // Returns the sampling settings of generation_config.json, or greedy decoding if it has none.
  const ops::Sampling& recommended_sampling() const { return recommended_; }

  // Returns the prompt's tokens. Throws SkipRow if they leave no room for an answer within `max_length`.
  std::vector<int32_t> encode_prompt(const std::string& prompt, Encoder& encoder, int64_t max_length) const;
  // Returns whether the answer ends with a stop token or with the template's end marker, which may be several tokens.
  bool stops(std::span<const int32_t> answer) const;
  // Returns the answer as valid UTF-8, without its stop token or end marker.
  std::string text_of(const Answer& answer) const;

 private:
  void read_generation_settings(Log& log);

  std::filesystem::path folder_;
  TargetConfig config_;
  TextFiles text_;
  ChatFormat format_;
  std::set<int32_t> stop_tokens_;
  ops::Sampling recommended_;
};

}  // namespace draftsmith
