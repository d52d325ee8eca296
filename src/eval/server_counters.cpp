#include "eval/server_counters.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <sstream>

#include "data/conversation.h"

namespace draftsmith {
namespace {

struct MetricNames {
  std::string_view server;
  std::string_view prefix;
  std::string_view generated;
  int printed_digits;
};
constexpr std::array kMetricNames{MetricNames{"vLLM", "vllm:", "generation_tokens_total", 15},
                                  MetricNames{"llama.cpp", "llamacpp:", "tokens_predicted_total", 6},
                                  MetricNames{"SGLang", "sglang:", "generation_tokens_total", 15}};
constexpr double kMaxPositions = 256;

// Returns the number that `text` starts with, or 0 if there is none that a counter could hold.
double counter_at_start(std::string_view text) {
  double value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return std::isfinite(value) && value > 0 ? value : 0;
}

double counter_in(const jinja::Value& value) { return value.is_number() ? std::max(0.0, value.as_real()) : 0; }

// Reads one line of the form `name{labels} value`, whose labels are optional.
void add_metric(ServerCounters& counters, const MetricNames& names, std::string_view line) {
  const std::string_view name = line.substr(0, line.find_first_of("{ "));
  const size_t before_value = line.find(' ', holds(line, "}") ? line.rfind('}') : 0);
  if (before_value == std::string_view::npos) return;
  const double value = counter_at_start(line.substr(before_value + 1));
  for (const auto& [known, field] :
       {std::pair<std::string_view, double*>{"spec_decode_num_drafts_total", &counters.passes},
        {"spec_decode_num_draft_tokens_total", &counters.drafted},
        {"spec_decode_num_accepted_tokens_total", &counters.accepted},
        {names.generated, &counters.generated}}) {
    if (name != known) continue;
    *field += value;
    const double unit = std::pow(10, std::floor(std::log10(value)) + 1 - names.printed_digits);
    if (unit > 1) counters.rounding = std::max(counters.rounding, unit / 2);
  }
  constexpr std::string_view kLabel = "position=\"";
  if (name != "spec_decode_num_accepted_tokens_per_pos_total" || !holds(line, kLabel)) return;
  const auto position =
      static_cast<size_t>(std::min(kMaxPositions, counter_at_start(line.substr(line.find(kLabel) + kLabel.size()))));
  counters.accepted_by_position.resize(std::max(counters.accepted_by_position.size(), position + 1));
  counters.accepted_by_position[position] += value;
}

}  // namespace

std::optional<ServerCounters> ServerCounters::from_metrics(std::string_view text) {
  for (const MetricNames& names : kMetricNames) {
    ServerCounters counters;
    std::istringstream lines{std::string(text)};
    for (std::string line; std::getline(lines, line);) {
      if (!line.starts_with(names.prefix)) continue;
      counters.server = names.server;
      add_metric(counters, names, std::string_view(line).substr(names.prefix.size()));
    }
    if (!counters.server.empty()) return counters;
  }
  return std::nullopt;
}

std::optional<ServerCounters> ServerCounters::from_reply(const jinja::Value& reply) {
  if (const jinja::Value& details = reply["sglext"]["spec_tokens_details"]; details.is_dict()) {
    ServerCounters counters{"SGLang", counter_in(details["spec_verify_ct"]),
                            counter_in(details["spec_num_proposed_drafts"]),
                            counter_in(details["spec_num_correct_drafts"])};
    // Entry j of the histogram counts the passes that accepted exactly j tokens.
    for (size_t accepted = 0; const jinja::Value& passes : items_of(details["spec_correct_drafts_histogram"])) {
      counters.accepted_by_position.resize(accepted++);
      for (double& at_least : counters.accepted_by_position) at_least += counter_in(passes);
    }
    return counters;
  }
  const jinja::Value& timings = reply["timings"];
  if (!timings["draft_n"].is_number()) return std::nullopt;
  // Each pass commits its accepted tokens and one more, and the prompt's pass commits the first token.
  const double accepted = counter_in(timings["draft_n_accepted"]);
  return ServerCounters{"llama.cpp", std::max(0.0, counter_in(timings["predicted_n"]) - 1 - accepted),
                        counter_in(timings["draft_n"]), accepted};
}

void ServerCounters::add(const ServerCounters& other, double sign) {
  server = other.server;
  passes += sign * other.passes;
  drafted += sign * other.drafted;
  accepted += sign * other.accepted;
  generated += sign * other.generated;
  rounding += other.rounding;
  accepted_by_position.resize(std::max(accepted_by_position.size(), other.accepted_by_position.size()));
  for (size_t i = 0; i < other.accepted_by_position.size(); ++i)
    accepted_by_position[i] += sign * other.accepted_by_position[i];
}

}  // namespace draftsmith
