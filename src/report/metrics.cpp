#include "report/metrics.h"

#include <cmath>
#include <format>
#include <nlohmann/json.hpp>

namespace draftsmith {

void StepMetrics::add(const StepMetrics& other) {
  tokens += other.tokens;
  supervised_tokens += other.supervised_tokens;
  target_tokens += other.target_tokens;
  samples += other.samples;
  seconds += other.seconds;
  waiting_seconds += other.waiting_seconds;
}

Json StepMetrics::to_json() const {
  Json line = {{"step", step},
               {"epoch", epoch},
               {"loss", shortest(loss)},
               {"gradient_norm", shortest(gradient_norm)},
               {"learning_rate", shortest(learning_rate)},
               {"tokens", tokens},
               {"supervised_tokens", supervised_tokens},
               {"target_tokens", target_tokens},
               {"samples", samples},
               {"seconds", seconds},
               {"tokens_per_second", tokens_per_second()},
               {"samples_per_second", static_cast<double>(samples) / seconds},
               {"waiting_seconds", waiting_seconds},
               {"time", time}};
  if (skipped()) line["skipped_rows"] = skipped_rows;
  if (held_out) {
    line["eval_loss"] = held_out->loss;
    line["eval_acceptance_length"] = held_out->acceptance_length;
    line["eval_acceptance_by_slot"] = held_out->acceptance_by_position;
    line["eval_acceptance_length_by_source"] = held_out->acceptance_by_source;
  }
  return line;
}

StepMetrics StepMetrics::from_json(const Json& line) {
  // JSON stores a number that is not finite as null.
  const auto number = [&](const char* key) { return line.at(key).is_null() ? NAN : line.at(key).get<double>(); };
  StepMetrics metrics{.step = line.at("step"),
                      .epoch = line.at("epoch"),
                      .time = number("time"),
                      .loss = static_cast<float>(number("loss")),
                      .gradient_norm = static_cast<float>(number("gradient_norm")),
                      .learning_rate = line.at("learning_rate"),
                      .tokens = line.at("tokens"),
                      .samples = line.at("samples"),
                      .seconds = number("seconds"),
                      .waiting_seconds = number("waiting_seconds"),
                      .skipped_rows = line.value("skipped_rows", std::vector<std::string>()),
                      .supervised_tokens = line.value("supervised_tokens", int64_t{0}),
                      .target_tokens = line.value("target_tokens", line.at("tokens"))};
  if (line.contains("eval_loss"))
    metrics.held_out = {number("eval_loss"), number("eval_acceptance_length"), line.at("eval_acceptance_by_slot"),
                        line.value("eval_acceptance_length_by_source", std::map<std::string, double>())};
  return metrics;
}

}  // namespace draftsmith
