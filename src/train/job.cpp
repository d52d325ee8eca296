#include "train/job.h"

#include <algorithm>
#include <bit>
#include <format>

#include "data/dataset.h"
#include "data/mask_token.h"

namespace draftsmith {
namespace {

// Large enough to keep a GPU busy, small enough that a small data set still gives about 2,000 steps.
int64_t default_batch_tokens(std::span<const Sample> samples, int64_t epochs) {
  uint64_t tokens = 0;
  for (const Sample& sample : samples) tokens += sample.tokens.size();
  return static_cast<int64_t>(std::clamp<uint64_t>(std::bit_floor(tokens * epochs / 2000), 1024, 65536));
}

void read_data(const TrainSettings& settings, const std::filesystem::path& folder, Job& job, Log& log) {
  const Tokenizer tokenizer = Tokenizer::load(folder);
  const ChatTemplate chat_template = ChatTemplate::load(folder, settings.chat_template, settings.template_arguments);
  Dataset dataset = load_dataset({.files = settings.data,
                                  .max_length = settings.max_length,
                                  .vocabulary_size = job.target.vocabulary,
                                  .role_map = settings.role_map},
                                 tokenizer, chat_template, log);
  job.drafter.mask_token = settings.mask_token ? *settings.mask_token
                                               : choose_mask_token(job.target.model_type, job.target.vocabulary,
                                                                   tokenizer, chat_template, dataset.samples);
  job.samples = split_held_out(std::move(dataset.samples), settings.held_out, settings.machine.seed);
}

}  // namespace

Job Job::prepare(const TrainSettings& settings, const Device& device, const HubSettings& hub, Log& log) {
  Job job;
  const std::filesystem::path folder = locate_model(settings.target, ModelFiles::kWithoutWeights, hub, log);
  job.target = TargetConfig::read(folder);
  job.precision = Precision::choose(settings.machine.precision, device, job.target);
  job.drafter = DrafterConfig::for_target(job.target, settings.drafter);
  if (settings.mask_token && *settings.mask_token >= job.target.vocabulary) {
    throw UserError("--mask-token",
                    std::format("{} is outside the target's {} tokens", *settings.mask_token, job.target.vocabulary),
                    "leave it out, or name a token that text never holds");
  }
  // Weights on disk are checked before the data is read; those on the hub are fetched only once the data is good.
  const bool on_disk = std::filesystem::is_directory(settings.target);
  const auto open_checkpoint = [&] {
    if (!settings.random_weights)
      job.checkpoint = TargetCheckpoint::open(locate_model(settings.target, ModelFiles::kAll, hub, log), job.target);
  };
  if (on_disk) open_checkpoint();
  read_data(settings, folder, job, log);
  if (!on_disk) open_checkpoint();

  const int64_t batch_tokens = settings.batch_tokens.value_or(default_batch_tokens(job.samples.train, settings.epochs));
  job.batching = {.batch_tokens = batch_tokens,
                  .micro_batch_tokens = settings.micro_batch_tokens.value_or(
                      std::min<int64_t>(batch_tokens, device.is_gpu() ? 8192 : 2048)),
                  .anchor_rate = settings.anchor_rate,
                  .steps = settings.steps,
                  .epochs = settings.epochs,
                  .seed = settings.machine.seed};
  job.learning_rate = settings.learning_rate.value_or(job.target.hidden >= 2048 ? 6e-4 : 1e-3);
  return job;
}

}  // namespace draftsmith
