#include "decode/draft_length.h"

#include <gtest/gtest.h>

#include <cmath>

#include "core/random.h"

namespace draftsmith::testing {
namespace {

// Simulates a device whose step takes the time of reading its weights, or of its rows' arithmetic if that is longer.
struct SimulatedDecoding {
  double free_rows;
  double acceptance;

  double step_seconds(int64_t sequences, int32_t draft_tokens) const {
    const double pass = std::max(1.0, static_cast<double>(sequences * (draft_tokens + 1)) / free_rows);
    return draft_tokens > 0 ? 1.15 * pass : pass;
  }
  double best_speed_up(int64_t sequences) const {
    double best = 1;
    for (const int32_t count : {1, 3, 7}) {
      best = std::max(best, (1 - std::pow(acceptance, count + 1)) / (1 - acceptance) * step_seconds(sequences, 0) /
                                step_seconds(sequences, count));
    }
    return best;
  }
  double speed_up(DraftLength& length, int64_t sequences, int32_t limit = 7, int steps = 600) const {
    double tokens = 0;
    double seconds = 0;
    for (int step = 0; step < steps; ++step) {
      const int32_t count = length.choose(sequences, limit);
      EXPECT_LE(count, limit);
      for (int64_t sequence = 0; sequence < sequences; ++sequence) {
        int32_t accepted = 0;
        while (accepted < count && fine_uniform_draw(random_key(step, sequence, accepted)) < acceptance) ++accepted;
        length.record_pass(count, accepted);
        tokens += accepted + 1;
      }
      seconds += step_seconds(sequences, count);
      length.record_time(step_seconds(sequences, count) * (1 + 0.02 * uniform_draw(mix(step), 0)));
    }
    return tokens / seconds * step_seconds(sequences, 0) / static_cast<double>(sequences);
  }
};

TEST(DraftLength, FindsTheBestCountAtEachLoadAndCostsLittleWhereNonePays) {
  for (const double acceptance : {0.0, 0.5, 0.8}) {
    const SimulatedDecoding device{64, acceptance};
    DraftLength length(7);
    for (const int64_t sequences : {256, 32, 16, 2, 256}) {
      const double best = device.best_speed_up(sequences);
      EXPECT_GT(device.speed_up(length, sequences), (best > 1 ? 0.93 : 0.98) * best) << acceptance << ' ' << sequences;
    }
  }
}

TEST(DraftLength, IsNotMisledByTheFirstSteps) {
  DraftLength length(7);
  SimulatedDecoding{800, 0.1}.speed_up(length, 512, 1, 6);
  const SimulatedDecoding afterwards{800, 0.9};
  EXPECT_GT(afterwards.speed_up(length, 512, 1, 100), 1.1);
}

TEST(DraftLength, KeepsToTheLimitOfAStep) {
  const SimulatedDecoding device{64, 0.8};
  DraftLength length(7);
  EXPECT_GT(device.speed_up(length, 2), 3);
  EXPECT_NEAR(device.speed_up(length, 2, 2), 1.8 / 1.15, 0.05);
  EXPECT_EQ(length.best(0), 0);
}

}  // namespace
}  // namespace draftsmith::testing
