#include "support/cases.h"

#include <algorithm>
#include <format>
#include <iostream>

#include "backend/open_device.h"
#include "features/online_features.h"
#include "model/drafter/files.h"
#include "support/back_ends.h"
#include "train/trainer.h"

namespace draftsmith::testing {

Batch read_batch(const TensorFiles& files) {
  const auto optional = [&](std::string_view name, size_t size) {
    return files.find(name) != nullptr ? read_values<int32_t>(files, name) : std::vector<int32_t>(size);
  };
  const auto tokens = read_values<int32_t>(files, "tokens");
  const auto offsets = read_values<int32_t>(files, "document_offsets");
  const auto loss_mask = optional("supervised", tokens.size());
  Batch batch;
  for (size_t i = 0; i + 1 < offsets.size(); ++i) {
    batch.add(Sample{{tokens.begin() + offsets[i], tokens.begin() + offsets[i + 1]},
                     {loss_mask.begin() + offsets[i], loss_mask.begin() + offsets[i + 1]}},
              {}, i);
  }
  batch.anchors = optional("anchors", 0);
  return batch;
}

std::vector<float> tapped_states(Device& device, const Precision& precision, const std::filesystem::path& target,
                                 const std::vector<int64_t>& taps, const Batch& batch) {
  Log log(std::cerr);
  const TargetConfig config = TargetConfig::read(target);
  Target model(device, config, precision, {taps});
  model.load(TargetCheckpoint::open(target, config), log);
  std::vector<float> states;
  const auto work = [&] {
    const Arena::Scope scope(device.arena());
    const Tensor features = device.arena().alloc(precision.activations, batch.rows(), std::ssize(taps) * config.hidden);
    OnlineFeatures(model, {taps}).compute_features(batch, features);
    states = device.download_floats(features);
  };
  device.reserve_arena(device.measure(work).arena_bytes);
  work();
  return states;
}

std::map<std::string, std::vector<float>> loaded_weights(const std::filesystem::path& target,
                                                         const std::filesystem::path& adapter) {
  Log log(std::cerr);
  const std::unique_ptr<Device> cpu = open_device("cpu", log);
  const TargetCheckpoint checkpoint = TargetCheckpoint::open(target, TargetConfig::read(target), adapter);
  WeightTable table;
  const Memory memory = cpu->allocate_for([&](Arena& arena) {
    const TargetFormats formats = TargetFormats::of(Precision::named("fp32", *cpu));
    table = TargetWeights::allocate_in(checkpoint.config, std::ssize(checkpoint.config.layers), formats, arena).table;
  });
  checkpoint.load(*cpu, table, log);
  std::map<std::string, std::vector<float>> weights;
  for (const WeightPart& part : checkpoint.with_stored_names(table)) {
    std::vector<float>& whole = weights[part.name];
    whole.resize(std::max<size_t>(whole.size(), part.first_element + part.destination.size()));
    std::ranges::copy(cpu->download_floats(part.destination), whole.begin() + part.first_element);
  }
  return weights;
}

Gradients drafter_gradients(Device& device, const Precision& precision, const std::filesystem::path& target,
                            const std::filesystem::path& drafter, std::span<const Batch> micro_batches, float noise,
                            const Objective& objective) {
  Log log(std::cerr);
  const TargetConfig config = TargetConfig::read(target);
  DrafterParameters parameters(device, read_drafter_config(drafter, config), precision);
  parameters.load(drafter, log);
  const FeatureSpec spec{parameters.config().taps, objective.needs_teacher()};
  Target model(device, config, precision, spec);
  OnlineFeatures features(model, spec);
  model.load(TargetCheckpoint::open(target, config), log);
  Communicator alone(device);
  Trainer trainer(features, model.embedding_and_head(), parameters, alone, {.noise = noise, .objective = objective});
  BatchBounds bounds;
  for (const Batch& batch : micro_batches)
    bounds.include({batch.rows(), std::ssize(batch.document_offsets) - 1, std::ssize(batch.anchors)});
  device.reserve_arena(device.measure([&] { trainer.run_largest_step(bounds); }).arena_bytes);

  Gradients result{.loss = trainer.compute_gradients(micro_batches).loss};
  for (const WeightPart& part : trainer.optimizer().gradients().table) {
    result.by_name[part.name] = device.download<float>(part.destination);
    result.shapes[part.name] = part.shape;
  }
  return result;
}

std::map<std::string, double> Gradients::errors_against(const TensorFiles& files, const std::string& prefix) const {
  std::map<std::string, std::vector<float>> all = by_name;
  all["loss"] = {loss};
  std::map<std::string, double> errors;
  for (const auto& [name, values] : all) {
    if (const std::string stored = std::format("{}.{}", prefix, name); files.find(stored) != nullptr)
      errors[name] = relative_error(values, read_values<float>(files, stored));
  }
  return errors;
}

std::vector<int32_t> drafts_after(DecodingPasses& passes, std::span<const int32_t> text, int32_t draft_tokens) {
  Sequence sequence{.tokens = {text.begin(), text.end() - 1}, .cached = {.pages = {1, 0}}};
  const std::vector<const Sequence*> alone{&sequence};
  passes.prefill_and_decode(alone, {}, 0);
  ops::SequenceSlot& slot = sequence.cached.sequence_slot;
  slot.length = slot.state_length = static_cast<int32_t>(sequence.tokens.size());
  sequence.tokens.push_back(text.back());
  const std::vector<int32_t> given = passes.decode_step(alone, draft_tokens).given;
  return {given.begin() + 1, given.end()};
}

}  // namespace draftsmith::testing
