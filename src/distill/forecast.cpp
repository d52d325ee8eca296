#include "distill/forecast.h"

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>
#include <ostream>

#include "commands/devices.h"
#include "commands/train.h"
#include "data/sample_maker.h"
#include "decode/load_target.h"
#include "io/files.h"
#include "io/temporary_folder.h"
#include "plan/device_rates.h"

namespace draftsmith {
namespace {

// A prompt with no answer to go by is taken to get one of this length.
constexpr int64_t kUsualAnswerTokens = 400;
constexpr double kBytesPerToken = 4;

// Holds a sample of the training data as it will be, with stand-ins for the answers that are still to be made.
struct SampledData {
  std::string rows;  // as token ids
  double sampled_tokens = 0;
  double tokens = 0;
  double new_rows = 0;
  double new_prompt_tokens = 0;
  double new_answer_tokens = 0;
};

Sample with_stand_in_answer(const jinja::Value& row, const DistillSettings& settings, const ChatModel& model) {
  Remarks unused;
  Conversation conversation = read_conversation(row, {RoleNames(settings.train.role_map)}, unused);
  trim_to_real_answer(conversation);
  Encoder encoder(model.tokenizer());
  Sample sample{
      model.encode_prompt(model.format().render_prompt(conversation), encoder, settings.train.length_limit())};
  sample.loss_mask.resize(sample.tokens.size());
  const size_t length =
      sample.tokens.size() + std::clamp<int64_t>(settings.regenerate.max_new_tokens, 2, kUsualAnswerTokens);
  sample.tokens.resize(length, sample.tokens.back());
  sample.loss_mask.resize(length, 1);
  return sample;
}

SampledData sample_data(const DistillSettings& settings, const ChatModel& model, const DataSurvey& survey,
                        const std::vector<bool>& regenerates, Log& log) {
  const TrainSettings& train = settings.train;
  SampleMaker maker(
      {.max_length = train.length_limit(), .vocabulary_size = model.config().vocabulary, .role_map = train.role_map},
      model.tokenizer(), model.chat_template());
  SampledData data;
  Skips skips(log);
  for (size_t index = 0; const RowGroup& group : survey.groups()) {
    const double weight = static_cast<double>(group.rows) / static_cast<double>(group.sample.size());
    const double new_weight = regenerates[index++] ? weight : 0;
    for (const auto& entry : group.sample) {
      skips.unless_skipped("a sampled row", [&] {
        const bool is_bare = group.kind == RowGroup::Kind::kUnanswered;
        for (const Sample& sample : is_bare ? std::vector{with_stand_in_answer(entry.second, settings, model)}
                                            : maker.make(entry.second).samples) {
          const auto tokens = static_cast<double>(sample.tokens.size());
          const auto answer = static_cast<double>(std::ranges::count(sample.loss_mask, 1));
          data.rows += json_text({{"input_ids", sample.tokens}, {"loss_mask", sample.loss_mask}}) + '\n';
          data.sampled_tokens += tokens;
          data.tokens += weight * tokens;
          data.new_prompt_tokens += new_weight * (tokens - answer);
          data.new_answer_tokens += new_weight * answer;
        }
        data.new_rows += new_weight;
      });
    }
  }
  if (data.rows.empty())
    skips.refuse_empty(train.data, "the target's template and tokenizer take none of the sampled rows");
  return data;
}

// Estimates decoding from the target's size. docs/distill.md compares it with measurements.
class DecodingCost {
 public:
  DecodingCost(Device& device, const DistillSettings& settings, const TargetConfig& config) {
    const std::string& name = settings.train.machine.precision;
    const Precision precision = name != "auto" ? smallest_decoding_precision(device, name, config)
                                               : Precision::choose(device.is_gpu() ? "bf16" : "auto", device, config);
    const std::vector<int32_t> token{0};
    const std::vector<uint8_t> loss_mask{1};
    Batch batch;
    batch.add({token, loss_mask}, {});
    const Device::Needs needs = device.measure([&] {
      Target target(device, config, precision);
      weight_bytes = static_cast<double>(device.measured_bytes());
      target.embedding_and_head().logits(device, target.forward(token, ForwardPass::packed(device, batch)));
    });
    const DeviceRates rates = DeviceRates::for_plan(device, settings.train, precision.activations);
    whose_rates = rates.whose;
    token_seconds = needs.flops / (precision.fp8_target && rates.fp8_flops > 0 ? rates.fp8_flops : rates.flops);
    reading_seconds_ = weight_bytes / rates.bytes;
    // A small model's step on a GPU takes as long as launching its kernels does.
    constexpr double kLaunchSecondsPerLayer = 65e-6;
    launch_seconds_ = kLaunchSecondsPerLayer * static_cast<double>(config.layers.size());
  }

  // Attention and the recurrent states take about as long as the matmuls' arithmetic.
  double step_seconds(double rows) const {
    return std::max(launch_seconds_, reading_seconds_ + 2 * rows * token_seconds);
  }

  double weight_bytes = 0;
  double token_seconds = 0;
  std::string whose_rates;

 private:
  double reading_seconds_ = 0;
  double launch_seconds_ = 0;
};

Forecast::Stage forecast_training(const DistillRequest& request, const SampledData& data, CommandLine line, Log& log) {
  const TemporaryFolder scratch;
  write_text_file(scratch.path() / "rows.jsonl", data.rows);
  line.set("data", {scratch.path() / "rows.jsonl"}).set("out", {request.settings.train.out / "train"});
  auto settings =
      request.parse<TrainSettings>(line.remove({"data-weight"}).set_number("held-out", 0).set("dry-run", {}));
  const auto uses = static_cast<double>(settings.epochs * settings.replay);
  settings.batch_tokens = settings.batch_tokens.value_or(default_batch_tokens(std::llround(data.tokens * uses)));
  const CommandContext& context = request.context;
  const Json plan =
      Json::parse(plan_training(settings, {log, context.hub, scratch.path(), context.stop, context.launch}).json);
  const double scale = settings.steps > 0 ? 1 : data.tokens / data.sampled_tokens;
  return {
      "train",
      std::format("{} of {} tokens", counted(std::llround(std::max(1.0, scale * plan["steps"].get<double>())), "step"),
                  *settings.batch_tokens),
      scale * 3600 * plan["estimated_hours"].get<double>(), 1e9 * plan["planned_peak_gb"].get<double>(),
      1e9 * plan["disk_gb"].get<double>()};
}

}  // namespace

VerdictSizes VerdictSizes::of(const DistillSettings& settings, bool on_gpu) {
  VerdictSizes sizes = on_gpu ? VerdictSizes{32, 512, {"1", "8", "32"}} : VerdictSizes{8, 64, {"1"}};
  sizes.prompts = settings.test_prompts.value_or(sizes.prompts);
  sizes.new_tokens = std::min(sizes.new_tokens, settings.regenerate.max_new_tokens);
  return sizes;
}

Forecast Forecast::make(Device& device, const DistillRequest& request, const ChatModel& model, const DataSurvey& survey,
                        const std::vector<bool>& regenerates, CommandLine train_line) {
  const DistillSettings& settings = request.settings;
  // The stages themselves will say what they skip and plan.
  std::ostream nowhere(nullptr);
  Log silent(nowhere);
  const SampledData data = sample_data(settings, model, survey, regenerates, silent);
  const DecodingCost cost(device, settings, model.config());
  Forecast forecast{.train = forecast_training(request, data, std::move(train_line), silent),
                    .can_decode = draftsmith::can_decode(device, "auto", model.config(), {}),
                    .whose_rates = cost.whose_rates};

  int64_t rows = 0;
  for (const RowGroup& group : survey.groups()) {
    rows += group.rows;
    forecast.data.disk_bytes += static_cast<double>(group.bytes);
  }
  forecast.data.work = counted(rows, "row");

  const auto devices = static_cast<double>(
      std::max<size_t>(1, parse_devices(settings.train.machine.devices,
                                        settings.train.dry_run && settings.train.gpu_bytes ? -1 : visible_gpus())
                              .size()));
  const auto largest_batch = static_cast<double>(settings.regenerate.batch.value_or(device.is_gpu() ? 256 : 32));
  const double batch = std::clamp(data.new_rows / devices, 1.0, largest_batch);
  forecast.regenerate = {
      "regenerate",
      std::format("{}, about {:.0f} new tokens", counted(std::llround(data.new_rows), "row"), data.new_answer_tokens),
      (data.new_prompt_tokens * cost.token_seconds + data.new_answer_tokens * cost.step_seconds(batch) / batch) /
          devices,
      data.new_rows > 0 && settings.regenerate.endpoint.url.empty() ? cost.weight_bytes : 0,
      kBytesPerToken * (data.new_prompt_tokens + data.new_answer_tokens)};

  // Plain decoding runs once. Each of two counts of draft tokens takes about half its steps, with more rows in each.
  const VerdictSizes sizes = VerdictSizes::of(settings, device.is_gpu());
  const int64_t prompts = survey.test_prompts();
  const auto requests = static_cast<double>(prompts);
  forecast.eval = {
      "eval", std::format("{} of up to {} new tokens", counted(prompts, "prompt"), sizes.new_tokens),
      static_cast<double>(sizes.new_tokens) * (cost.step_seconds(requests) + cost.step_seconds(6 * requests)),
      cost.weight_bytes};
  return forecast;
}

}  // namespace draftsmith
