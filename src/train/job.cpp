#include "train/job.h"

#include <algorithm>
#include <bit>
#include <format>

#include "data/dataset.h"
#include "data/mask_token.h"
#include "io/files.h"
#include "model/drafter/files.h"
#include "model/target/adapter_config.h"

namespace draftsmith {
namespace {

// Large enough to keep a GPU busy, small enough that a small data set still gives about 2,000 steps.
int64_t default_batch_tokens(std::span<const Sample> samples, int64_t epochs) {
  uint64_t tokens = 0;
  for (const Sample& sample : samples) tokens += sample.tokens.size();
  return static_cast<int64_t>(std::clamp<uint64_t>(std::bit_floor(tokens * epochs / 2000), 1024, 65536));
}

// Trainers save the tokenizer beside the adapter, with the template that the fine-tune learnt.
void warn_of_other_template(const std::filesystem::path& adapter, const std::filesystem::path& target, Log& log) {
  const std::filesystem::path own = adapter / "chat_template.jinja";
  const std::filesystem::path base = target / own.filename();
  if (is_present(own) && (!is_present(base) || read_text_file(own) != read_text_file(base))) {
    log.warn(
        std::format("the target's chat template is used; if the fine-tune is served with its own, pass "
                    "--chat-template {}",
                    own.string()));
  }
}

}  // namespace

Job Job::read_configs(const TrainSettings& settings, const HubSettings& hub, Log& log) {
  Job job{.model_folder = locate_model(settings.target, ModelFiles::kWithoutWeights, hub, log)};
  job.target = TargetConfig::read(job.model_folder);
  if (!settings.adapter.empty()) {
    if (settings.random_weights)
      throw UserError("--adapter", "changes weights that --random-weights does not load", "give only one of the two");
    job.adapter_folder = locate_model(settings.adapter, ModelFiles::kAdapter, hub, log);
    // To refuse it before the target is downloaded.
    AdapterConfig::read(job.adapter_folder);
  }
  if (settings.init.empty()) {
    job.drafter = DrafterConfig::for_target(job.target, settings.drafter);
  } else {
    job.drafter = read_drafter_config(locate_model(settings.init, ModelFiles::kWithoutWeights, hub, log), job.target);
    job.drafter.refuse_other(settings.drafter, settings.mask_token, settings.init);
  }
  job.learning_rate = settings.learning_rate.value_or(job.target.hidden >= 2048 ? 6e-4 : 1e-3);
  if (settings.mask_token && *settings.mask_token >= job.target.vocabulary) {
    throw UserError("--mask-token",
                    std::format("{} is outside the target's {} tokens", *settings.mask_token, job.target.vocabulary),
                    "leave it out, or name a token that text never holds");
  }
  return job;
}

void Job::open_weights(const TrainSettings& settings, const HubSettings& hub, Log& log) {
  if (!first_drafter && !settings.init.empty())
    first_drafter = open_drafter_weights(locate_model(settings.init, ModelFiles::kAll, hub, log), drafter);
  if (weights || settings.random_weights) return;
  weights = TargetCheckpoint::open(locate_model(settings.target, ModelFiles::kAll, hub, log), target, adapter_folder);
  if (weights->adapter) log.info(weights->adapter->summary());
}

void Job::read_data(const TrainSettings& settings, Log& log) {
  const Tokenizer tokenizer = Tokenizer::load(model_folder);
  const ChatTemplate chat_template =
      ChatTemplate::load(model_folder, settings.chat_template, settings.template_arguments);
  if (!adapter_folder.empty() && settings.chat_template.empty())
    warn_of_other_template(adapter_folder, model_folder, log);
  Dataset dataset = load_dataset({.files = settings.data,
                                  .max_length = settings.max_length,
                                  .vocabulary_size = target.vocabulary,
                                  .role_map = settings.role_map},
                                 tokenizer, chat_template, log);
  if (settings.mask_token) {
    drafter.mask_token = *settings.mask_token;
  } else if (settings.init.empty()) {
    drafter.mask_token =
        choose_mask_token(target.model_type, target.vocabulary, tokenizer, chat_template, dataset.samples);
  }
  samples = split_held_out(std::move(dataset.samples), settings.held_out, settings.machine.seed);
  batch_tokens = settings.batch_tokens.value_or(default_batch_tokens(samples.train, settings.epochs));
}

void Job::share_data(Group& group) {
  constexpr size_t kSamplesAMessage = 4096;
  if (group.ranks() == 1) return;
  for (int64_t* number : {&drafter.mask_token, &batch_tokens})
    *number = std::stoll(group.share(std::to_string(*number)));
  for (std::vector<Sample>* side : {&samples.train, &samples.held_out}) {
    side->resize(std::stoull(group.share(std::to_string(side->size()))));
    for (size_t first = 0; first < side->size(); first += kSamplesAMessage) {
      const std::span<Sample> part = std::span(*side).subspan(first, std::min(kSamplesAMessage, side->size() - first));
      const std::string bytes = group.share(group.leads() ? encode_samples(part) : "");
      if (!group.leads()) decode_samples(bytes, part);
    }
  }
}

void Job::start_drafter(DrafterParameters& parameters, const TrainSettings& settings, Log& log) const {
  if (first_drafter) {
    parameters.load(*first_drafter, settings.init, "", log);
  } else {
    parameters.randomise(settings.machine.seed);
  }
}

BatchPlan::Settings Job::batching(const TrainSettings& settings, int64_t micro_batch_tokens, int64_t lanes) const {
  return {.batch_tokens = batch_tokens,
          .micro_batch_tokens = micro_batch_tokens,
          .anchor_rate = settings.anchor_rate,
          .steps = settings.steps,
          .epochs = settings.epochs,
          .seed = settings.machine.seed,
          .lanes = lanes};
}

std::string row_of(const Sample& sample, const TrainSettings& settings) {
  return std::format("{}:{}", settings.data[sample.file].string(), sample.line);
}

}  // namespace draftsmith
