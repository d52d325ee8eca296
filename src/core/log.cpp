#include "core/log.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <nlohmann/json.hpp>
#include <ostream>

#include "core/error.h"
#include "core/json.h"

namespace draftsmith {

std::string printable(std::string_view text) {
  std::string shown;
  for (size_t at = 0; at < text.size(); ++at) {
    // The overrides and isolates of Unicode's text direction would reorder what follows them on the line.
    if (const std::string_view three = text.substr(at, 3);
        three.size() == 3 && ((three >= "\xe2\x80\xaa" && three <= "\xe2\x80\xae") ||
                              (three >= "\xe2\x81\xa6" && three <= "\xe2\x81\xa9"))) {
      for (const unsigned char part : three) shown += std::format("\\x{:02x}", part);
      at += 2;
      continue;
    }
    const auto byte = static_cast<unsigned char>(text[at]);
    const auto next = static_cast<unsigned char>(at + 1 < text.size() ? text[at + 1] : 0);
    // A C1 control is two bytes in UTF-8. A terminal may also obey its second byte where that stands alone.
    const bool starts_c1 = byte == 0xc2 && next >= 0x80 && next < 0xa0;
    const bool is_stray_c1 =
        byte >= 0x80 && byte < 0xa0 && (at == 0 || static_cast<unsigned char>(text[at - 1]) < 0x80);
    if (starts_c1) ++at;
    if (starts_c1 || is_stray_c1 || byte == 0x7f || (byte < 0x20 && byte != '\n' && byte != '\t')) {
      shown += std::format("\\x{:02x}", starts_c1 ? next : byte);
    } else {
      shown += text[at];
    }
  }
  return shown;
}

namespace {

std::string json_line(const Json& event) { return event.dump(-1, ' ', true, Json::error_handler_t::replace) + '\n'; }

std::string progress_bar(double share) {
  constexpr int kWidth = 16;
  const int filled = static_cast<int>(kWidth * std::clamp(share, 0.0, 1.0));
  return std::format("[{}{}]", std::string(filled, '#'), std::string(kWidth - filled, '-'));
}

}  // namespace

Log::Log(std::ostream& out, Style style) : out_(out), style_(style) {}

void Log::print(std::string_view kind, std::string_view label, std::string_view message) {
  const std::string text = std::format("{}{}", label, printable(message));
  Json event = {{"kind", kind}, {"text", text}};
  if (const size_t remedy = text.rfind(kBeforeRemedy); kind == "error" && remedy != std::string::npos) {
    const size_t cause = text.find(' ') + 1;
    event.update(
        {{"cause", text.substr(cause, remedy - cause)}, {"remedy", text.substr(remedy + kBeforeRemedy.size())}});
  }
  const std::scoped_lock lock(mutex_);
  clear_progress_line();
  out_ << (style_ == Style::kJson ? json_line(event) : text + '\n') << std::flush;
}

void Log::info(std::string_view message) { print("info", "", message); }

void Log::warn(std::string_view message) { print("warning", "warning: ", message); }

void Log::error(std::string_view message) { print("error", "", message); }

void Log::progress(std::string_view message, const std::optional<Extent>& extent) {
  using namespace std::chrono_literals;
  const std::scoped_lock lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  if (now < next_progress_) return;
  next_progress_ = now + (style_ == Style::kPlain ? 10s : 200ms);
  const bool has_time = extent && extent->seconds_left;
  const std::string left = has_time ? std::format("  {} left", format_duration(*extent->seconds_left)) : "";
  const std::string text = printable(message);
  if (style_ == Style::kJson) {
    out_ << json_line({{"kind", "progress"},
                       {"text", text},
                       {"share", extent ? Json(extent->share) : Json()},
                       {"seconds_left", has_time ? Json(*extent->seconds_left) : Json()}});
  } else if (style_ == Style::kPlain) {
    out_ << text << left << '\n';
  } else {
    clear_progress_line();
    // Wrapping is switched off for this line, since a wrapped one could not be rewritten.
    out_ << std::format("\x1b[?7l{}{}\x1b[?7h", extent ? progress_bar(extent->share) + left + "  " : "", text);
    progress_line_open_ = true;
  }
  out_.flush();
}

void Log::clear_progress_line() {
  if (progress_line_open_) out_ << "\r\x1b[K";
  progress_line_open_ = false;
}

std::string join(std::span<const std::string> words, std::string_view separator) {
  std::string text;
  for (const std::string& word : words) text.append(&word == words.data() ? "" : separator).append(word);
  return text;
}

std::string counted(int64_t count, std::string_view noun) {
  return std::format("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with('s') ? "es" : "s");
}

std::string format_bytes(double bytes) {
  if (bytes >= 1e12) return std::format("{:.1f} TB", bytes / 1e12);
  if (bytes >= 1e9) return std::format("{:.1f} GB", bytes / 1e9);
  if (bytes >= 1e6) return std::format("{:.1f} MB", bytes / 1e6);
  if (bytes >= 1e3) return std::format("{:.1f} kB", bytes / 1e3);
  return std::format("{:.0f} B", bytes);
}

std::string format_duration(double seconds) {
  const long whole = std::lround(seconds);
  if (whole >= 3600) return std::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
  if (whole >= 60) return std::format("{}m{:02}s", whole / 60, whole % 60);
  return std::format("{}s", whole);
}

}  // namespace draftsmith
