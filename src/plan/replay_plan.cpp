#include "plan/replay_plan.h"
#include <algorithm>
#include <format>

namespace draftsmith {
namespace {

// By default, a pool on the host holds at most this many tokens, since pinning is slow and takes memory from other
// work.
constexpr int64_t kUsualWindow = 600'000;

// Converts between a window and the rows that one rank holds for it: its share of the window and of the running step.
// Steps and their shares differ in size, for which a tenth and one micro-batch are added.
struct Share {
  int64_t ranks;
  int64_t step_tokens;
  int64_t micro_batch_tokens;

  int64_t rows_for(int64_t window) const {
    return ceil_div((window + step_tokens) * 11, 10 * ranks) + micro_batch_tokens;
  }
  int64_t window_in(int64_t rows) const {
    return std::max<int64_t>(0, (rows - micro_batch_tokens) * 10 * ranks / 11 - step_tokens);
  }
};

std::string as_size(int64_t bytes) { return format_bytes(static_cast<double>(bytes)); }

}  // namespace

ReplayPlan ReplayPlan::make(const Device& device, const TrainSettings& settings, const RunShape& shape,
                            const BatchPlan& steps, const SpareMemory& spare, Log& log) {
  if (settings.replay == 1) return {};
  const int64_t longest = std::min(settings.replay_window.value_or(INT64_MAX), steps.tokens_per_epoch());
  const int64_t usual = settings.replay_window ? longest : std::min(longest, kUsualWindow);
  ReplayPlan plan{settings.replay, settings.replay_window.value_or(usual)};
  // Stored features are read again from their shards.
  if (shape.stored) return plan;

  const Share share{shape.layout.ranks_with_target(), steps.most_tokens_in_step(), steps.bounds().rows};
  const int64_t row_bytes = shape.features().states() * shape.target.hidden * size_of(shape.precision.activations);
  const int64_t on_card = device.has_own_memory() ? spare.of_device : 0;
  const int64_t on_host = device.has_own_memory() ? spare.of_host : spare.of_device;
  const int64_t wanted =
      settings.replay_bytes.value_or(std::max(on_card, std::min(on_host / 2, share.rows_for(usual) * row_bytes)));
  const int64_t needed = share.rows_for(longest);
  plan.pool.rows = std::min(needed, wanted / row_bytes);
  plan.pool_bytes = plan.pool.rows * row_bytes;
  plan.pool.on_host = device.has_own_memory() && plan.pool_bytes > on_card;
  if (plan.pool_bytes > std::max(on_card, on_host)) {
    throw UserError(
        "--replay-memory",
        std::format("asks for {}, and {} is left for each rank", as_size(wanted), as_size(std::max(on_card, on_host))),
        "leave it out, or pass less");
  }
  if (!settings.replay_window) plan.window = std::min(longest, share.window_in(plan.pool.rows));
  if (const int64_t rows = share.rows_for(std::min(longest, plan.window)); plan.pool.rows < rows) {
    plan.missed_share = 1 - static_cast<double>(plan.pool.rows) / static_cast<double>(rows);
    log.warn(std::format("replay's window needs {}, and its pool has {}, so the target may read some samples again",
                         as_size(rows * row_bytes), as_size(plan.pool_bytes)));
  }
  return plan;
}

std::string ReplayPlan::to_text() const {
  if (uses == 1) return "";
  return std::format("replay: {} uses within {} tokens, {}\n", uses, window,
                     pool.rows == 0 ? "with no pool"
                                    : std::format("from a pool of {} in the {}'s memory", as_size(pool_bytes),
                                                  pool.on_host ? "host" : "device"));
}

}  // namespace draftsmith
