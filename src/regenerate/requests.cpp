#include "regenerate/requests.h"

#include "core/convert.h"
#include "data/rows.h"
#include "regenerate/messages.h"
#include "text/jinja/json.h"

namespace draftsmith {
namespace {

jinja::Value post_request(ServerConnection& server, std::string_view path, jinja::Dict fields) {
  try {
    return server.call(path, to_json(jinja::Value::dict(fields)));
  } catch (const SkipRow& skip) {
    if (skip.cause != "server_refused") throw;
  }
  // Servers refuse a prompt that leaves no room for max_tokens, each in its own words. Without that limit, they stop
  // at the end of their context, which then comes first.
  std::erase_if(fields, [](const auto& field) { return field.first == "max_tokens"; });
  return server.call(path, to_json(jinja::Value::dict(std::move(fields))));
}

}  // namespace

jinja::Dict common_request_fields(const EndpointSettings& endpoint, const DecodeSettings& settings,
                                  int64_t max_tokens) {
  using jinja::Value;
  jinja::Dict fields = {{"model", Value::string(endpoint.model)}, {"max_tokens", Value::integer(max_tokens)}};
  if (settings.temperature) fields.emplace_back("temperature", Value::real(shortest(*settings.temperature)));
  if (settings.top_k) fields.emplace_back("top_k", Value::integer(*settings.top_k > 0 ? *settings.top_k : -1));
  if (settings.top_p) fields.emplace_back("top_p", Value::real(shortest(*settings.top_p)));
  // vLLM and SGLang know the repetition penalty by the first name, and llama.cpp by the second.
  for (const auto& [name, penalty] : {std::pair("repetition_penalty", settings.repetition_penalty),
                                      {"repeat_penalty", settings.repetition_penalty},
                                      {"frequency_penalty", settings.frequency_penalty},
                                      {"presence_penalty", settings.presence_penalty}}) {
    if (penalty) fields.emplace_back(name, Value::real(shortest(*penalty)));
  }
  if (!settings.template_arguments.empty())
    fields.emplace_back("chat_template_kwargs", Value::dict(parse_template_arguments(settings.template_arguments)));
  return fields;
}

jinja::Value ask_for_answer(ServerConnection& server, jinja::Dict fields, const Conversation& conversation) {
  fields.emplace_back("messages", messages_for_server(conversation));
  if (!conversation.template_variables.empty()) {
    const jinja::Value common = jinja::Value::dict(fields)["chat_template_kwargs"];
    fields.emplace_back("chat_template_kwargs", with_fields(common, conversation.template_variables));
  }
  if (!conversation.tools.is_missing()) fields.emplace_back("tools", conversation.tools);
  return post_request(server, "/chat/completions", std::move(fields));
}

jinja::Value ask_for_continuation(ServerConnection& server, jinja::Dict fields, std::span<const int32_t> tokens) {
  jinja::List ids;
  for (const int32_t token : tokens) ids.push_back(jinja::Value::integer(token));
  fields.emplace_back("prompt", jinja::Value::list(std::move(ids)));
  return post_request(server, "/completions", std::move(fields));
}

}  // namespace draftsmith
