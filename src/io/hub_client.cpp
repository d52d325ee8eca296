#include "io/hub_client.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <format>
#include <optional>
#include <thread>

#include <nlohmann/json.hpp>
#include "io/descriptor.h"

namespace draftsmith {
namespace {

constexpr int kMaxRedirects = 10;
constexpr const char* kListing = "the list of its files";
constexpr std::chrono::seconds kLongestRetryAfter = std::chrono::hours(1);

bool succeeded(const HttpResponse& response) { return response.failure.empty() && response.status / 100 == 2; }

bool is_transient(const HttpResponse& response) {
  return !response.failure.empty() || response.status == 408 || response.status == 429 || response.status >= 500;
}

std::string cause_of(const HttpResponse& response) {
  if (!response.failure.empty()) return response.failure;
  const std::string message = response.header("x-error-message");
  return std::format("HTTP {}{}{}", response.status, message.empty() ? "" : ", ", message);
}

// The origin includes its closing slash, so that no URL of another host or port can start with it.
std::string origin_of(const std::string& url) { return url.substr(0, url.find('/', url.find("://") + 3)) + '/'; }

bool is_hash(std::string_view text) {
  return !text.empty() && text.size() <= 128 &&
         std::ranges::all_of(text, [](unsigned char c) { return std::isalnum(c) != 0 || c == '-'; });
}

// The hub describes a large file in x-linked- headers on its redirect to the file's host.
bool describes_linked_file(const HttpResponse& response) {
  return response.headers.contains("x-linked-size") && response.headers.contains("x-linked-etag");
}

std::string etag_of(const HttpResponse& response) {
  std::string etag = response.header(response.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

std::optional<int64_t> size_of(const HttpResponse& response) {
  const std::string text = response.header(describes_linked_file(response) ? "x-linked-size" : "content-length");
  int64_t size = -1;
  std::from_chars(text.data(), text.data() + text.size(), size);
  return size >= 0 ? std::optional(size) : std::nullopt;
}

// Returns the offset of a response's body in a file of `size` bytes, of which the first `held` were not requested.
std::optional<int64_t> start_of_body(const HttpResponse& response, int64_t held, int64_t size) {
  if (response.status == 206) {
    if (response.header("content-range") == std::format("bytes {}-{}/{}", held, size - 1, size)) return held;
  } else if (size_of(response).value_or(size) == size) {
    return 0;
  }
  return std::nullopt;
}

}  // namespace

HubClient::HubClient(const HubSettings& settings, HubRepository repository, Log& log)
    : settings_(settings),
      repository_(std::move(repository)),
      log_(log),
      http_(settings.ca_bundle, settings.stall_timeout) {}

RemoteFile HubClient::describe(const std::string& revision, const std::string& name, int attempts) {
  for (int failures = 1;; ++failures) {
    const HttpResponse response = send({.url = url_of(revision, name)});
    const std::string code = response.header("x-error-code");
    if (code == "EntryNotFound") return {.state = RemoteFile::State::kAbsent, .name = name};
    if (response.status == 404 && code.empty()) return {.state = RemoteFile::State::kNotServed, .name = name};
    if (succeeded(response) || (response.status / 100 == 3 && describes_linked_file(response))) {
      const std::string commit = response.header("x-repo-commit");
      const std::string etag = etag_of(response);
      const auto size = size_of(response);
      if (!is_hash(commit) || !is_hash(etag) || !size) refuse_answer(name, "it has no valid commit, ETag and size");
      return {.state = RemoteFile::State::kPresent, .name = name, .commit = commit, .etag = etag, .size = *size};
    }
    pause_before_retry(name, response, failures, attempts);
  }
}

void HubClient::download(const RemoteFile& file, const std::filesystem::path& partial,
                         const std::function<void(int64_t)>& progress) {
  // Writes go to explicit offsets, so two writers agree even on a file system that ignores locks.
  Descriptor out(partial, O_WRONLY | O_CREAT);
  if (out.size() > file.size) out.truncate(0);
  int failures = 0;
  for (int64_t held = out.size(); held < file.size; held = out.size()) {
    std::optional<int64_t> start;
    int64_t received = 0;
    const auto refuse_body = [&] {
      out.truncate(start.value_or(held));
      refuse_answer(file.name, std::format("it is not the {} bytes that were announced", file.size));
    };
    HttpRequest request{.url = url_of(file.commit, file.name)};
    if (held > 0) request.headers.push_back(std::format("Range: bytes={}-", held));
    request.receive = [&](const HttpResponse& response, std::span<const std::byte> bytes) {
      if (!start) start = start_of_body(response, held, file.size);
      if (!start || *start + received + std::ssize(bytes) > file.size) refuse_body();
      out.write_at(*start + received, bytes);
      received += std::ssize(bytes);
      progress(*start + received);
    };
    const HttpResponse response = send(request);
    if (start.value_or(0) + received == file.size) break;
    if (succeeded(response)) refuse_body();
    failures = out.size() > held ? 1 : failures + 1;
    pause_before_retry(file.name, response, failures, kAttempts);
  }
  out.sync();
}

Json HubClient::ask_api(std::string& url, int attempts) {
  for (int failures = 1;; ++failures) {
    std::string body;
    const HttpResponse response =
        send({.url = url, .receive = [&](const HttpResponse&, std::span<const std::byte> bytes) {
                body.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
              }});
    if (succeeded(response)) {
      // The next page is named as `<URL>; rel="next"`. A mirror names the hub there, so only the path is taken.
      const std::string link = response.header("link");
      const size_t end = link.find(R"(>; rel="next")");
      const size_t start = link.rfind('<', end) + 1;
      url = end == std::string::npos ? "" : link.substr(start, end - start);
      if (const size_t path = url.find("/api/"); path != std::string::npos) url = settings_.endpoint + url.substr(path);
      return Json::parse(body, nullptr, false);
    }
    pause_before_retry(kListing, response, failures, attempts);
  }
}

std::string HubClient::commit_of(const std::string& revision, int attempts) {
  // The card is asked first, as the `datasets` package does, so a mirror that serves that package serves this too.
  if (const RemoteFile card = describe(revision, kCardName, attempts); card.state == RemoteFile::State::kPresent)
    return card.commit;
  std::string url = std::format("{}/api/{}s/{}/revision/{}", settings_.endpoint, repository_.kind(), repository_.id,
                                escape_url_part(revision));
  const Json info = ask_api(url, attempts);
  if (!info.contains("sha") || !info["sha"].is_string() || !is_hash(info["sha"].get<std::string>()))
    refuse_answer(kListing, "it names no commit");
  return info["sha"];
}

std::vector<std::string> HubClient::list_files(const std::string& commit) try {
  std::vector<std::string> names;
  std::string url = std::format("{}/api/{}s/{}/tree/{}?recursive=true", settings_.endpoint, repository_.kind(),
                                repository_.id, commit);
  while (!url.empty()) {
    for (const Json& entry : ask_api(url, kAttempts).get<std::vector<Json>>()) {
      if (entry.at("type") != "file") continue;
      // A name becomes a path in the cache, so it may not lead out of it.
      const std::filesystem::path name = names.emplace_back(entry.at("path"));
      if (name.is_absolute() || std::ranges::count(name, "..") > 0)
        refuse_answer(kListing, "it names a file outside the repository");
    }
  }
  return names;
} catch (const Json::exception&) {
  refuse_answer(kListing, "it is not a list of files");
}

std::string HubClient::url_of(const std::string& revision, const std::string& name) const {
  return std::format("{}/{}/resolve/{}/{}", settings_.endpoint, repository_.path(), escape_url_part(revision),
                     escape_url_path(name));
}

HttpResponse HubClient::send(HttpRequest request) {
  const std::string origin = origin_of(request.url);
  std::string commit;
  for (int redirects = 0;; ++redirects) {
    HttpRequest hop = request;
    if (!settings_.token.empty() && hop.url.starts_with(origin)) {
      hop.headers.push_back("Authorization: Bearer " + settings_.token);
    }
    HttpResponse response = http_.send(hop);
    commit = response.headers.emplace("x-repo-commit", commit).first->second;
    const bool described = !request.receive && describes_linked_file(response);
    if (response.redirect.empty() || described || redirects == kMaxRedirects) return response;
    request.url = response.redirect;
  }
}

void HubClient::pause_before_retry(const std::string& name, const HttpResponse& response, int failures, int attempts) {
  if (!is_transient(response) || failures >= attempts) refuse(name, response);
  const std::chrono::seconds asked = std::min(std::chrono::seconds(response.retry_after_seconds()), kLongestRetryAfter);
  const std::string when =
      asked.count() > 0 ? std::format(" in {}, as the hub asks", format_duration(static_cast<double>(asked.count())))
                        : "";
  log_.warn(std::format("{}: {}; trying again{}", name, cause_of(response), when));
  std::this_thread::sleep_for(
      std::max<std::chrono::milliseconds>(asked, settings_.retry_pause * (1 << (failures - 1))));
}

void HubClient::refuse(const std::string& name, const HttpResponse& response) const {
  const std::string code = response.header("x-error-code");
  if (code == "RevisionNotFound")
    throw HubError(repository_.path(), "has no such revision on the hub",
                   "check the branch, tag or commit after the @");
  if (code == "GatedRepo") {
    throw HubError(
        repository_.path(),
        settings_.token.empty() ? "is gated, and no token is set" : "is gated, and your token has no access to it",
        std::format("accept its terms at {}/{}, and set HF_TOKEN to a token of that account", settings_.endpoint,
                    repository_.path()));
  }
  // The hub answers 401 for a model that does not exist, so as not to reveal private ones.
  if (code == "RepoNotFound" || response.status == 401) refuse_unknown_repository();
  if (is_transient(response)) {
    throw HubError(
        repository_.path(), std::format("cannot get {} from {}: {}", name, settings_.endpoint, cause_of(response)),
        "check the network and HF_ENDPOINT (behind a proxy, SSL_CERT_FILE too), then run again; downloads resume");
  }
  throw HubError(repository_.path(),
                 std::format("{}{} refuses {}: {}", repository_.is_dataset ? "" : "is no folder here, and ",
                             settings_.endpoint, name, cause_of(response)),
                 std::format("check the {}'s id, HF_TOKEN and HF_ENDPOINT", repository_.kind()));
}

void HubClient::refuse_unknown_repository() const {
  throw HubError(
      repository_.path(),
      std::format("{}{} has no such {}{}", repository_.is_dataset ? "" : "is no folder here, and ", settings_.endpoint,
                  repository_.kind(), settings_.token.empty() ? "" : " that your token may read"),
      std::format("check the spelling of the path or id; a private {} needs a valid HF_TOKEN", repository_.kind()));
}

void HubClient::refuse_answer(const std::string& name, std::string_view problem) const {
  throw HubError(repository_.path(), std::format("{} gave a bad answer for {}: {}", settings_.endpoint, name, problem),
                 "check HF_ENDPOINT, and that no proxy or login page answers in the hub's place");
}

}  // namespace draftsmith
