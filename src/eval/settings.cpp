#include "eval/settings.h"

namespace draftsmith {

SettingTable table_of(EvalSettings& settings) {
  using enum Setting::Syntax;
  SettingTable table;
  add_target_settings(table, settings);
  table.at("target").is_required = false;
  table.at("target").help += "; not needed with --endpoint";
  table.add("drafter", &settings.drafters,
            "Folders, Hugging Face ids, or mtp for the target's own head; all are compared");
  add_decode_settings(table, settings, {.limit = "32", .sampling = "0", .batch = "1"});

  table.start_group("What to measure");
  table.add("sample", &settings.sample, "Take this many rows at random from all the data, in place of the first")
      .between(1, 1e6)
      .excludes({"limit"});
  table.add("by", &settings.by, "Split the results by this field of the rows; dots lead into objects");
  table
      .add("draft-tokens", &settings.draft_tokens,
           "Counts of draft tokens to try, without the anchor [the whole block; 3 and 7 for mtp]")
      .spelled(kCommaList)
      .between(1, 256);
  table.add("drafts", &settings.drafts, "At a temperature, sampled drafts are verified by rejection sampling")
      .one_of({"greedy", "sampled"});
  table.add("concurrency", &settings.concurrency, "Time the steps at these numbers of requests [as --batch]")
      .spelled(kCommaList)
      .between(1, 4096);
  table.add("no-baseline", &settings.baseline, "Leave out plain decoding");
  table.add("report", &settings.report, "Write an HTML report to this file");
  table.add("no-answers", &settings.shows_answers, "Leave the example prompts and answers out of the report")
      .needs("report");

  table.start_group("A running server");
  add_endpoint_settings(table, settings.endpoint);
  table.at("endpoint").help = "A vLLM, SGLang or llama.cpp server to measure; its key goes in OPENAI_API_KEY";
  add_machine_settings(table, settings.machine);
  add_prefix_cache_setting(table, settings.machine);
  return table;
}

}  // namespace draftsmith
