#include "data/schemas/schemas.h"
#include "decode/chat_model.h"
#include "io/files.h"
#include "regenerate/messages.h"
#include "support/project.h"
#include "text/jinja/json.h"

namespace draftsmith::testing {
namespace {

DecodeSettings settings_for(const std::string& target, const std::filesystem::path& chat_template) {
  DecodeSettings settings(1);
  settings.target = target;
  settings.chat_template = chat_template;
  return settings;
}

class Answers : public ::testing::Test {
 protected:
  ChatModel open(const std::filesystem::path& chat_template = {}) {
    return {settings_for(project_.target(), chat_template), {}, log_};
  }

  // Returns the message that is written for an answer, and checks that it renders to the text that the target wrote.
  Json written(std::string_view template_name, const std::string& text, bool cut = false) {
    const ChatModel model = open(fixture("templates") / template_name);
    const ChatFormat& format = model.format();
    Remarks remarks;
    Conversation conversation = read_conversation(jinja::parse_json(R"({"prompt": "Tide?", "tools": [{"name": "tide",
        "parameters": {"properties": {"port": {"type": "string"}, "days": {"type": "integer"}}}}]})"),
                                                  {}, remarks);
    const std::string prompt = format.render_prompt(conversation);
    conversation.messages.push_back(parse_answer(format, conversation, prompt, text, cut));
    const jinja::Value messages = messages_for_file(conversation);
    const Conversation back =
        read_conversation(jinja::Value::dict({{"messages", messages}, {"tools", conversation.tools}}), {}, remarks);
    const Turn turn = format.render_turn(back, format.template_messages(back), 1, remarks);
    EXPECT_EQ(turn.prompt + turn.answer, prompt + text + (cut ? "" : format.end_marker()));
    return Json::parse(to_json(messages.items().back()));
  }

  Project project_;
  std::ostringstream messages_;
  Log log_{messages_};
};

TEST_F(Answers, KeepTheirReasoningWhoeverOpenedIt) {
  const Json expected = {
      {"role", "assistant"}, {"content", "Low."}, {"reasoning_content", "The moon."}, {"finish_reason", "stop"}};
  EXPECT_EQ(written("qwen3_6.jinja", "The moon.\n</think>\n\nLow."), expected);
  EXPECT_EQ(written("qwen3.jinja", "<think>\nThe moon.\n</think>\n\nLow."), expected);
  EXPECT_EQ(
      written("qwen3_6.jinja", "The mo", true),
      Json({{"role", "assistant"}, {"content", ""}, {"reasoning_content", "The mo"}, {"finish_reason", "length"}}));
  EXPECT_EQ(written("smollm2.jinja", "<think>Hm</think> Low.")["content"], "<think>Hm</think> Low.");
}

TEST_F(Answers, KeepToolCallsInEachFamilysForm) {
  const Json call = {{"name", "tide"}, {"arguments", R"({"port": "7", "days": 7})"}};
  const std::string as_json =
      "<tool_call>\n{\"name\": \"tide\", \"arguments\": {\"port\": \"7\", \"days\": 7}}\n</tool_call>";
  const Json two = written("qwen2_5.jinja", "Let me see.\n" + as_json + "\n" + as_json);
  EXPECT_EQ(two["content"], "Let me see.");
  EXPECT_EQ(two["finish_reason"], "tool_calls");
  EXPECT_EQ(two["tool_calls"][1]["function"], call);
  EXPECT_EQ(
      written("qwen3_6.jinja",
              "Hm.\n</think>\n\n<tool_call>\n<function=tide>\n<parameter=port>\n7\n</parameter>\n<parameter=days>\n7\n"
              "</parameter>\n</function>\n</tool_call>")["tool_calls"][0]["function"],
      call);
  EXPECT_EQ(written("llama3_1.jinja",
                    R"({"name": "tide", "parameters": {"port": "7", "days": 7}})")["tool_calls"][0]["function"],
            call);
  for (const std::string& other :
       Words{"<tool_call>\n{\"name\": \"tide\"", as_json + " And more.", "Low.", R"({"port": 7})"})
    EXPECT_EQ(written("qwen2_5.jinja", other)["content"], other);
}

TEST_F(Answers, StopAtAnyEndTokenOrAtAMarkerOfSeveralTokens) {
  project_.folder.write("target/generation_config.json", R"({"eos_token_id": [5, 6], "do_sample": true, "top_k": 20})");
  project_.edit("config.json", "/text_config/eos_token_id", 9);
  const ChatModel model =
      open(project_.folder.write("plain.jinja",
                                 "{% for m in messages %}{{ m.role }}: {{ m.content }} [over and out]\n{% endfor %}{% "
                                 "if add_generation_prompt %}assistant: {% endif %}"));
  for (const int32_t token : {5, 6, 9, *model.tokenizer().find("<|im_end|>")}) EXPECT_TRUE(model.stops({&token, 1}));
  const std::vector<int32_t> tokens = model.tokenizer().encode("Low. [over and out]");
  EXPECT_FALSE(model.stops(std::span(tokens).first(tokens.size() - 1)));
  EXPECT_TRUE(model.stops(tokens));
  EXPECT_EQ(model.text_of({.tokens = tokens}), "Low.");
  EXPECT_EQ(model.recommended_sampling().to_text(), "temperature 1, top-k 20");

  std::vector<int32_t> inside_a_character = model.tokenizer().encode("Low \U00013000");
  inside_a_character.pop_back();
  EXPECT_EQ(model.text_of({.tokens = inside_a_character, .cut = true}), "Low ");
}

}  // namespace
}  // namespace draftsmith::testing
