#pragma once

#include <chrono>
#include <cstdint>
#include <iosfwd>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

namespace draftsmith {

// Prints messages for the person who runs the program. Threads may share one Log.
// Control characters are shown escaped, since messages quote users' data.
class Log {
 public:
  // On a terminal, progress rewrites one line; elsewhere it adds a line now and then.
  explicit Log(std::ostream& out, bool terminal = false);

  void info(std::string_view message);
  void warn(std::string_view message);
  // Drops updates that come faster than they can be read.
  void progress(std::string_view message);

 private:
  void clear_progress_line();

  std::ostream& out_;
  bool terminal_;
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
