#include <map>
#include <numeric>
#include <set>
#include "data/batch_plan.h"
#include "data/common_prefixes.h"
#include "support/branching_samples.h"
#include "support/files.h"

namespace draftsmith::testing {
namespace {

int64_t distinct_prefixes(const std::vector<Sample>& samples) {
  std::map<std::pair<size_t, int32_t>, size_t> nodes;
  for (const Sample& sample : samples) {
    for (size_t node = 0; const int32_t token : sample.tokens)
      node = nodes.try_emplace({node, token}, nodes.size() + 1).first->second;
  }
  return std::ssize(nodes);
}

void expect_tree_holds(const Batch& batch) {
  const PrefixTree& tree = *batch.tree;
  std::vector<int32_t> all = tree.common ? tree.common->tokens : std::vector<int32_t>();
  all.insert(all.end(), tree.tokens.begin(), tree.tokens.end());
  std::vector<int32_t> tokens(batch.tree_rows.size());
  std::ranges::transform(batch.tree_rows, tokens.begin(), [&](int32_t row) { return all.at(row); });
  EXPECT_EQ(tokens, batch.tokens);
  for (int32_t index = tree.common_segments; index < std::ssize(tree.segments); ++index) {
    const int32_t parent = tree.segments[index].parent;
    EXPECT_EQ(tree.segments[index].position, tree.end_of(parent));
    EXPECT_TRUE(parent < 0 || (parent < index && tree.segments[parent].rows >= PrefixTree::kMinParentRows));
  }
}

TEST(PrefixTrees, HoldEverySampleWithinThePlannedBounds) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const std::vector<Sample> samples = branching_samples(seed, 30);
    const std::vector<SampleView> views = views_of(samples);
    BatchPlan::Settings settings{
        .batch_tokens = 1500, .micro_batch_tokens = 200, .anchor_rate = 0.1, .epochs = 1, .whole_sessions = true};
    const BatchPlan plain(views, settings);
    settings.data_shards = static_cast<int64_t>(1 + seed % 4);
    settings.prefix_cache_tokens = std::array{65536, 5000, 230}[seed % 3];
    const BatchPlan plan(views, settings);
    const BatchBounds& bounds = plan.bounds();
    ASSERT_EQ(plan.steps(), plain.steps());
    for (int64_t step = 0; step < plan.steps(); ++step) {
      EXPECT_EQ(plan.samples_of(step), plain.samples_of(step));
      std::map<const PrefixTree*, int64_t> documents;
      for (const Batch& batch : plan.micro_batches(step)) {
        EXPECT_TRUE(batch.rows() <= bounds.rows && std::ssize(batch.samples) <= bounds.documents);
        if (!batch.tree) continue;
        expect_tree_holds(batch);
        EXPECT_LE(std::ssize(batch.tree->tokens), bounds.tree_rows) << seed;
        EXPECT_LE(documents[batch.tree.get()] += std::ssize(batch.samples), bounds.tree_documents);
      }
    }
    EXPECT_LE(bounds.tree_rows, settings.prefix_cache_tokens);
  }
}

TEST(PrefixTrees, ReadFewerThan32SharedTokensOfASampleAgain) {
  const std::vector<Sample> samples = branching_samples(1, 40);
  Batch batch;
  for (const Sample& sample : samples) batch.add(sample, {});
  share_prefixes({&batch, 1}, nullptr);
  expect_tree_holds(batch);
  EXPECT_GE(target_tokens({&batch, 1}), distinct_prefixes(samples));
  EXPECT_LT(target_tokens({&batch, 1}), distinct_prefixes(samples) + 31 * std::ssize(samples));
  EXPECT_LT(target_tokens({&batch, 1}), batch.rows() / 3);
}

TEST(CommonPrefixes, AreTheMostUsedThatFit) {
  std::vector<std::vector<int32_t>> texts;
  for (int32_t row = 0; row < 100; ++row) {
    texts.emplace_back(row < 90 ? 2000 : 3000, row < 90 ? 1 : 2).insert(texts.back().end(), 50, 10 + row);
  }
  const std::vector<Tokens> documents(texts.begin(), texts.end());
  EXPECT_EQ(find_common_prefixes(documents, 10000)->tokens.size(), 5000);
  EXPECT_EQ(find_common_prefixes(documents, 4000)->tokens, std::vector(2000, 1));
  EXPECT_EQ(find_common_prefixes(documents, 2024)->tokens, std::vector(1000, 1));
  EXPECT_EQ(find_common_prefixes(std::vector{documents[0], documents[99]}, 10000), nullptr);
}

// Each session is three samples that share 100 tokens and have 50 of their own, so it counts as 250.
std::vector<Sample> sessions_of_three(int count) {
  std::vector<Sample> samples;
  for (int32_t branch = 0; branch < 3; ++branch) {
    for (int32_t session = 0; session < count; ++session) {
      Sample& sample = samples.emplace_back(std::vector(100, session), std::vector<uint8_t>(150, 1), session);
      sample.tokens.resize(150, 1000 + branch);
    }
  }
  return samples;
}

TEST(SessionSteps, TakeWholeSessionsAndCountSharedTokensOnce) {
  const std::vector<Sample> samples = sessions_of_three(12);
  const std::vector<SampleView> views = views_of(samples);
  BatchPlan::Settings settings{
      .batch_tokens = 1000, .micro_batch_tokens = 400, .anchor_rate = 0.1, .epochs = 1, .whole_sessions = true};
  const BatchPlan plan(views, settings);
  ASSERT_EQ(plan.steps(), 3);
  std::map<uint64_t, int> counts;
  for (const int64_t index : plan.samples_of(1)) ++counts[samples[index].conversation];
  EXPECT_THAT(counts, ::testing::AllOf(::testing::SizeIs(4), ::testing::Each(::testing::Pair(::testing::_, 3))));

  settings.batch_tokens = 200;
  EXPECT_EQ(BatchPlan(views, settings).steps(), 24);
}

TEST(SessionSteps, SplitASessionToKeepEveryRankBusy) {
  const std::vector<Sample> samples = sessions_of_three(2);
  const std::vector<SampleView> views = views_of(samples);
  std::set<int64_t> shards;
  for (const Batch& batch : BatchPlan(views, {500, 400, 0.1, 1, 0, 0, 6, 65536, true}).micro_batches(0))
    shards.insert(batch.data_shard);
  EXPECT_EQ(shards.size(), 6);
}

TEST(SessionSteps, OfSingleSamplesAndTheirCopiesAreThoseOfSamples) {
  std::vector<Sample> samples = sessions_of_three(20);
  samples.resize(20);
  for (int copy = 0; copy < 30; ++copy) samples.push_back(samples[copy % 7]);
  const std::vector<SampleView> views = views_of(samples);
  const BatchPlan by_sample(views, {600, 400, 0.1, 0, 2});
  const BatchPlan by_session(views, {600, 400, 0.1, 0, 2, 0, 1, 0, true});
  ASSERT_EQ(by_session.steps(), by_sample.steps());
  for (int64_t step = 0; step < by_sample.steps(); ++step)
    EXPECT_EQ(by_session.samples_of(step), by_sample.samples_of(step));
}

TEST(SourceWeights, HoldInEveryStretchAndRepeatASessionOnlyAfterTheOthers) {
  const std::vector<Sample> samples = sessions_of_three(100);
  std::vector<SampleView> views = views_of(samples);
  for (SampleView& view : views) view.source = view.conversation < 10 ? 0 : (view.conversation < 95 ? 1 : 2);
  const SessionIndex sessions(views, true);
  const EpochOrder order(views, sessions, std::vector{3.0, 1.0, 0.0}, 0);
  std::map<int64_t, int> uses;
  for (int64_t epoch = 0; epoch < 4; ++epoch) {
    const SampleIndices drawn = order.of_epoch(epoch);
    ASSERT_EQ(drawn.size(), 100);
    for (auto stretch = drawn.begin(); stretch != drawn.end(); stretch += 20)
      EXPECT_EQ(std::count_if(stretch, stretch + 20, [](int64_t session) { return session < 10; }), 15);
    for (const int64_t session : drawn) ++uses[session];
  }
  EXPECT_EQ(uses.size(), 95);
  for (const auto& [session, count] : uses) EXPECT_TRUE(session < 10 ? count == 30 : count <= 2) << session;
}

TEST(SourceWeights, OfAVeryLongRunStayWithinItsBounds) {
  const std::vector<Sample> samples = branching_samples(5, 12000);
  const std::vector<SampleView> views = views_of(samples);
  const BatchPlan plan(views, {4000, 500, 0.1, 0, 1000, 0, 2, 65536, true, {1}});
  for (int64_t step = plan.steps() / 50, end = step + 30; step < end; ++step) {
    for (const Batch& batch : plan.micro_batches(step)) {
      EXPECT_TRUE(batch.rows() <= plan.bounds().rows && std::ssize(batch.anchors) <= plan.bounds().anchors);
      EXPECT_LE(std::ssize(batch.tree->tokens), plan.bounds().tree_rows);
    }
  }
}

}  // namespace
}  // namespace draftsmith::testing
