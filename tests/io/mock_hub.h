#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace draftsmith::testing {

struct MockRequest {
  std::string method;
  std::string path;
  std::string authorization;
  std::string range;
};

struct MockReply {
  int status = 200;
  std::map<std::string, std::string> headers;
  std::string body;
  size_t drop_after = std::string::npos;  // bytes of the body
  bool has_length = true;
  bool stall = false;  // says nothing until the client hangs up
};

// An HTTP server on a free loopback port. It serves one connection at a time.
class MockServer {
 public:
  using Handler = std::function<MockReply(const MockRequest&)>;

  explicit MockServer(Handler handler);
  MockServer(const MockServer&) = delete;
  MockServer& operator=(const MockServer&) = delete;
  ~MockServer();

  const std::string& url() const { return url_; }
  // Those since the last call.
  std::vector<MockRequest> take_requests();

 private:
  void serve(int connection);

  Handler handler_;
  int listener_;
  std::string url_;
  std::mutex mutex_;
  std::vector<MockRequest> requests_;
  std::thread thread_;
};

// Serves the model "acme/tiny" as the hub does: small files through a redirect on the same host, weights through one to
// another host. Change its fields only between downloads.
struct MockHub {
  MockHub();

  static std::string etag_of(const std::string& content);

  std::string commit = std::string(40, 'a');
  std::map<std::string, std::string> files;
  // These may spoil a reply before it is sent.
  std::function<void(const MockRequest&, MockReply&)> on_hub_reply;
  std::function<void(const MockRequest&, MockReply&)> on_storage_reply;
  MockServer storage;
  MockServer hub;
};

}  // namespace draftsmith::testing
