#include "data/batch_plan.h"

#include <set>

#include "core/random.h"
#include "data/held_out.h"
#include "support/files.h"

namespace draftsmith::testing {
namespace {

// Sample i holds only the token i, and pairs of samples share a conversation.
std::vector<Sample> numbered_samples(int count) {
  std::vector<Sample> samples;
  for (int i = 0; i < count; ++i) {
    const size_t length = i == 0 ? 700 : 20 + mix(i) % 180;
    samples.push_back({std::vector<int32_t>(length, i), std::vector<uint8_t>(length, 1), static_cast<uint64_t>(i / 2)});
  }
  return samples;
}

TEST(BatchPlan, LanesShareTheSameStepsWithinOneSampleOfEachOther) {
  const std::vector<Sample> samples = numbered_samples(301);
  const std::span short_samples = std::span(samples).subspan(1);
  BatchPlan::Settings settings{.batch_tokens = 8000, .micro_batch_tokens = 500, .anchor_rate = 0.1, .steps = 3};
  const BatchPlan alone(short_samples, settings);
  settings.lanes = 4;
  const BatchPlan shared(short_samples, settings);
  for (int64_t step = 0; step < settings.steps; ++step) {
    EXPECT_THAT(shared.samples_of(step), ::testing::UnorderedElementsAreArray(alone.samples_of(step)));
    std::vector<int64_t> rows(settings.lanes);
    for (const Batch& batch : shared.micro_batches(step)) rows[batch.lane] += batch.rows();
    EXPECT_LT(std::ranges::max(rows) - std::ranges::min(rows), 200);
  }
}

TEST(BatchPlan, UsesEachSampleOnceAnEpochWholeAndWithinItsBounds) {
  const std::vector<Sample> samples = numbered_samples(300);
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

TEST(BatchPlan, RedrawsAnchorsEveryEpoch) {
  const std::vector<Sample> samples = numbered_samples(1);
  const BatchPlan plan(samples, {.batch_tokens = 10, .micro_batch_tokens = 10, .anchor_rate = 0.1, .steps = 2});
  EXPECT_NE(plan.micro_batches(0)[0].anchors, plan.micro_batches(1)[0].anchors);
  EXPECT_EQ(plan.micro_batches(1)[0].anchors, plan.micro_batches(1)[0].anchors);
}

TEST(HeldOut, TakesWholeConversations) {
  const Split split = split_held_out(numbered_samples(200), 10, 0);
  std::set<uint64_t> held;
  for (const Sample& sample : split.held_out) held.insert(sample.conversation);
  EXPECT_EQ(held.size(), 10U);
  EXPECT_EQ(split.held_out.size(), 20U);
  EXPECT_EQ(split.train.size(), 180U);
  EXPECT_EQ(split_held_out(numbered_samples(200), {}, 0).held_out.size(), 6U);
  EXPECT_THAT([] { split_held_out({{{1, 2}, {0, 1}}}, {}, 0); }, Refuses("nothing to draft"));
}

}  // namespace
}  // namespace draftsmith::testing
