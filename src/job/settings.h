#pragma once

#include "model/drafter/config.h"
#include "settings/shared.h"
#include "train/learning_rate.h"
#include "train/objective.h"
#include "train/optimizer.h"

namespace draftsmith {

struct SaveSettings {
  int64_t every_steps = 0;    // 0 turns off saving by step count
  double every_minutes = 15;  // 0 turns off saving by time
  std::optional<int64_t> kept;
  bool in_background = true;
};

// Holds the settings of `train`. A field that is left empty gets a default that suits the target, the data and the
// device. The rows in settings.cpp say what each field means.
struct TrainSettings : TargetSettings, DataSettings {
  MachineSettings machine;
  std::filesystem::path out;
  std::filesystem::path features;
  std::optional<int64_t> held_out;
  std::vector<std::filesystem::path> validation;
  std::vector<double> data_weights;

  std::string init;
  DrafterChoices drafter;
  std::optional<int64_t> mask_token;

  std::string recipe;
  Method method;
  int64_t steps = 0;  // 0 lets `epochs` decide
  int64_t epochs = 6;
  int64_t replay = 1;
  std::optional<int64_t> replay_window;
  std::optional<int64_t> replay_bytes;
  std::optional<int64_t> batch_tokens;
  std::optional<int64_t> micro_batch_tokens;
  std::optional<int64_t> micro_batch_anchors;
  double anchor_rate = 0.125;
  float noise = 0.05F;
  std::optional<double> learning_rate;
  LearningRateSchedule schedule;
  OptimizerSettings optimizer;  // Its `muon` field is ignored, because `method` chooses the optimiser.
  std::optional<int64_t> eval_every;
  std::optional<int64_t> eval_prompts;

  SaveSettings saving;
  std::vector<std::string> allowed_changes;
  bool check_target = true;

  bool dry_run = false;
  std::optional<int64_t> gpu_bytes;
  std::string layout = "auto";
  double rank_timeout_seconds = 120;

  std::filesystem::path cache;  // Draftsmith's own cache folder, which no flag sets
  // No flag sets this either. It is cleared for a run that began with steps of single samples.
  bool whole_sessions = true;
  // `distill` sets this, since it has judged the answers already, and says how to serve the drafter itself.
  bool is_part_of_distill = false;
};

SettingTable table_of(TrainSettings& settings);
// Gives the settings that were not parsed into `table` their values in --recipe.
void apply_recipe(SettingTable& table, const TrainSettings& settings);

// Returns a batch size that keeps a GPU busy, but is small enough that a short run still has about 2,000 steps.
int64_t default_batch_tokens(int64_t tokens_of_run);

// These two functions add settings that `bench` shares with `train`.
void add_arch_setting(SettingTable& table, std::string& arch);
void add_method_settings(SettingTable& table, Method& method, const Method& defaults);

}  // namespace draftsmith
