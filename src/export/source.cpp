#include "export/source.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <nlohmann/json.hpp>

#include "core/convert.h"
#include "io/files.h"
#include "model/drafter/files.h"
#include "model/formats/stored_weight.h"

namespace draftsmith {
namespace {

std::string named_target(const std::filesystem::path& folder, const DrafterRecord& record) {
  std::string name = record.sources.target;
  if (name.empty()) {
    name = ConfigReader::open(folder / "config.json")
               .section("speculators_config")
               .section("verifier")
               .text("name_or_path", "");
  }
  if (name.empty())
    throw UserError(folder.string(), "does not say which model it drafts for", "name that with --target");
  if (name.starts_with('/') && !is_present(name)) {
    throw UserError(folder.string(), std::format("drafts for {}, which is not there", name),
                    "say where it is now with --target");
  }
  return name;
}

// Returns what the report measured, if that is known not to be this drafter.
std::string other_drafter_in(const DecodingReport& report, const ExportSource& source) {
  if (report.drafter == "mtp" && !report.drafter_step) return "the target's MTP head";
  if (report.drafter_step.value_or(source.record.step) != source.record.step)
    return std::format("the drafter of step {}", report.drafter_step.value_or(0));
  if ((!report.drafter_run.empty() && report.drafter_run != source.record.run) ||
      std::ssize(report.per_position) > source.config.draft_tokens())
    return "another drafter";
  return "";
}

}  // namespace

DecodingReport DecodingReport::read(const std::filesystem::path& file) try {
  DecodingReport report{.text = read_text_file(file)};
  const Json json = Json::parse(report.text);
  const auto if_there = [&]<typename T>(const char* key, T& value) {
    if (json.contains(key) && !json[key].is_null()) value = json[key].get<T>();
  };
  const auto if_number = [&]<typename T>(const char* key, std::optional<T>& value) {
    if (json.contains(key) && json[key].is_number()) value = json[key].get<T>();
  };
  report.acceptance_length = json.at("acceptance_length");
  report.prompts = json.at("prompts");
  report.temperature = json.at("temperature");
  if (const Json ends = json.value("acceptance_interval", Json());
      ends.size() == 2 && std::ranges::all_of(ends, &Json::is_number))
    report.interval = ends.get<std::vector<double>>();
  if_there("per_position", report.per_position);
  if_there("device", report.device);
  if_there("drafter", report.drafter);
  if_there("drafter_run", report.drafter_run);
  if_number("tokens_per_second", report.tokens_per_second);
  if_number("baseline_tokens_per_second", report.baseline_tokens_per_second);
  if_number("drafter_step", report.drafter_step);
  return report;
} catch (const Json::exception&) {
  throw UserError(file.string(), "is not what `draftsmith eval --json` prints",
                  "write it again with that command, for this drafter alone, or delete it");
}

ExportSource ExportSource::open(const std::string& drafter, const std::string& target, const HubSettings& hub,
                                Log& log) {
  const std::filesystem::path folder = locate_model(drafter, ModelFiles::kAll, hub, log);
  refuse_run_folder(folder);
  ExportSource source{.record = DrafterRecord::read(TensorFiles::open_model(folder))};
  source.target_name = target.empty() ? named_target(folder, source.record) : target;
  source.target_folder = locate_model(source.target_name, ModelFiles::kWithoutWeights, hub, log);
  source.target = TargetConfig::read_without_layers(source.target_folder);
  source.config = read_drafter_config(folder, source.target);
  source.weights = open_drafter_weights(folder, source.config);

  const std::filesystem::path report = folder / DecodingReport::kFileName;
  if (is_present(report)) source.decoding = DecodingReport::read(report);
  if (!source.decoding) return source;
  if (const std::string other = other_drafter_in(*source.decoding, source); !other.empty()) {
    log.warn(std::format("{} measured {}, not this one, and is left out", report.string(), other));
    source.decoding.reset();
  }
  return source;
}

TensorToWrite ExportSource::tensor(const WeightPart& part, DType dtype) const {
  return {part.name, dtype, part.shape, [this, part, dtype] {
            const std::vector<float> values =
                StoredWeight::open(part, weights, {})->dequantise(0, part.destination.size());
            if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
              throw UserError(weights.find(part.name)->file.string(),
                              std::format("tensor {} holds values that are not finite", part.name),
                              "export a drafter from before its training diverged, or download it again");
            }
            std::vector<std::byte> bytes(values.size() * size_of(dtype));
            from_floats(values.data(), std::ssize(values), dtype, bytes.data());
            return bytes;
          }};
}

}  // namespace draftsmith
