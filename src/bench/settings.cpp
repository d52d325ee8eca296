#include "bench/settings.h"
#include "job/settings.h"

namespace draftsmith {

SettingTable table_of(BenchSettings& settings) {
  Workload& workload = settings.workload;
  SettingTable table;
  table.add("subject", &settings.subject, "What to time")
      .spelled(Setting::Syntax::kPositional)
      .required()
      .one_of({"step", "kernels", "decode"});
  table.add("preset", &settings.preset, "Built-in shapes").one_of(TargetConfig::preset_names());
  table.add("target", &settings.target, "Take the shapes from this model folder or Hugging Face id")
      .excludes({"preset"});
  table.add("random-weights", &settings.random_weights, "Has no effect, since the weights are always random");
  table.add("tokens", &workload.tokens, "Tokens per step").between(2, 1 << 20);
  table.add("document-length", &workload.document_length, "Tokens per document").between(2, 1 << 20);
  table.add("anchor-rate", &workload.anchor_rate, "Anchors per token").between(1e-6, 1);
  table.add("warm-up-steps", &workload.warm_up_steps, "Steps that are not timed").between(0, 1e4);
  table.add("steps", &workload.steps, "Steps that are timed").between(1, 1e4);
  table.add("context", &workload.context, "In decoding, tokens per prompt").between(1, 1 << 20);
  table.add("batch", &workload.batch, "In decoding, sequences of the batched run").between(1, 4096);
  add_arch_setting(table, workload.arch);
  table.add("block-size", &workload.block_size, "The anchor and the mask tokens after it").between(2, 256);
  add_method_settings(table, workload.method, Method::of_paper());
  table.add("gpu-memory", &workload.gpu_bytes, "GB to use; the step is then split and offloaded as train would do it")
      .spelled(Setting::Syntax::kByteSize)
      .between(1e6, 1e15);
  table.add("profile", &workload.profile, "Also time each kind of operation");
  add_machine_settings(table, settings.machine);
  return table;
}

}  // namespace draftsmith
