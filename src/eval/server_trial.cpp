#include "eval/server_trial.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <format>
#include <thread>

#include "core/stopwatch.h"
#include "core/threads.h"
#include "data/rows.h"
#include "regenerate/requests.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

// Every sampling setting is sent, since the servers' own defaults differ from one another and from those of `eval`.
// No seed is sent, because seeded requests take another path through vLLM's sampler than most traffic does.
jinja::Dict explicit_request_fields(EvalSettings settings) {
  const ops::Sampling sampling = settings.sampling({});
  settings.temperature = sampling.temperature;
  settings.top_k = sampling.top_k;
  settings.top_p = sampling.top_p;
  settings.repetition_penalty = sampling.penalties.repetition;
  settings.frequency_penalty = sampling.penalties.frequency;
  settings.presence_penalty = sampling.penalties.presence;
  jinja::Dict fields = common_request_fields(settings.endpoint, settings, settings.max_new_tokens);
  fields.emplace_back("min_p", jinja::Value::real(0));
  // SGLang adds its counts to the reply if it is asked to, and the other servers ignore this field.
  fields.emplace_back("return_spec_tokens_details", jinja::Value::boolean(true));
  return fields;
}

// Returns each prompt's reply, which is undefined if the server refused that prompt.
std::vector<jinja::Value> ask_all(const EvalSettings& settings, std::span<const Prompt> prompts, Log& log) {
  const jinja::Dict fields = explicit_request_fields(settings);
  std::vector<jinja::Value> replies(prompts.size());
  const Stopwatch since_start;
  std::atomic<size_t> next = 0;
  std::atomic<bool> has_failed = false;
  run_on_threads(std::min(settings.batch.value_or(1), std::ssize(prompts)), has_failed, [&](int64_t) {
    ServerConnection server(settings.endpoint, log, [&] { return has_failed.load(); });
    for (size_t index = next++; index < prompts.size() && !has_failed; index = next++) {
      log.progress(std::format("the server: prompt {} of {}", index + 1, prompts.size()),
                   Log::Extent::after(since_start.seconds(), static_cast<int64_t>(index), std::ssize(prompts)));
      const Prompt& prompt = prompts[index];
      const std::optional<SkipRow> skip = catch_skip([&] {
        replies[index] = prompt.conversation ? ask_for_answer(server, fields, *prompt.conversation)
                                             : ask_for_continuation(server, fields, prompt.tokens);
      });
      if (skip) warn_of_skip(std::format("prompt {}", index + 1), *skip, log);
    }
  });
  return replies;
}

// A server that was restarted between two readings has begun to count anew.
bool have_fallen(const ServerCounters& change) { return change.passes < 0 || change.generated < 0; }

// A server counts a request a moment after it has replied, so the counters are read until they have caught up.
std::optional<ServerCounters> counted_since(ServerConnection& server, const ServerCounters& before, double generated) {
  constexpr double kPatienceSeconds = 3;
  for (const Stopwatch watch;; std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
    std::optional<ServerCounters> counters = ServerCounters::from_metrics(server.metrics());
    if (!counters) return counters;
    counters->add(before, -1);
    if (have_fallen(*counters) || counters->generated + counters->rounding >= generated ||
        watch.seconds() > kPatienceSeconds)
      return counters;
  }
}

int64_t count_in(const jinja::Value& value) { return value.is_integral() ? value.as_int() : 0; }

// The server's counters replace those of the replies if they count these prompts alone, or if the replies have none.
void choose_counters(ServerTrial& trial, const ServerCounters& of_all, double generated, const std::string& url) {
  const bool replies_have_counts = trial.counters.passes > 0;
  if (have_fallen(of_all)) {
    if (replies_have_counts) return;
    throw UserError(url, "was restarted during the measurement, since its counters fell", "measure again");
  }
  // A server may count a token or so after a stop, which its reply leaves out.
  const double excess = of_all.generated - generated;
  if (excess > of_all.rounding + static_cast<double>(trial.answers.size()) + 0.01 * generated)
    trial.other_tokens = std::llround(excess);
  const bool is_exact = trial.other_tokens == 0 && of_all.rounding < 0.005 * of_all.passes;
  if (!is_exact && replies_have_counts) return;
  trial.counters = of_all;
  trial.is_from_replies = false;
}

[[noreturn]] void refuse_without_drafts(const ServerTrial& trial, bool has_metrics, const std::string& url) {
  throw UserError(
      url,
      std::format("{}; it gave {:.1f} tokens/s, prefills included",
                  has_metrics ? "drafted no token for these prompts" : "gives no counts of speculative decoding",
                  trial.tokens_per_second),
      std::format("start vLLM, SGLang or llama.cpp with a drafter, by the command that `draftsmith export` prints{}",
                  has_metrics ? "" : "; for vLLM, /metrics must be reachable too"));
}

// llama.cpp drafts fewer tokens just before an answer is cut, so there the mean is only a lower bound.
void infer_draft_tokens(ServerTrial& trial, int64_t max_new_tokens) {
  const ServerCounters& counters = trial.counters;
  const double mean_drafted = std::min(256.0, counters.drafted / counters.passes);
  trial.draft_tokens = std::max(static_cast<int32_t>(counters.accepted_by_position.size()),
                                static_cast<int32_t>(std::ceil(mean_drafted - 0.01)));
  const auto was_cut = [&](const auto& usage) { return usage && usage->completion_tokens >= max_new_tokens; };
  trial.may_draft_more = counters.accepted_by_position.empty() && std::ranges::any_of(trial.answers, was_cut);
}

}  // namespace

ServerTrial ServerTrial::run(const EvalSettings& settings, std::span<const Prompt> prompts, Log& log) {
  const EndpointSettings& endpoint = settings.endpoint;
  log.info(std::format("sending {} to {} at {}", counted(std::ssize(prompts), "prompt"), excerpt(endpoint.model),
                       endpoint.url));
  ServerConnection server(endpoint, log, [] { return false; });
  const std::optional<ServerCounters> before = ServerCounters::from_metrics(server.metrics());
  const Stopwatch watch;
  const std::vector<jinja::Value> replies = ask_all(settings, prompts, log);
  const double seconds = watch.seconds();

  ServerTrial trial{.model = endpoint.model, .is_from_replies = true};
  double generated = 0;
  for (const jinja::Value& reply : replies) {
    std::optional<Usage>& usage = trial.answers.emplace_back();
    if (!reply.is_defined()) continue;
    usage = {count_in(reply["usage"]["prompt_tokens"]), count_in(reply["usage"]["completion_tokens"])};
    generated += static_cast<double>(usage->completion_tokens);
    if (const std::optional<ServerCounters> own = ServerCounters::from_reply(reply)) trial.counters.add(*own);
  }
  if (trial.prompts() == 0)
    throw UserError(endpoint.url, "answered none of the prompts", "see the causes above, and the server's log");
  trial.tokens_per_second = generated / seconds;

  const double own_passes = trial.counters.passes;
  const std::optional<ServerCounters> of_all = before ? counted_since(server, *before, generated) : std::nullopt;
  if (of_all) choose_counters(trial, *of_all, generated, endpoint.url);
  if (trial.counters.passes <= 0) refuse_without_drafts(trial, of_all.has_value(), endpoint.url);
  trial.comparable_length = trial.includes_other_traffic() ? trial.counters.acceptance_length()
                                                           : (generated - static_cast<double>(trial.prompts())) /
                                                                 (own_passes > 0 ? own_passes : trial.counters.passes);
  infer_draft_tokens(trial, settings.max_new_tokens);
  return trial;
}

int64_t ServerTrial::prompts() const { return std::ranges::count_if(answers, &std::optional<Usage>::has_value); }

std::vector<double> ServerTrial::by_position() const {
  std::vector<double> shares = counters.accepted_by_position;
  if (!shares.empty()) shares.resize(draft_tokens);
  for (double& share : shares) share /= counters.passes;
  return shares;
}

}  // namespace draftsmith
