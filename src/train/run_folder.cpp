#include "train/run_folder.h"

#include <format>
#include <nlohmann/json.hpp>

#include "io/files.h"

namespace draftsmith {
namespace {

// As a double, 0.05F would print as 0.05000000074505806.
double shortest(float value) { return std::stod(std::format("{}", value)); }

Json settings_by_flag(const TrainSettings& settings, const Job& job) {
  Json layer_types = Json::array();
  for (const DrafterLayerType type : job.drafter.layers) layer_types.push_back(type.sliding ? "sliding" : "full");
  Json flags = {{"target", settings.target},
                {"random-weights", settings.random_weights},
                {"data", settings.data},
                {"max-length", settings.max_length},
                {"layer-types", layer_types},
                {"window", job.drafter.window},
                {"causal", settings.drafter.causal},
                {"taps", job.drafter.taps},
                {"block-size", job.drafter.block_size},
                {"mask-token", job.drafter.mask_token},
                {settings.steps > 0 ? "steps" : "epochs", settings.steps > 0 ? settings.steps : settings.epochs},
                {"batch-tokens", job.batching.batch_tokens},
                {"micro-batch-tokens", job.batching.micro_batch_tokens},
                {"anchor-rate", settings.anchor_rate},
                {"noise", shortest(settings.noise)},
                {"lr", job.learning_rate},
                {"warm-up", settings.warm_up},
                {"weight-decay", shortest(settings.optimizer.weight_decay)},
                {"clip", shortest(settings.optimizer.max_gradient_norm)},
                {"precision", job.precision.name},
                {"seed", settings.machine.seed}};
  if (!settings.chat_template.empty()) flags["chat-template"] = settings.chat_template;
  if (!settings.template_arguments.empty()) flags["template-arg"] = settings.template_arguments;
  if (!settings.role_map.empty()) flags["map-role"] = settings.role_map;
  if (settings.held_out) flags["held-out"] = *settings.held_out;
  if (settings.eval_every) flags["eval-every"] = *settings.eval_every;
  return flags;
}

}  // namespace

RunFolder::RunFolder(std::filesystem::path folder) : folder_(std::move(folder)) {
  if (std::filesystem::exists(drafter() / "model.safetensors")) {
    throw UserError(folder_.string(), "holds a finished run, whose drafter this one would replace",
                    "choose another --out, or remove that folder");
  }
}

void RunFolder::start(const TrainSettings& settings, const Job& job) {
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error)
    throw UserError(folder_.string(), std::format("cannot make the folder: {}", error.message()),
                    "choose another --out");
  const Json flags = settings_by_flag(settings, job);
  std::string toml;
  // JSON's strings, numbers and arrays are TOML's too.
  for (const auto& [flag, value] : flags.items())
    toml += std::format("{} = {}\n", flag, value.dump(-1, ' ', false, Json::error_handler_t::replace));
  write_text_file(folder_ / "config.toml", toml);
  metrics_.open(folder_ / "metrics.jsonl");
}

void RunFolder::record(const StepMetrics& metrics) {
  Json line = {{"step", metrics.step},
               {"epoch", metrics.epoch},
               {"loss", shortest(metrics.result.loss)},
               {"gradient_norm", shortest(metrics.result.gradient_norm)},
               {"learning_rate", shortest(metrics.learning_rate)},
               {"tokens", metrics.tokens},
               {"tokens_per_second", static_cast<double>(metrics.tokens) / metrics.seconds}};
  if (metrics.held_out) {
    line["eval_loss"] = metrics.held_out->loss;
    line["eval_acceptance_length"] = metrics.held_out->acceptance_length;
  }
  if (!(metrics_ << line.dump() << '\n' << std::flush)) {
    throw UserError((folder_ / "metrics.jsonl").string(), "cannot write",
                    "free some disk space, or choose another --out");
  }
}

}  // namespace draftsmith
