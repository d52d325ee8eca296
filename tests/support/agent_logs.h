#pragma once

#include <format>
#include <nlohmann/json.hpp>

#include "core/json.h"
#include "core/random.h"

namespace draftsmith::testing {

// Returns sessions with one system prompt and three turns each. A template that drops earlier reasoning makes a sample
// of every turn.
inline std::string agent_logs(int sessions, int first = 0) {
  const auto text = [](uint64_t key, int words) {
    std::string all = "The";
    for (int word = 0; word < words; ++word)
      all += std::array{" water", " rises", " falls", " again", " tide"}[random_key(key, word) % 5];
    return all;
  };
  std::string rows;
  for (int session = first; session < first + sessions; ++session) {
    Json messages = {{{"role", "system"}, {"content", text(0, 70)}}};
    for (int turn = 0; turn < 3; ++turn) {
      const uint64_t key = random_key(session, turn);
      messages.push_back({{"role", "user"}, {"content", std::format("{} {}", session, text(key, 15 + session % 7))}});
      messages.push_back(
          {{"role", "assistant"}, {"reasoning_content", text(key + 1, 5)}, {"content", text(key + 2, 6)}});
    }
    rows += Json{{"messages", messages}}.dump() + '\n';
  }
  return rows;
}

}  // namespace draftsmith::testing
