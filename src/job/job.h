#pragma once

#include <optional>

#include "data/batch_plan.h"
#include "data/feature_manifest.h"
#include "data/held_out.h"
#include "io/hub.h"
#include "job/job_data.h"
#include "model/drafter/parameters.h"
#include "model/target/target.h"

namespace draftsmith {

// Holds a run's models, data and method, which do not depend on the machine. It is filled in stages, so that the cheap
// checks come first.
struct Job {
  TargetConfig target;
  DrafterConfig drafter;
  std::optional<DrafterConfig> init_config;  // the config of --init, before --arch adds any parts
  Objective objective;
  OptimizerSettings optimizer;
  double learning_rate = 0;
  std::filesystem::path model_folder;
  std::filesystem::path adapter_folder;     // empty without --adapter
  std::optional<TargetCheckpoint> weights;  // empty with random weights
  std::optional<TensorFiles> init_weights;  // the weights of --init
  std::optional<FeatureManifest> features;  // the manifest of --features
  JobData data;
  Split samples;
  int64_t batch_tokens = 0;
  bool has_sessions = false;  // whether steps take several samples as one session

  static Job read_configs(const TrainSettings& settings, const HubSettings& hub, Log& log);
  // Downloads the weights if necessary, and reads their headers.
  void open_weights(const TrainSettings& settings, const HubSettings& hub, Log& log);
  // `earlier_samples` is the fingerprint of the data that a resumed run began with, or empty.
  void read_data(const TrainSettings& settings, const HubSettings& hub, Log& log,
                 const std::string& earlier_samples = "");
  // Reads the data as read_data() does, but drops no sample and holds none out.
  void read_all_samples(const TrainSettings& settings, const HubSettings& hub, Log& log,
                        const std::string& earlier_tokens);
  // Broadcasts the data that read_data() read on rank 0. This call is collective.
  void broadcast_data(Communicator& comm, const TrainSettings& settings, Log& log);

  void start_target(Target& model, const TrainSettings& settings, Log& log) const;
  // Initialises the drafter's weights for step 0.
  void start_drafter(DrafterParameters& parameters, const TrainSettings& settings, Log& log) const;

  BatchPlan::Settings batching(const TrainSettings& settings, const MicroBatcher::Settings& division) const;
  // Returns the sample's source as "file:line".
  std::string row_of(const SampleView& sample) const;

  // Returns the training method as the values of its flags.
  Method method() const;
};

}  // namespace draftsmith
