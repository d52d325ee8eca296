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
  Json written(std::string_view template_name, const std::string& text, bool cut = false, const std::string& stop = "",
               const std::string& thinking = "{}") {
    const ChatModel model = open(fixture("templates") / template_name);
    const ChatFormat& format = model.format();
    Remarks remarks;
    Conversation conversation = read_conversation(jinja::parse_json(R"({"prompt": "Tide?", "tools": [{"name": "tide",
        "description": "Tides.", "parameters": {"type": "object", "properties": {"port": {"type": "string"},
        "days": {"type": "integer"}}}}]})"),
                                                  {}, remarks);
    conversation.template_variables = jinja::parse_json(thinking).entries();
    const std::string prompt = format.render_prompt(conversation);
    conversation.messages.push_back(parse_answer(format, conversation, prompt, text, cut));
    const jinja::Value messages = messages_for_file(conversation);
    const Conversation back =
        read_conversation(jinja::Value::dict({{"messages", messages}, {"tools", conversation.tools}}), {}, remarks);
    const Turn turn = format.render_turn(back, format.template_messages(back), 1, remarks);
    EXPECT_EQ(turn.prompt + turn.answer, prompt + text + (cut ? "" : stop.empty() ? format.end_marker() : stop));
    return Json::parse(to_json(messages.items().back()));
  }

  // Returns the message for an answer whose text the template need not give back.
  Json parsed(std::string_view template_name, const std::string& text, bool cut = false,
              const std::string& prompt = "") {
    Conversation conversation;
    conversation.messages.push_back(
        parse_answer(open(fixture("templates") / template_name).format(), {}, prompt, text, cut));
    return Json::parse(to_json(messages_for_file(conversation).items().back()));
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

Json thought_and_answered(const std::string& content, const std::string& reasoning, const std::string& finish) {
  return {{"role", "assistant"}, {"content", content}, {"reasoning_content", reasoning}, {"finish_reason", finish}};
}

TEST_F(Answers, SplitHarmonysChannels) {
  const std::string analysis = "<|channel|>analysis<|message|>The moon.";
  const std::string next = analysis + "<|end|><|start|>assistant";
  EXPECT_EQ(written("gptoss.jinja", next + "<|channel|>final<|message|>Low."),
            thought_and_answered("Low.", "The moon.", "stop"));
  EXPECT_EQ(written("gptoss.jinja", next + "<|channel|>final<|message|>Lo", true),
            thought_and_answered("Lo", "The moon.", "length"));
  EXPECT_EQ(written("gptoss.jinja", analysis, true), thought_and_answered("", "The moon.", "length"));
  EXPECT_EQ(parsed("gptoss.jinja", next + "<|channel|>fin", true), thought_and_answered("", "The moon.", "length"));
  EXPECT_EQ(parsed("gptoss.jinja", "Low.")["content"], "Low.");

  const std::string arguments = R"({"port": "7", "days": 7})";
  const Json call = written(
      "gptoss.jinja", next + " to=functions.tide<|channel|>commentary json<|message|>" + arguments, false, "<|call|>");
  EXPECT_EQ(call["tool_calls"][0]["function"], Json({{"name", "tide"}, {"arguments", arguments}}));
  // The model itself names the recipient after the channel.
  const std::string header = "<|channel|>commentary to=functions.tide <|constrain|>json<|message|>";
  EXPECT_EQ(parsed("gptoss.jinja", next + header + R"({"port":"7","days":7})"), call);
  const Json announced = parsed(
      "gptoss.jinja", next + "<|channel|>commentary<|message|>I will ask.<|end|><|start|>assistant" + header + "{}");
  EXPECT_EQ(announced["reasoning_content"], "The moon.\n\nI will ask.");
  EXPECT_EQ(announced["content"], "");
  for (const std::string& unusable : {header + R"({"port")", std::string("<|channel|>analysis to=python<|message|>{}")})
    EXPECT_EQ(parsed("gptoss.jinja", next + unusable), thought_and_answered("", "The moon.", "length"));
}

TEST_F(Answers, SplitGemma4sThoughtAndCalls) {
  const std::string thinks = R"({"enable_thinking": true})";
  const std::string thought = "<|channel>thought\nThe moon.\n<channel|>";
  EXPECT_EQ(written("gemma4_v10.jinja", thought + "Low.", false, "", thinks),
            thought_and_answered("Low.", "The moon.", "stop"));
  EXPECT_EQ(written("gemma4_v10.jinja", "<|channel>thought\nThe mo", true, "", thinks),
            thought_and_answered("", "The mo", "length"));
  EXPECT_EQ(written("gemma4_v10.jinja", "Low.")["content"], "Low.");
  EXPECT_EQ(parsed("gemma4_v10.jinja", "The moon.<channel|>Low.", false, "<|channel>thought\n"),
            thought_and_answered("Low.", "The moon.", "stop"));

  const std::string call = R"(<|tool_call>call:tide{days:[7,-1.5,{at:null}],port:<|"|>a:{"b"}, c<|"|>}<tool_call|>)";
  const Json calls =
      written("gemma4_v10.jinja", thought + call + call, false, "<|tool_response>", thinks)["tool_calls"];
  ASSERT_EQ(calls.size(), 2U);
  EXPECT_EQ(calls[1]["function"],
            Json({{"name", "tide"}, {"arguments", R"({"days": [7, -1.5, {"at": null}], "port": "a:{\"b\"}, c"})"}}));
  EXPECT_EQ(parsed("gemma4_v10.jinja", thought + "<|tool_call>call:tide{days:}<tool_call|>"),
            thought_and_answered("", "The moon.", "length"));
}

TEST_F(Answers, SplitMistralsReasoningAndCalls) {
  EXPECT_EQ(written("mistral.jinja", " Low.")["content"], "Low.");
  project_.folder.write("parts.jinja",
                        "{# [THINK] [TOOL_CALLS] #}{% for m in messages %}{{ m.content }}{{ '</s>' if m.role == "
                        "'assistant' else '[/INST]' }}{% endfor %}");
  for (const std::string& name : Words{"mistral_medium_3_5.jinja", project_.folder.path() / "parts.jinja"})
    EXPECT_EQ(written(name, "[THINK]The moon.[/THINK]Low."), thought_and_answered("Low.", "The moon.", "stop"));
  const std::string call = R"([TOOL_CALLS]tide[ARGS]{"days": 7})";
  const Json two = written("mistral_medium_3_5.jinja", "Let me see." + call + call);
  EXPECT_EQ(two["content"], "Let me see.");
  EXPECT_EQ(two["tool_calls"][1]["function"], Json({{"name", "tide"}, {"arguments", R"({"days": 7})"}}));
  const std::string otherwise_spaced = R"([TOOL_CALLS]tide[ARGS]{"days":7})";
  EXPECT_EQ(written("mistral_medium_3_5.jinja", otherwise_spaced)["content"], otherwise_spaced);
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
