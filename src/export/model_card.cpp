#include "export/model_card.h"

#include <algorithm>
#include <format>
#include <set>

#include "io/files.h"
#include "model/drafter/weights.h"

namespace draftsmith {
namespace {

// Returns a Markdown fence that is longer than any run of backticks in `text`, so that the text cannot close it.
std::string fence_for(std::string_view text, size_t least) {
  std::string fence(least, '`');
  while (text.find(fence) != std::string_view::npos) fence += '`';
  return fence;
}

std::string code_span(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' '; }, ' ');
  const std::string fence = fence_for(text, 1);
  return std::format("{0}{1}{2}{1}{0}", fence, fence.size() > 1 ? " " : "", text);
}

template <typename Values, typename Word>
std::string listed(const Values& values, const Word& word_of) {
  std::vector<std::string> words(values.size());
  std::ranges::transform(values, words.begin(), word_of);
  return join(words, ", ");
}

std::string public_name(const std::string& model, std::string_view otherwise) {
  return is_on_hub(model) ? code_span(model) : std::string(otherwise);
}

// Hub ids need no escaping.
std::string card_header(const std::string& target) {
  return std::format("---\n{}tags:\n- dflash\n- speculative-decoding\n- draftsmith\n---\n",
                     is_on_hub(target) ? std::format("base_model: \"{}\"\n", target.substr(0, target.find('@'))) : "");
}

std::string target_section(const ExportSource& source) {
  const DrafterSources& sources = source.record.sources;
  std::string text = std::format(
      "\n# {} drafter\n\nIt drafts {} tokens at a time for {}, whose embedding and LM head it borrows. It does not "
      "generate text alone.\n",
      source.config.architecture->kind().title, source.config.draft_tokens(),
      public_name(source.target_name, std::format("a local {} model", code_span(source.target.model_type))));
  if (!sources.target.empty() && sources.target != source.target_name &&
      !is_same_file(sources.target, source.target_name))
    text += std::format("\nIt was trained with {}.\n", public_name(sources.target, "a model in another local folder"));
  if (!sources.adapter.empty()) {
    text += std::format("\nIts target had {} merged in. Serve it with that merged model.\n",
                        is_on_hub(sources.adapter) ? "the adapter " + code_span(sources.adapter) : "a local adapter");
  }
  return text;
}

std::string decoding_item(const DecodingReport& report) {
  std::string text = std::format("- **{:.2f}** in decoding", report.acceptance_length);
  if (!report.interval.empty())
    text += std::format(" (95% interval {:.2f} to {:.2f})", report.interval[0], report.interval[1]);
  text += std::format(", on {} at temperature {:g}\n", counted(report.prompts, "prompt"), report.temperature);
  if (!report.per_position.empty()) {
    text += std::format("  - Accepted, by position: {}\n",
                        listed(report.per_position, [](double share) { return std::format("{:.0f}%", 100 * share); }));
  }
  if (report.tokens_per_second && report.baseline_tokens_per_second && !report.device.empty()) {
    text += std::format("  - {:.1f} tokens/s, against {:.1f} without it, in `draftsmith eval` on {}\n",
                        *report.tokens_per_second, *report.baseline_tokens_per_second, code_span(report.device));
  }
  return text;
}

std::string acceptance_section(const ExportSource& source) {
  std::string text = "\n## Acceptance length\n\nTokens committed for each pass of the target.\n\n";
  text += source.decoding ? decoding_item(*source.decoding) : "- Not measured in decoding\n";
  if (const DrafterRecord& record = source.record; record.acceptance_length) {
    text += std::format(
        "- **{:.2f}** on the answers held out of training, which predicts decoding only as far as they "
        "are the target's own\n",
        *record.acceptance_length);
  }
  return text;
}

std::string shape_section(const DrafterConfig& config) {
  const auto describe = [&](DrafterLayerType type) {
    return std::format("{} {}", type.causal ? "causal" : "bidirectional",
                       type.sliding ? std::format("window of {}", config.window) : "full");
  };
  const bool alike = std::ranges::count(config.layers, config.layers.front()) == std::ssize(config.layers);
  return std::format(
      "\n## Shape\n\n- Parameters: {}\n- Layers: {} ({})\n- Reads the outputs of the target's layers {}, counted from "
      "0\n"
      "- Block size: {}\n- Mask token: {}\n",
      DrafterWeights::sizes(config).total(), config.layers.size(),
      alike ? describe(config.layers.front()) : listed(config.layers, describe),
      listed(config.taps, [](int64_t tap) { return std::to_string(tap); }), config.block_size, config.mask_token);
}

std::string recipe_section(const DrafterRecord& record) {
  if (record.recipe.empty()) return "\n## Recipe\n\nThe drafter's files do not record it.\n";
  std::string text = std::format(
      "\n## Recipe\n\nThese are the weights after step {} of `draftsmith train`, from {}, with:\n\n", record.step,
      record.sources.init.empty() ? "a random start" : public_name(record.sources.init, "a local drafter"));
  // These settings hold words of the user's own.
  const std::set<std::string> withheld{"template-arg", "map-role", "map-column", "logged-model"};
  for (const auto& [flag, value] : record.recipe) {
    const bool is_withheld = withheld.contains(flag) && value != "[]";
    text += std::format("- {}\n", code_span(std::format("{}: {}", flag, is_withheld ? "(given, not shown)" : value)));
  }
  return text;
}

}  // namespace

bool is_on_hub(const std::string& name) { return !is_present(name) && HubId::parse(name); }

std::string model_card(const ExportSource& source, const std::string& serving_script) {
  return card_header(source.target_name) + target_section(source) + acceptance_section(source) +
         std::format("\n## Serving\n\nReplace the words in capitals with your own paths or ids.\n\n{0}sh\n{1}\n{0}\n",
                     fence_for(serving_script, 3), serving_script) +
         shape_section(source.config) + recipe_section(source.record);
}

}  // namespace draftsmith
