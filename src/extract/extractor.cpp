#include "extract/extractor.h"

#include <format>
#include <utility>

#include <algorithm>
#include "core/stopwatch.h"
#include "job/target_check.h"
#include "ops/quantise.h"
#include "plan/execution_plan.h"

namespace draftsmith {
namespace {

// Returns bounds that hold for every forward pass, wherever in the samples a shard starts.
BatchBounds bounds_of_passes(SampleRun samples, int64_t tokens) {
  BatchBounds bounds{.anchors = 1};
  int64_t rows = 0;
  for (int64_t first = 0, last = 0; last < std::ssize(samples); ++last) {
    rows += std::ssize(samples[last].tokens);
    while (rows > tokens && first < last) rows -= std::ssize(samples[first++].tokens);
    bounds.include({.rows = rows, .documents = last - first + 1});
  }
  return bounds;
}

FeatureSpec spec_of(const Job& job, const FeatureShape& shape) {
  return {job.drafter.taps, shape.states > std::ssize(job.drafter.taps)};
}

}  // namespace

Extractor::Passes Extractor::fit(Device& device, const TrainSettings& settings, const Job& job,
                                 const FeatureShape& shape, const std::string& precision, bool is_resumed) {
  constexpr int64_t kMinTokens = 512;
  // fp8 differs from fp8-target only in training.
  Precision first = Precision::choose(precision == "fp8" ? "fp8-target" : precision, device, job.target);
  if (first.fp8_drafter) first = Precision::named("fp8-target", device);
  const Precision smallest = Precision::smallest(device, job.target);
  const Precision& last = precision == "auto" ? smallest : first;
  const int64_t bytes_available = usable_bytes(device, settings);
  const SampleRun all = job.data.tokens->samples();
  const auto measured = [&](Passes passes, const Offload& offload) {
    passes.offload = offload;
    const Device::Needs needs = device.measure([&] { Extractor(device, settings, job, shape, passes); });
    passes.bytes = device.measured_bytes() + needs.arena_bytes + library_bytes(device);
    passes.host_bytes = device.measured_host_bytes();
    return passes;
  };
  Offload offload;
  const auto plan = [&](const Precision& tried, int64_t tokens, int64_t max_length, int64_t cache_tokens = 0) {
    Passes passes{tried, tokens, bounds_of_passes(all, tokens), 0, std::make_shared<PrefixWindows>(all, cache_tokens)};
    passes.bounds.include(passes.windows->bounds());
    passes.bounds.rows = std::min(passes.bounds.rows, std::max(tokens, max_length));
    return measured(passes, offload);
  };
  int64_t full_cache = MicroBatcher::full_cache(job.data.tokens->summary().length_at(1));
  if (!settings.machine.prefix_cache || !MicroBatcher::gains_from_cache(all, SessionIndex(all, true), full_cache))
    full_cache = 0;
  const int64_t usual_tokens = settings.micro_batch_tokens.value_or(device.is_gpu() ? kUsualPassTokens : 2048);
  Passes passes;
  const auto find_fitting_passes = [&] {
    for (const Precision& tried : {first, last}) {
      for (int64_t cache_tokens = full_cache; cache_tokens > 0;
           cache_tokens = MicroBatcher::smaller_cache(cache_tokens)) {
        passes = plan(tried, usual_tokens, INT64_MAX, cache_tokens);
        if (passes.bytes <= bytes_available) return true;
      }
      for (int64_t tokens = usual_tokens;; tokens /= 2) {
        passes = plan(tried, tokens, INT64_MAX);
        if (passes.bytes <= bytes_available) return true;
        if (settings.micro_batch_tokens || tokens <= kMinTokens) break;
      }
    }
    return false;
  };
  if (find_fitting_passes()) return passes;
  // Eight usual passes hide the transfers of the largest layers. If those do not fit, each pass goes alone.
  for (const int64_t batches_ahead : {7, 0}) {
    if (!device.has_own_memory()) break;
    offload = {.layers = spec_of(job, shape).layers_needed(std::ssize(job.target.layers)),
               .embedding = !job.target.tied_head,
               .batches_ahead = batches_ahead};
    if (!find_fitting_passes()) continue;
    const auto fits = [&](const Offload& tried) { return measured(passes, tried).bytes <= bytes_available; };
    return measured(passes, offload.with_fewest_layers(fits).value());
  }

  // Each remedy that fits replaces a harsher one. A folder that has been begun keeps its samples and its precision.
  const auto fits = [&](const Precision& tried, int64_t tokens, int64_t max_length) {
    return plan(tried, tokens, max_length).bytes <= bytes_available;
  };
  std::string remedy = "free the device of other programs, or use a larger one";
  for (int64_t length = kMinTokens;
       !is_resumed && length < settings.length_limit() && fits(last, passes.tokens, length); length *= 2)
    remedy = std::format("pass --max-length {}", length);
  if (!is_resumed && fits(smallest, passes.tokens, INT64_MAX))
    remedy = std::format("pass --precision {}", smallest.name);
  if (fits(last, kMinTokens, INT64_MAX)) remedy = std::format("pass --micro-batch-tokens {}", kMinTokens);
  throw UserError(device.description(),
                  std::format("extraction needs {}, and {} is free", format_bytes(static_cast<double>(passes.bytes)),
                              format_bytes(static_cast<double>(bytes_available))),
                  remedy);
}

Extractor::Extractor(Device& device, const TrainSettings& settings, const Job& job, const FeatureShape& shape,
                     const Passes& passes)
    : device_(device),
      settings_(settings),
      job_(job),
      shape_(shape),
      passes_(passes),
      spec_(spec_of(job, shape)),
      target_(device, job.target, TargetFormats::of(passes.precision),
              spec_.layers_needed(std::ssize(job.target.layers)),
              {passes.offload, job.weights ? &*job.weights : nullptr}),
      features_(target_, spec_, passes.tokens, passes.bounds, passes.offload.batches_ahead),
      target_tokens_(passes.bounds.common_rows) {
  if (device.in_dry_run()) {
    run_largest_work();
    return;
  }
  device.reserve_arena(device.measure([&] { run_largest_work(); }).arena_bytes);
  for (Buffer& buffer : buffers_) buffer.memory = device.allocate_pinned(shape.bytes(passes.bounds.rows));
}

void Extractor::run_largest_work() {
  if (settings_.check_target) dry_run_target_check(device_, target_, job_.drafter, {passes_.bounds, passes_.tokens});
  const Arena::Scope scope(device_.arena());
  compute(largest_batch(passes_.bounds, 1));
}

Tensor Extractor::compute(const Batch& batch) {
  Arena& arena = device_.arena();
  const Tensor features = arena.alloc(passes_.precision.activations, batch.rows(), shape_.states * shape_.hidden);
  features_.compute_features(batch, features);
  Tensor states = features.reshaped(batch.rows() * shape_.states, shape_.hidden);
  if (states.dtype == DType::kF32) {
    const Tensor wide = std::exchange(states, arena.alloc(DType::kBF16, states.rows, states.cols));
    device_.run(ops::Convert{.x = wide, .out = states});
  }
  return shape_.has_scales() ? ops::quantised(device_, states) : states;
}

void Extractor::wait_for(const std::shared_future<void>& disk) {
  if (!disk.valid()) return;
  const Stopwatch watch;
  disk.get();
  seconds_waited_ += watch.seconds();
}

void Extractor::write(const Batch& batch, const std::shared_ptr<ShardWriter>& writer) {
  const Arena::Scope scope(device_.arena());
  const Tensor states = compute(batch);
  device_.record()->wait();
  Buffer& buffer = buffers_[passes_run_++ % buffers_.size()];
  wait_for(buffer.written);
  const FeatureBytes bytes = FeatureBytes::in(buffer.memory.get(), shape_, batch.rows());
  device_.download(states, bytes.values);
  if (shape_.has_scales()) device_.download(ops::scales_of(states), bytes.scales);
  // Each write drops its reference to the previous one, since the chain would otherwise keep every write alive.
  buffer.written = last_write_ = std::async(std::launch::async, [earlier = last_write_, writer, bytes]() mutable {
    if (earlier.valid()) std::exchange(earlier, {}).get();
    writer->add(bytes);
  });
}

void Extractor::extract(const FeatureManifest& manifest, size_t index, const std::function<void(SampleRun)>& done) {
  const SampleRun all = job_.data.tokens->samples();
  const FeatureManifest::Shard& shard = manifest.shards[index];
  const auto writer = std::make_shared<ShardWriter>(settings_.out, manifest, index, all);
  for (SampleRun left = all.subspan(shard.first, shard.samples); !left.empty();) {
    std::vector<Batch> batches;
    while (!left.empty() && std::ssize(batches) <= passes_.offload.batches_ahead)
      std::ranges::move(passes_.windows->take(left, passes_.tokens), std::back_inserter(batches));
    features_.expect(pointers_to(batches));
    target_tokens_ += draftsmith::target_tokens(batches);
    for (const Batch& batch : batches) {
      write(batch, writer);
      done(all.subspan(batch.samples.front(), batch.samples.size()));
    }
  }
  wait_for(last_commit_);
  last_commit_ = std::async(std::launch::async, [written = last_write_, writer] {
    written.get();
    writer->commit();
  });
}

void Extractor::finish() { wait_for(last_commit_); }

}  // namespace draftsmith
