#include "regenerate/endpoint.h"

#include <algorithm>
#include <format>

#include "io/environment.h"
#include "regenerate/messages.h"
#include "regenerate/requests.h"
#include "regenerate/think_block.h"
#include "text/jinja/json.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

jinja::Value ask_with_seed(ServerConnection& server, jinja::Dict fields, const Conversation& conversation,
                           uint64_t key) {
  fields.emplace_back("seed", jinja::Value::integer(static_cast<int64_t>(key >> 33U)));
  return ask_for_answer(server, std::move(fields), conversation);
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

// Returns `endpoint.model` if it is set, else `target` if the server lists it, else the only model that it lists.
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

}  // namespace

void add_endpoint_settings(SettingTable& table, EndpointSettings& endpoint) {
  table.add("endpoint", &endpoint.url, "An OpenAI-compatible server; its key goes in OPENAI_API_KEY");
  table.add("model", &endpoint.model, "The target's name on that server [the one that it lists]").needs("endpoint");
  table.add("timeout", &endpoint.timeout_seconds, "Seconds that one answer may take").between(1, 1e6);
  table.add("retry-for", &endpoint.retry_seconds, "Seconds to wait for a server that is unreachable or busy")
      .between(0, kNoLimit);
}

void complete_endpoint(EndpointSettings& endpoint, const std::string& target, const HubSettings& hub, Log& log) {
  endpoint.api_key = variable({"OPENAI_API_KEY"});
  endpoint.ca_bundle = hub.ca_bundle;
  endpoint.model = choose_served_model(endpoint, target, log);
}

void regenerate_at_endpoint(Backlog& backlog, const EndpointSettings& endpoint, const DecodeSettings& settings,
                            const HubSettings& hub, Log& log) {
  // A model needs room to finish thinking about even a short question.
  constexpr int64_t kProbeTokens = 4096;
  const jinja::Dict common = common_request_fields(endpoint, settings, settings.max_new_tokens);
  OpenThinkBlock think_block(settings, hub, log);
  log.info(std::format("asking {} for {}, {} at once", endpoint.url, endpoint.model,
                       counted(endpoint.concurrency, "conversation")));
  backlog.show_progress();
  backlog.work_on_threads(endpoint.concurrency, [&](int64_t) {
    ServerConnection server(endpoint, log, [&] { return backlog.abandoned(); });
    const auto probe = [&](const Conversation& question) {
      return answer_in(ask_with_seed(server, common_request_fields(endpoint, settings, kProbeTokens), question, 0),
                       jinja::Value::none());
    };
    while (std::optional<Rewrite> rewrite = backlog.take()) {
      const std::optional<SkipRow> skip = catch_skip([&] {
        while (rewrite->wants_answer()) {
          const jinja::Value reply =
              ask_with_seed(server, common, rewrite->so_far(), rewrite->key(settings.machine.seed));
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
