#include "regenerate/server.h"

#include <algorithm>
#include <format>
#include <random>
#include <thread>

#include "text/jinja/json.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

constexpr double kFirstPauseSeconds = 0.25;
constexpr double kLongestPauseSeconds = 30;
constexpr int kTriesOnALiveServer = 3;
constexpr std::string_view kUrlRemedy = "give the server's address, such as http://127.0.0.1:8000/v1";

// Returns the root URL of the API. Users may give the host alone, that root, or the whole path of the endpoint.
std::string api_root(std::string_view url) {
  if (!url.starts_with("http://") && !url.starts_with("https://"))
    throw UserError("--endpoint", std::format("'{}' does not start with http:// or https://", url), kUrlRemedy);
  for (const std::string_view end : {"/", "/completions", "/chat"}) {
    if (url.ends_with(end)) url.remove_suffix(end.size());
  }
  return std::format("{}{}", url, std::ranges::count(url, '/') == 2 ? "/v1" : "");
}

}  // namespace

std::string ServerConnection::Reply::describe() const {
  constexpr size_t kShownBytes = 300;
  return head.failure.empty() ? std::format("HTTP {}: {}", head.status, body.substr(0, kShownBytes)) : head.failure;
}

std::optional<jinja::Value> ServerConnection::Reply::json() const try {
  return jinja::parse_json(body);
} catch (const jinja::JsonError&) {
  return std::nullopt;
}

ServerConnection::ServerConnection(const EndpointSettings& settings, Log& log, std::function<bool()> abandoned)
    : settings_(settings),
      log_(log),
      abandoned_(std::move(abandoned)),
      base_(api_root(settings.url)),
      client_(settings.ca_bundle, std::chrono::seconds(settings.timeout_seconds)) {
  if (std::ranges::any_of(settings.api_key, [](unsigned char byte) { return byte < ' '; }))
    throw UserError("OPENAI_API_KEY", "holds a line end or another control character", "set it to the key alone");
}

ServerConnection::Reply ServerConnection::send_to(const std::string& url, const std::string& body) {
  Reply reply;
  HttpRequest request{.url = url,
                      .headers = {"Content-Type: application/json", "Expect:"},
                      .receive =
                          [&](const HttpResponse&, std::span<const std::byte> bytes) {
                            reply.body.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
                          },
                      .body = body,
                      .receives_errors = true,
                      .timeout = std::chrono::seconds(body.empty() ? std::min<int64_t>(30, settings_.timeout_seconds)
                                                                   : settings_.timeout_seconds)};
  if (!settings_.api_key.empty()) request.headers.push_back("Authorization: Bearer " + settings_.api_key);
  reply.head = client_.send(request);
  return reply;
}

std::string ServerConnection::metrics() {
  const Reply reply = send_to(base_.substr(0, base_.rfind('/')) + "/metrics", "");
  return reply.head.failure.empty() && reply.head.status == 200 ? reply.body : "";
}

void ServerConnection::pause(double seconds) const {
  for (const Stopwatch watch; watch.seconds() < seconds && !abandoned_();)
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

jinja::Value ServerConnection::call(std::string_view path, const std::string& body) {
  const std::string url = std::format("{}{}", base_, path);
  std::minstd_rand jitter(std::hash<std::string>()(body));
  std::optional<Stopwatch> failing;
  int tries_while_up = 0;
  for (double longest_pause = kFirstPauseSeconds;; longest_pause = std::min(2 * longest_pause, kLongestPauseSeconds)) {
    const Reply reply = send(path, body);
    const long status = reply.head.failure.empty() ? reply.head.status : 0;
    if (std::optional<jinja::Value> json = status / 100 == 2 ? reply.json() : std::nullopt) return std::move(*json);
    const bool is_garbled = status / 100 == 2;
    // One garbled reply may come from a proxy, but an address that never gives JSON is the wrong one.
    if (is_garbled && (body.empty() || send("/models", "").is_page()))
      throw UserError(url, "did not answer in JSON: " + reply.describe(), kUrlRemedy);
    if (status == 401 || status == 403)
      throw UserError(url, reply.describe(), "set OPENAI_API_KEY to the server's key");
    if (status == 400 || status == 413 || status == 422) throw SkipRow("server_refused", reply.describe());
    const bool busy = status == 408 || status == 409 || status == 429 || status == 503;
    if (!busy && !is_garbled && status != 0 && status < 500)
      throw UserError(url, reply.describe(), std::format("{}, and check --model", kUrlRemedy));
    if (!busy && !body.empty() && (is_garbled || send("/models", "").head.status == 200) &&
        ++tries_while_up == kTriesOnALiveServer)
      throw SkipRow("server_error", reply.describe() + "; the same command tries it again");

    if (!failing) failing.emplace();
    const double left = settings_.retry_seconds - failing->seconds();
    if (left <= 0 || abandoned_()) {
      throw UserError(url, std::format("has failed for {}: {}", format_duration(failing->seconds()), reply.describe()),
                      "check the server, or raise --retry-for or --timeout, and run the same command again");
    }
    log_.progress(std::format("waiting for {}: {}", url, reply.describe()));
    const auto asked_for = static_cast<double>(reply.head.retry_after_seconds());
    pause(
        std::min(left, std::max(std::uniform_real_distribution(longest_pause / 2, longest_pause)(jitter), asked_for)));
  }
}

}  // namespace draftsmith
