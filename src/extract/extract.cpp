#include "extract/extract.h"

#include <atomic>
#include <format>
#include <nlohmann/json.hpp>

#include "core/stopwatch.h"
#include "extract/extractor.h"
#include "extract/feature_folder.h"
#include "io/host.h"
#include "io/hub_commits.h"
#include "job/identity.h"
#include "job/target_check.h"
#include "plan/execution_plan.h"

namespace draftsmith {
namespace {

// Runs `work` on one thread for each device. The first failure sets `failed`, which stops the other threads, and is
// then rethrown.
void on_each_device(size_t devices, std::atomic<bool>& failed, const std::function<void(size_t)>& work) {
  std::vector<std::future<void>> threads;
  threads.reserve(devices);
  for (size_t index = 0; index < devices; ++index) {
    threads.push_back(std::async(std::launch::async, [&, index] {
      try {
        work(index);
      } catch (...) {
        if (!failed.exchange(true)) throw;
      }
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
}

class Extraction {
 public:
  Extraction(const ExtractSettings& settings, std::span<const std::unique_ptr<Device>> devices, const HubSettings& hub,
             Log& log)
      : settings_(settings),
        common_(settings.common),
        devices_(devices),
        commits_(is_present(common_.out / FeatureManifest::kName) ? read_hub_commits(common_.out) : HubCommits()),
        hub_(hub.pinned_to(commits_)),
        log_(log),
        job_(Job::read_configs(common_, hub_, log)),
        folder_(settings, log) {}

  // Every check that can fail early runs before the weights are downloaded.
  Json run() {
    job_.read_all_samples(common_, hub_, log_, folder_.earlier() ? folder_.earlier()->data : "");
    // The shards that are there belong to the samples that the folder holds.
    if (job_.data.is_read_differently) {
      log_.warn(
          "this release reads the data differently, so the extraction goes on with the samples that it began with");
      job_.data.tokens =
          std::make_shared<const TokenCache>(common_.out / FeatureManifest::kTokensName, job_.target.vocabulary);
      job_.samples = {.train = job_.data.tokens->samples()};
    }
    const TokenCache& tokens = *job_.data.tokens;
    plan();
    if (folder_.earlier()) identify_target();
    wanted_ = folder_.shards_to_make(manifest_, tokens);
    folder_.refuse_small_disk(manifest_, wanted_, tokens);
    if (settings_.dry_run) {
      log_.info(std::format("memory: {} of {}, in {}", format_bytes(static_cast<double>(passes_.front().bytes)),
                            devices_.front()->description(), manifest_.precision));
      say_what_is_streamed();
      // Quantised weights may take less than is planned without them.
      if (!common_.gpu_bytes && job_.target.quantisation.method.empty()) refuse_small_host(host_bytes());
      if (common_.gpu_bytes && passes_.front().precision.fp8_target) log_.info(kAssumesFp8);
      return summary("planned");
    }
    if (!folder_.earlier()) {
      identify_target();
      wanted_ = folder_.shards_to_make(manifest_, tokens);
    }
    if (!wanted_.empty()) load();
    folder_.start(manifest_, tokens, job_.target.vocabulary);
    write_hub_commits(common_.out, commits_);
    if (!wanted_.empty()) write_shards();
    const int64_t missing = shards_missing();
    log_.info(missing > 0
                  ? std::format("this part is done; {} of the {} shards are not in {} yet", missing,
                                manifest_.shards.size(), common_.out.string())
                  : std::format("the features are complete; train on them with --features {}", common_.out.string()));
    return summary("finished");
  }

 private:
  void plan() {
    const std::optional<FeatureManifest>& earlier = folder_.earlier();
    std::string precision = common_.machine.precision;
    DType dtype =
        settings_.dtype == "fp8" || (settings_.dtype == "auto" && precision == "fp8") ? DType::kFP8 : DType::kBF16;
    if (earlier && settings_.dtype == "auto" && precision != "fp8") dtype = earlier->shape.dtype;
    if (earlier && precision == "auto") precision = earlier->precision;
    manifest_ = {
        .target_name = common_.target,
        .data_names = {job_.data.files.begin(), job_.data.files.end()},
        .data = job_.data.tokens->fingerprint(),
        .taps = job_.drafter.taps,
        .final_states = settings_.final_states,
        .shape = {dtype, std::ssize(job_.drafter.taps) + (settings_.final_states ? 1 : 0), job_.target.hidden}};
    passes_.clear();
    for (const std::unique_ptr<Device>& device : devices_) {
      passes_.push_back(Extractor::fit(*device, common_, job_, manifest_.shape, precision, earlier.has_value()));
      manifest_.precision = precision = passes_.back().precision.name;
    }
    manifest_.shards =
        earlier ? earlier->shards : plan_shards(job_.samples.train, manifest_.shape, settings_.shard_gigabytes * 1e9);
  }

  void identify_target() {
    const bool planned_tied_head = job_.target.tied_head;
    job_.open_weights(common_, hub_, log_);
    // Packed weights take less room when they are streamed.
    if (job_.target.tied_head != planned_tied_head || passes_.front().offload.any()) plan();
    manifest_.target = describe_feature_target(common_, job_);
    manifest_.adapter = describe_adapter(job_);
    folder_.refuse_other_settings(manifest_);
  }

  int64_t host_bytes() const {
    int64_t bytes = 0;
    for (const Extractor::Passes& passes : passes_) bytes += passes.host_bytes;
    return bytes;
  }

  void say_what_is_streamed() {
    if (const Offload& offload = passes_.front().offload; offload.any()) {
      log_.info(std::format("the target streams {} from {} of the host's memory", counted(offload.layers, "layer"),
                            format_bytes(static_cast<double>(host_bytes()))));
    }
  }

  void load() {
    refuse_small_host(host_bytes());
    say_what_is_streamed();
    extractors_.resize(devices_.size());
    on_each_device(devices_.size(), failed_, [&](size_t index) {
      Device& device = *devices_[index];
      extractors_[index] = std::make_unique<Extractor>(device, common_, job_, manifest_.shape, passes_[index]);
      Target& target = extractors_[index]->target();
      job_.start_target(target, common_, log_);
      if (index == 0 && common_.check_target)
        log_.info(check_target(device, target, common_, job_, {passes_[index].bounds, passes_[index].tokens}, log_));
    });
  }

  void write_shards() {
    int64_t total = 0;
    for (const size_t index : wanted_) total += manifest_.shards[index].tokens;
    const Stopwatch watch;
    const auto count = [&](SampleRun pass) {
      const auto samples = static_cast<double>(samples_ += std::ssize(pass));
      const auto tokens = static_cast<double>(tokens_ += tokens_in(pass));
      log_.progress(std::format("{:.0f}%  {:.0f} tokens/s  {:.1f} samples/s", 100 * tokens / static_cast<double>(total),
                                tokens / watch.seconds(), samples / watch.seconds()),
                    Log::Extent::after(watch.seconds(), tokens_, total));
    };
    std::atomic<size_t> next = 0;
    std::atomic<bool> has_warned = false;
    on_each_device(devices_.size(), failed_, [&](size_t index) {
      Extractor& extractor = *extractors_[index];
      for (size_t taken = next++; taken < wanted_.size() && !failed_; taken = next++) {
        extractor.extract(manifest_, wanted_[taken], count);
        if (watch.seconds() > 60 && extractor.seconds_waited() > watch.seconds() / 10 && !has_warned.exchange(true))
          log_.warn("the disk is the limit: the target waits for it");
      }
      extractor.finish();
    });
    seconds_ = watch.seconds();
    for (const auto& extractor : extractors_) {
      waiting_share_ += extractor->seconds_waited() / seconds_ / static_cast<double>(extractors_.size());
      target_tokens_ += extractor->target_tokens();
    }
    log_.info(std::format("{} tokens in {}: {:.0f} tokens/s, {:.1f} samples/s, {}/s", tokens_.load(),
                          format_duration(seconds_), rate(tokens_), rate(samples_),
                          format_bytes(rate(manifest_.shape.bytes(tokens_)))));
    if (waiting_share_ > kDiskLimitShare) {
      log_.warn(std::format("the disk was the limit: the target waited for it {:.0f}% of the time{}",
                            100 * waiting_share_, manifest_.shape.has_scales() ? "" : "; --dtype fp8 writes half"));
    }
  }

  double rate(int64_t count) const { return count == 0 ? 0 : static_cast<double>(count) / seconds_; }

  int64_t shards_missing() const {
    int64_t missing = 0;
    for (size_t index = 0; index < manifest_.shards.size(); ++index)
      missing += is_present(common_.out / FeatureManifest::shard_name(index)) ? 0 : 1;
    return missing;
  }

  Json summary(std::string_view status) const {
    const DataSummary& data = job_.data.tokens->summary();
    return {{"status", status},
            {"out", common_.out},
            {"samples", data.samples()},
            {"tokens", data.tokens()},
            {"bytes_per_token", manifest_.shape.bytes(1)},
            {"gb", static_cast<double>(manifest_.shape.bytes(data.tokens())) / 1e9},
            {"dtype", manifest_.settings().at("dtype")},
            {"precision", manifest_.precision},
            {"taps", manifest_.taps},
            {"shards", manifest_.shards.size()},
            {"shards_written", settings_.dry_run ? 0 : wanted_.size()},
            {"shards_missing", shards_missing()},
            {"target_tokens", target_tokens_},
            {"tokens_per_second", rate(tokens_)},
            {"samples_per_second", rate(samples_)},
            {"disk_wait_share", waiting_share_},
            {"limited_by_disk", waiting_share_ > kDiskLimitShare}};
  }

  static constexpr double kDiskLimitShare = 0.05;

  const ExtractSettings& settings_;
  const TrainSettings& common_;
  std::span<const std::unique_ptr<Device>> devices_;
  HubCommits commits_;
  HubSettings hub_;
  Log& log_;
  Job job_;
  FeatureFolder folder_;
  FeatureManifest manifest_;
  std::vector<Extractor::Passes> passes_;
  std::vector<size_t> wanted_;
  std::vector<std::unique_ptr<Extractor>> extractors_;
  std::atomic<bool> failed_ = false;
  std::atomic<int64_t> samples_ = 0;
  std::atomic<int64_t> tokens_ = 0;
  int64_t target_tokens_ = 0;
  double seconds_ = 0;
  double waiting_share_ = 0;
};

}  // namespace

Json extract_features(const ExtractSettings& settings, std::span<const std::unique_ptr<Device>> devices,
                      const HubSettings& hub, Log& log) {
  return Extraction(settings, devices, hub, log).run();
}

}  // namespace draftsmith
