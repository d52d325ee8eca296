#include "io/files.h"
#include "io/safetensors.h"
#include "report/outlook.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AnyOf;
using ::testing::Not;

TEST(Report, HasEachChartAndKeepsUsersTextAsText) {
  const Project project;
  const fs::path target = project.folder / "<script>alert('&')<";
  fs::rename(project.target(), target);
  ASSERT_THAT(project.train({"--target", target, "--held-out", "3", "--template-arg", R"(note="</table><img src=x>")"}),
              Ends(0));
  const std::string page = read_text_file(project.folder / "run/report.html");
  EXPECT_THAT(
      page, Says("Finished, at step 3 of 3", "Loss by step", "acceptance length by step", "Acceptance by position",
                 "position 7:", "Throughput", "<th>block-size<td>8", "24 of 24 kept", "are supervised", "is not known",
                 "&#60;script&#62;alert(&#39;&#38;&#39;)", "&#60;img src=x&#62;"));
  EXPECT_THAT(page, Not(AnyOf(Says("<script"), Says("<img"), Says("http:"), Says("https:"), Says("Not measured"),
                              Says("nan"))));
}

TEST(Report, SaysWhetherMoreTrainingWouldPay) {
  const auto outlook = [](const std::vector<double>& lengths) {
    std::vector<StepMetrics> history;
    history.reserve(lengths.size());
    for (const double length : lengths)
      history.push_back({.step = 10 * (std::ssize(history) + 1), .held_out = {{.acceptance_length = length}}});
    return describe_outlook(history);
  };
  EXPECT_THAT(outlook({1.5, 2, 2.15, 2.2}), Says("would probably pay", "from step 20 to step 40", "+10.0%"));
  EXPECT_THAT(outlook({1.5, 2, 2.01, 2.02}), Says("would pay little"));
  EXPECT_THAT(outlook({1.5, 2, 2.5, 2.25}), Says("would not pay", "peaked at step 30", "fell by 10%"));
  EXPECT_THAT(outlook({2}), Says("is not known"));
}

TEST(Drafter, IsTheBestThatWasMeasured) {
  const Project project;
  // The learning rate is so high that acceptance goes down as well as up.
  const Outcome outcome =
      project.train(paper_method() + Words{"--steps", "12", "--layers", "1", "--lr", "1", "--warm-up", "1",
                                           "--held-out", "3", "--eval-every", "1", "--json"});
  ASSERT_THAT(outcome, Ends(0));
  Json best = project.metrics().front();
  for (const Json& row : project.metrics()) {
    if (row["eval_acceptance_length"] >= best["eval_acceptance_length"]) best = row;
  }
  ASSERT_LT(best["step"], 12);
  EXPECT_EQ(Json::parse(outcome.out)["drafter_step"], best["step"]);
  const Json record = Json::parse(TensorFiles::open_file(project.weights_file()).metadata("draftsmith"));
  EXPECT_EQ(record["step"], best["step"]);
  EXPECT_EQ(record["eval_acceptance_length"], best["eval_acceptance_length"]);
}

TEST(Metrics, SurviveATornLastLineAndWindowsLineEnds) {
  const Project project;
  const Words flags{"--steps", "4", "--checkpoint-every", "2"};
  ASSERT_THAT(project.train(flags), Ends(0));
  const std::vector<Json> rows = project.metrics();
  project.cut_after(2);
  project.folder.write("run/metrics.jsonl",
                       rows[0].dump() + "\r\n" + rows[1].dump() + "\r\n" + rows[2].dump().substr(0, 30));
  ASSERT_THAT(project.train(flags), Ends(0));
  ASSERT_EQ(project.metrics().size(), 4);
  for (size_t step = 0; step < 4; ++step) EXPECT_EQ(project.metrics()[step]["loss"], rows[step]["loss"]);
}

}  // namespace
}  // namespace draftsmith::testing
