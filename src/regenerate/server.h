#pragma once

#include "io/http.h"
#include "regenerate/endpoint.h"

namespace draftsmith {

// One thread's connection to an endpoint. It waits for a server that is away or busy, pausing ever longer.
class ServerConnection {
 public:
  // Stops waiting once `abandoned` says so.
  ServerConnection(const EndpointSettings& settings, Log& log, std::function<bool()> abandoned);

  // A GET without a body. Throws SkipRow where the request is at fault (server_refused) or fails again and again on a
  // server that is up (server_error), and UserError where no other request would do better.
  jinja::Value call(std::string_view path, const std::string& body = "");

 private:
  struct Reply {
    HttpResponse head;
    std::string body;

    std::string describe() const;
  };

  Reply send(std::string_view path, const std::string& body);
  void pause(double seconds) const;

  const EndpointSettings& settings_;
  Log& log_;
  std::function<bool()> abandoned_;
  std::string base_;
  HttpClient client_;
};

}  // namespace draftsmith
