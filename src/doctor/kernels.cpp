#include "doctor/findings.h"
#include "doctor/scenarios.h"

namespace draftsmith::doctor {
namespace {

struct Family {
  std::string name;
  std::vector<Scenario> scenarios;
  bool only_in_training = false;

  DType reference = DType::kF32;
};

std::vector<Family> rare_families(const KernelUse& use) {
  using enum ops::Glu;
  const auto experts = [](ops::Glu glu, bool fp8) {
    return std::vector{routed_experts({331, 336, 144, 9, 3, false, fp8, glu}),
                       routed_experts({3, 336, 144, 9, 3, false, fp8, glu})};
  };
  const MatmulCase with_bias_and_addend{ops::Matmul::Form::kForward, 301, 80, 1040, true, true};
  std::vector<Family> all{
      {"Gemma 4 attention",
       {causal_attention({4, 1, 512}, false), paged_attention({4, 1, 512}, 3, 8, 999), rope_of_whole_heads(512)}},
      {"Gemma 4 MLP, head", {gemma4_rows(5376), routing(128, 8, true, true)}},
      {"Gemma 4 experts", experts(kGeGlu, false)},
      {"gpt-oss attention",
       {causal_attention({8, 1, 64, true}, false), paged_attention({8, 1, 64, true}, 3, 8, 128),
        matmul(with_bias_and_addend)}},
      {"gpt-oss experts", experts(kClampedSwiGlu, false)}};
  if (use.fp8) {
    all.push_back({.name = "Gemma 4 in FP8", .scenarios = experts(kGeGlu, true), .reference = DType::kBF16});
    all.push_back({.name = "gpt-oss in FP8", .scenarios = experts(kClampedSwiGlu, true), .reference = DType::kBF16});
    all.back().scenarios.push_back(matmul_in_fp8(with_bias_and_addend));
  }
  return all;
}

// The widths are those of the reference workload's models, so that a GPU runs the kernels that it would train with.
std::vector<Family> families(const KernelUse& use) {
  using enum ops::Matmul::Form;
  const MatmulCase forward{kForward, 301, 80, 1040, false, true};
  const MatmulCase to_weights{kWeightGradient, 96, 176, 333};
  std::vector<Family> all{
      {"matmul",
       {matmul(forward), matmul({kInputGradient, 45, 112, 528}), matmul(to_weights), glu_matmul({301, 200, 328})}},
      {"target attention", {causal_attention({6, 1, 256}, true), causal_attention({4, 2, 128}, false)}},
      {"drafter attention", {block_attention({4, 1, 128}, {16, 200, true, 12})}, true},
      {"convolution", {convolution(1064), convolution(1064, true)}},
      {"gated delta rule", {delta_rule({2, 128, 6, 128, 0, 0}), delta_rule({1, 128, 3, 128, -4, 0}, true)}},
      {"norms and SwiGLU", {norms_and_swiglu(5120, false), norm_and_swiglu_backward(37, 5120, true)}},
      {"experts",
       {routing(256, 8, true), routed_experts({331, 328, 136, 9, 3, true}), routed_experts({3, 328, 136, 9, 3})}},
      {"RoPE", {rope(256, 64), rope(128, 128)}},
      {"loss", {cross_entropy(248320, false), mixed_loss(24835, {0.2F, 0.5F, 0.7F}, false)}},
      {"DFlash 2", {block_convolution(3, 16, 5120), top_candidates(248320, 16), selection(256, 16)}},
      {"DSpark", {confidence_loss(5120, 256, true)}, true},
      {"rows and noise", {gather_fill_and_noise()}},
      {"packed weights", {unpacking(1064)}, true},
      {"optimiser", {optimizer_step(), muon_parts(), muon_parts(DType::kF16), symmetric_matmuls(1096, 136)}, true},
      {"decoding",
       {paged_attention({6, 1, 256}, 3, 16, 999), delta_net_steps({1, 128, 3, 128, -3, 0}, 4),
        delta_net_steps({1, 128, 3, 128, -3, 0}, 1)}},
      {"sampling", {sampling(24835, {}), sampling(24835, {0.7F, 20, 0.95F}), penalties()}},
      {"sampled drafts",
       {rejection_sampling(24835, 0, {0.7F, 20, 0.95F}), rejection_sampling(24835, 16, {1}), selection(24, 5, 0.7F)}}};
  if (use.fp8) {
    all.push_back({"FP8 rounding", {norms_and_swiglu(5120, true), cross_entropy(4112, true), deferred_scales(1072)}});
    all.push_back({.name = "FP8 experts",
                   .scenarios = {routed_experts({331, 336, 144, 9, 3, true, true}),
                                 routed_experts({3, 336, 144, 9, 3, false, true})},
                   .reference = DType::kBF16});
    all.push_back({.name = "FP8 matmul",
                   .scenarios = {fp8_round_trip(), matmul_in_fp8(forward), matmul_in_fp8(to_weights),
                                 glu_matmul({301, 208, 336, true})},
                   .reference = DType::kBF16});
  }
  if (use.rare_kernels) std::ranges::move(rare_families(use), std::back_inserter(all));
  if (!use.training) std::erase_if(all, [](const Family& family) { return family.only_in_training; });
  return all;
}

std::vector<std::string> faults_of(Device& device, const Family& family) try {
  for (const Scenario& scenario : family.scenarios) {
    if (std::vector<std::string> faults = find_faults(device, scenario, family.reference); !faults.empty())
      return faults;
  }
  return {};
} catch (const UserError& error) {
  return {std::string(error.fault())};
} catch (const std::exception& error) {
  return {error.what()};
}

}  // namespace

Findings examine_kernels(Device& device, KernelUse use) {
  use.fp8 = use.fp8 && device.computes_fp8();
  const std::string remedy =
      device.is_gpu()
          ? "try --kernels portable, and another GPU; if only this one fails, see `nvidia-smi -q -d ECC` and "
            "the system log; otherwise report it with this output"
          : "try another host; if that fails too, report it with this output";
  Findings findings;
  for (const Family& family : families(use)) {
    const std::vector<std::string> faults = faults_of(device, family);
    findings.push_back(faults.empty() ? Finding{family.name, "matches the CPU's reference"}
                                      : Finding{family.name, join(faults, "; "), Finding::Verdict::kFault, remedy});
  }
  return findings;
}

}  // namespace draftsmith::doctor
