#include <sstream>
#include "data/batch_plan.h"
#include "doctor/workbench.h"
#include "features/online_features.h"
#include "support/back_ends.h"
#include "support/branching_samples.h"
#include "support/files.h"

namespace draftsmith::testing {
namespace {

DS_ON_EACH_BACK_END(SharedPrefixes);

// Returns the features of a step's samples, by sample. The arena is only as large as the dry run says.
std::map<int64_t, std::vector<float>> features_by_sample(Target& target, const BatchPlan& plan, int64_t chunk_tokens) {
  Device& device = target.device();
  OnlineFeatures source(target, {{0, 2}, true}, chunk_tokens, plan.bounds());
  const auto compute = [&](const Batch& batch) {
    const Arena::Scope scope(device.arena());
    const Tensor features = device.arena().alloc(target.formats().activations, batch.rows(), source.feature_width());
    source.compute_features(batch, features);
    return device.download_floats(features);
  };
  device.reserve_arena(device.measure([&] { compute(largest_batch(plan.bounds(), 1)); }).arena_bytes);
  std::map<int64_t, std::vector<float>> by_sample;
  for (int64_t step = 0; step < plan.steps(); ++step) {
    for (const Batch& batch : plan.micro_batches(step)) {
      const std::vector<float> all = compute(batch);
      const auto start_of = [&](size_t document) {
        return all.begin() + batch.document_offsets[document] * source.feature_width();
      };
      for (size_t document = 0; document < batch.samples.size(); ++document)
        by_sample[batch.samples[document]] = {start_of(document), start_of(document + 1)};
    }
  }
  return by_sample;
}

// Returns every sample's features end to end.
std::vector<float> all_features(Device& device, const std::string& model, const BatchPlan& plan, int64_t chunk_tokens) {
  const std::filesystem::path folder = fixture("models") / model;
  const TargetConfig config = TargetConfig::read(folder);
  Target target(device, config, Precision::named(device.is_gpu() ? "bf16" : "fp32", device));
  std::ostringstream unread;
  Log log(unread);
  target.load(TargetCheckpoint::open(folder, config), log);
  std::vector<float> all;
  for (const auto& [sample, features] : features_by_sample(target, plan, chunk_tokens))
    all.insert(all.end(), features.begin(), features.end());
  return all;
}

TEST_P(SharedPrefixes, AndChunksGiveTheFeaturesOfWholeSamples) {
  const std::vector<Sample> samples = branching_samples(3, 14);
  std::vector<SampleView> views = views_of(samples);
  for (int64_t number = 0; SampleView& view : views) view.number = number++;
  for (const char* model : {"qwen3", "qwen3_5"}) {
    BatchPlan::Settings settings{
        .batch_tokens = 2000, .micro_batch_tokens = 300, .anchor_rate = 0.1, .epochs = 1, .whole_sessions = true};
    const BatchPlan plain(views, settings);
    settings.prefix_cache_tokens = 65536;
    const BatchPlan cached(views, settings);
    ASSERT_GT(cached.bounds().common_segments, 1);
    const std::vector<float> exact = all_features(*open_cpu(), model, plain, INT32_MAX);
    const int64_t width = 3 * TargetConfig::read(fixture("models") / model).hidden;
    // On a GPU, the worst token may be twice as far from FP32 as it is in a plain pass.
    const double tolerance =
        device().is_gpu() ? 2 * doctor::worst_row_error(all_features(device(), model, plain, INT32_MAX), exact, width)
                          : 1e-4;
    for (const auto& [plan, chunk_tokens] : {std::pair(&plain, 67), {&cached, 13}, {&cached, 101}, {&cached, 8192}}) {
      const std::unique_ptr<Device> fresh = open_cpu();
      EXPECT_LE(doctor::worst_row_error(all_features(device().is_gpu() ? device() : *fresh, model, *plan, chunk_tokens),
                                        exact, width),
                tolerance)
          << model << " in chunks of " << chunk_tokens;
    }
  }
}

}  // namespace
}  // namespace draftsmith::testing
