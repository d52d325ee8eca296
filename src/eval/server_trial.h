#pragma once

#include "eval/prompts.h"
#include "eval/server_counters.h"

namespace draftsmith {

// Holds what a running server counted while it answered the prompts.
struct ServerTrial {
  struct Usage {
    int64_t prompt_tokens = 0;
    int64_t completion_tokens = 0;
  };

  std::string model;
  ServerCounters counters;
  bool is_from_replies = false;  // Replies count only these prompts, whereas /metrics counts all clients' requests.
  int32_t draft_tokens = 0;
  bool may_draft_more = false;  // whether draft_tokens is only a lower bound
  // Servers count the passes at an answer's end each in their own way. This figure counts them as `eval` does.
  double comparable_length = 0;
  int64_t other_tokens = 0;                   // those that the server generated for other clients meanwhile
  std::vector<std::optional<Usage>> answers;  // by prompt; empty if the server refused it
  double tokens_per_second = 0;               // with the prefills and the network

  // Throws UserError if the server answers no prompt, does not speculate, has no known counters, or was restarted
  // and its replies hold no counts.
  static ServerTrial run(const EvalSettings& settings, std::span<const Prompt> prompts, Log& log);

  int64_t prompts() const;
  bool includes_other_traffic() const { return other_tokens > 0 && !is_from_replies; }
  // Returns the share of passes that accepted each draft token, or nothing if the server does not count that.
  std::vector<double> by_position() const;
};

}  // namespace draftsmith
