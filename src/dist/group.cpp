#include "dist/group.h"

#include <algorithm>

namespace draftsmith {

Group::Group(Device& device, std::unique_ptr<Transport> transport, Watch& watch, int rank, int ranks)
    : device_(device), transport_(std::move(transport)), watch_(&watch), rank_(rank), ranks_(ranks) {
  staging_ = device.allocate_vector(DType::kF32, int64_t{1} << 20U, staging_memory_);
}

std::unique_ptr<Transfer> Group::start(const Exchange& exchange) {
  DS_CHECK(exchange.tensor.contiguous());
  return ranks_ == 1 || device_.rehearsing() ? nullptr : transport_->start(exchange);
}

void Group::await(std::unique_ptr<Transfer> transfer) {
  if (!transfer) return;
  // So that a hung GPU is blamed on its own rank.
  device_.record()->wait();
  watch_->wait_for_others([&] { transfer->wait(); });
}

void Group::exchange_host_memory(Exchange::Kind kind, std::span<std::byte> bytes, int peer) {
  while (ranks_ > 1 && !bytes.empty()) {
    const Tensor part = staging_.col_range(0, std::min(staging_.cols, std::ssize(bytes) / 4));
    device_.upload(bytes.first(part.bytes()), part);
    exchange({kind, part, peer});
    device_.download(part, bytes.first(part.bytes()));
    bytes = bytes.subspan(part.bytes());
  }
}

std::vector<float> Group::sum(std::vector<float> values) {
  exchange_host_memory(Exchange::Kind::kSum, std::as_writable_bytes(std::span(values)), 0);
  return values;
}

std::string Group::share(std::string message, int from) {
  int64_t size = std::ssize(message);
  exchange_host_memory(Exchange::Kind::kBroadcastFrom, std::as_writable_bytes(std::span(&size, 1)), from);
  message.resize(round_up(size, 4));
  exchange_host_memory(Exchange::Kind::kBroadcastFrom, std::as_writable_bytes(std::span(message)), from);
  message.resize(size);
  return message;
}

int64_t Group::least(int64_t value) {
  const std::string own = std::to_string(value);
  for (int from = 0; from < ranks_; ++from) value = std::min<int64_t>(value, std::stoll(share(own, from)));
  return value;
}

Group Group::split(int count) {
  const bool low = rank_ < count;
  std::unique_ptr<Transport> part;
  watch_->wait_for_others([&] { part = transport_->split(low ? 0 : 1); });
  return {device_, std::move(part), *watch_, low ? rank_ : rank_ - count, low ? count : ranks_ - count};
}

}  // namespace draftsmith
