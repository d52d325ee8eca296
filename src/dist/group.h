#pragma once

#include <span>
#include <string>
#include <vector>

#include "dist/transport.h"
#include "dist/watch.h"
#include "ops/device.h"

namespace draftsmith {

// Ranks that exchange tensors and messages. Alone or in a rehearsal, an exchange does nothing.
class Group {
 public:
  // With no other ranks or, for a rehearsal, with imagined ones.
  explicit Group(Device& device, int ranks = 1) : device_(device), ranks_(ranks) {}
  Group(Device& device, std::unique_ptr<Transport> transport, Watch& watch, int rank, int ranks);

  int rank() const { return rank_; }
  int ranks() const { return ranks_; }
  bool leads() const { return rank_ == 0; }
  bool takes(int64_t lane) const { return lane % ranks_ == rank_; }

  // Null where there is nothing to wait for. The tensor is the transfer's until await() has returned.
  std::unique_ptr<Transfer> start(const Exchange& exchange);
  // Blocks this thread, first for the device's own work and then for the other ranks.
  void await(std::unique_ptr<Transfer> transfer);
  void exchange(const Exchange& exchange) { await(start(exchange)); }

  // All of these are collective.
  std::vector<float> sum(std::vector<float> values);
  void meet() { sum({0}); }
  // Returns the message of rank `from`.
  std::string share(std::string message, int from = 0);
  int64_t least(int64_t value);
  // Parts the ranks below `count` from the others.
  Group split(int count);

 private:
  void exchange_host_memory(Exchange::Kind kind, std::span<std::byte> bytes, int peer);

  Device& device_;
  std::unique_ptr<Transport> transport_;
  Watch* watch_ = nullptr;
  int rank_ = 0;
  int ranks_;
  Memory staging_memory_;
  Tensor staging_;
};

}  // namespace draftsmith
