#include <format>
#include <nlohmann/json.hpp>
#include <ostream>

#include "cli/devices.h"
#include "cli/flags.h"
#include "core/convert.h"
#include "data/data_files.h"
#include "io/digest.h"
#include "io/environment.h"
#include "io/files.h"
#include "regenerate/on_devices.h"
#include "text/jinja/json.h"

namespace draftsmith::cli {
namespace {

// One folder has many spellings.
std::string model_name(const std::string& name) {
  return std::filesystem::is_directory(name) ? std::filesystem::canonical(name).string() : name;
}

// Those that decide the answers, by flag. A resumed run must have the same.
jinja::Value recorded_settings(const RegenerateFlags& flags) {
  const DecodeSettings& settings = flags.settings;
  const bool local = flags.endpoint.url.empty();
  Json json = {{local ? "target" : "model", local ? model_name(settings.target) : flags.endpoint.model},
               {"max-new-tokens", settings.max_new_tokens},
               {"seed", std::to_string(settings.seed)}};
  if (local) json["max-length"] = settings.max_length;
  if (!settings.adapter.empty()) json["adapter"] = model_name(settings.adapter);
  if (settings.random_weights) json["random-weights"] = true;
  if (settings.temperature) json["temperature"] = shortest(*settings.temperature);
  if (settings.top_k) json["top-k"] = *settings.top_k;
  if (settings.top_p) json["top-p"] = shortest(*settings.top_p);
  if (!settings.chat_template.empty()) json["chat-template"] = digest(read_text_file(settings.chat_template));
  if (!settings.template_arguments.empty()) json["template-arg"] = settings.template_arguments;
  return jinja::parse_json(json_text(json));
}

void refuse_unusable_data(const RegenerateFlags& flags) {
  for (const std::filesystem::path& file : flags.settings.data) {
    std::error_code either_is_missing;
    if (std::filesystem::equivalent(file, flags.out, either_is_missing))
      throw UserError("--out", std::format("{} is also in --data", file.string()), "choose another --out");
    if (std::filesystem::is_other(file))
      throw UserError(file.string(), "is a pipe, and the rows are read twice", "save them to a file first");
  }
}

}  // namespace

int run_regenerate(Arguments arguments, const Console& console) {
  std::optional<RegenerateFlags> flags = RegenerateFlags::parse(arguments, console.out);
  if (!flags || console.launch.rank > 0) return 0;
  flags->settings.data = list_data_files(flags->settings.data, flags->out, console.log);
  refuse_unusable_data(*flags);
  EndpointSettings& endpoint = flags->endpoint;
  std::optional<ChatModel> model;
  if (endpoint.url.empty()) {
    model.emplace(flags->settings, console.hub, console.log);
  } else {
    endpoint.api_key = variable({"OPENAI_API_KEY"});
    endpoint.ca_bundle = console.hub.ca_bundle;
    endpoint.model = choose_served_model(endpoint, flags->settings.target, console.log);
  }
  RegeneratedFile output(flags->out, recorded_settings(*flags), console.log);
  Backlog backlog(flags->settings, output, console.log);
  if (model) {
    regenerate_on_devices(backlog, open_machines(flags->machine, flags->devices, console), flags->settings, *model,
                          console.hub, console.log);
  } else {
    regenerate_at_endpoint(backlog, endpoint, flags->settings, console.log);
  }
  const Json summary = backlog.conclude();
  if (flags->json) console.out << json_text(summary) << '\n';
  return 0;
}

}  // namespace draftsmith::cli
