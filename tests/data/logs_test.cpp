#include <format>

#include "data/chat_format.h"
#include "data/data_fixture.h"
#include "regenerate/rewrite.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

class Logs : public Data {
 protected:
  static constexpr const char* kRequest = R"({"messages": [{"role": "user", "content": "Q"}]})";

  // Returns the supervised text of a row, or the cause for which it is skipped. The row may span lines.
  std::string outcome(const std::string& row) {
    const RowResult result = read_text(to_json(jinja::parse_json(row))).at(0);
    return result.skip.empty() ? join(answers(result), "|") : result.skip;
  }
  std::string outcome_of_reply(const std::string& reply) {
    return outcome(std::format(R"({{"request": {}, "response": {}}})", kRequest, reply));
  }
};

TEST_F(Logs, EveryCaseGivesItsExpectedText) { expect_cases("log-cases", 21); }

TEST_F(Logs, ASpansFinishReasonMarksACutReply) {
  const std::string messages = R"("[{\"role\": \"user\", \"parts\": [{\"type\": \"text\", \"content\": \"Q\"}]}]")";
  const std::string reply = R"("[{\"role\": \"assistant\", \"parts\": [{\"type\": \"text\", \"content\": \"A\"}]}]")";
  EXPECT_THAT(
      outcome(std::format(
          R"({{"gen_ai.input.messages": {}, "gen_ai.output.messages": {}, "gen_ai.response.finish_reasons": ["length"]}})",
          messages, reply)),
      ::testing::EndsWith("A"));
  EXPECT_THAT(
      outcome(std::format(R"({{"attributes": [{{"key": "gen_ai.input.messages", "value": {{"stringValue": {}}}}},
      {{"key": "gen_ai.output.messages", "value": {{"stringValue": {}}}}},
      {{"key": "gen_ai.response.finish_reasons", "value": {{"arrayValue": {{"values": [{{"stringValue": "length"}}]}}}}}}]}})",
                          messages, reply)),
      ::testing::EndsWith("A"));
}

TEST_F(Logs, AStreamThatEndsAfterAToolsNameIsSkipped) {
  EXPECT_EQ(
      outcome_of_reply(R"([{"choices": [{"delta": {"tool_calls": [{"index": 0, "function": {"name": "tide"}}]}}]}])"),
      "bad_tool_arguments");
}

TEST_F(Logs, ToolsThatLangChainLogsAsTurnsAreDefinitions) {
  const std::string tool = R"({"type": "function", "function": {"name": "tide", "parameters": {"type": "object"}}})";
  const auto context_of = [&](const std::string& input) {
    return contexts(read_text(std::format(R"({{"type": "GENERATION", "input": {}, "output": "A"}})", input)).at(0));
  };
  EXPECT_EQ(context_of(std::format(R"([{{"role": "user", "content": "Q"}}, {{"role": "tool", "content": {}}}])", tool)),
            context_of(std::format(R"({{"messages": [{{"role": "user", "content": "Q"}}], "tools": [{}]}})", tool)));
}

TEST_F(Logs, AnyLevelMayBeAStringOfJson) {
  for (const char* name :
       {"proxy-chat", "proxy-anthropic", "batch-joined", "litellm-payload", "otel-spans", "responses-items",
        "answer-beside-messages", "stream-chat", "langfuse-observations", "template-kwargs"}) {
    const std::filesystem::path file = fixture(std::format("log-cases/{}.jsonl", name));
    std::string packed;
    Rows rows({file});
    while (const std::optional<Row> row = rows.next()) {
      jinja::Dict fields = row->parse().entries();
      for (auto& [key, value] : fields) {
        if (value.is_dict() || value.is_list()) value = jinja::Value::string(to_json(value));
      }
      packed += to_json(jinja::Value::dict(fields)) + "\n";
    }
    const std::vector<RowResult> expected = read(file);
    const std::vector<RowResult> actual = read_text(packed);
    for (size_t row = 0; row < expected.size(); ++row) {
      EXPECT_EQ(actual.at(row).skip, expected[row].skip) << expected[row].place;
      EXPECT_EQ(contexts(actual[row]), contexts(expected[row])) << expected[row].place;
      EXPECT_EQ(answers(actual[row]), answers(expected[row])) << expected[row].place;
    }
  }
}

TEST_F(Logs, AnySchemaMayBeInAnyEnvelope) {
  const std::string items =
      R"({"output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "A"}]}]})";
  const std::string blocks = R"({"type": "message", "role": "assistant", "content": [{"type": "text", "text": "A"}]})";
  for (const std::string& row :
       {R"({"custom_id": "a", "body": {"input": "Q"}, "response": {"status_code": 200, "body": )" + items + "}}",
        R"({"request": {"input": "Q"}, "response": [{"type": "response.created", "response": {"status": "in_progress"}},
               {"type": "response.completed", "response": )" +
            items + "}]}",
        std::format(R"({{"custom_id": "a", "params": {}, "result": {{"type": "succeeded", "message": {}}}}})", kRequest,
                    blocks),
        std::format(R"({{"type": "GENERATION", "input": {}, "output": {}}})", kRequest, blocks),
        R"({"call_type": "aresponses", "messages": "Q", "response": )" + items + "}"})
    EXPECT_EQ(outcome(row), "A<|im_end|>") << row;
}

TEST_F(Logs, AReplyIsTextUnlessItHasTheShapeOfAResponse) {
  EXPECT_EQ(outcome_of_reply(R"("{\"role\": \"admin\", \"choices\": [1]}")"),
            R"({"role": "admin", "choices": [1]}<|im_end|>)");
  EXPECT_EQ(outcome_of_reply(R"("data: {\"size\": 3}")"), R"(data: {"size": 3}<|im_end|>)");
  EXPECT_EQ(outcome_of_reply(R"("data: {\"choices\": [{\"delta\": {\"content\": \"Broken of\"}}]}\n\ndata: {\"cho")"),
            "Broken of");
  EXPECT_EQ(outcome_of_reply(R"({"type": "text", "text": "A"})"), "A<|im_end|>");
  EXPECT_EQ(outcome_of_reply(R"({"data": [0.5]})"), "bad_message");
}

TEST_F(Logs, ACallThatCannotBeLearnedIsSkippedByCause) {
  EXPECT_EQ(outcome(R"({"request": {"input": "Q", "previous_response_id": "r"}, "response": "A"})"),
            "context_not_logged");
  EXPECT_EQ(outcome(R"({"url": "/v1/embeddings", "body": {"input": "Q"}})"), "unknown_form");
  EXPECT_EQ(outcome(R"({"request": {"prompt": "<s>Q"}, "response": {"choices": [{"text": "A"}]}})"), "unknown_form");
}

TEST_F(Logs, AFailureOrAPlaceholderIsNeverAnAnswer) {
  for (const char* status :
       {R"("status": 500)", R"("statusCode": 429)", R"("status_code": "502")", R"("status": "error")"}) {
    EXPECT_EQ(outcome_of_reply(std::format(R"({{{}, "body": "Bad Gateway"}})", status)), "no_assistant_turn") << status;
    EXPECT_EQ(outcome_of_reply(std::format(R"("Bad Gateway", {})", status)), "no_assistant_turn") << status;
  }
  EXPECT_EQ(outcome_of_reply(R"("A", "status": 200)"), "A<|im_end|>");
  EXPECT_EQ(outcome(R"({"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "Old"},
                       {"role": "user", "content": "Q"}], "response": null, "error": "timeout"})"),
            "no_assistant_turn");
  EXPECT_EQ(outcome(R"({"call_type": "completion", "messages": "Q", "response": "redacted-by-litellm"})"),
            "context_not_logged");
}

TEST_F(Logs, AStreamsEventsMayBeStoredInAnyWay) {
  const std::string chunk = R"({"choices": [{"delta": {"content": "A"}, "finish_reason": "stop"}]})";
  const auto as_string = [](const std::string& text) { return to_json(jinja::Value::string(text)); };
  for (const std::string& reply :
       {std::format(R"([{}, "data: [DONE]"])", as_string("data: " + chunk)), std::format("[{}]", as_string(chunk)),
        std::format(R"([{{"event": "chunk", "data": {}}}])", chunk), as_string(chunk + "\n{}")})
    EXPECT_EQ(outcome_of_reply(reply), "A<|im_end|>") << reply;
}

TEST_F(Logs, NoInstructionAndNoArgumentIsLost) {
  const RowResult row =
      read_text(R"({"request": {"instructions": "Brief.", "input": [{"role": "developer", "content": "Kind."}, )"
                R"({"role": "user", "content": "Q"}]}, "response": {"role": "assistant", )"
                R"("additional_kwargs": {"tool_calls": [{"name": "tide", "args": {"city": "Oslo"}}]}}})")
          .at(0);
  EXPECT_THAT(contexts(row), ::testing::ElementsAre(Says("system\nBrief.\n\nKind.<|im_end|>")));
  EXPECT_THAT(answers(row), ::testing::ElementsAre(Says("Oslo")));
}

TEST_F(Logs, TagsThatAreQuotedOrInTheTargetsOwnFormStayText) {
  for (const std::string text :
       {"Write <tool_call>{}</tool_call> there.", "<tool_call><function=f></function></tool_call>"}) {
    EXPECT_THAT(answers(read_answer(std::format(R"("content": "{}")", text), R"(, "tools": [{"name": "f"}])")),
                ::testing::ElementsAre(text + "<|im_end|>"));
  }
}

TEST_F(Logs, ColumnsCanBeMappedAndUnreadTextIsNamed) {
  const std::string row = R"({"ask": {"text": "Q"}, "reply": "The tide turns.", "solution": "Not this one."})";
  EXPECT_THAT(read_text(row)[0].detail, Says("--map-column"));
  options.column_map = {"question=ask.text"};
  EXPECT_THAT(read_text(row)[0].remarks, ::testing::Contains(Says("reply", "left unread")));
  options.column_map.emplace_back("answer=reply");
  EXPECT_EQ(outcome(row), "The tide turns.<|im_end|>");
  options.column_map = {};
  EXPECT_THAT(read_chat(R"({"role": "user", "content": "Q"})", R"(, "answer": "It is 7.")").detail,
              Says("answer", "--map-column"));
  options.column_map = {"mine=answer"};
  EXPECT_THAT([&] { read_text(row); }, Refuses("--map-column", "FIELD=COLUMN"));
}

TEST_F(Logs, ABatchsFilesAreJoinedInAnyOrder) {
  const auto input = [](const char* id) {
    return std::format(R"({{"custom_id": "{0}", "body": {{"messages": [{{"role": "user", "content": "Q{0}"}}]}}}})"
                       "\n",
                       id);
  };
  const auto output = [](const char* id) {
    return std::format(R"({{"custom_id": "{0}", "response": {{"body": {{"role": "assistant", "content": "A{0}"}}}}}})"
                       "\n",
                       id);
  };
  options.files = {folder.write("out.jsonl", "{}\n" + output("b") + output("lone") + output("a") + output("twice")),
                   folder.write("in.jsonl", input("a") + input("b") + input("twice") + input("twice") + input("c"))};
  std::vector<std::string> outcomes;
  for_each_row(options, tokenizer, chat_template,
               [&](const RowResult& row) { outcomes.push_back(row.skip.empty() ? answers(row).at(0) : row.skip); });
  EXPECT_THAT(outcomes, ::testing::ElementsAre("unknown_form", "no_user_turn", "Aa<|im_end|>", "Ab<|im_end|>",
                                               "ambiguous_batch_id", "ambiguous_batch_id", "no_assistant_turn"));
}

TEST_F(Logs, ARegeneratedRowKeepsThePromptAndNoneOfTheOldReply) {
  for (const auto& entry : std::filesystem::directory_iterator(fixture("log-cases"))) {
    if (entry.path().extension() != ".jsonl") continue;
    Rows rows({entry.path()});
    while (const std::optional<Row> row = rows.next()) {
      std::optional<Rewrite> rewrite;
      if (catch_skip([&] { rewrite.emplace(*row, RowOptions{}); })) continue;
      const Conversation first_prompt = rewrite->so_far();
      rewrite->add_answer({.role = Role::kAssistant, .content = "New"});
      rewrite->end(Rewrite::kWhole);
      const RowResult back = read_text(to_json(with_fields(jinja::Value::dict(rewrite->fields()),
                                                           {{"regenerated", jinja::Value::dict({})}})))
                                 .at(0);
      EXPECT_THAT(answers(back), ::testing::ElementsAre("New<|im_end|>")) << row->place << back.detail;
      EXPECT_THAT(contexts(back).at(0), ::testing::StartsWith(ChatFormat(chat_template).render_prompt(first_prompt)))
          << row->place;
    }
  }
}

TEST(LoggedModels, AreCountedAndCanBeChosen) {
  const Project project;
  std::string rows;
  for (const char* model : {"big", "small", "big"}) {
    rows += std::format(R"({{"request": {{"model": "alias", "messages": [{{"role": "user", "content": "Q"}}]}}, )"
                        R"("response": {{"model": "{}", "role": "assistant", "content": "A"}}}})"
                        "\n",
                        model);
  }
  const Words prepare{"prepare", "--target", project.target(), "--data", project.folder.write("log.jsonl", rows),
                      "--json"};
  EXPECT_EQ(Json::parse(project.call(prepare).out)["logged_models"], (Json{{"big", 2}, {"small", 1}}));
  const Json chosen = Json::parse(project.call(prepare + Words{"--logged-model", "small"}).out);
  EXPECT_EQ(chosen["samples"], 1);
  EXPECT_EQ(chosen["skipped"], (Json{{"other_model", 2}}));
}

}  // namespace
}  // namespace draftsmith::testing
