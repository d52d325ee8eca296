#pragma once

#include "regenerate/backlog.h"

namespace draftsmith {

// Describes an OpenAI-compatible server.
struct EndpointSettings {
  std::string url;
  std::string model;  // empty to choose from the models that the server lists
  std::string api_key;
  std::string ca_bundle;
  int64_t concurrency = 32;
  int64_t timeout_seconds = 1800;  // for one answer
  double retry_seconds = 600;      // how long to retry a server that is unreachable or busy
};

// Adds --endpoint, --model, --timeout and --retry-for.
void add_endpoint_settings(SettingTable& table, EndpointSettings& endpoint);
// Fills in what the flags leave open: the key and the certificates from the environment, and the model from the server.
void complete_endpoint(EndpointSettings& endpoint, const std::string& target, const HubSettings& hub, Log& log);

void regenerate_at_endpoint(Backlog& backlog, const EndpointSettings& endpoint, const DecodeSettings& settings,
                            const HubSettings& hub, Log& log);

}  // namespace draftsmith
