#include <format>

#include "decode/settings.h"

namespace draftsmith {

void add_decode_settings(SettingTable& table, DecodeSettings& settings, const DecodeDefaultsHelp& defaults) {
  using enum Setting::OnResume;
  table.at("random-weights").excludes({"adapter"});
  add_data_settings(table, settings);
  table.at("max-length").help = "Tokens of a prompt with its answer. auto takes what they need and the memory holds";
  table.add("limit", &settings.limit, std::format("Take only the first rows [{}]", defaults.limit)).between(1, 1e15);
  table.start_group("Decoding");
  table.add("max-new-tokens", &settings.max_new_tokens, "Tokens per answer").between(1, 1 << 20).resume(kFixed);
  table.add("temperature", &settings.temperature, std::format("0 is greedy [{}]", defaults.sampling))
      .between(0, 0)
      .between(1e-4, 100)
      .resume(kFixed);
  table.add("top-k", &settings.top_k, "Sample among this many of the likeliest tokens; 0 is all")
      .between(0, kNoLimit)
      .resume(kFixed);
  table.add("top-p", &settings.top_p, "Sample among the likeliest tokens that hold this share of the probability")
      .between(1e-6, 1)
      .resume(kFixed);
  table
      .add("repetition-penalty", &settings.repetition_penalty,
           "Weakens the logits of tokens in the prompt or the answer; 1 is none")
      .between(1e-2, 100)
      .resume(kFixed);
  table
      .add("frequency-penalty", &settings.frequency_penalty,
           "Lowers a token's logit for each time that the answer has it")
      .between(-2, 2)
      .resume(kFixed);
  table.add("presence-penalty", &settings.presence_penalty, "Lowers a token's logit once the answer has it")
      .between(-2, 2)
      .resume(kFixed);
  table.add("batch", &settings.batch, std::format("Sequences decoded at once on a device [{}]", defaults.batch))
      .between(1, 4096);
}

}  // namespace draftsmith
