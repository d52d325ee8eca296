#include <algorithm>
#include <bit>
#include <format>

#include "job/settings.h"

namespace draftsmith {
namespace {

using enum Setting::OnResume;
using enum Setting::Syntax;

void add_drafter_settings(SettingTable& table, TrainSettings& settings) {
  DrafterChoices& drafter = settings.drafter;
  table.start_group("Drafter");
  table.add("init", &settings.init, "A drafter to start from, whose settings replace those below")
      .resume(kFixed)
      .by_content();
  add_arch_setting(table, drafter.arch);
  table.at("arch").in_recipe("fast", "dflash2");
  table.add("layers", &drafter.layers, "Layers of the drafter [5]").between(1, 64).resume(kFixed);
  table.add("taps", &drafter.taps, "Target layers whose hidden states the drafter reads, from 0 [evenly spread]")
      .spelled(kCommaList)
      .resume(kFixed);
  table
      .add("block-size", &drafter.block_size,
           "The anchor and the mask tokens after it, which draft one token each; in dspark the anchor drafts too [16]")
      .between(2, 256)
      .in_recipe("fast", 8.0)
      .resume(kFixed);
  table.add("mask-token", &settings.mask_token, "A token id that text never holds [found for you]")
      .between(0, kNoLimit)
      .resume(kFixed);
  table.add("window", &drafter.window, "The sliding window's length; 0 is full attention [0]")
      .between(0, 1 << 24)
      .resume(kFixed);
  table.add("causal", &drafter.causal, "Each block position attends only to the earlier ones").resume(kFixed);
  table.add("layer-types", &drafter.layer_types, "full or sliding, for each layer").spelled(kCommaList).resume(kFixed);
}

void add_schedule_settings(SettingTable& table, TrainSettings& settings) {
  table.start_group("Training");
  table
      .add("recipe", &settings.recipe,
           "Other defaults: fast for the least GPU time (DFlash 2, blocks of 8, replay), or paper for the published "
           "ones")
      .one_of({"fast", "paper"});
  add_method_settings(table, settings.method, Method::by_default());
  // A run stores only the one of these two that decides its length.
  const bool by_steps = settings.steps > 0;
  table.add("steps", &settings.steps, "Optimizer steps; overrides --epochs [as the epochs take]")
      .between(1, 1e7)
      .resume(kChangeable)
      .stored_if(by_steps);
  table.add("epochs", &settings.epochs, "Passes over the data")
      .between(1, 1e4)
      .in_recipe("fast", 2.0)
      .resume(kChangeable)
      .stored_if(!by_steps);
  table.add("replay", &settings.replay, "Uses of each sample for one pass of the target")
      .between(1, 16)
      .in_recipe("fast", 2.0)
      .resume(kFixed)
      .implied("1");
  table
      .add("replay-window", &settings.replay_window,
           "New tokens between a sample's first and last use [as many as the memory holds]")
      .between(0, 1e12)
      .resume(kFixed)
      .inherited()
      .stored_if(settings.replay > 1);
  table
      .add("replay-memory", &settings.replay_bytes,
           "GB for each rank's pool of features [the GPU's spare memory, or the host's]")
      .spelled(kByteSize)
      .between(0, 1e15);
  table
      .add("batch-tokens", &settings.batch_tokens,
           "Tokens per step, counting those that a session's samples share once [1,024 to 65,536, by the data's size]")
      .between(1, kNoLimit)
      .resume(kFixed);
  table
      .add("micro-batch-tokens", &settings.micro_batch_tokens,
           "Tokens per micro-batch [8,192 on a GPU, else 2,048; fewer to fit]")
      .between(1, 1 << 20)
      .resume(kFree);
  table.add("micro-batch-anchors", &settings.micro_batch_anchors, "Anchors per pass of the drafter [as many as fit]")
      .between(1, 1 << 20)
      .resume(kFree);
  // The DFlash paper takes 512 anchors from a sequence of up to 3,072 tokens.
  table.add("anchor-rate", &settings.anchor_rate, "Anchors per supervised token")
      .between(1e-6, 1)
      .in_recipe("paper", 1.0 / 6)
      .resume(kChangeable);
  table.add("noise", &settings.noise, "Half-width of the uniform noise on the target's hidden states")
      .between(0, 1e3)
      .in_recipe("paper", 0.0)
      .resume(kChangeable);
  table.add("lr", &settings.learning_rate, "Peak learning rate [by --optimizer, --init and the target's width]")
      .between(0, 1)
      .in_recipe("paper", 6e-4)
      .resume(kChangeable);
  table.add("warm-up", &settings.schedule.warm_up, "Share of the steps over which the learning rate rises")
      .between(0, 1)
      .resume(kChangeable);
  table
      .add("cool-down", &settings.schedule.cool_down,
           "Hold the peak rate, then lower it linearly over this share of the steps; 0 is cosine decay")
      .between(0, 1)
      .in_recipe("fast", 0.5)
      .resume(kChangeable)
      .implied("0.0");
  table.add("weight-decay", &settings.optimizer.weight_decay, "Applies to matrices only")
      .between(0, 1)
      .in_recipe("fast", 0.1)
      .resume(kChangeable);
  table.add("clip", &settings.optimizer.max_gradient_norm, "Largest gradient norm; 0 is no limit")
      .between(0, kNoLimit)
      .resume(kChangeable);
  table
      .add("eval-every", &settings.eval_every,
           "Steps between validations; 0 is only at the end [a twentieth of the run, at least 200]")
      .between(0, kNoLimit)
      .resume(kFree);
  table
      .add("eval-prompts", &settings.eval_prompts,
           "Prompts to try the drafter on in real decoding, at the end [8 on a GPU, else 4; 0 with --features]")
      .between(0, kNoLimit)
      .resume(kFree);
}

void add_checkpoint_settings(SettingTable& table, TrainSettings& settings) {
  SaveSettings& saving = settings.saving;
  table.start_group("Checkpoints and guards");
  table.add("checkpoint-every", &saving.every_steps, "Steps between checkpoints; 0 is never by step")
      .between(0, kNoLimit)
      .resume(kFree);
  table.add("checkpoint-minutes", &saving.every_minutes, "Minutes between checkpoints; 0 is never by time")
      .between(0, kNoLimit)
      .resume(kFree);
  table.add("keep-checkpoints", &saving.kept, "How many of the newest checkpoints to keep; 0 writes none [2]")
      .between(0, 1e5)
      .resume(kFree);
  table.add("no-background-saves", &saving.in_background,
            "Wait for the disk, instead of copying to the host's memory first");
  table.add("allow-change", &settings.allowed_changes, "Resume although these settings differ from the checkpoint's")
      .spelled(kCommaList);
  table
      .add("no-target-check", &settings.check_target,
           "Go on although the target's hidden states or perplexity look broken")
      .resume(kFree);
}

void add_rank_settings(SettingTable& table, TrainSettings& settings) {
  table.start_group("Memory and several GPUs");
  table.add("dry-run", &settings.dry_run,
            "Print the plan of steps, memory, disk and time, without the weights, and stop");
  table
      .add("gpu-memory", &settings.gpu_bytes,
           "GB to use of each GPU; with --dry-run, plan for such a card. Also takes 80GiB or 81559MiB")
      .spelled(kByteSize)
      .between(1e6, 1e15);
  add_devices_setting(table, settings.machine).help = "GPUs to train on, such as 0,1,2,3, or all";
  table.add("layout", &settings.layout, "auto, data, or split:T+D: T ranks run the target, and D train the drafter")
      .resume(kFree);
  table.add("rank-timeout", &settings.rank_timeout_seconds, "Seconds after which a stalled rank ends the job")
      .between(1, 1e6);
}

}  // namespace

int64_t default_batch_tokens(int64_t tokens_of_run) {
  return static_cast<int64_t>(std::clamp<uint64_t>(std::bit_floor<uint64_t>(tokens_of_run / 2000), 1024, 65536));
}

void add_arch_setting(SettingTable& table, std::string& arch) {
  table
      .add("arch", &arch,
           "dflash2 adds convolutions and a selector, and dspark a Markov head, also to a DFlash --init [dflash]")
      .one_of(DrafterArchitecture::names())
      .resume(kFixed)
      .implied("dflash");
}

void add_method_settings(SettingTable& table, Method& method, const Method& defaults) {
  // Runs from before these settings existed used the paper's method.
  const auto add = [&](const char* flag, std::optional<std::string> Method::* field,
                       std::string_view help) -> Setting& {
    const std::string of_paper = *(Method::of_paper().*field);
    return table.add(flag, &(method.*field), std::format("{} [{}]", help, *(defaults.*field)))
        .in_recipe("paper", of_paper)
        .implied(of_paper)
        .inherited();
  };
  add("optimizer", &Method::optimizer, "For the drafter's projections").one_of({"adamw", "muon"}).resume(kFixed);
  add("loss", &Method::loss, "ce, kl, tv, or a mix such as ce=0.1,tv=0.9").resume(kChangeable);
  add("labels", &Method::labels, "The data's tokens, or the target's first choices")
      .one_of({"data", "teacher"})
      .resume(kChangeable);
  add("slot-weights", &Method::position_weights,
      "Weigh a block position's loss by its index, or by how likely it is to be reached")
      .one_of({"decay", "dpace"})
      .resume(kChangeable);
}

void apply_recipe(SettingTable& table, const TrainSettings& settings) {
  // A loaded drafter keeps its own shape, whatever the recipe.
  if (!settings.init.empty()) {
    for (Setting& row : table.rows()) {
      if (row.group == table.at("init").group) row.by_recipe.clear();
    }
  }
  table.apply_recipe(settings.recipe);
}

SettingTable table_of(TrainSettings& settings) {
  SettingTable table;
  add_target_settings(table, settings);
  table.add("out", &settings.out, "The run's folder").required();
  add_training_data_settings(table, settings);
  table.at("data").is_required = false;
  table.add("features", &settings.features, "What `extract` or vLLM wrote, to train without running the target")
      .resume(kChangeable)
      .by_content();
  table.add("held-out", &settings.held_out, "Conversations kept for validation [1 in 32, at most 64]")
      .between(0, kNoLimit)
      .resume(kFixed);
  table.add("validation", &settings.validation, "Data to validate on, in place of a part of --data")
      .excludes({"held-out"})
      .needs("data")
      .resume(kFixed)
      .by_content();
  table
      .add("data-weight", &settings.data_weights,
           "For each value of --data, its share of the conversations drawn [by their sizes]")
      .between(0, kNoLimit)
      .needs("data")
      .resume(kFixed);
  add_drafter_settings(table, settings);
  add_schedule_settings(table, settings);
  add_checkpoint_settings(table, settings);
  add_rank_settings(table, settings);
  add_machine_settings(table, settings.machine);
  add_prefix_cache_setting(table, settings.machine);
  table.at("allow-change").one_of(table.changeable_flags());
  return table;
}

}  // namespace draftsmith
