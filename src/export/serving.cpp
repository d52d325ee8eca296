#include <algorithm>
#include <bit>
#include <cctype>
#include <format>
#include <nlohmann/json.hpp>

#include "core/log.h"
#include "export/serving.h"
#include "io/files.h"
#include "io/hub.h"

namespace draftsmith {
namespace {

constexpr const char* kMergedModel = "MERGED_MODEL";

// Quotes `text` as one shell word that no program can mistake for a flag.
std::string shell_word(std::string text) {
  if (text.starts_with('-')) text.insert(0, "./");
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-./:+@,").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return text;
  // Control characters are escaped when they are printed, so they must be spelled in a way that the shell undoes.
  const bool has_controls = printable(text) != text;
  std::string quoted = has_controls ? "$'" : "'";
  for (const char c : text) {
    if (has_controls && !is_plain(c)) {
      quoted += std::format("\\x{:02x}", static_cast<unsigned char>(c));
    } else {
      quoted += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
    }
  }
  return quoted + "'";
}

// Both vLLM and SGLang take a hub model's revision as a flag of its own.
std::string model_words(const ServedTarget& target) {
  if (target.needs_merge) return kMergedModel;
  const std::optional<HubId> id = is_present(target.name) ? std::nullopt : HubId::parse(target.name);
  if (!id || id->repository == target.name) return shell_word(target.name);
  return std::format("{} --revision {}", id->repository, shell_word(id->revision));
}

std::vector<std::string> first_notes(std::string version, const ServedTarget& target) {
  std::vector notes{std::move(version)};
  if (target.needs_merge)
    notes.push_back(std::format("{} is the target with its adapter merged in, as PEFT's merge_and_unload() gives it.",
                                kMergedModel));
  return notes;
}

ServingCommand for_family(const ServedTarget& target, ServingCommand serving) {
  const auto first = target.config.first_server_releases.find(serving.server);
  if (first == target.config.first_server_releases.end()) return serving;
  if (first->second.empty())
    return {serving.server, "", {std::format("cannot serve a drafter for a {} target.", target.config.model_type)}};
  serving.notes.front() = first->second + " or newer";
  return serving;
}

// A server keeps each linear-attention layer's state in FP32, once for every token of a block that it verifies.
int64_t state_bytes_per_request(const TargetConfig& target, const DrafterConfig& drafter) {
  int64_t values = 0;
  for (const LayerSpec& layer : target.layers)
    values += std::visit([](const auto& mixer) { return mixer.state_values(); }, layer.mixer);
  return 4 * values * drafter.block_size;
}

}  // namespace

// vLLM and llama.cpp count only the draft tokens, whereas SGLang also counts the anchor.
ServingCommand vllm_command(const ServedTarget& target, const std::filesystem::path& drafter,
                            const DrafterConfig& config) {
  const Json speculation = {
      {"method", "dflash"}, {"model", drafter.string()}, {"num_speculative_tokens", config.block_size - 1}};
  ServingCommand vllm{
      "vLLM",
      std::format("vllm serve {} --speculative-config {}", model_words(target), shell_word(json_text(speculation))),
      first_notes(std::format("{} or newer", config.architecture->kind().first_vllm), target)};
  if (config.mixes_layer_types()) {
    vllm.command.insert(0, "VLLM_USE_V2_MODEL_RUNNER=1 ");
    vllm.notes.emplace_back("The V1 runner refuses mixed sliding and full layers.");
  }
  // vLLM refuses to start if --max-num-seqs, up to 1,024 by default, exceeds the states that its cache holds. The
  // budget is about what an 80 GB card has left beside a 27B target and its drafter.
  if (const int64_t bytes = state_bytes_per_request(target.config, config); bytes > 0) {
    constexpr int64_t kStateBudget = 20'000'000'000;
    vllm.command +=
        std::format(" --max-num-seqs {}", std::bit_floor(std::clamp<uint64_t>(kStateBudget / bytes, 1, 32)));
    vllm.notes.push_back(
        std::format("Each request keeps {} of linear-attention state; raise --max-num-seqs if the card has room.",
                    format_bytes(static_cast<double>(bytes))));
  }
  return for_family(target, vllm);
}

ServingCommand sglang_command(const ServedTarget& target, const std::filesystem::path& drafter,
                              const DrafterConfig& config) {
  return for_family(target,
                    {"SGLang",
                     std::format("python -m sglang.launch_server --model-path {} --speculative-algorithm DFLASH "
                                 "--speculative-draft-model-path {} --speculative-num-draft-tokens {}",
                                 model_words(target), shell_word(drafter), config.block_size),
                     first_notes(std::format("{} or newer", config.architecture->kind().first_sglang), target)});
}

ServingCommand llama_cpp_command(const ServedTarget& target, const std::filesystem::path& gguf,
                                 const DrafterConfig& config) {
  const std::string model = target.needs_merge ? kMergedModel : "TARGET";
  ServingCommand llama_cpp{"llama.cpp",
                           std::format("llama-server -m {}.gguf -md {} --spec-type draft-dflash --spec-draft-n-max {}",
                                       model, shell_word(gguf), config.block_size - 1),
                           first_notes("as in llama-cpp-python 0.3.36, or newer", target)};
  llama_cpp.notes.push_back(model + ".gguf is the served model, as convert_hf_to_gguf.py writes it.");
  return for_family(target, llama_cpp);
}

std::string as_script(const std::vector<ServingCommand>& commands) {
  std::vector<std::string> parts;
  parts.reserve(commands.size());
  for (const auto& [server, command, notes] : commands)
    parts.push_back(std::format("# {} {}{}{}", server, join(notes, "\n# "), command.empty() ? "" : "\n", command));
  return join(parts, "\n");
}

std::string serving_commands(const ServedTarget& target, const std::filesystem::path& drafter,
                             const DrafterConfig& config) {
  const std::string gguf = (drafter.has_filename() ? drafter : drafter.parent_path()).string() + ".gguf";
  ServingCommand llama_cpp = llama_cpp_command(target, gguf, config);
  llama_cpp.command.insert(
      0, std::format("draftsmith export --drafter {} --target {} --format gguf --out {}\n", shell_word(drafter),
                     target.needs_merge ? kMergedModel : shell_word(target.name), shell_word(gguf)));
  return as_script({vllm_command(target, drafter, config), sglang_command(target, drafter, config), llama_cpp});
}

}  // namespace draftsmith
