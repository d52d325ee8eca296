#include <format>
#include <thread>

#include "io/files.h"
#include "regenerate/rows.h"
#include "support/mock_server.h"

namespace draftsmith::testing {
namespace {

MockReply completion(const Json& message, const std::string& finish_reason = "stop") {
  return {.body = Json{{"choices", {{{"message", message}, {"finish_reason", finish_reason}}}}}.dump()};
}

class Endpoint : public ::testing::Test {
 protected:
  Words arguments(const Words& more) const {
    return Words{"regenerate", "--data", project_.folder / "chat.jsonl", "--out", out_, "--json"} + more +
           (std::ranges::count(more, "--endpoint") == 0 ? Words{"--endpoint", server_.url()} : Words{});
  }
  Outcome run(const Words& more = {}) const { return project_.call(arguments(Words{"--concurrency", "2"} + more)); }
  static std::string last_text(const Json& request) { return request["messages"].back()["content"]; }
  static MockReply echo(const Json& request) { return completion({{"content", "Re: " + last_text(request)}}); }

  Project project_;
  std::filesystem::path out_ = project_.folder / "own.jsonl";
  Json models_ = {{{"id", "tiny"}}};
  std::function<MockReply(const Json&)> answer_ = echo;
  MockServer server_{[this](const MockRequest& request) -> MockReply {
    if (request.path == "/v1/models") return {.body = Json{{"data", models_}}.dump()};
    return request.path == "/v1/chat/completions" ? answer_(Json::parse(request.body)) : MockReply{.status = 404};
  }};
};

TEST_F(Endpoint, PassesOnPenaltiesAndARowsTemplateArguments) {
  project_.folder.write("chat.jsonl", R"({"prompt": "A", "chat_template_kwargs": {"tone": "dry"}})");
  ASSERT_THAT(run({"--repetition-penalty", "1.1", "--presence-penalty", "1.5", "--template-arg", "tone=warm",
                   "--template-arg", "depth=2"}),
              Ends(0));
  const Json request = Json::parse(server_.take_requests().back().body);
  EXPECT_TRUE(request["repetition_penalty"] == 1.1 && request["repeat_penalty"] == 1.1 &&
              request["presence_penalty"] == 1.5);
  EXPECT_FALSE(request.contains("frequency_penalty"));
  EXPECT_EQ(request["chat_template_kwargs"], Json::parse(R"({"tone": "dry", "depth": 2})"));
}

TEST_F(Endpoint, RewritesTurnByTurnAndKeepsWhatIsNotAnAnswer) {
  project_.folder.write(
      "chat.jsonl",
      R"({"id": 7, "system": "Be brief.", "conversations": [{"from": "human", "value": "A"}, {"from": "gpt", "value": "old", "weight": 0}, {"from": "human", "value": "B"}, {"from": "gpt", "value": "old"}, {"from": "human", "value": "C"}]}
{"instruction": "Long", "input": "one", "output": "old", "finish_reason": "stop"}
{"text": "<|im_start|>user"}
{"messages": [{"role": "user", "content": "Long"}, {"role": "assistant", "content": "old"}, {"role": "user", "content": "More"}]})");
  answer_ = [](const Json& request) {
    if (last_text(request).starts_with("Long"))
      return completion({{"content", nullptr}, {"reasoning", "Hm"}}, "length");
    return completion(
        {{"content", request["messages"][request["messages"].size() - 2]["content"].get<std::string>() + "+"}});
  };
  const Outcome outcome = run({"--temperature", "0.7", "--template-arg", "enable_thinking=false"});
  ASSERT_THAT(outcome, Ends(0, "chat.jsonl:3: skipped (not_a_conversation)", "3 of 4 rows", "2 answers were cut"));
  std::vector<Json> rows = read_rows(out_);
  ASSERT_EQ(rows.size(), 3);
  for (Json& row : rows) row.erase("regenerated");
  EXPECT_EQ(rows[0], Json::parse(R"({"id": 7, "messages": [{"role": "system", "content": "Be brief."},
    {"role": "user", "content": "A"}, {"role": "assistant", "content": "old", "train": false},
    {"role": "user", "content": "B"}, {"role": "assistant", "content": "old+", "finish_reason": "stop"},
    {"role": "user", "content": "C"}, {"role": "assistant", "content": "old++", "finish_reason": "stop"}]})"));
  EXPECT_EQ(rows[1], Json::parse(R"({"messages": [{"role": "user", "content": "Long\none"},
    {"role": "assistant", "content": "", "reasoning_content": "Hm", "finish_reason": "length"}]})"));
  EXPECT_EQ(rows[2]["messages"].size(), 2);
  EXPECT_THAT(server_.take_requests().back().body, Says(R"("model": "tiny")", R"("temperature": 0.7,)",
                                                        R"("chat_template_kwargs": {"enable_thinking": false})"));
}

TEST_F(Endpoint, ReusesToolResultsOnlyForCallsOfTheSameTools) {
  std::string rows;
  for (const char* question : {"tide", "moon"}) {
    rows += std::format(R"({{"tools": [{{"name": "tide"}}], "messages": [{{"role": "user", "content": "{}"}}, )"
                        R"({{"role": "assistant", "tool_calls": [{{"name": "tide", "arguments": {{}}}}]}}, )"
                        R"({{"role": "tool", "content": "low"}}, {{"role": "assistant", "content": "old"}}]}})"
                        "\n",
                        question);
  }
  project_.folder.write("chat.jsonl", rows);
  answer_ = [](const Json& request) {
    const Json& messages = request["messages"];
    EXPECT_EQ(request["tools"][0]["function"]["name"], "tide");
    if (messages.size() > 1) {
      EXPECT_EQ(messages[2].at("tool_call_id"), messages[1]["tool_calls"][0].at("id"));
      return echo(request);
    }
    return completion(
        {{"tool_calls",
          {{{"id", "new"}, {"function", {{"name", last_text(request)}, {"arguments", R"({"at": 6})"}}}}}}},
        "tool_calls");
  };
  ASSERT_THAT(run(), Ends(0, "the later turns of 1 row were left out (other_tool_calls)"));
  const std::vector<Json> written = read_rows(out_);
  EXPECT_EQ(written[0]["messages"][1]["tool_calls"][0]["function"]["arguments"], R"({"at": 6})");
  EXPECT_EQ(written[0]["messages"][3]["content"], "Re: low");
  EXPECT_EQ(written[1]["messages"].back()["finish_reason"], "tool_calls");
  EXPECT_THAT(project_.train({"--data", out_}), Ends(0, "2 kept"));
}

TEST_F(Endpoint, WaitsForAServerThatIsBusySilentOrCutOff) {
  int calls = 0;
  answer_ = [&](const Json& request) {
    MockReply reply = echo(request);
    if (++calls == 2) reply = {.status = 429, .headers = {{"Retry-After", "0"}}};
    if (calls == 5) reply.stall = true;
    if (calls == 9) reply.drop_after = 10;
    if (calls == 12 || calls == 13) reply = {.status = 503};
    return reply;
  };
  ASSERT_THAT(run({"--timeout", "2"}), Ends(0, "24 of 24 rows"));
  for (int number = 0; const Json& row : read_rows(out_))
    EXPECT_EQ(last_text(row), std::format("Re: Tide {}?", number++));
}

TEST_F(Endpoint, SkipsRowsThatItCannotTakeAndResumesAfterALongAbsence) {
  bool mended = false;
  answer_ = [&](const Json& request) -> MockReply {
    const std::string text = last_text(request);
    if (text == "Tide 1?") return {.status = 400, .body = "too long"};
    if (!mended && text == "Tide 2?") return {.status = 500};
    return !mended && text.starts_with("Tide 2") ? MockReply{.status = 503} : echo(request);
  };
  EXPECT_THAT(run({"--limit", "20"}), Ends(0, "chat.jsonl:2: skipped (server_refused): HTTP 400: too long",
                                           "chat.jsonl:3: skipped (server_error)"));
  EXPECT_THAT(run({"--retry-for", "0"}), Ends(2, "has failed for", "run the same command again"));
  mended = true;
  const Json summary = Json::parse(run().out);
  EXPECT_EQ(summary["resumed"], 18);
  EXPECT_EQ(summary["written"], 23);
}

TEST_F(Endpoint, IsFoundByAnyOfItsAddressesAndSaysWhatIsWrong) {
  for (const char* path : {"/", "/v1", "/v1/chat/completions"})
    EXPECT_THAT(run({"--endpoint", server_.url() + path, "--limit", "1"}), Ends(0));
  EXPECT_THAT(run({"--endpoint", server_.url() + "/v2"}), Ends(2, "HTTP 404"));
  EXPECT_THAT(run({"--endpoint", "127.0.0.1:1"}), Ends(2, "does not start with http://"));
  models_.push_back({{"id", "other"}});
  EXPECT_THAT(run(), Ends(2, "serves several models: tiny, other"));
  EXPECT_THAT(run({"--model", "other"}), Ends(2, R"(was begun with --model "tiny")"));
  answer_ = [](const Json&) { return MockReply{.status = 401}; };
  server_.take_requests();
  const auto with_key = [&](const std::string& key) {
    return Process(Words{"env", "OPENAI_API_KEY=" + key, program()} +
                   arguments({"--target", "tiny", "--concurrency", "1"}))
        .wait();
  };
  EXPECT_THAT(with_key("secret"), Ends(2, "HTTP 401", "OPENAI_API_KEY"));
  EXPECT_EQ(server_.take_requests().back().authorization, "Bearer secret");
  EXPECT_THAT(with_key("secret\r\nHost: other"), Ends(2, "control character"));
}

TEST_F(Endpoint, AGarbledOrEmptyReplyCostsOnlyItsRow) {
  int garbled = 0;
  answer_ = [&](const Json& request) -> MockReply {
    const std::string text = last_text(request);
    if (text == "Tide 1?" || (text == "Tide 2?" && ++garbled == 1)) return {.body = "<html>"};
    return text == "Tide 3?" ? completion({{"content", nullptr}}) : echo(request);
  };
  EXPECT_THAT(run(), Ends(0, "chat.jsonl:2: skipped (server_error)",
                          "chat.jsonl:4: skipped (server_error): the reply has no text", "22 of 24 rows"));
  answer_ = echo;
  EXPECT_THAT(run(), Ends(0, "24 of 24 rows"));
}

TEST_F(Endpoint, AsksAgainWithoutALimitThatTheContextCannotHold) {
  answer_ = [](const Json& request) {
    return request.contains("max_tokens")
               ? MockReply{.status = 400, .body = "Requested token count exceeds the context"}
               : echo(request);
  };
  EXPECT_THAT(run(), Ends(0, "24 of 24 rows"));
}

TEST_F(Endpoint, AnAnswerCutInAThinkBlockThatThePromptOpenedIsReasoning) {
  const auto cut_answer = [&](const std::string& finished, const Words& more) {
    answer_ = [=](const Json& request) {
      return last_text(request) == "Tide 0?" ? completion({{"content", "Hm, the"}}, "length")
                                             : completion({{"content", finished}});
    };
    std::filesystem::remove(out_);
    EXPECT_THAT(run(more + Words{"--limit", "1"}), Ends(0));
    return read_rows(out_).at(0)["messages"][1];
  };
  const Json as_reasoning =
      Json::parse(R"({"role": "assistant", "content": "", "reasoning_content": "Hm, the", "finish_reason": "length"})");
  EXPECT_EQ(cut_answer("Hm.\n</think>\n\nOK", {}), as_reasoning);
  EXPECT_EQ(cut_answer("Hm.</think>OK", {}), as_reasoning);
  EXPECT_EQ(cut_answer("OK", {})["content"], "Hm, the");
  EXPECT_EQ(cut_answer("OK", {"--target", project_.target()}), as_reasoning);
  EXPECT_EQ(cut_answer("OK", {"--target", project_.target(), "--template-arg", "enable_thinking=false"})["content"],
            "Hm, the");
}

TEST_F(Endpoint, SortingKeepsTheFilesModeAndALaterRunRemovesItsLitter) {
  namespace fs = std::filesystem;
  answer_ = [](const Json& request) {
    return last_text(request) == "Tide 0?" ? completion({{"content", ""}}) : echo(request);
  };
  ASSERT_THAT(run(), Ends(0, "23 of 24 rows"));
  fs::permissions(out_, fs::perms::owner_read | fs::perms::owner_write);
  const fs::path litter = project_.folder.write("own.jsonl.0123abcd.partial", "");
  const fs::path others = project_.folder.write("other.jsonl.0123abcd.partial", "");
  answer_ = echo;
  ASSERT_THAT(run(), Ends(0, "24 of 24 rows"));
  EXPECT_EQ(fs::status(out_).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_FALSE(is_present(litter));
  EXPECT_TRUE(is_present(others));
}

}  // namespace
}  // namespace draftsmith::testing
