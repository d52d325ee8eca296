#include "support/mock_server.h"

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
  request.body.resize(std::stoul("0" + header("Content-Length")));
  if (!request.body.empty()) recv(connection, request.body.data(), request.body.size(), MSG_WAITALL);
  return request;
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

}  // namespace draftsmith::testing
