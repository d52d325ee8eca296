#include "export/export.h"

#include <format>
#include <nlohmann/json.hpp>
#include <random>

#include "core/shell.h"
#include "export/formats.h"
#include "export/model_card.h"
#include "io/files.h"

namespace draftsmith {
namespace {

namespace fs = std::filesystem;

// This temporary folder is renamed to its final name by commit(), and is deleted if commit() is never called.
class PartialFolder {
 public:
  explicit PartialFolder(const fs::path& folder)
      : folder_((fs::weakly_canonical(fs::absolute(folder)) / "").parent_path()),
        partial_(std::format("{}.{:08x}.partial", folder_.string(), std::random_device()())) {
    fs::create_directories(partial_);
  }
  PartialFolder(const PartialFolder&) = delete;
  PartialFolder& operator=(const PartialFolder&) = delete;
  ~PartialFolder() {
    std::error_code ignored;
    fs::remove_all(partial_, ignored);
  }

  const fs::path& path() const { return partial_; }
  // rename(2) replaces only an empty folder.
  void commit() const {
    fs::rename(partial_, folder_);
    sync_folder(folder_.parent_path());
  }

 private:
  fs::path folder_;
  fs::path partial_;
};

fs::path card_of(const ExportSettings& settings) {
  return settings.format == "gguf" ? fs::path(settings.out.string() + ".md") : settings.out / "README.md";
}

void refuse_taken_place(const ExportSettings& settings) {
  const fs::path& out = settings.out;
  if (out.empty()) throw UserError("--out", "is empty", "name a new folder, or for gguf a new file");
  if (settings.format == "gguf" && (fs::is_directory(out) || !out.has_filename()))
    throw UserError(out.string(), "is a folder, but GGUF is one file",
                    "name one, such as " + (out / "drafter.gguf").string());
  if (is_present(out) && !(fs::is_directory(out) && fs::is_empty(out)))
    throw UserError(out.string(), "is already there, and an export replaces nothing",
                    "delete it, or choose another --out");
  // Replacing the current folder would leave the user's shell in a deleted folder.
  if (is_present(out) && fs::equivalent(out, "."))
    throw UserError(out.string(), "is the current folder", "name a new folder in it");
  if (is_present(card_of(settings)))
    throw UserError(card_of(settings).string(), "is already there, and the model card would replace it",
                    "move it away, or choose another --out");
}

void warn_of_losses(const ExportSource& source, const std::string& format, Log& log) {
  if (!source.config.causal() && format != "hf") {
    log.warn(
        std::format("the drafter mixes causal and bidirectional layers, but from this format {}, so fewer tokens "
                    "may be accepted; --format hf keeps the mix",
                    format == "gguf" ? "llama.cpp makes all of them bidirectional" : "vLLM makes all of them causal"));
  }
  if (format != "gguf" && source.decoding && !source.decoding->drafter.empty()) {
    log.warn(std::format(
        "the export's {} names your local paths and the values of any --by; look at it before you publish the folder",
        DecodingReport::kFileName));
  }
  if (!source.record.sources.adapter.empty()) {
    log.info(std::format("the drafter was trained with the adapter {}; serve it with a target that has this merged in",
                         source.record.sources.adapter));
  }
}

std::vector<ServingCommand> commands_for(const std::string& format, const ExportSource& source,
                                         const std::string& target_name, const fs::path& drafter) {
  // A --target other than the one that the drafter was trained with is taken to be the merged model.
  const DrafterSources& trained = source.record.sources;
  const bool is_base = source.target_name == trained.target || is_same_file(source.target_name, trained.target);
  const ServedTarget target{target_name, source.target, is_base && !trained.adapter.empty()};
  const Speculation speculation = Speculation::of(drafter, source.config);
  if (format == "gguf") return {llama_cpp_command(target, speculation)};
  std::vector commands{vllm_command(target, speculation)};
  if (format == "hf") commands.push_back(sglang_command(target, speculation));
  return commands;
}

// A card is published, so its commands have placeholders where the printed ones have local paths.
std::string script_for_card(const std::string& format, const ExportSource& source) {
  return as_script(commands_for(format, source, is_on_hub(source.target_name) ? source.target_name : "TARGET",
                                format == "gguf" ? "DRAFTER.gguf" : "DRAFTER"));
}

}  // namespace

SettingTable table_of(ExportSettings& settings) {
  SettingTable table;
  table.add("drafter", &settings.drafter, "A drafter's folder or Hugging Face id").required();
  table.add("format", &settings.format, "hf for vLLM and SGLang, speculators for vLLM, gguf for llama.cpp")
      .required()
      .one_of({"hf", "speculators", "gguf"});
  table.add("out", &settings.out, "A new folder, or for gguf a new file").required();
  table.add("target", &settings.target, "A model folder or a Hugging Face id [the one that the drafter names]");
  return table;
}

Exported export_for_serving(const ExportSettings& settings, const HubSettings& hub, Log& log) try {
  refuse_taken_place(settings);
  const ExportSource source = ExportSource::open(settings.drafter, settings.target, hub, log);
  warn_of_losses(source, settings.format, log);
  Exported exported{source.target_name, card_of(settings),
                    commands_for(settings.format, source, source.target_name, settings.out)};
  const std::string card = model_card(source, script_for_card(settings.format, source));
  if (settings.format == "gguf") {
    fs::create_directories(fs::absolute(settings.out).parent_path());
    AtomicFile card_file(exported.card);
    card_file.write(std::as_bytes(std::span(card)));
    write_gguf_drafter(source, settings.out);
    card_file.commit();
    return exported;
  }
  const PartialFolder folder(settings.out);
  (settings.format == "hf" ? write_hf_drafter : write_speculators_drafter)(source, folder.path());
  write_text_file(folder.path() / exported.card.filename(), card);
  if (source.decoding) write_text_file(folder.path() / DecodingReport::kFileName, source.decoding->text);
  folder.commit();
  return exported;
} catch (const fs::filesystem_error& error) {
  throw UserError(settings.out.string(), std::format("cannot be written: {}", error.code().message()),
                  "choose a new name for --out, in a folder that you may write to");
}

void add_evaluation_to_export(const fs::path& folder, const std::string& target, Json findings, const HubSettings& hub,
                              Log& log) {
  // The file is published with the drafter, so it names no path.
  for (const char* key : {"drafter", "drafters", "by_source", "comparisons", "verdict", "mtp"}) findings.erase(key);
  write_text_file(folder / DecodingReport::kFileName, json_text(findings, 2) + '\n');
  const ExportSource source = ExportSource::open(folder, target, hub, log);
  write_text_file(card_of({.format = "hf", .out = folder}), model_card(source, script_for_card("hf", source)));
}

std::string upload_command(const ExportSettings& settings) {
  const std::string command = "hf upload YOUR_NAME/DRAFTER_NAME ";
  if (settings.format != "gguf") return command + shell_word(settings.out) + " .";
  return std::format("{0}{1} && {0}{2} README.md", command, shell_word(settings.out), shell_word(card_of(settings)));
}

}  // namespace draftsmith
