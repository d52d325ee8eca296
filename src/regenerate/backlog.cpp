#include "regenerate/backlog.h"

#include <format>

#include <nlohmann/json.hpp>
#include "core/threads.h"

namespace draftsmith {

Backlog::Backlog(const DecodeSettings& settings, RegeneratedFile& output, double time_limit, Log& log)
    : settings_(settings),
      output_(output),
      log_(log),
      row_options_(RowOptions::of(settings)),
      time_limit_(time_limit),
      rows_(settings.data, settings.limit),
      skips_(log),
      earlier_(std::ssize(output.entries())) {
  check_earlier_rows();
  if (earlier_ > 0)
    log.info(std::format("resuming: {} has {} of the {} rows", output.path().string(), earlier_, total_));
}

void Backlog::check_earlier_rows() {
  constexpr std::string_view kRemedy = "give the same --data, to which rows may be added at the end, or another --out";
  Rows rows(settings_.data, settings_.limit);
  while (const std::optional<Row> row = rows.next()) {
    total_ = row->number;
    if (total_ % 100'000 == 0) log_.progress(std::format("data: {} rows read", total_));
    const auto earlier = output_.entries().find(total_);
    if (earlier != output_.entries().end() && earlier->second.input_digest != digest_of(*row))
      throw UserError(row->place, std::format("is not the row that {} was made from", output_.path().string()),
                      kRemedy);
  }
  if (earlier_ > 0 && output_.entries().rbegin()->first > total_) {
    throw UserError(
        output_.path().string(),
        std::format("holds row {}, and --data and --limit give only {}", output_.entries().rbegin()->first, total_),
        kRemedy);
  }
}

void Backlog::work_on_threads(int64_t threads, const std::function<void(int64_t)>& work) {
  run_on_threads(threads, abandoned_, work);
}

void Backlog::require_same(const std::string& name, const std::string& value) {
  const std::scoped_lock lock(mutex_);
  output_.require_same(name, value);
}

bool Backlog::is_out_of_time() {
  constexpr int64_t kFewRows = 4;
  const std::scoped_lock lock(mutex_);
  const int64_t written = std::ssize(output_.entries());
  const int64_t under_way = taken_ - (written - earlier_);
  return since_start_ && since_start_->seconds() >= time_limit_ && written >= kFewRows && written > under_way;
}

std::optional<Rewrite> Backlog::take() {
  if (is_out_of_time()) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  std::optional<Rewrite> rewrite;
  while (!rewrite && !abandoned_) {
    const std::optional<Row> row = rows_.next();
    if (!row) break;
    if (!output_.entries().contains(row->number))
      skips_.unless_skipped(row->place, [&] { rewrite.emplace(*row, row_options_); });
  }
  taken_ += rewrite ? 1 : 0;
  return rewrite;
}

void Backlog::finish(const Rewrite& rewrite) {
  const std::scoped_lock lock(mutex_);
  output_.add(rewrite);
}

void Backlog::end_early(Rewrite& rewrite, const SkipRow& cause) {
  rewrite.end(cause.cause);
  if (rewrite.answers() > 0) {
    finish(rewrite);
  } else {
    skip(rewrite, cause);
  }
}

void Backlog::skip(const Rewrite& rewrite, const SkipRow& cause) {
  const std::scoped_lock lock(mutex_);
  skips_.add(rewrite.place(), cause);
}

void Backlog::show_progress() {
  const std::scoped_lock lock(mutex_);
  if (!since_start_) since_start_.emplace();
  const int64_t made = std::ssize(output_.entries()) - earlier_;
  const int64_t done = earlier_ + made + skips_.count();
  const double seconds = since_start_->seconds();
  if (tokens_ == 0) return;
  // The first rows to end are the shortest, so the time left is estimated only once more have ended than are under way.
  Log::Extent extent{static_cast<double>(done) / static_cast<double>(total_)};
  if (2 * made > taken_) extent.seconds_left = seconds * static_cast<double>(total_ - done) / static_cast<double>(made);
  log_.progress(std::format("{}/{} rows  {:.0f} tokens/s", done, total_, static_cast<double>(tokens_) / seconds),
                extent);
}

Json Backlog::conclude() {
  if (output_.entries().empty()) {
    const bool server_failed =
        skips_.by_cause().contains("server_refused") || skips_.by_cause().contains("server_error");
    skips_.refuse_empty(settings_.data, "nothing was regenerated",
                        server_failed ? "see the server's log for the cause, and run the same command again" : "");
  }
  const double seconds = since_start_ ? since_start_->seconds() : INFINITY;
  output_.sort();
  int64_t answers = 0;
  std::map<std::string, int64_t> endings;
  for (const auto& [number, entry] : output_.entries()) {
    answers += entry.answers;
    ++endings[entry.ending];
  }
  const int64_t cut = endings[std::string(Rewrite::kCut)];
  for (const std::string_view ending : {Rewrite::kWhole, Rewrite::kCut}) endings.erase(std::string(ending));
  log_.info(std::format("{} has {} of {}, with {}; {}", output_.path().string(), output_.entries().size(),
                        counted(total_, "row"), counted(answers, "new answer"), skips_.summary()));
  if (draft_tokens_ > 0)
    log_.info(std::format("{} of the {} new tokens came from the drafter", draft_tokens_.load(), tokens_.load()));
  if (cut > 0) {
    log_.info(std::format(
        "{} {} cut at --max-new-tokens or --max-length; a cut answer ends its row, and trains without an end marker",
        counted(cut, "answer"), cut == 1 ? "was" : "were"));
  }
  for (const auto& [ending, rows] : endings)
    log_.info(std::format("the later turns of {} were left out ({})", counted(rows, "row"), ending));
  return {{"out", output_.path()},
          {"rows", total_},
          {"written", output_.entries().size()},
          {"resumed", earlier_},
          {"skipped", skips_.by_cause()},
          {"answers", answers},
          {"cut_answers", cut},
          {"ended_early", endings},
          {"tokens", tokens_.load()},
          {"accepted_draft_tokens", draft_tokens_.load()},
          {"prefill_tokens", prefill_tokens_.load()},
          {"tokens_per_second", static_cast<double>(tokens_) / seconds}};
}

}  // namespace draftsmith
