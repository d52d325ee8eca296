#include <format>

#include "support/mock_server.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

// Each answer of this mock has 11 tokens, from 4 passes of 3 draft tokens, of which 6 are accepted.
class ServerEval : public ::testing::Test {
 protected:
  Outcome eval(const Words& more = {}) const {
    return project_.call(
        Words{"eval", "--endpoint", server_.url(), "--data", project_.folder / "chat.jsonl", "--limit", "5"} + more);
  }
  Json measured(const Words& more = {}) const {
    const Outcome outcome = eval(more + Words{"--json"});
    EXPECT_THAT(outcome, Ends(0));
    return Json::parse(outcome.out);
  }
  std::string metrics() const {
    if (kind_ == "sglang") return std::format("sglang:generation_tokens_total{{}} {}\n", 11 * counted_);
    std::string text;
    const auto add = [&](std::string_view name, std::string_view label, double each) {
      // vLLM has a line for each engine, and llama.cpp prints six digits.
      if (kind_ == "llamacpp")
        text += std::format("llamacpp:{}{} {:g}\n", name, label.empty() ? "" : std::format("{{{}}}", label),
                            each * counted_);
      for (int engine = 0; engine < 2 && kind_ == "vllm"; ++engine)
        text += std::format("# HELP vllm:{0}\nvllm:{0}{{model_name=\"a b}}\",{1}}} {2}\n", name, label,
                            each * counted_ / 2);
    };
    add(kind_ == "vllm" ? "generation_tokens_total" : "tokens_predicted_total", "", tokens_);
    add("spec_decode_num_drafts_total", "", passes_);
    add("spec_decode_num_draft_tokens_total", "", 3 * passes_);
    add("spec_decode_num_accepted_tokens_total", "", 6);
    for (int position = 0; position < 3; ++position)
      add("spec_decode_num_accepted_tokens_per_pos_total", std::format("position=\"{}\"", position), 3 - position);
    return text;
  }
  MockReply serve(const MockRequest& request) {
    if (request.path == "/v1/models") return {.body = R"({"data": [{"id": "tiny"}]})"};
    if (request.path == "/metrics") return {.status = metrics().empty() ? 404 : 200, .body = metrics()};
    counted_ += 1 + others_;
    Json reply = {{"usage", {{"prompt_tokens", 1}, {"completion_tokens", tokens_}}}};
    if (kind_.starts_with("llamacpp"))
      reply["timings"] = {{"predicted_n", 11}, {"draft_n", 12}, {"draft_n_accepted", 6}};
    if (kind_ == "sglang" && Json::parse(request.body)["return_spec_tokens_details"] == true) {
      reply["sglext"]["spec_tokens_details"] = {{"spec_accept_length", 2.75},
                                                {"spec_verify_ct", 4},
                                                {"spec_num_correct_drafts", 6},
                                                {"spec_num_proposed_drafts", 12},
                                                {"spec_correct_drafts_histogram", {1, 1, 1, 1}}};
    }
    return {.body = reply.dump()};
  }

  Project project_;
  std::string kind_ = "vllm";
  double counted_ = 100;
  double others_ = 0;
  double passes_ = 4;
  int tokens_ = 11;
  MockServer server_{[this](const MockRequest& request) { return serve(request); }};
};

TEST_F(ServerEval, ReadsEachServersOwnCounters) {
  for (const auto& [kind, name, counted_by] : {std::tuple("vllm", "vLLM", "metrics"),
                                               {"llamacpp", "llama.cpp", "metrics"},
                                               {"llamacpp without metrics", "llama.cpp", "replies"},
                                               {"sglang", "SGLang", "replies"}}) {
    kind_ = kind;
    const Json json = measured({"--batch", "2"})["endpoint"];
    EXPECT_EQ(Json({json["server"], json["counted_by"], json["acceptance_length"], json["verify_passes"],
                    json["draft_tokens"], json["other_tokens"]}),
              Json({name, counted_by, 2.5, 20, 3, 0}));
    EXPECT_EQ(json["per_position"], kind_.ends_with("metrics") ? Json::array() : Json({0.75, 0.5, 0.25})) << kind;
  }
  const std::vector<MockRequest> requests = server_.take_requests();
  const Json request = Json::parse(std::ranges::find(requests, "POST", &MockRequest::method)->body);
  EXPECT_EQ(Json({request["model"], request["temperature"], request["min_p"], request["max_tokens"],
                  request["messages"].back()["role"]}),
            Json({"tiny", 0, 0, 512, "user"}));
}

TEST_F(ServerEval, NoticesOtherTrafficAndCountersThatAreRounded) {
  others_ = 2;
  EXPECT_THAT(eval().out, Says("110 tokens for other clients", "which that acceptance length includes"));
  for (const char* kind : {"sglang", "llamacpp"}) {
    kind_ = kind;
    EXPECT_THAT(eval().out, Says("by its replies", "110 tokens", "are not in that acceptance length"));
  }
  others_ = 0;
  counted_ = 12'345'678;
  const Json json = measured();
  EXPECT_EQ(Json({json["counted_by"], json["acceptance_length"], json["other_tokens"]}), Json({"replies", 2.5, 0}));
}

TEST_F(ServerEval, ComparesAtTheServersCountAndListsTheCausesOfAGap) {
  const Words own{"--target", project_.target(),  "--drafter", fixture("models/drafters/full"), "--device",
                  "cpu",      "--max-new-tokens", "4"};
  const Json json = measured(own);
  EXPECT_EQ(json["by_draft_tokens"][0]["draft_tokens"], 3);
  EXPECT_EQ(json["endpoint"]["agrees"], false);
  EXPECT_THAT(json["endpoint"]["likely_causes"][0].get<std::string>(), Says("for 5 of the prompts", "chat template"));

  // Tokens that a server accepts after an answer's end count in its own figure, and not in the comparison.
  tokens_ = 5;
  EXPECT_THAT(eval(own).out, Says("length of 2.500", "differs by +0.0%. The two agree."));
  // These answers are cut, so llama.cpp's replies do not give its count.
  kind_ = "llamacpp without metrics";
  EXPECT_THAT(eval(own).out, Says("with at least 3 draft tokens", "with 7 draft tokens has"));
}

TEST_F(ServerEval, NoticesARestartAndThenTakesTheRepliesCountsIfThereAreAny) {
  others_ = -2;
  EXPECT_THAT(eval(), Ends(2, "was restarted", "measure again"));
  kind_ = "llamacpp";
  EXPECT_EQ(measured()["counted_by"], "replies");
}

TEST_F(ServerEval, RefusesAServerThatDoesNotSpeculateAndFlagsThatNeedADrafter) {
  passes_ = 0;
  EXPECT_THAT(eval(), Ends(2, "drafted no token", "tokens/s"));
  kind_ = "another server";
  EXPECT_THAT(eval(), Ends(2, "gives no counts of speculative decoding"));
  EXPECT_THAT(eval({"--concurrency", "8"}), Ends(2, "--concurrency", "add --target and --drafter", "--batch"));
  EXPECT_THAT(eval({"--drafter", "mtp"}), Ends(2, "--target is required"));
  EXPECT_THAT(project_.call({"eval", "--data", "x"}), Ends(2, "--drafter is required, or --endpoint"));
}

}  // namespace
}  // namespace draftsmith::testing
