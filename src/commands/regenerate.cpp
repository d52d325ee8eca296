#include <format>
#include <nlohmann/json.hpp>

#include "commands/devices.h"
#include "commands/regenerate.h"
#include "core/convert.h"
#include "data/data_files.h"
#include "io/digest.h"
#include "io/files.h"
#include "job/fingerprints.h"
#include "regenerate/on_devices.h"
#include "text/jinja/json.h"

namespace draftsmith {
namespace {

// A folder has many spellings, so it is recorded by its canonical path.
std::string model_name(const std::string& name) {
  return std::filesystem::is_directory(name) ? std::filesystem::canonical(name).string() : name;
}

// Returns the settings that decide the answers, which every row records and a resumed run must repeat. The data has no
// entry, since each row records the digest of its own input.
jinja::Value recorded_settings(RegenerateSettings& settings) {
  // The seed is text, because readers of JSON round a 64-bit number.
  Json stand_ins = {{"seed", std::to_string(settings.machine.seed)}};
  if (settings.endpoint.url.empty()) stand_ins["target"] = model_name(settings.target);
  if (!settings.adapter.empty()) stand_ins["adapter"] = model_name(settings.adapter);
  if (!settings.chat_template.empty()) stand_ins["chat-template"] = digest(read_text_file(settings.chat_template));
  return jinja::parse_json(json_text(table_of(settings).identity_values(stand_ins)));
}

// The weights are compared later, once they are needed.
void require_same_model(RegeneratedFile& output, const ChatModel& model, const RegenerateSettings& settings) {
  output.require_same("config", fingerprint_v1::of_target(model.config(), nullptr));
  output.require_same("tokenizer", model.tokenizer().fingerprint());
  output.require_same("chat template", model.chat_template().fingerprint());
  output.require_same("stop tokens", digest(json_text(model.stop_tokens())));
  const ops::Sampling sampling = settings.sampling(model.recommended_sampling());
  output.require_same("temperature", json_text(shortest(sampling.temperature)));
  output.require_same("top-k", json_text(sampling.top_k));
  output.require_same("top-p", json_text(shortest(sampling.top_p)));
}

// Rows record penalties only where there are some. A file without that record therefore goes on without those of
// generation_config.json, which release 0.1.0 did not read.
void require_same_penalties(RegeneratedFile& output, const ChatModel& model, RegenerateSettings& settings, Log& log) {
  const ops::Penalties penalties = settings.sampling(model.recommended_sampling()).penalties;
  if (output.records("penalties") || (output.entries().empty() && penalties.any()))
    return output.require_same("penalties", penalties.to_text());
  if (!penalties.any()) return;
  log.warn(std::format("{} was begun without the penalties in generation_config.json, and goes on without them",
                       output.path().string()));
  settings.repetition_penalty = 1;
  settings.frequency_penalty = settings.presence_penalty = 0;
}

// A role that was not mapped before may be added, since its rows were skipped.
void require_same_roles(RegeneratedFile& output, const RegenerateSettings& settings) {
  const RoleNames roles(settings.role_map);
  for (const std::string& mapping : settings.role_map) {
    const std::string name = mapping.substr(0, mapping.rfind('='));
    output.require_same(std::format("role '{}' read as", name), std::string(name_of(roles.find(name))));
  }
}

void refuse_unusable_data(const RegenerateSettings& settings) {
  for (const std::filesystem::path& file : settings.data) {
    std::error_code either_is_missing;
    if (std::filesystem::equivalent(file, settings.out, either_is_missing))
      throw UserError("--out", std::format("{} is also in --data", file.string()), "choose another --out");
    if (std::filesystem::is_other(file))
      throw UserError(file.string(), "is a pipe, and the rows are read twice", "save them to a file first");
  }
}

}  // namespace

SettingTable table_of(RegenerateSettings& settings) {
  using enum Setting::OnResume;
  EndpointSettings& endpoint = settings.endpoint;
  SettingTable table;
  add_target_settings(table, settings);
  table.at("target").is_required = false;
  table.at("target").help += "; not needed with --endpoint";
  table.add("out", &settings.out, "The JSONL file to write, or to resume").required();
  add_decode_settings(
      table, settings,
      {.limit = "all",
       .sampling = "with top-k, top-p and the penalties, as generation_config.json or the server has it",
       .batch = "on a GPU as many as fit, up to 1,024; else 32"});
  table.add("drafter", &settings.drafter,
            "A drafter, or mtp for the target's own head, to speculate with wherever that is faster");
  add_devices_setting(table, settings.machine);

  table.start_group("A server in place of this machine");
  add_endpoint_settings(table, endpoint);
  table.at("endpoint").excludes({"devices", "batch", "chat-template", "random-weights", "adapter", "drafter"});
  table.at("model").resume(kFixed);
  table.add("concurrency", &endpoint.concurrency, "Requests at once").between(1, 900);
  add_machine_settings(table, settings.machine);
  add_prefix_cache_setting(table, settings.machine);

  // The output file records these five settings differently from a training run's config.toml.
  table.at("random-weights").implied("false");
  table.at("max-length").stored_if(endpoint.url.empty());
  table.at("map-role").resume(kFree);
  table.at("logged-model").resume(kFree);
  table.at("precision").resume(kFree);
  return table;
}

Json regenerate(RegenerateSettings settings, const CommandContext& context) {
  EndpointSettings& endpoint = settings.endpoint;
  if (settings.target.empty() && endpoint.url.empty())
    throw UserError("draftsmith regenerate", "--target or --endpoint is required",
                    "see `draftsmith regenerate --help`");

  refuse_unusable_data(settings);
  if (!endpoint.url.empty()) complete_endpoint(endpoint, settings.target, context.hub, context.log);

  RegeneratedFile output(settings.out, recorded_settings(settings), context.log);
  require_same_roles(output, settings);
  const HubSettings hub = context.hub.pinned_to(output.commits());
  settings.data = list_data_files(settings.data, settings.out, hub, context.log);
  std::optional<ChatModel> model;
  std::optional<DrafterSource> drafter;
  if (endpoint.url.empty()) {
    require_same_model(output, model.emplace(settings, hub, context.log), settings);
    require_same_penalties(output, *model, settings, context.log);
    // The drafter does not decide the answers, so its commit is not pinned with the target's.
    if (!settings.drafter.empty())
      drafter = DrafterSource::open(settings.drafter, model->config(), context.hub, context.log);
  }
  Backlog backlog(settings, output, settings.time_limit, context.log);
  if (model) {
    regenerate_on_devices(backlog, open_machines(settings.machine, context), settings, *model, drafter, hub,
                          context.log);
  } else {
    regenerate_at_endpoint(backlog, endpoint, settings, context.hub, context.log);
  }
  return backlog.conclude();
}

}  // namespace draftsmith
