#pragma once

#include "settings/table.h"

// This file declares the settings that several commands share.
namespace draftsmith {

// This is the upper bound of a setting that has no natural one.
inline constexpr double kNoLimit = 1e9;

inline constexpr int64_t kLongestSample = 1 << 20;

struct TargetSettings {
  std::string target;
  std::string adapter;  // empty if there is no adapter
  bool random_weights = false;
};

struct DataSettings {
  std::vector<std::filesystem::path> data;
  int64_t max_length = 8192;
  std::filesystem::path chat_template;
  std::vector<std::string> template_arguments;
  std::vector<std::string> role_map;
  std::vector<std::string> column_map;
  std::vector<std::string> logged_models;
  bool drop_cut = false;

  bool has_auto_length() const { return max_length == Setting::kAuto; }
  // Returns the length to read the data with, before `auto` has been settled.
  int64_t length_limit() const { return has_auto_length() ? kLongestSample : max_length; }
};

struct MachineSettings {
  std::string device = "auto";
  std::vector<std::string> devices;
  std::string kernels = "auto";
  std::string precision = "auto";
  bool tune = true;
  bool prefix_cache = true;
  std::string self_check = "auto";
  uint64_t seed = 0;
};

// Each function adds the rows that several commands share. A command can then change a row through table.at().
Setting& add_target_setting(SettingTable& table, TargetSettings& settings);
// Adds --target, --adapter and --random-weights.
void add_target_settings(SettingTable& table, TargetSettings& settings);
void add_data_settings(SettingTable& table, DataSettings& settings);
// Adds the data settings and --drop-cut.
void add_training_data_settings(SettingTable& table, DataSettings& settings);
Setting& add_devices_setting(SettingTable& table, MachineSettings& machine);
// Adds --device and --kernels.
void add_device_settings(SettingTable& table, MachineSettings& machine);
void add_prefix_cache_setting(SettingTable& table, MachineSettings& machine);
// Adds --device, --kernels, --precision, --no-tune and --seed.
void add_machine_settings(SettingTable& table, MachineSettings& machine);

}  // namespace draftsmith
