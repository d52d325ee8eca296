#include "decode/load_target.h"

#include <format>

#include "model/target/adapter_config.h"

namespace draftsmith {
namespace {

int64_t min_decoding_bytes(Device& device, const Precision& precision, const TargetConfig& config,
                           const MakeProposer& make_proposer, int64_t length) {
  int64_t allocated = 0;
  const Device::Needs needs = device.measure([&] {
    Target target(device, config, precision);
    const std::unique_ptr<Proposer> proposer = make_proposer ? make_proposer(device, precision.activations) : nullptr;
    const DecodingPasses passes(device, target, proposer.get(), {}, {.length = length});
    allocated = device.measured_bytes();
  });
  return allocated + std::max<int64_t>(0, needs.arena_bytes - device.arena().capacity());
}

int64_t min_bytes_with_each(Device& device, const Precision& precision, const TargetConfig& config,
                            std::span<const MakeProposer> proposers, int64_t length) {
  int64_t bytes = min_decoding_bytes(device, precision, config, nullptr, length);
  for (const MakeProposer& make : proposers)
    bytes = std::max(bytes, min_decoding_bytes(device, precision, config, make, length));
  return bytes;
}

constexpr int64_t kShortestLength = 256;

}  // namespace

// fp8 differs from fp8-target only in training.
Precision smallest_decoding_precision(const Device& device, std::string_view name, const TargetConfig& config) {
  return name == "auto" ? Precision::smallest(device, config)
                        : Precision::choose(name == "fp8" ? "fp8-target" : name, device, config);
}

bool can_decode(Device& device, std::string_view name, const TargetConfig& config,
                std::span<const MakeProposer> proposers) {
  return !device.has_own_memory() || min_bytes_with_each(device, smallest_decoding_precision(device, name, config),
                                                         config, proposers, kShortestLength) <= device.bytes_free();
}

Precision choose_decoding_precision(Device& device, std::string_view name, const TargetConfig& config,
                                    std::span<const MakeProposer> proposers, int64_t length,
                                    std::string_view length_flag) {
  const auto needed_for = [&](const Precision& precision, int64_t tokens) {
    return min_bytes_with_each(device, precision, config, proposers, tokens);
  };
  const auto needed = [&](const Precision& precision) { return needed_for(precision, length); };
  const int64_t bytes_available = device.bytes_free();
  const Precision smallest = Precision::smallest(device, config);
  Precision precision = name == "auto" ? Precision::choose(device.is_gpu() ? "bf16" : name, device, config)
                                       : smallest_decoding_precision(device, name, config);
  if (name == "auto" && needed(precision) > bytes_available) precision = smallest;
  if (needed(precision) <= bytes_available) return precision;
  std::string remedy = "free the device of other programs, or use a larger one";
  // Each remedy that fits replaces a harsher one.
  for (const Precision& tried : {smallest, precision}) {
    const std::string also = tried.name != precision.name ? std::format("--precision {} ", tried.name) : "";
    for (int64_t tokens = kShortestLength; tokens < length && needed_for(tried, tokens) <= bytes_available; tokens *= 2)
      remedy = std::format("pass {}{} {}", also, length_flag, tokens);
  }
  if (needed(smallest) <= bytes_available) remedy = std::format("pass --precision {}", smallest.name);
  throw UserError(device.description(),
                  std::format("decoding {} tokens in {} needs {}, and {} is free", length, precision.name,
                              format_bytes(static_cast<double>(needed(precision))),
                              format_bytes(static_cast<double>(bytes_available))),
                  remedy);
}

int64_t longest_decoding_length(Device& device, const Precision& precision, const TargetConfig& config,
                                const MakeProposer& proposer, int64_t length) {
  while (2 * length <= kLongestSample &&
         min_decoding_bytes(device, precision, config, proposer, 2 * length) <= device.bytes_free())
    length *= 2;
  return length;
}

std::unique_ptr<Target> load_whole_target(Device& device, const DecodeSettings& settings, const TargetConfig& config,
                                          const std::optional<TargetCheckpoint>& checkpoint, const Precision& precision,
                                          Log& log) {
  auto target = std::make_unique<Target>(device, checkpoint ? checkpoint->config : config, precision);
  if (checkpoint) {
    target->load(*checkpoint, log);
  } else {
    target->randomise(settings.machine.seed);
  }
  return target;
}

std::optional<TargetCheckpoint> open_target_weights(const TargetSettings& settings, const TargetConfig& config,
                                                    const HubSettings& hub, Log& log) {
  if (settings.random_weights) return std::nullopt;
  std::filesystem::path adapter;
  if (!settings.adapter.empty()) {
    adapter = locate_model(settings.adapter, ModelFiles::kAdapter, hub, log);
    // A bad adapter is refused before the target is downloaded.
    AdapterConfig::read(adapter);
  }
  TargetCheckpoint checkpoint =
      TargetCheckpoint::open(locate_model(settings.target, ModelFiles::kAll, hub, log), config, adapter);
  checkpoint.report(log);
  return checkpoint;
}

}  // namespace draftsmith
