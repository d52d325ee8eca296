#include <algorithm>
#include <format>
#include <random>
#include <set>
#include <sstream>

#include "data/data_fixture.h"
#include "data/prepare.h"

namespace draftsmith::testing {
namespace {

class LoggedSessions : public Data {
 protected:
  using Rows = std::vector<std::string>;

  // Each of two questions leads to a tool call and then an answer. The template drops the first one's reasoning.
  static Rows turns_of(int session) {
    Rows turns;
    for (int question = 0; question < 2; ++question) {
      turns.push_back(std::format(R"({{"role": "user", "content": "Tide {} at pier {}?"}})", question, session));
      turns.emplace_back(
          R"({"role": "assistant", "reasoning_content": "Look.", "tool_calls": [{"name": "tide", "arguments": {}}]})");
      turns.emplace_back(R"({"role": "tool", "content": "Six"})");
      turns.emplace_back(R"({"role": "assistant", "reasoning_content": "Tell.", "content": "At six."})");
    }
    return turns;
  }
  static Rows requests_of(const Rows& turns) {
    Rows requests;
    for (auto reply = turns.begin() + 1; reply < turns.end(); reply += 2)
      requests.push_back(std::format(R"({{"request": {{"messages": [{}]}}, "response": {}}})",
                                     join(Rows(turns.begin(), reply), ", "), *reply));
    return requests;
  }

  // The rows are spread over two files.
  void prepare(const Rows& rows) {
    const auto half = rows.begin() + std::ssize(rows) / 2;
    options.files = {folder.write("a.jsonl", join(Rows(rows.begin(), half), "\n")),
                     folder.write("b.jsonl", join(Rows(half, rows.end()), "\n"))};
    std::ostringstream unread;
    Log log(unread);
    TokenCacheDir cache_dir(folder.path(), log);
    cache =
        prepare_tokens({options, tokenizer, chat_template}, cache_dir, log).open(cache_dir, options.vocabulary_size);
  }
  std::multiset<std::pair<std::vector<int32_t>, std::vector<uint8_t>>> samples_of(const Rows& rows) {
    prepare(rows);
    std::multiset<std::pair<std::vector<int32_t>, std::vector<uint8_t>>> samples;
    for (const SampleView& sample : cache->samples())
      samples.insert(
          {{sample.tokens.begin(), sample.tokens.end()}, {sample.loss_mask.begin(), sample.loss_mask.end()}});
    return samples;
  }
  size_t conversations() const {
    std::set<uint64_t> all;
    for (const SampleView& sample : cache->samples()) all.insert(sample.conversation);
    return all.size();
  }

  std::shared_ptr<const TokenCache> cache;
};

TEST_F(LoggedSessions, ShuffledRequestsGiveTheSamplesOfWholeConversations) {
  Rows wholes;
  Rows requests;
  // The last session is logged twice.
  for (const int session : {0, 1, 2, 2}) {
    wholes.push_back(std::format(R"({{"messages": [{}]}})", join(turns_of(session), ", ")));
    std::ranges::copy(requests_of(turns_of(session)), std::back_inserter(requests));
  }
  const auto expected = samples_of(wholes);
  ASSERT_EQ(expected.size(), 8);
  const DataSummary totals = cache->summary();
  for (unsigned seed = 0; seed < 3; ++seed) {
    std::ranges::shuffle(requests, std::mt19937(seed));
    EXPECT_EQ(samples_of(requests), expected);
    EXPECT_EQ(conversations(), 3);
    EXPECT_EQ(cache->summary().tokens(), totals.tokens());
    EXPECT_EQ(cache->summary().supervised_tokens, totals.supervised_tokens);
  }
}

TEST_F(LoggedSessions, AReplyThatTwoRequestsContinueIsLearnedOnce) {
  Rows turns = turns_of(0);
  turns.resize(4);
  Rows requests = requests_of(turns);
  turns[2] = R"({"role": "tool", "content": "Noon"})";
  requests.push_back(requests_of(turns).back());
  const auto samples = samples_of(requests);
  int64_t supervised = 0;
  for (const SampleView& sample : cache->samples()) supervised += sample.supervised_tokens;
  EXPECT_EQ(samples.size(), 2);
  EXPECT_EQ(supervised, cache->summary().supervised_tokens);
  EXPECT_EQ(conversations(), 1);
  std::ranges::reverse(requests);
  EXPECT_EQ(samples_of(requests), samples);
}

TEST_F(LoggedSessions, AClientThatDropsReasoningLeavesTwoSamplesOfOneConversation) {
  Rows turns = turns_of(0);
  const std::string first = requests_of(turns).front();
  turns[1] = R"({"role": "assistant", "tool_calls": [{"name": "tide", "arguments": {}}]})";
  EXPECT_EQ(samples_of({requests_of(turns)[1], first}).size(), 2);
  EXPECT_EQ(conversations(), 1);
}

TEST_F(LoggedSessions, AnExampleThatEveryRequestHoldsDoesNotJoinThem) {
  Rows requests;
  for (int session = 0; session < 3; ++session) {
    const std::string question = std::format(R"({{"role": "user", "content": "{}?"}})", session);
    const std::string answer = R"({"role": "assistant", "content": "Yes."})";
    requests.push_back(requests_of({R"({"role": "user", "content": "Like this?"})", answer, question, answer}).back());
  }
  prepare(requests);
  EXPECT_EQ(conversations(), 3);
}

}  // namespace
}  // namespace draftsmith::testing
