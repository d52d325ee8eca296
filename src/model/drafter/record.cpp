#include "model/drafter/record.h"

#include <nlohmann/json.hpp>

#include "io/files.h"

namespace draftsmith {
namespace {

constexpr const char* kRecordKey = "draftsmith";

}  // namespace

DrafterRecord DrafterRecord::read(const TensorFiles& weights) try {
  const Json json = Json::parse(weights.metadata(kRecordKey));
  DrafterRecord record{.run = json.at("run"),
                       .step = json.at("step"),
                       .sources = {json.value("target", ""), json.value("adapter", ""), json.value("init", "")}};
  record.recipe = json.value("recipe", record.recipe);
  if (json.contains("eval_loss")) {
    record.held_out_loss = json.at("eval_loss").get<double>();
    record.acceptance_length = json.at("eval_acceptance_length").get<double>();
  }
  return record;
} catch (const Json::exception&) {
  return {};
}

Metadata DrafterRecord::to_metadata() const {
  if (run.empty()) return {};
  Json record = {{"run", run}, {"step", step}, {"target", sources.target}, {"recipe", recipe}};
  if (!sources.adapter.empty()) record["adapter"] = sources.adapter;
  if (!sources.init.empty()) record["init"] = sources.init;
  if (held_out_loss && acceptance_length)
    record.update({{"eval_loss", *held_out_loss}, {"eval_acceptance_length", *acceptance_length}});
  return {{kRecordKey, json_text(record)}};
}

}  // namespace draftsmith
