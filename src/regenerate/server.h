#pragma once

#include "io/http.h"
#include "regenerate/endpoint.h"

namespace draftsmith {

// Holds one thread's connection to an endpoint. It retries an unreachable or busy server, with growing pauses.
class ServerConnection {
 public:
  // The connection stops retrying once `abandoned` returns true.
  ServerConnection(const EndpointSettings& settings, Log& log, std::function<bool()> abandoned);

  // Sends a POST, or a GET if `body` is empty. Throws SkipRow if the server rejects this request (server_refused), or
  // is up but fails it repeatedly (server_error). Throws UserError for a fault that any other request would meet too.
  jinja::Value call(std::string_view path, const std::string& body = "");
  // Returns the page /metrics beside the API, or nothing if the server does not give it at the first try.
  std::string metrics();

 private:
  struct Reply {
    HttpResponse head;
    std::string body;

    std::string describe() const;
    // Returns nothing if the body is not JSON.
    std::optional<jinja::Value> json() const;
    bool is_page() const { return head.status == 200 && !json(); }
  };

  Reply send(std::string_view path, const std::string& body) { return send_to(base_ + std::string(path), body); }
  Reply send_to(const std::string& url, const std::string& body);
  void pause(double seconds) const;

  const EndpointSettings& settings_;
  Log& log_;
  std::function<bool()> abandoned_;
  std::string base_;
  HttpClient client_;
};

}  // namespace draftsmith
