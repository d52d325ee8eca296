#include "regenerate/endpoint.h"

#include <algorithm>
#include <format>

#include "core/convert.h"
#include "regenerate/messages.h"
#include "regenerate/server.h"
#include "regenerate/think_block.h"
#include "text/jinja/json.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

// Settings that the user did not give are left out, so that the server applies its own defaults.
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

jinja::Value ask(ServerConnection& server, jinja::Dict fields, const Conversation& conversation, uint64_t key) {
  fields.emplace_back("seed", jinja::Value::integer(static_cast<int64_t>(key >> 33U)));
  fields.emplace_back("messages", messages_for_server(conversation));
  if (!conversation.template_variables.empty()) {
    const jinja::Value common = jinja::Value::dict(fields)["chat_template_kwargs"];
    fields.emplace_back("chat_template_kwargs", with_fields(common, conversation.template_variables));
  }
  if (!conversation.tools.is_missing()) fields.emplace_back("tools", conversation.tools);
  try {
    return server.call("/chat/completions", to_json(jinja::Value::dict(fields)));
  } catch (const SkipRow& skip) {
    if (skip.cause != "server_refused") throw;
  }
  // Servers refuse a prompt that leaves no room for max_tokens, each in its own words. Without that limit, they stop
  // at the end of their context, which then comes first.
  std::erase_if(fields, [](const auto& field) { return field.first == "max_tokens"; });
  return server.call("/chat/completions", to_json(jinja::Value::dict(std::move(fields))));
}

Message answer_in(const jinja::Value& reply, const jinja::Value& tools) {
  const jinja::Value& choices = reply["choices"];
  const jinja::Value choice = choices.is_list() && choices.truthy() ? choices.items().front() : jinja::Value();
  if (!choice["message"].is_dict())
    throw SkipRow("server_error", "the reply has no message: " + excerpt(to_json(reply)));
  const std::string reason = to_text(choice["finish_reason"]);
  if (reason == "abort" || reason == "error" || reason == "content_filter")
    throw SkipRow("server_error", "the answer's finish_reason is " + reason);
  Message answer = read_answer(choice["message"], tools);
  if (trim(answer.content).empty() && answer.reasoning.empty() && answer.tool_calls.empty())
    throw SkipRow("server_error", "the reply has no text, reasoning or tool call; the same command tries it again");
  answer.cut = reason == "length";
  return answer;
}

}  // namespace

std::string choose_served_model(const EndpointSettings& endpoint, const std::string& target, Log& log) {
  if (!endpoint.model.empty()) return endpoint.model;
  jinja::Value listed;
  catch_skip([&] { listed = ServerConnection(endpoint, log, [] { return false; }).call("/models")["data"]; });
  std::vector<std::string> names;
  for (const jinja::Value& model : listed.is_list() ? listed.items() : jinja::List{})
    names.push_back(to_text(model["id"]));
  if (std::ranges::count(names, target) > 0) return target;
  if (names.size() == 1) return names.front();
  throw UserError(endpoint.url, names.empty() ? "lists no model" : "serves several models: " + join(names, ", "),
                  "name the target with --model");
}

void regenerate_at_endpoint(Backlog& backlog, const EndpointSettings& endpoint, const DecodeSettings& settings,
                            const HubSettings& hub, Log& log) {
  // A model needs room to finish thinking about even a short question.
  constexpr int64_t kProbeTokens = 4096;
  const jinja::Dict common = common_request_fields(endpoint, settings, settings.max_new_tokens);
  OpenThinkBlock think_block(settings, hub, log);
  log.info(
      std::format("asking {} for {}, {} conversations at once", endpoint.url, endpoint.model, endpoint.concurrency));
  backlog.show_progress();
  backlog.work_on_threads(endpoint.concurrency, [&](int64_t) {
    ServerConnection server(endpoint, log, [&] { return backlog.abandoned(); });
    const auto probe = [&](const Conversation& question) {
      return answer_in(ask(server, common_request_fields(endpoint, settings, kProbeTokens), question, 0),
                       jinja::Value::none());
    };
    while (std::optional<Rewrite> rewrite = backlog.take()) {
      const std::optional<SkipRow> skip = catch_skip([&] {
        while (rewrite->wants_answer()) {
          const jinja::Value reply = ask(server, common, rewrite->so_far(), rewrite->key(settings.machine.seed));
          if (const jinja::Value& tokens = reply["usage"]["completion_tokens"]; tokens.is_integral())
            backlog.count_tokens(tokens.as_int());
          const Message answer = answer_in(reply, rewrite->so_far().tools);
          // A row that switches thinking off has no open think block, whatever the server's other prompts have.
          const jinja::Value thinking = jinja::Value::dict(rewrite->so_far().template_variables)["enable_thinking"];
          rewrite->add_answer(thinking.is_defined() && !thinking.truthy() ? answer : think_block.repair(answer, probe));
        }
      });
      if (!skip) {
        backlog.finish(*rewrite);
      } else if (skip->cause == "server_error") {
        backlog.skip(*rewrite, *skip);
      } else {
        backlog.end_early(*rewrite, *skip);
      }
      backlog.show_progress();
    }
  });
}

}  // namespace draftsmith
