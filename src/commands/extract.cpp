#include <format>
#include <nlohmann/json.hpp>
#include <sstream>

#include "backend/dry_run_gpu.h"
#include "commands/devices.h"
#include "commands/extract.h"

namespace draftsmith {
namespace {

void read_shard_setting(ExtractSettings& settings) {
  std::istringstream words(settings.shard);
  char slash = 0;
  if (!(words >> settings.part >> slash >> settings.parts) || !words.eof() || slash != '/' || settings.part < 0 ||
      settings.part >= settings.parts) {
    throw UserError("--shard", std::format("'{}' is not I/N with I from 0 to N - 1", settings.shard),
                    "for two hosts, pass 0/2 on one and 1/2 on the other");
  }
}

}  // namespace

SettingTable table_of(ExtractSettings& settings) {
  TrainSettings& common = settings.common;
  SettingTable of_train = table_of(common);
  SettingTable table;
  add_target_settings(table, common);
  table.add("out", &common.out, "The folder to write, or to resume").required();
  add_training_data_settings(table, common);
  table.add("validation", &common.validation, "Data that `train --validation` will name, to extract after --data");

  table.start_group("Features");
  table.add(of_train.at("taps"));
  table.add(of_train.at("layers")).help = "Take the taps of a drafter with this many layers [5]";
  table.add(of_train.at("init")).help = "Take the taps of this drafter";
  table.add("dtype", &settings.dtype, "The stored type; auto is fp8 with --precision fp8, else bf16")
      .one_of({"auto", "bf16", "fp8"});
  table.add("shard-size", &settings.shard_gigabytes, "GB per file").between(1e-9, 1e3);
  table.add("final-states", &settings.final_states, "Also store what --loss kl or tv and --labels teacher need");
  table.add("verify", &settings.verify, "Read the shards that are there, and make damaged ones again");
  table.add("dry-run", &settings.dry_run, "Print the size on disk and the memory needed, and stop");
  table.add(of_train.at("gpu-memory"));
  table.add(of_train.at("no-target-check"));

  table.start_group("Several GPUs and hosts");
  add_devices_setting(table, common.machine);
  table.add("shard", &settings.shard, "I/N: make the I-th of N parts, counted from 0");
  table.add(of_train.at("micro-batch-tokens"));
  add_machine_settings(table, common.machine);
  add_prefix_cache_setting(table, common.machine);
  return table;
}

Json extract(ExtractSettings settings, const CommandContext& context) {
  read_shard_setting(settings);
  if (context.launch.ranks > 1 && settings.parts == 1) {
    throw UserError("--shard", "is not given, so every rank of this job would make the same shards",
                    "start one process per host, each with --devices all and its own --shard I/N");
  }
  settings.common.cache = context.cache;
  std::vector<std::unique_ptr<Device>> devices;
  if (settings.dry_run && settings.common.gpu_bytes) {
    devices.push_back(make_dry_run_gpu(*settings.common.gpu_bytes));
  } else {
    devices = open_machines(settings.common.machine, context);
  }
  return extract_features(settings, devices, context.hub, context.log);
}

}  // namespace draftsmith
