#include "job/job.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <format>
#include <nlohmann/json.hpp>
#include <numeric>

#include "data/mask_token.h"
#include "data/text_files.h"
#include "data/vllm_states.h"
#include "io/files.h"
#include "job/fingerprints.h"
#include "model/drafter/files.h"
#include "model/target/adapter_config.h"

namespace draftsmith {
namespace {

// Muon's rate follows the measurements in docs/learning.md. It is lowered with --init, because the full rate would undo
// what a trained drafter has learnt.
double default_learning_rate(const Job& job) {
  if (!job.optimizer.muon) return job.target.hidden >= 2048 ? 6e-4 : 1e-3;
  const double from_scratch = std::min(0.12 / std::sqrt(static_cast<double>(job.target.hidden)), 5e-3);
  // The rate is rounded to 1e-4, and divided by five with --init. A single division keeps the printed rate short.
  return std::round(from_scratch * 1e4) / (job.init_config ? 5e4 : 1e4);
}

void warn_if_data_holds_mask_token(const Job& job, const TrainSettings& settings, Log& log) {
  for (const SampleView& sample : job.data.tokens->samples()) {
    if (std::ranges::find(sample.tokens, job.drafter.mask_token) == sample.tokens.end()) continue;
    log.warn(
        std::format("the mask token {} is in the data, first at {}, and the drafter cannot tell it from a masked "
                    "position there; {}",
                    job.drafter.mask_token, job.row_of(sample),
                    settings.init.empty() ? "leave out --mask-token to have a free token found"
                                          : "the drafter of --init decides that token, so remove such rows"));
    return;
  }
}

void refuse_other_taps(const Job& job, const TrainSettings& settings) {
  if (job.features->taps == job.drafter.taps) return;
  throw UserError(settings.features.string(),
                  std::format("holds the layers {}, and the drafter reads {}", json_text(job.features->taps),
                              json_text(job.drafter.taps)),
                  settings.init.empty() ? "leave out --taps" : "extract again, with the same --init");
}

void refuse_flags_for_vllm_states(const TrainSettings& settings) {
  if (settings.data.empty()) {
    throw UserError(settings.features.string(), "holds vLLM's hidden states, which have no loss mask",
                    "pass as --data the dataset of `speculators prepare-data`, or the conversations that were sent");
  }
  if (!settings.adapter.empty()) {
    throw UserError(
        "--adapter", "cannot change hidden states that vLLM has written",
        "leave it out; if it changes the embedding or the LM head, merge it and pass that model as --target");
  }
}

void say_which_layers_vllm_wrote(const FeatureManifest& manifest, Log& log) {
  std::vector<int64_t> ids = manifest.taps;
  for (int64_t& id : ids) ++id;
  log.info(std::format("features: the files are taken to hold vLLM's layer ids {}{}", json_text(ids),
                       manifest.final_states ? ", and then the last layer" : ""));
}

void choose_method(Job& job, const TrainSettings& settings) {
  const Method method = settings.method.or_else(Method::by_default());
  job.objective = Objective::of(method);
  job.optimizer = settings.optimizer;
  job.optimizer.muon = method.optimizer == "muon";
  if (job.objective.needs_teacher() && job.features && !job.features->final_states) {
    throw UserError(settings.features.string(), "lacks the target's final states, which this --loss or --labels needs",
                    std::format("{} into a new folder, or pass --loss ce --labels data",
                                job.features->is_from_vllm ? "have vLLM write the last layer too"
                                                           : "run `draftsmith extract --final-states`"));
  }
  if (job.objective.needs_teacher() && !job.target.has_known_logits) {
    throw UserError(settings.target,
                    "has a final norm, or a scale or cap on its logits, that Draftsmith does not know, and this --loss "
                    "or --labels needs the logits",
                    "pass --loss ce --labels data");
  }
}

// Returns the samples that are stored with the features. If --data was passed, `given` holds its samples to compare.
JobData stored_data(const Job& job, const TrainSettings& settings, const JobData& given, Log& log) {
  const FeatureManifest& manifest = *job.features;
  if (given.tokens && given.tokens->fingerprint() != manifest.data && !given.is_read_differently) {
    throw UserError(settings.features.string(),
                    "was made from other samples than --data gives (--max-length and the template count too)",
                    settings.validation.empty()
                        ? "leave out --data, since the folder holds its own samples; or extract again"
                        : "extract again, with the same --data and --validation");
  }
  const std::filesystem::path file = settings.features / FeatureManifest::kTokensName;
  JobData data{{manifest.data_names.begin(), manifest.data_names.end()},
               std::make_shared<const TokenCache>(file, job.target.vocabulary)};
  const FeatureManifest::Shard last = manifest.shards.empty() ? FeatureManifest::Shard{} : manifest.shards.back();
  if (data.tokens->fingerprint() != manifest.data || last.first + last.samples != data.tokens->summary().samples())
    throw UserError(file.string(), "belongs to another extraction", "run the same `draftsmith extract` again");
  if (const int64_t longest = data.tokens->summary().length_at(1); longest > settings.length_limit()) {
    throw UserError("--max-length",
                    std::format("is {}, and a stored sample has {} tokens", settings.max_length, longest),
                    "pass the --max-length that the features were extracted with");
  }
  if (!given.tokens) data.tokens->summary().log_totals(log);
  // Only the given files tell which source each sample is from.
  return given.tokens && !given.is_read_differently ? given : data;
}

}  // namespace

Job Job::read_configs(const TrainSettings& settings, const HubSettings& hub, Log& log) {
  Job job{.model_folder = locate_model(settings.target, ModelFiles::kWithoutWeights, hub, log)};
  const bool is_from_vllm = !settings.features.empty() && holds_vllm_states(settings.features);
  if (is_from_vllm) refuse_flags_for_vllm_states(settings);
  job.target = (is_from_vllm ? TargetConfig::read_without_layers : TargetConfig::read)(job.model_folder);
  if (!settings.adapter.empty()) {
    if (settings.random_weights)
      throw UserError("--adapter", "changes weights that --random-weights does not load", "give only one of the two");
    job.adapter_folder = locate_model(settings.adapter, ModelFiles::kAdapter, hub, log);
    // The adapter's config is read now, so that a bad adapter is refused before the target is downloaded.
    AdapterConfig::read(job.adapter_folder);
  }
  if (!settings.features.empty()) {
    job.features = is_from_vllm ? describe_vllm_states(settings.features, settings.drafter.taps, job.target.hidden)
                                : FeatureManifest::read(settings.features);
  }
  if (settings.init.empty()) {
    DrafterChoices choices = settings.drafter;
    if (job.features && choices.taps.empty()) choices.taps = job.features->taps;
    job.drafter = DrafterConfig::for_target(job.target, choices);
  } else {
    if (settings.init == "mtp" && !is_present(settings.init)) {
      throw UserError("--init mtp", "the target's MTP head can be evaluated, but not trained",
                      "leave out --init, or name a drafter's folder or Hugging Face id");
    }
    job.drafter = read_drafter_config(locate_model(settings.init, ModelFiles::kWithoutWeights, hub, log), job.target);
    job.drafter.refuse_other(settings.drafter, settings.mask_token, settings.init);
    job.init_config = job.drafter;
    job.drafter.follow_arch(settings.drafter, true);
  }
  if (job.features) refuse_other_taps(job, settings);
  choose_method(job, settings);
  job.learning_rate = settings.learning_rate.value_or(default_learning_rate(job));
  if (settings.mask_token && *settings.mask_token >= job.target.vocabulary) {
    throw UserError("--mask-token",
                    std::format("{} is outside the target's {} tokens", *settings.mask_token, job.target.vocabulary),
                    "leave it out, or name a token that text never holds");
  }
  return job;
}

void Job::open_weights(const TrainSettings& settings, const HubSettings& hub, Log& log) {
  if (!init_weights && !settings.init.empty())
    init_weights = open_drafter_weights(locate_model(settings.init, ModelFiles::kAll, hub, log), *init_config);
  if (weights || settings.random_weights) return;
  weights = TargetCheckpoint::open(locate_model(settings.target, ModelFiles::kAll, hub, log), target, adapter_folder,
                                   !features || !features->is_from_vllm);
  weights->report(log);
  target = weights->config;
}

void Job::read_data(const TrainSettings& settings, const HubSettings& hub, Log& log,
                    const std::string& earlier_samples) {
  std::function<bool(const TokenCache&)> is_earlier_data;
  if (!earlier_samples.empty() && !features) {
    is_earlier_data = [&](const TokenCache& tokens) {
      return fingerprint_v1::of_samples(data.sources.split(tokens.samples(), settings)) == earlier_samples;
    };
  }
  // Stored features hold their own samples, so --data only has to agree with them.
  const bool has_stored_samples = features && !features->is_from_vllm;
  if (has_stored_samples)
    is_earlier_data = [&](const TokenCache& tokens) { return tokens.fingerprint() == features->data; };
  const auto [tokenizer, chat_template] = TextFiles::load(model_folder, adapter_folder, settings, log);
  data = JobData::list(settings, hub, log);
  if (!settings.data.empty()) data.prepare(settings, target.vocabulary, tokenizer, chat_template, is_earlier_data, log);
  if (has_stored_samples) {
    data = stored_data(*this, settings, data, log);
  } else if (features) {
    features->data_names = {data.files.begin(), data.files.end()};
    say_which_layers_vllm_wrote(*features, log);
  }
  if (settings.mask_token) {
    drafter.mask_token = *settings.mask_token;
  } else if (settings.init.empty()) {
    drafter.mask_token = choose_mask_token(target.drafter.mask_token, target.vocabulary, tokenizer, chat_template,
                                           data.tokens->samples());
  }
  warn_if_data_holds_mask_token(*this, settings, log);
  samples = data.sources.split(data.tokens->samples(), settings);
  const SessionIndex sessions(samples.train, settings.whole_sessions);
  data.sources.describe(samples, sessions, settings, log);
  has_sessions = sessions.groups_any();
  const int64_t tokens = std::reduce(sessions.tokens().begin(), sessions.tokens().end());
  batch_tokens = settings.batch_tokens.value_or(default_batch_tokens(tokens * settings.epochs * settings.replay));
}

void Job::read_all_samples(const TrainSettings& settings, const HubSettings& hub, Log& log,
                           const std::string& earlier_tokens) {
  std::function<bool(const TokenCache&)> is_earlier_data;
  if (!earlier_tokens.empty())
    is_earlier_data = [&](const TokenCache& tokens) { return tokens.fingerprint() == earlier_tokens; };
  const auto [tokenizer, chat_template] = TextFiles::load(model_folder, adapter_folder, settings, log);
  data = JobData::list(settings, hub, log);
  data.prepare(settings, target.vocabulary, tokenizer, chat_template, is_earlier_data, log);
  data.tokens->summary().warn_of_clipping(log);
  samples = {.train = data.tokens->samples()};
}

void Job::broadcast_data(Communicator& comm, const TrainSettings& settings, Log& log) {
  if (comm.size() == 1) return;
  for (int64_t* number : {&drafter.mask_token, &batch_tokens})
    *number = std::stoll(comm.broadcast(std::to_string(*number)));
  has_sessions = comm.broadcast(has_sessions ? "yes" : "no") == "yes";
  data.broadcast(comm, settings, target.vocabulary, log);
  if (!comm.is_leader()) samples = data.sources.split(data.tokens->samples(), settings);
}

void Job::start_target(Target& model, const TrainSettings& settings, Log& log) const {
  if (weights) {
    model.load(*weights, log);
  } else {
    model.randomise(settings.machine.seed);
  }
}

void Job::start_drafter(DrafterParameters& parameters, const TrainSettings& settings, Log& log) const {
  parameters.randomise(settings.machine.seed);
  if (init_weights) parameters.load_part(*init_weights, log);
}

Method Job::method() const {
  return {optimizer.muon ? "muon" : "adamw", objective.teacher_labels ? "teacher" : "data", objective.loss_name(),
          objective.dpace ? "dpace" : "decay"};
}

BatchPlan::Settings Job::batching(const TrainSettings& settings, const MicroBatcher::Settings& division) const {
  return {.batch_tokens = batch_tokens,
          .micro_batch_tokens = division.micro_batch_tokens,
          .anchor_rate = settings.anchor_rate,
          .steps = settings.steps,
          .epochs = settings.epochs,
          .seed = settings.machine.seed,
          .data_shards = division.data_shards,
          .prefix_cache_tokens = division.prefix_cache_tokens,
          .whole_sessions = has_sessions,
          .source_weights = settings.data_weights,
          .replay = settings.replay,
          .replay_window = settings.replay_window.value_or(0)};
}

std::string Job::row_of(const SampleView& sample) const {
  return std::format("{}:{}", data.files.at(sample.file).string(), sample.line);
}

}  // namespace draftsmith
