#include "settings/shared.h"

namespace draftsmith {

using enum Setting::OnResume;

Setting& add_target_setting(SettingTable& table, TargetSettings& settings) {
  return table.add("target", &settings.target, "A model folder or a Hugging Face id")
      .required()
      .resume(kFixed)
      .by_content();
}

void add_target_settings(SettingTable& table, TargetSettings& settings) {
  add_target_setting(table, settings);
  table.add("adapter", &settings.adapter, "A PEFT LoRA adapter to merge into the target").resume(kFixed).by_content();
  table.add("random-weights", &settings.random_weights, "Run the target's shapes without its weights, to try a machine")
      .resume(kFixed);
}

void add_data_settings(SettingTable& table, DataSettings& settings) {
  table.start_group("Data");
  table
      .add("data", &settings.data,
           "Files or folders of conversations (JSON Lines, JSON, CSV or Parquet, also gzip or zstd), or "
           "hf://datasets/OWNER/NAME, with any :CONFIG:SPLIT after it")
      .required()
      .resume(kFixed)
      .by_content();
  table
      .add("max-length", &settings.max_length,
           "Tokens per sample; longer samples are truncated. auto takes what the data needs and the memory holds")
      .between(2, kLongestSample)
      .or_auto()
      .resume(kFixed);
  table.add("chat-template", &settings.chat_template, "A Jinja file to use in place of the target's template")
      .resume(kFixed)
      .by_content();
  table.add("template-arg", &settings.template_arguments, "KEY=VALUE, passed to the template")
      .spelled(Setting::Syntax::kOnePerFlag)
      .resume(kFixed);
  table.add("map-role", &settings.role_map, "NAME=ROLE, for data with role names of its own").resume(kFixed);
  table.add("map-column", &settings.column_map, "FIELD=COLUMN, such as answer=reply, for columns of your own")
      .resume(kFixed);
  table.add("logged-model", &settings.logged_models, "Skip the rows that were logged for any other model")
      .resume(kFixed);
}

void add_training_data_settings(SettingTable& table, DataSettings& settings) {
  add_data_settings(table, settings);
  table.add("drop-cut", &settings.drop_cut, "Do not train on answers whose finish_reason is length")
      .resume(kFixed)
      .implied("false");
}

Setting& add_devices_setting(SettingTable& table, MachineSettings& machine) {
  return table.add("devices", &machine.devices, "GPUs that each run the target, such as 0,1,2,3, or all")
      .spelled(Setting::Syntax::kCommaList);
}

void add_device_settings(SettingTable& table, MachineSettings& machine) {
  table.start_group("Machine and output");
  table.add("device", &machine.device, "auto, cpu, cuda or cuda:N");
  table.add("kernels", &machine.kernels, "portable leaves out the kernels that only Hopper runs")
      .one_of({"auto", "portable"});
}

void add_prefix_cache_setting(SettingTable& table, MachineSettings& machine) {
  table.add("no-prefix-cache", &machine.prefix_cache, "Let the target read shared prefixes again for every sample")
      .resume(kFree);
}

void add_machine_settings(SettingTable& table, MachineSettings& machine) {
  add_device_settings(table, machine);
  table.add("precision", &machine.precision, "auto, fp32 (CPU only), bf16, fp8-target or fp8").resume(kChangeable);
  table.add("no-tune", &machine.tune, "Take each kernel's first candidate instead of autotuning");
  table
      .add("self-check", &machine.self_check,
           "Compare the kernels with the CPU first; auto does so once on any GPU but Hopper")
      .one_of({"auto", "on", "off"});
  table.add("seed", &machine.seed, "Decides every random draw").resume(kFixed);
}

}  // namespace draftsmith
