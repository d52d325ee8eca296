#include "io/mock_hub.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <sstream>
#include <utility>

#include "core/error.h"

namespace draftsmith::testing {
namespace {

MockRequest read_request(int connection) {
  std::string text;
  for (char c = 0; !text.ends_with("\r\n\r\n") && recv(connection, &c, 1, 0) == 1;) text += c;
  const auto header = [&](const std::string& name) -> std::string {
    const size_t line = text.find("\r\n" + name + ": ");
    if (line == std::string::npos) return "";
    const size_t value = line + name.size() + 4;
    return text.substr(value, text.find('\r', value) - value);
  };
  MockRequest request{.authorization = header("Authorization"), .range = header("Range")};
  std::istringstream(text) >> request.method >> request.path;
  return request;
}

std::string last_part(const std::string& path, const std::string& prefix) {
  std::string name = path.substr(prefix.size());
  if (const size_t space = name.find("%20"); space != std::string::npos) name.replace(space, 3, " ");
  return name;
}

MockReply content_reply(const MockRequest& request, const std::string& content) {
  if (request.range.empty()) return {.body = content};
  const size_t start = std::stoul(request.range.substr(request.range.find('=') + 1));
  std::ostringstream range;
  range << "bytes " << start << '-' << content.size() - 1 << '/' << content.size();
  return {.status = 206, .headers = {{"Content-Range", range.str()}}, .body = content.substr(start)};
}

MockReply hub_reply(const MockHub& mock, const MockRequest& request) {
  if (const std::string prefix = "/api/resolve-cache/"; request.path.starts_with(prefix)) {
    const std::string& content = mock.files.at(last_part(request.path, prefix));
    MockReply reply = content_reply(request, content);
    reply.headers["ETag"] = "W/\"" + MockHub::etag_of(content) + '"';
    return reply;
  }
  for (const std::string& revision : {std::string("main"), mock.commit}) {
    const std::string prefix = "/acme/tiny/resolve/" + revision + '/';
    if (!request.path.starts_with(prefix)) continue;
    const auto file = mock.files.find(last_part(request.path, prefix));
    if (file == mock.files.end()) return {.status = 404, .headers = {{"X-Error-Code", "EntryNotFound"}}};
    const std::string escaped = request.path.substr(prefix.size());
    MockReply reply{.status = 307, .headers = {{"X-Repo-Commit", mock.commit}}, .body = "Redirecting"};
    reply.headers["Location"] = "/api/resolve-cache/" + escaped;
    if (escaped.ends_with(".safetensors")) {
      reply.headers["Location"] = mock.storage.url() + '/' + escaped;
      reply.headers["X-Linked-Etag"] = '"' + MockHub::etag_of(file->second) + '"';
      reply.headers["X-Linked-Size"] = std::to_string(file->second.size());
    }
    return reply;
  }
  return {.status = 401};
}

}  // namespace

MockServer::MockServer(Handler handler) : handler_(std::move(handler)), listener_(socket(AF_INET, SOCK_STREAM, 0)) {
  setenv("no_proxy", "127.0.0.1", 1);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  DS_CHECK(bind(listener_, generic, size) == 0 && listen(listener_, 8) == 0 &&
           getsockname(listener_, generic, &size) == 0);
  url_ = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
  thread_ = std::thread([this] {
    for (int connection = 0; (connection = accept(listener_, nullptr, nullptr)) >= 0; close(connection))
      serve(connection);
  });
}

MockServer::~MockServer() {
  shutdown(listener_, SHUT_RDWR);
  thread_.join();
  close(listener_);
}

std::vector<MockRequest> MockServer::take_requests() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(requests_, {});
}

void MockServer::serve(int connection) {
  const MockRequest request = read_request(connection);
  std::unique_lock lock(mutex_);
  requests_.push_back(request);
  const MockReply reply = handler_(request);
  lock.unlock();
  if (reply.stall) {
    read_request(connection);
    return;
  }
  std::ostringstream out;
  out << "HTTP/1.1 " << reply.status << " Mock\r\nConnection: close\r\n";
  if (reply.has_length) out << "Content-Length: " << reply.body.size() << "\r\n";
  for (const auto& [name, value] : reply.headers) out << name << ": " << value << "\r\n";
  out << "\r\n" << (request.method == "HEAD" ? "" : reply.body.substr(0, reply.drop_after));
  send(connection, out.view().data(), out.view().size(), MSG_NOSIGNAL);
}

MockHub::MockHub()
    : storage([this](const MockRequest& request) {
        MockReply reply = content_reply(request, files.at(last_part(request.path, "/")));
        if (on_storage_reply) on_storage_reply(request, reply);
        return reply;
      }),
      hub([this](const MockRequest& request) {
        MockReply reply = hub_reply(*this, request);
        if (on_hub_reply) on_hub_reply(request, reply);
        return reply;
      }) {}

std::string MockHub::etag_of(const std::string& content) { return std::to_string(std::hash<std::string>()(content)); }

}  // namespace draftsmith::testing
