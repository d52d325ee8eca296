#pragma once

#include <chrono>
#include <cstdint>
#include <iosfwd>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace draftsmith {

// Prints messages for the person who runs the program. Threads may share one Log.
// Control characters are shown escaped, since messages quote users' data.
class Log {
 public:
  enum class Style : uint8_t {
    kPlain,     // Progress adds a line now and then.
    kTerminal,  // Progress rewrites one line, with a bar.
    kJson,      // Every message is a JSON object on one line, for a program to read.
  };
  // Says how far some work has come.
  struct Extent {
    double share;
    std::optional<double> seconds_left;

    // Assumes that the rest goes at the pace so far.
    static Extent after(double seconds, int64_t done, int64_t total) {
      const double share = static_cast<double>(done) / static_cast<double>(total);
      return {share, done > 0 ? std::optional(seconds / share - seconds) : std::nullopt};
    }
  };

  explicit Log(std::ostream& out, Style style = Style::kPlain);

  void info(std::string_view message);
  void warn(std::string_view message);
  // Drops updates that come faster than they can be read.
  void progress(std::string_view message, const std::optional<Extent>& extent = {});
  // Prints the message of a Failure.
  void error(std::string_view message);

 private:
  void print(std::string_view kind, std::string_view label, std::string_view message);
  void clear_progress_line();

  std::ostream& out_;
  Style style_;
  bool progress_line_open_ = false;
  std::chrono::steady_clock::time_point next_progress_;
  std::mutex mutex_;
};

// Escapes control characters, so that a user's text cannot drive a terminal. Those are the C0 and C1 controls other
// than line ends and tabs, and Unicode's bidirectional controls.
std::string printable(std::string_view text);

std::string join(std::span<const std::string> words, std::string_view separator);
// Returns a text such as "1 prompt" or "2 passes".
std::string counted(int64_t count, std::string_view noun);
std::string format_bytes(double bytes);
std::string format_duration(double seconds);

}  // namespace draftsmith
