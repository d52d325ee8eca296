#include "core/log.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <sstream>
#include <thread>
#include <vector>

namespace draftsmith {
namespace {

TEST(Log, ShowsControlCharactersEscapedAndOtherTextAsItIs) {
  std::ostringstream out;
  Log(out).warn("\x1b[2J\r\x7f 日本語\nnext");
  EXPECT_EQ(out.str(), "warning: \\x1b[2J\\x0d\\x7f 日本語\nnext\n");
}

TEST(Log, ProgressInAFileIsAFewPlainLines) {
  std::ostringstream out;
  Log log(out);
  for (int i = 0; i < 100; ++i) log.progress("step");
  EXPECT_TRUE(out.str().starts_with("step\n"));
  EXPECT_LT(std::ranges::count(out.str(), '\n'), 100);
}

TEST(Log, AMessageErasesTheProgressLineOnATerminal) {
  std::ostringstream out;
  Log log(out, Log::Style::kTerminal);
  log.progress("step", Log::Extent::after(30, 1, 4));
  log.info("saved");
  log.info("done");
  EXPECT_EQ(out.str(), "\x1b[?7l[####------------]  1m30s left  step\x1b[?7h\r\x1b[Ksaved\ndone\n");
}

TEST(Log, GivesAProgramOneObjectOnEachLine) {
  std::ostringstream out;
  Log log(out, Log::Style::kJson);
  log.progress("step", Log::Extent{0.5, 3});
  log.warn("two\nlines");
  log.error("error: a: is \"b\"\n  remedy: c");
  EXPECT_EQ(out.str(), R"({"kind":"progress","text":"step","share":0.5,"seconds_left":3.0}
{"kind":"warning","text":"warning: two\nlines"}
{"kind":"error","text":"error: a: is \"b\"\n  remedy: c","cause":"a: is \"b\"","remedy":"c"}
)");
}

TEST(Log, ThreadsDoNotMixTheirLines) {
  std::ostringstream out;
  Log log(out);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 2000; ++i) log.info("line");
    });
  }
  threads.clear();
  std::string expected;
  for (int i = 0; i < 8000; ++i) expected += "line\n";
  EXPECT_TRUE(out.str() == expected);
}

TEST(Log, FormatsSizesAndDurations) {
  EXPECT_EQ(format_bytes(999), "999 B");
  EXPECT_EQ(format_bytes(1500), "1.5 kB");
  EXPECT_EQ(format_bytes(269'060'552), "269.1 MB");
  EXPECT_EQ(format_bytes(55e9), "55.0 GB");
  EXPECT_EQ(format_duration(7.2), "7s");
  EXPECT_EQ(format_duration(59.6), "1m00s");
  EXPECT_EQ(format_duration(90'300), "25h05m");
}

}  // namespace
}  // namespace draftsmith
