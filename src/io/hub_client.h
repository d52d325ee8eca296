#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include <vector>
#include "core/error.h"
#include "core/json.h"
#include "core/log.h"
#include "io/http.h"
#include "io/hub.h"

namespace draftsmith {

inline constexpr const char* kCardName = "README.md";

// The hub could not be reached or would not serve the model, so a cached copy may stand in.
class HubError : public UserError {
 public:
  using UserError::UserError;
};

// `commit` and `etag` are safe to use as file names.
struct RemoteFile {
  enum class State : uint8_t {
    kPresent,
    kAbsent,
    kNotServed,  // a bare 404, as mirrors give: the hub itself may have the file
  };

  State state;
  std::string name;
  std::string commit;
  std::string etag;
  int64_t size = 0;
};

// Requests one repository's files from the hub, and retries after transient failures.
class HubClient {
 public:
  static constexpr int kAttempts = 5;

  HubClient(const HubSettings& settings, HubRepository repository, Log& log);

  RemoteFile describe(const std::string& revision, const std::string& name, int attempts = kAttempts);
  // Completes the file `partial`, keeping what it holds already. `progress` receives the number of bytes that it holds.
  void download(const RemoteFile& file, const std::filesystem::path& partial,
                const std::function<void(int64_t)>& progress);
  // Returns the commit that a revision names.
  std::string commit_of(const std::string& revision, int attempts = kAttempts);
  // Returns the names of all the files of a commit.
  std::vector<std::string> list_files(const std::string& commit);
  [[noreturn]] void refuse_unknown_repository() const;

 private:
  std::string url_of(const std::string& revision, const std::string& name) const;
  // Returns the JSON at an address of the hub's API, and replaces `url` with that of the next page, if there is one.
  Json ask_api(std::string& url, int attempts);
  HttpResponse send(HttpRequest request);
  // Sleeps before a retry. It throws instead if the failure is not transient, or if the consecutive `failures` have
  // reached `attempts`.
  void pause_before_retry(const std::string& name, const HttpResponse& response, int failures, int attempts);
  [[noreturn]] void refuse(const std::string& name, const HttpResponse& response) const;
  [[noreturn]] void refuse_answer(const std::string& name, std::string_view problem) const;

  HubSettings settings_;
  HubRepository repository_;
  Log& log_;
  HttpClient http_;
};

}  // namespace draftsmith
