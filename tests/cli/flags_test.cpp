#include <sstream>

#include "cli/parse.h"
#include "io/files.h"
#include "support/project.h"

namespace draftsmith::testing {
namespace {

TrainSettings parsed(const Words& flags) {
  TrainSettings settings;
  SettingTable table = table_of(settings);
  std::ostringstream unread;
  cli::parse({"train"}, table, Words{"--target", "t", "--out", "o"} + flags, unread);
  return settings;
}

TEST(Flags, EveryNumberIsPlainDecimal) {
  EXPECT_EQ(parsed({"--steps", "010"}).steps, 10);
  EXPECT_EQ(parsed({"--steps", "1_000"}).steps, 1000);
  EXPECT_EQ(parsed({"--seed", "18446744073709551615"}).machine.seed, UINT64_MAX);
  EXPECT_THAT(parsed({"--taps", "01,010"}).drafter.taps, ::testing::ElementsAre(1, 10));
  EXPECT_EQ(parsed({"--lr", "1e-3"}).learning_rate, 1e-3);
  EXPECT_EQ(parsed({"--noise", ".3"}).noise, 0.3F);
  EXPECT_EQ(parsed({"--gpu-memory", "010"}).gpu_bytes, 10'000'000'000);
  EXPECT_EQ(parsed({"--gpu-memory", "1.5 GiB"}).gpu_bytes, int64_t{3} << 29U);

  TrainSettings settings;
  for (const SettingTable table = table_of(settings); const Setting& setting : table.rows()) {
    if (setting.ranges.empty() && setting.flag != "seed" && setting.flag != "taps") continue;
    for (const char* odd : {"0,7", "0x10", "", "true", "1'0", "nan", "inf", "1 0", "1e999", "--"}) {
      if (setting.flag == "taps" && odd[0] == '0' && odd[1] == ',') continue;
      EXPECT_THAT([&] { parsed({"--" + setting.flag, odd}); }, Refuses(setting.flag)) << setting.flag << ' ' << odd;
    }
  }
  EXPECT_THAT([] { parsed({"--seed", "-1"}); }, Refuses("--seed"));
  EXPECT_THAT([] { parsed({"--steps", "1.5"}); }, Refuses("--steps", "integer"));
  EXPECT_THAT(Project().call({"regenerate", "--data", "d", "--out", "o", "--temperature", "0,7"}),
              Ends(2, "--temperature: '0,7'", "0.7"));
}

TEST(Flags, AMistakeIsNamedOnceWithTheNearestFlag) {
  const Project project;
  EXPECT_EQ(
      project.train({"--step", "3"}).log,
      "error: draftsmith train: has no flag --step\n  remedy: write --steps, or see `draftsmith train --help-all`\n");
  EXPECT_THAT(project.call({"train", "--traget=x"}), Ends(2, "has no flag --traget", "write --target"));
  for (const auto& [given, meant] : {std::pair{"learning_rate", "lr"},
                                     {"num_epochs", "epochs"},
                                     {"max_length", "max-length"},
                                     {"warmup", "warm-up"}}) {
    const std::string file = project.folder.write("run.toml", std::string(given) + " = 1\n");
    project.expect_refusal({"--config", file}, file + ": the key '" + given, std::string("write `") + meant + '`');
  }
  project.expect_refusal({"--config", project.folder.write("run.toml", "[train]\nlr = 1e-3\n")},
                         "run.toml: has the section [train]");
  project.expect_refusal({"--config", project.folder.write("run.toml", "lr = \"fast\"\n")}, "run.toml: lr: 'fast'");
  project.expect_refusal({"--config", project.folder.write("run.toml", "clip = 2\n"), "--lr", "fast"},
                         "error: --lr: 'fast'");
}

TEST(Flags, AConfigFileMayHaveCommentsInAnArrayAndIsNamedForASlip) {
  const Project project;
  const std::string file =
      project.folder.write("run.toml", "# it's [mine\ndata = [\n  \"a#1\", # first\n# \"b\",\n  'c',\n]\n");
  EXPECT_THAT(parsed({"--config", file}).data, ::testing::ElementsAre("a#1", "c"));
  project.expect_refusal({"--config", project.folder.write("run.toml", "lr = 0,001\n")},
                         "run.toml: lr takes one value");
  project.expect_refusal({"--config", project.folder.write("run.toml", "lr: 0.1\n")}, "run.toml: 'lr: 0",
                         "not in the form");
  EXPECT_THAT(project.call({"train", "--steps"}), Ends(2, "--steps needs a value"));
}

TEST(Flags, HelpIsInPlainWords) {
  const Project project;
  for (const char* command :
       {"distill", "regenerate", "prepare", "extract", "train", "eval", "export", "doctor", "bench"})
    EXPECT_THAT(project.call({command, "--help-all"}).out,
                ::testing::Not(::testing::ContainsRegex("TEXT:|[{}]|UINT|Excludes:|Needs:|REQUIRED")))
        << command;
  EXPECT_THAT(project.call({"train", "--epochs", "2", "--help-all"}).out,
              Says("  --epochs N                    Passes over the data [6]\n", "Takes adamw, muon"));
  EXPECT_THAT(project.call({"distill", "--help-all"}).out, Says("Passes over the data [2]\n"));
}

TEST(Flags, HelpLeadsWithAFewFlagsAndAnExample) {
  const Project project;
  for (const std::string command :
       {"distill", "regenerate", "prepare", "extract", "train", "eval", "export", "doctor", "bench"}) {
    const std::string help = project.call({command, "--help"}).out;
    EXPECT_THAT(help, Says("Main flags:\n  ", "Examples:\n", "draftsmith " + command + " --help-all"));
    EXPECT_LE(std::ranges::count(help, '\n'), 36) << help;
  }
}

}  // namespace
}  // namespace draftsmith::testing
