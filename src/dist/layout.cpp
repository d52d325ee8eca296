#include "dist/layout.h"

#include <climits>
#include <format>
#include <sstream>

#include "core/error.h"
#include "core/log.h"

namespace draftsmith {

std::optional<Layout> Layout::parse_split(const std::string& text) {
  constexpr std::string_view kSplit = "split:";
  Layout layout;
  std::istringstream(text.starts_with(kSplit) ? text.substr(kSplit.size()) : "") >> layout.targets >> layout.drafters;
  const bool is_sound = layout.targets >= 1 && layout.drafters >= 1 && layout.targets <= INT_MAX - layout.drafters;
  return is_sound && layout.name() == text ? std::optional(layout) : std::nullopt;
}

std::optional<Layout> Layout::parse(const std::string& text, int ranks) {
  if (text == "auto") return {};
  if (text == "data") return Layout{.drafters = ranks};
  const std::optional<Layout> layout = parse_split(text);
  if (!layout) {
    throw UserError("--layout", std::format("'{}' is not a layout", text),
                    "pass auto, data, or split:T+D for T ranks that run the target and D that train the drafter");
  }
  if (layout->ranks() != ranks) {
    throw UserError("--layout", std::format("{} does not add up to this job's {}", text, counted(ranks, "rank")),
                    "start one rank for each with --devices or mpirun, or pass --layout auto");
  }
  return layout;
}

std::string Layout::name() const { return is_split() ? std::format("split:{}+{}", targets, drafters) : "data"; }

}  // namespace draftsmith
