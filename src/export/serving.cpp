#include <algorithm>
#include <array>
#include <bit>
#include <format>
#include <nlohmann/json.hpp>

#include "core/log.h"
#include "core/shell.h"
#include "export/serving.h"
#include "io/files.h"
#include "io/hub.h"

namespace draftsmith {
namespace {

constexpr const char* kMergedModel = "MERGED_MODEL";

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
int64_t state_bytes_per_request(const TargetConfig& target, int32_t draft_tokens) {
  int64_t values = 0;
  for (const LayerSpec& layer : target.layers)
    values += std::visit([](const auto& mixer) { return mixer.state_values(); }, layer.mixer);
  return 4 * values * (draft_tokens + 1);
}

// Holds what differs between the servers' methods of speculation. vLLM and llama.cpp go by the method's name.
struct SpeculativeMethod {
  std::string_view name;
  // In this format, {0} is the drafter, {1} the number of draft tokens, and {2} that number with the anchor.
  std::string_view sglang_flags;
  std::string_view sglang_sampling;  // what makes SGLang sample the drafts, if that takes a flag
};
constexpr std::array kSpeculativeMethods{
    SpeculativeMethod{"dflash", "DFLASH --speculative-draft-model-path {0} --speculative-num-draft-tokens {2}"},
    SpeculativeMethod{"dspark", "DSPARK --speculative-draft-model-path {0} --speculative-dspark-block-size {1}"},
    SpeculativeMethod{"mtp",
                      "NEXTN --speculative-num-steps {1} --speculative-eagle-topk 1 --speculative-num-draft-tokens {2}",
                      " --speculative-use-rejection-sampling"}};

const SpeculativeMethod& method_of(const Speculation& speculation) {
  const std::string_view name = speculation.config ? speculation.config->architecture->kind().serving_method : "mtp";
  return *std::ranges::find(kSpeculativeMethods, name, &SpeculativeMethod::name);
}

// Any release that runs a target also runs its MTP head.
std::string least_release(const Speculation& speculation, std::string_view DrafterArchitecture::Kind::* release) {
  if (!speculation.config) return "in any release that runs the target";
  return std::format("{} or newer", speculation.config->architecture->kind().*release);
}

}  // namespace

ServingCommand vllm_command(const ServedTarget& target, const Speculation& speculation) {
  Json config = {{"method", method_of(speculation).name}};
  if (speculation.config) config["model"] = speculation.drafter.string();
  config["num_speculative_tokens"] = speculation.draft_tokens;
  if (speculation.samples_drafts) config["draft_sample_method"] = "probabilistic";
  ServingCommand vllm{
      "vLLM", std::format("vllm serve {} --speculative-config {}", model_words(target), shell_word(json_text(config))),
      first_notes(least_release(speculation, &DrafterArchitecture::Kind::first_vllm), target)};
  if (speculation.config && speculation.config->mixes_layer_types()) {
    vllm.command.insert(0, "VLLM_USE_V2_MODEL_RUNNER=1 ");
    vllm.notes.emplace_back("The V1 runner refuses mixed sliding and full layers.");
  }
  // vLLM refuses to start if --max-num-seqs, up to 1,024 by default, exceeds the states that its cache holds. The
  // budget is about what an 80 GB card has left beside a 27B target and its drafter.
  if (const int64_t bytes = state_bytes_per_request(target.config, speculation.draft_tokens); bytes > 0) {
    constexpr int64_t kStateBudget = 20'000'000'000;
    vllm.command +=
        std::format(" --max-num-seqs {}", std::bit_floor(std::clamp<uint64_t>(kStateBudget / bytes, 1, 32)));
    vllm.notes.push_back(
        std::format("Each request keeps {} of linear-attention state; raise --max-num-seqs if the card has room.",
                    format_bytes(static_cast<double>(bytes))));
  }
  return for_family(target, vllm);
}

ServingCommand sglang_command(const ServedTarget& target, const Speculation& speculation) {
  const SpeculativeMethod& method = method_of(speculation);
  const std::string drafter = shell_word(speculation.drafter);
  const int32_t with_anchor = speculation.draft_tokens + 1;
  ServingCommand sglang{
      "SGLang",
      std::format(
          "python -m sglang.launch_server --model-path {} --speculative-algorithm {}{}", model_words(target),
          std::vformat(method.sglang_flags, std::make_format_args(drafter, speculation.draft_tokens, with_anchor)),
          speculation.samples_drafts ? method.sglang_sampling : ""),
      first_notes(least_release(speculation, &DrafterArchitecture::Kind::first_sglang), target)};
  if (speculation.config) {
    const bool server_samples = !speculation.config->architecture->is_plain();
    if (speculation.samples_drafts && !server_samples) sglang.notes.emplace_back("It drafts greedily with DFlash.");
    if (!speculation.samples_drafts && server_samples)
      sglang.notes.emplace_back("At a temperature it samples these drafts, which `eval --drafts sampled` measures.");
  }
  return for_family(target, sglang);
}

ServingCommand llama_cpp_command(const ServedTarget& target, const Speculation& speculation) {
  try {
    if (speculation.config) speculation.config->architecture->check_gguf(*speculation.config);
  } catch (const UserError& error) {
    return {"llama.cpp", "", {"cannot serve this drafter.", std::string(error.fault())}};
  }
  const std::string model = target.needs_merge ? kMergedModel : "TARGET";
  ServingCommand llama_cpp{"llama.cpp",
                           std::format("llama-server -m {}.gguf{} --spec-type draft-{} --spec-draft-n-max {}", model,
                                       speculation.config ? " -md " + shell_word(speculation.drafter) : "",
                                       method_of(speculation).name, speculation.draft_tokens),
                           first_notes("as in llama-cpp-python 0.3.36, or newer", target)};
  if (speculation.samples_drafts) llama_cpp.notes.emplace_back("It drafts greedily.");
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

std::string serving_commands(const ServedTarget& target, const Speculation& speculation) {
  const std::filesystem::path& drafter = speculation.drafter;
  Speculation as_gguf = speculation;
  as_gguf.drafter = (drafter.has_filename() ? drafter : drafter.parent_path()).string() + ".gguf";
  ServingCommand llama_cpp = llama_cpp_command(target, as_gguf);
  if (speculation.config && !llama_cpp.command.empty()) {
    if (is_present(as_gguf.drafter))
      llama_cpp.notes.emplace_back(
          "The GGUF file is already there. If it is of older weights, delete it first; if not, skip the export.");
    llama_cpp.command.insert(
        0, std::format("draftsmith export --drafter {} --target {} --format gguf --out {}\n", shell_word(drafter),
                       target.needs_merge ? kMergedModel : shell_word(target.name), shell_word(as_gguf.drafter)));
  }
  return as_script({vllm_command(target, speculation), sglang_command(target, speculation), llama_cpp});
}

}  // namespace draftsmith
