#include "train/run_folder.h"

#include <format>
#include <nlohmann/json.hpp>

#include "io/files.h"
#include "io/shard_index.h"

namespace draftsmith {
namespace {

constexpr const char* kRecordKey = "draftsmith";
constexpr std::string_view kSummaryName = "summary.json";

}  // namespace

Metadata DrafterRecord::to_metadata() const {
  Json record = {{"run", run}, {"step", step}};
  if (held_out_loss && acceptance_length)
    record.update({{"eval_loss", *held_out_loss}, {"eval_acceptance_length", *acceptance_length}});
  return {{kRecordKey, record.dump()}};
}

std::optional<DrafterRecord> RunFolder::drafter_record() const try {
  const Json json = Json::parse(TensorFiles::open_file(drafter() / kWeightsName).metadata(kRecordKey), nullptr, false);
  if (!json.is_object()) return DrafterRecord{};
  DrafterRecord record{.run = json.at("run"), .step = json.at("step")};
  if (json.contains("eval_loss")) {
    record.held_out_loss = json.at("eval_loss").get<double>();
    record.acceptance_length = json.at("eval_acceptance_length").get<double>();
  }
  return is_present(drafter() / "config.json") ? std::optional(record) : std::nullopt;
} catch (const UserError&) {
  return {};
} catch (const Json::exception&) {
  return DrafterRecord{};
}

Json RunFolder::summary() const {
  const std::filesystem::path file = folder_ / kSummaryName;
  if (!is_present(file)) return {};
  Json summary = Json::parse(read_text_file(file), nullptr, false);
  if (!summary.is_object() || !summary.value("settings", Json()).is_object() ||
      !std::ranges::all_of(summary["settings"], &Json::is_string)) {
    throw UserError(file.string(), "is damaged, or not Draftsmith's", "move it away, or choose another --out");
  }
  return summary;
}

void RunFolder::start(int64_t step, const Json& flags, Log& log) const {
  std::filesystem::remove(folder_ / kSummaryName);
  remove_partial_files(folder_);
  remove_partial_files(drafter());
  checkpoints().clear_after(step, log);
  std::string toml;
  // JSON's strings, numbers and arrays are TOML's too.
  for (const auto& [flag, value] : flags.items()) toml += std::format("{} = {}\n", flag, json_text(value));
  write_text_file(folder_ / "config.toml", toml);
}

void RunFolder::finish(Json summary, const Identity& identity) const {
  summary["settings"] = identity;
  write_text_file(folder_ / kSummaryName, json_text(summary, 2) + "\n");
}

}  // namespace draftsmith
