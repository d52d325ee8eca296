#include "data/batch_plan.h"

#include <cmath>
#include <deque>
#include <format>
#include <set>

#include "core/random.h"
#include "data/held_out.h"
#include "support/files.h"

namespace draftsmith::testing {
namespace {

// Sample i holds only the token i, and pairs of samples share a conversation.
std::vector<SampleView> numbered_samples(int count) {
  static std::deque<Sample> samples;
  for (auto i = static_cast<int>(samples.size()); i < count; ++i) {
    const size_t length = i == 0 ? 700 : 20 + mix(i) % 180;
    samples.push_back({std::vector<int32_t>(length, i), std::vector<uint8_t>(length, 1), static_cast<uint64_t>(i / 2)});
  }
  return {samples.begin(), samples.begin() + count};
}

TEST(BatchPlan, DataShardsShareTheSameStepsWithinOneSampleOfEachOther) {
  const std::vector<SampleView> samples = numbered_samples(301);
  const std::span short_samples = std::span(samples).subspan(1);
  BatchPlan::Settings settings{.batch_tokens = 8000, .micro_batch_tokens = 500, .anchor_rate = 0.1, .steps = 3};
  const BatchPlan alone(short_samples, settings);
  settings.data_shards = 4;
  const BatchPlan shared(short_samples, settings);
  for (int64_t step = 0; step < settings.steps; ++step) {
    EXPECT_THAT(shared.samples_of(step), ::testing::UnorderedElementsAreArray(alone.samples_of(step)));
    std::vector<int64_t> rows(settings.data_shards);
    for (const Batch& batch : shared.micro_batches(step)) rows[batch.data_shard] += batch.rows();
    EXPECT_LT(std::ranges::max(rows) - std::ranges::min(rows), 200);
  }
}

TEST(BatchPlan, ReplaysEachStepWithNewAnchorsWithinTheWindow) {
  const std::vector<SampleView> samples = numbered_samples(300);
  BatchPlan::Settings settings{.batch_tokens = 2000, .micro_batch_tokens = 500, .anchor_rate = 0.1, .epochs = 2};
  const BatchPlan once(samples, settings);
  settings.replay = 3;
  for (const auto& [window, fresh_steps] : {std::pair(0, 0), {12500, 6}, {1 << 30, 16}}) {
    settings.replay_window = window;
    const BatchPlan plan(samples, settings);
    ASSERT_EQ(plan.steps(), 3 * once.steps());
    std::map<int64_t, std::set<std::vector<int32_t>>> anchors;
    int64_t tokens = 0;
    int64_t fresh = 0;
    int64_t longest_wait = 0;
    for (int64_t step = 0; step < plan.steps(); ++step) {
      EXPECT_EQ(plan.tokens_before(step), tokens);
      const std::vector<Batch> batches = plan.micro_batches(step);
      const Batch::Replay& replay = batches.front().replay;
      EXPECT_EQ(plan.samples_of(step), once.samples_of(replay.id.first));
      std::set<std::vector<int32_t>>& seen = anchors[replay.id.first];
      EXPECT_EQ(replay.is_first, seen.empty());
      EXPECT_TRUE(seen.insert(batches.front().anchors).second);
      EXPECT_EQ(replay.is_last, seen.size() == 3);
      fresh += replay.is_first ? 1 : 0;
      longest_wait = std::max(longest_wait, fresh - 1 - replay.id.first);
      for (const Batch& batch : batches) tokens += batch.rows();
    }
    EXPECT_EQ(std::ssize(anchors), once.steps());
    EXPECT_EQ(tokens, plan.tokens());
    EXPECT_EQ(longest_wait, fresh_steps);
  }
}

TEST(BatchPlan, UsesEachSampleOnceAnEpochWholeAndWithinItsBounds) {
  const std::vector<SampleView> samples = numbered_samples(300);
  const BatchPlan plan(samples, {.batch_tokens = 2000, .micro_batch_tokens = 500, .anchor_rate = 0.1, .epochs = 2});
  std::vector<std::vector<int32_t>> orders(2);
  std::set<uint64_t> noise_keys;
  int64_t tokens = 0;
  int64_t anchors = 0;
  for (int64_t step = 0; step < plan.steps(); ++step) {
    int64_t rows = 0;
    for (const Batch& batch : plan.micro_batches(step)) {
      const int64_t documents = std::ssize(batch.document_offsets) - 1;
      EXPECT_TRUE(batch.rows() <= 500 || documents == 1);
      EXPECT_TRUE(batch.rows() <= plan.bounds().rows && documents <= plan.bounds().documents &&
                  std::ssize(batch.anchors) <= plan.bounds().anchors);
      for (int64_t i = 0; i < documents; ++i) {
        const int32_t sample = batch.tokens[batch.document_offsets[i]];
        EXPECT_EQ(batch.document_offsets[i + 1] - batch.document_offsets[i], std::ssize(samples[sample].tokens));
        orders[plan.epoch_of(step)].push_back(sample);
      }
      EXPECT_EQ(std::ranges::adjacent_find(batch.anchors, std::greater_equal()), batch.anchors.end());
      noise_keys.insert(batch.noise_keys.begin(), batch.noise_keys.end());
      rows += batch.rows();
      anchors += std::ssize(batch.anchors);
    }
    EXPECT_LE(rows, 2000);
    tokens += rows;
  }
  for (const auto& order : orders)
    EXPECT_TRUE(order.size() == 300 && std::set(order.begin(), order.end()).size() == 300);
  EXPECT_NE(orders[0], orders[1]);
  EXPECT_EQ(tokens, plan.tokens());
  EXPECT_EQ(std::ssize(noise_keys), tokens);
  EXPECT_NEAR(static_cast<double>(anchors) / static_cast<double>(tokens), 0.1, 0.002);
  EXPECT_LE(plan.steps(), tokens / 2000 + 3);
}

TEST(BatchPlan, LeavesUnderOnePercentOfItsPassesUnused) {
  const Sample longest{std::vector<int32_t>(8192), std::vector<uint8_t>(8192, 1)};
  for (const double spread : {0.3, 0.6, 1.0, 1.4}) {
    std::vector<SampleView> samples;
    for (uint64_t i = 0; i < 20000; ++i) {
      const auto length = static_cast<size_t>(std::clamp(800 * std::exp(spread * bell_draw(mix(i))), 2.0, 8192.0));
      samples.emplace_back(std::span(longest.tokens).first(length), std::span(longest.loss_mask).first(length));
    }
    for (const auto& [batch_tokens, data_shards] : {std::pair(8192, 1), {65536, 1}, {65536, 8}, {131072, 4}}) {
      const BatchPlan plan(samples, {batch_tokens, 8192, 0.125, 0, 1, 0, data_shards});
      double room = 0;
      for (int64_t step = 0; step < plan.steps(); ++step) room += 8192.0 * plan.micro_batch_samples_of(step).size();
      const double unused = 1 - static_cast<double>(plan.tokens()) / room;
      const std::string name = std::format("spread {}, {} tokens, {} lanes", spread, batch_tokens, data_shards);
      RecordProperty(name, std::format("{:.2f}%", 100 * unused));
      EXPECT_LT(unused, 0.01) << name;
      EXPECT_LE(plan.bounds().rows, 8192);
    }
  }
}

TEST(BatchPlan, RedrawsAnchorsEveryEpoch) {
  const std::vector<SampleView> samples = numbered_samples(1);
  const BatchPlan plan(samples, {.batch_tokens = 10, .micro_batch_tokens = 10, .anchor_rate = 0.1, .steps = 2});
  EXPECT_NE(plan.micro_batches(0)[0].anchors, plan.micro_batches(1)[0].anchors);
  EXPECT_EQ(plan.micro_batches(1)[0].anchors, plan.micro_batches(1)[0].anchors);
}

TEST(HeldOut, TakesWholeConversations) {
  const Split split = split_held_out(numbered_samples(200), 10, 0);
  std::set<uint64_t> held;
  for (const SampleView& sample : split.held_out) held.insert(sample.conversation);
  EXPECT_EQ(held.size(), 10U);
  EXPECT_EQ(split.held_out.size(), 20U);
  EXPECT_EQ(split.train.size(), 180U);
  for (const SampleView& sample : split.train) EXPECT_FALSE(held.contains(sample.conversation));
  EXPECT_EQ(split_held_out(numbered_samples(200), {}, 0).held_out.size(), 6U);
  EXPECT_THAT([] { split_held_out({Sample{{1, 2}, {0, 1}}}, {}, 0); }, Refuses("nothing to draft"));
}

// Planning every step of this run in advance would take gigabytes, and far longer than a test may.
TEST(BatchPlan, OfAVeryLongRunStartsAsAShortOneAndStaysWithinItsBounds) {
  const std::vector<SampleView> samples = numbered_samples(20000);
  BatchPlan::Settings settings{.batch_tokens = 1024, .micro_batch_tokens = 1024, .anchor_rate = 0.1, .epochs = 1};
  const BatchPlan one_epoch(samples, settings);
  settings.epochs = 10000;
  const BatchPlan plan(samples, settings);
  EXPECT_NEAR(static_cast<double>(plan.steps()) / static_cast<double>(one_epoch.steps()), 10000, 100);
  EXPECT_EQ(plan.samples_of(5), one_epoch.samples_of(5));
  for (int64_t step = 27 * one_epoch.steps(), end = step + 50; step < end; ++step) {
    for (const Batch& batch : plan.micro_batches(step)) {
      EXPECT_LE(batch.rows(), plan.bounds().rows);
      EXPECT_LE(std::ssize(batch.anchors), plan.bounds().anchors);
    }
  }
}

}  // namespace
}  // namespace draftsmith::testing
