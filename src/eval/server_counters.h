#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace draftsmith {

// Holds a server's own counts of speculative decoding.
struct ServerCounters {
  std::string server;  // as its name is written
  double passes = 0;
  double drafted = 0;
  double accepted = 0;
  std::vector<double> accepted_by_position;  // may be empty
  double generated = 0;
  double rounding = 0;  // how far these numbers may be off, since llama.cpp prints only six digits

  // Reads a server's Prometheus text, summing over engines. SGLang's gives only the generated tokens. Returns nothing
  // for any other server's text.
  static std::optional<ServerCounters> from_metrics(std::string_view text);
  // Reads what SGLang or llama.cpp says of one request in its reply. Returns nothing if the reply does not say.
  static std::optional<ServerCounters> from_reply(const jinja::Value& reply);

  void add(const ServerCounters& other, double sign = 1);
  double acceptance_length() const { return 1 + accepted / passes; }
};

}  // namespace draftsmith
