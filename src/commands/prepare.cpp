#include "data/prepare.h"

#include <format>
#include <fstream>
#include <nlohmann/json.hpp>

#include "commands/prepare.h"
#include "core/stopwatch.h"
#include "data/data_files.h"
#include "data/inspect.h"
#include "data/rows.h"
#include "data/schemas/schemas.h"
#include "data/text_files.h"
#include "io/files.h"
#include "job/job_data.h"
#include "model/target/config.h"

namespace draftsmith {
namespace {

// Writes the --dump file. The write is not atomic, since the file may be a pipe. The file is opened only at the first
// row, so that a command that fails early leaves it unchanged.
class Dump {
 public:
  explicit Dump(std::filesystem::path file) : file_(std::move(file)) {}

  void add(const RowResult& row) {
    if (rows_ == 0) out_.open(file_, std::ios::binary);
    if (out_ << dump_row(++rows_, row) << '\n' << std::flush) return;
    throw UserError(file_.string(), "cannot write: " + std::generic_category().message(errno),
                    "free some disk space, or choose a folder that you may write to");
  }

 private:
  std::filesystem::path file_;
  std::ofstream out_;
  int64_t rows_ = 0;
};

bool lies_in(const std::filesystem::path& file, const std::filesystem::path& folder) {
  std::error_code missing;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(
           folder, std::filesystem::directory_options::skip_permission_denied, missing)) {
    if (is_same_file(entry, file)) return true;
  }
  return false;
}

// An earlier dump may be replaced wherever it is, but no other file in a folder that this command reads.
void refuse_dump_over_input(const PrepareSettings& settings, const std::filesystem::path& model) {
  if (!is_present(settings.dump)) return;
  const bool is_earlier_dump = start_of_file(settings.dump).starts_with(R"({"row":1,)");
  const auto check = [&](const std::filesystem::path& input, std::string_view flag) {
    if (is_same_file(input, settings.dump) || (!is_earlier_dump && lies_in(settings.dump, input)))
      throw UserError("--dump", std::format("{} is also in {}", settings.dump.string(), flag), "choose another file");
  };
  for (const std::filesystem::path& input : settings.data) check(input, "--data");
  check(model, "--target");
  check(settings.chat_template, "--chat-template");
  check(settings.config_file, "--config");
}

Json rows_by_logged_model(const DataSummary& summary) {
  Json counts = Json::object();
  for (const auto& [remark, rows] : summary.remarks) {
    if (remark.starts_with(kLoggedModelRemark)) counts[remark.substr(kLoggedModelRemark.size())] = rows;
  }
  return counts;
}

Json statistics(const DataSummary& summary) {
  return {{"rows", summary.rows},
          {"kept", summary.kept},
          {"skipped", summary.skipped},
          {"samples", summary.samples()},
          {"tokens", summary.tokens()},
          {"supervised_tokens", summary.supervised_tokens},
          {"clipped_supervised_tokens", summary.clipped_tokens},
          {"needed_max_length", std::max(summary.needed_length, summary.length_at(1))},
          {"length",
           {{"min", summary.length_at(0)},
            {"median", summary.length_at(0.5)},
            {"p90", summary.length_at(0.9)},
            {"p99", summary.length_at(0.99)},
            {"max", summary.length_at(1)}}},
          {"answers", summary.answers},
          {"answers_without_reasoning", summary.answers - summary.answers_with_reasoning},
          {"logged_models", rows_by_logged_model(summary)},
          {"remarks", summary.remarks}};
}

std::string summary_text(const DataSummary& summary) {
  const auto percent = [](int64_t part, int64_t whole) {
    return 100 * static_cast<double>(part) / static_cast<double>(whole);
  };
  std::string text = std::format("rows      {}\n  kept    {}\n  skipped {}\n", summary.rows, summary.kept,
                                 summary.rows - summary.kept);
  for (const auto& [cause, rows] : summary.skipped) text += std::format("    {:<28}{}\n", cause, rows);
  text +=
      std::format("samples   {}\ntokens    {}, of which {} supervised ({:.0f}%)\n", summary.samples(), summary.tokens(),
                  summary.supervised_tokens, percent(summary.supervised_tokens, summary.tokens()));
  text +=
      std::format("length    shortest {}, median {}, 90% within {}, 99% within {}, longest {}\n", summary.length_at(0),
                  summary.length_at(0.5), summary.length_at(0.9), summary.length_at(0.99), summary.length_at(1));
  if (const int64_t without = summary.answers - summary.answers_with_reasoning; summary.answers > 0) {
    text += std::format("answers   {}, of which {} without reasoning ({:.0f}%)\n", summary.answers, without,
                        percent(without, summary.answers));
  }
  return text;
}

}  // namespace

SettingTable table_of(PrepareSettings& settings) {
  SettingTable table;
  add_target_setting(table, settings).help += "; its weights are not needed";
  table.add("show", &settings.show, "Print the first samples, with their supervised text marked [none]")
      .between(0, kNoLimit);
  table.add("dump", &settings.dump, "Write each row's token ids and loss mask, or why it is skipped, as JSON Lines");
  table.add("strict", &settings.strict, "Exit with status 2 if any row is skipped");
  add_training_data_settings(table, settings);
  table.start_group("Machine and output");
  table.add("threads", &settings.threads, "Threads that tokenise [one for each core, up to 16]").between(1, 256);
  table.add("color", &settings.colour, "auto is colour on a terminal, and brackets elsewhere")
      .one_of({"auto", "always", "never"});
  return table;
}

PrepareReport prepare(const PrepareSettings& settings, const CommandContext& context) {
  const std::filesystem::path model =
      locate_model(settings.target, ModelFiles::kWithoutWeights, context.hub, context.log);
  const int64_t vocabulary = TargetConfig::read_without_layers(model).vocabulary;
  refuse_dump_over_input(settings, model);
  const auto [tokenizer, chat_template] = TextFiles::load(model, {}, settings, context.log);
  Preparation preparation{
      JobData::options(settings, list_data_files(settings.data, settings.dump, context.hub, context.log), vocabulary),
      tokenizer, chat_template};
  preparation.options.threads = settings.threads;
  const std::vector<std::filesystem::path>& files = preparation.options.files;
  Dump dump(settings.dump);
  if (!settings.dump.empty()) preparation.visit = [&](const RowResult& row) { dump.add(row); };

  const Stopwatch watch;
  TokenCacheDir cache_dir(context.cache, context.log);
  const Prepared prepared = prepare_tokens(preparation, cache_dir, context.log);
  const DataSummary& summary = prepared.summary;
  summary.warn_of_clipping(context.log);
  const std::filesystem::path cache = cache_dir.file(prepared.key);
  Json json = statistics(summary);
  json.update({{"cache", cache},
               {"reused", prepared.reused != nullptr},
               {"tokens_per_second", static_cast<double>(summary.tokens()) / watch.seconds()}});
  std::string text;
  if (settings.show > 0) {
    const std::shared_ptr<const TokenCache> tokens = prepared.open(cache_dir, vocabulary);
    const bool colour = settings.colour == "always";
    for (const SampleView& sample : std::span(tokens->samples()).first(std::min(settings.show, summary.samples()))) {
      const std::string place = std::format("{}:{}", files.at(sample.file).string(), sample.line);
      json["shown"].push_back({{"row", place}, {"parts", sample_parts(sample, tokenizer)}});
      text += std::format("--- {}: {} tokens, {} supervised\n{}\n\n", printable(place), sample.tokens.size(),
                          sample.supervised_tokens, show_sample(sample, tokenizer, colour));
    }
  }
  text += std::format("{}cache     {} ({})", summary_text(summary), printable(cache.string()),
                      format_bytes(static_cast<double>(std::filesystem::file_size(cache))));
  PrepareReport report{std::move(json), std::move(text)};
  if (settings.strict && summary.kept < summary.rows) {
    const DataSummary::SkippedRow& first = summary.examples.at(0);
    report.refusal.emplace(
        "--strict", std::format("{}; first, {}: {}", count_skips(summary.skipped), first.place(files), first.detail),
        "mend or remove those rows, all of which --dump names, or leave out --strict");
  }
  return report;
}

}  // namespace draftsmith
