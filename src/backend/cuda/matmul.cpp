#include "ops/matmul.h"

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <format>
#include <map>
#include <sstream>
#include <utility>

#include "backend/cuda/cuda_device.h"
#include "backend/cuda/matmul_spot_check.h"
#include "backend/cuda/quantise.h"
#include "backend/cuda/symmetric_matmul.h"
#include "backend/cuda/tuning.h"

// cuBLASLt is column-major, so it computes outᵀ = bᵀ · aᵀ: its A is our b.
namespace draftsmith::cuda {
namespace {

constexpr int64_t kWorkspaceBytes = int64_t{64} << 20U;
constexpr int kCandidates = 6;
constexpr double kMinTunedFlops = 1e10;
constexpr int64_t kMinTunedWeightBytes = int64_t{8} << 20U;

using cuda::check;
void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(std::format("cuBLASLt: {}", cublasLtGetStatusString(status)));
}

cudaDataType_t cuda_type(DType dtype) {
  if (dtype == DType::kFP8) return CUDA_R_8F_E4M3;
  if (dtype == DType::kF16) return CUDA_R_16F;
  return dtype == DType::kBF16 ? CUDA_R_16BF : CUDA_R_32F;
}

cublasLtMatrixLayoutOpaque_t layout_of(const Tensor& tensor) {
  cublasLtMatrixLayoutOpaque_t layout{};
  check(cublasLtMatrixLayoutInit(&layout, cuda_type(tensor.dtype), tensor.cols, tensor.rows, tensor.stride));
  return layout;
}

// Describes a matmul in cuBLASLt's terms.
struct Problem {
  cublasLtMatmulDescOpaque_t description{};
  cublasLtMatrixLayoutOpaque_t first;
  cublasLtMatrixLayoutOpaque_t second;
  cublasLtMatrixLayoutOpaque_t addend;
  cublasLtMatrixLayoutOpaque_t out;

  explicit Problem(const ops::Matmul& op)
      : first(layout_of(op.b)),
        second(layout_of(op.a)),
        addend(layout_of(op.addend ? op.addend : op.out)),
        out(layout_of(op.out)) {
    check(cublasLtMatmulDescInit(&description, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    set(CUBLASLT_MATMUL_DESC_TRANSA, op.b_is_transposed() ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, op.a_is_transposed() ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (op.bias) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, op.bias.data);
    }
    if (op.a.dtype == DType::kFP8) set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, static_cast<int8_t>(op.fast_accumulation));
    if (op.a.scales != nullptr) {
      set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
      set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
      set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, op.b.scales);
      set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, op.a.scales);
    }
  }

  template <typename T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) {
    check(cublasLtMatmulDescSetAttribute(&description, attribute, static_cast<const void*>(&value), sizeof(T)));
  }
};

// Some split-K algorithms of cuBLASLt drop the end of the sum where the depth is not a multiple of the number of splits
// (NVIDIA's bug 6580689). Depths share a tuned algorithm, so this is asked again for each depth.
bool sums_whole_depth(const ops::Matmul& op, const cublasLtMatmulAlgo_t& algorithm) {
  int32_t splits = 0;
  size_t written = 0;
  check(cublasLtMatmulAlgoConfigGetAttribute(&algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, &splits, sizeof(splits),
                                             &written));
  return splits <= 1 || op.depth() % splits == 0;
}

class MatmulRunner {
 public:
  explicit MatmulRunner(CudaDevice& gpu) : gpu_(gpu) { check(cublasLtCreate(&handle_)); }
  MatmulRunner(const MatmulRunner&) = delete;
  MatmulRunner& operator=(const MatmulRunner&) = delete;
  ~MatmulRunner() { cublasLtDestroy(handle_); }

  void run(const ops::Matmul& op) {
    if (!op.is_fp8() || !(gpu_.scales_fp8_apart() || op.out.has_deferred_scales())) {
      multiply(op);
      return;
    }
    // cuBLASLt takes a scale for each row only on Hopper. Elsewhere a later kernel applies the scales.
    ops::Matmul unscaled = op;
    unscaled.a.scales = unscaled.b.scales = nullptr;
    unscaled.bias = unscaled.addend = {};
    unscaled.out = op.addend ? gpu_.arena().alloc_like(op.out) : op.out.without_scales();
    multiply(unscaled);
    if (!op.out.has_deferred_scales()) scale_output(gpu_, unscaled.out, op);
  }

 private:
  using Key = std::array<int64_t, 12>;

  void multiply(const ops::Matmul& op) {
    workspace_ = gpu_.arena().alloc(DType::kI32, 1, kWorkspaceBytes / 4);
    // The autotuner's timing runs must not accumulate into the real output.
    ops::Matmul timing_op = op;
    if (is_tuned(op) && op.addend.data == op.out.data) timing_op.out = gpu_.arena().alloc_like(op.out);
    if (!gpu_.in_dry_run()) launch(op, algorithm_for(op, timing_op));
  }

  // A large weight is worth tuning even for few rows, since the matmul then takes as long as reading that weight.
  bool is_tuned(const ops::Matmul& op) const {
    return gpu_.kernels().tune && (op.flops() >= kMinTunedFlops || op.b.bytes() >= kMinTunedWeightBytes);
  }

  void launch(const ops::Matmul& op, const cublasLtMatmulAlgo_t& algorithm) {
    Problem problem(op);
    const float alpha = op.scale;
    const float beta = op.addend ? op.addend_scale : 0;
    check(cublasLtMatmul(handle_, &problem.description, &alpha, op.b.data, &problem.first, op.a.data, &problem.second,
                         &beta, op.addend ? op.addend.data : op.out.data, &problem.addend, op.out.data, &problem.out,
                         &algorithm, workspace_.data, kWorkspaceBytes, gpu_.stream()));
  }

  cublasLtMatmulAlgo_t algorithm_for(const ops::Matmul& op, const ops::Matmul& timing_op) {
    const Key key{static_cast<int64_t>(op.form),
                  static_cast<int64_t>(op.a.dtype),
                  static_cast<int64_t>(op.out.dtype),
                  op.bias.cols,
                  op.fast_accumulation,
                  op.out.rows,
                  op.out.cols,
                  op.depth(),
                  op.a.stride,
                  op.b.stride,
                  op.addend.stride,
                  op.out.stride};
    if (const auto known = algorithms_.find(key); known != algorithms_.end()) return known->second;
    // Batches keep coming in new sizes, so this map would otherwise grow without bound.
    if (algorithms_.size() > 4096) algorithms_.clear();
    if (is_tuned(op)) {
      // The tuned algorithm may have been chosen for another size in the same bucket, and may not support this one.
      const cublasLtMatmulAlgo_t tuned = tune(timing_op);
      if (can_run(op, tuned)) return algorithms_[key] = tuned;
    }
    return algorithms_[key] = suggest(op, 1).front();
  }

  cublasLtMatmulAlgo_t tune(const ops::Matmul& op) {
    const std::string key =
        std::format("matmul form {}, {} to {}, {} by {} by {}, bias {}, addend {}, row scales {}, fast {}",
                    static_cast<int>(op.form), name_of(op.a.dtype), name_of(op.out.dtype), size_bucket(op.out.rows),
                    op.out.cols, size_bucket(op.depth()), static_cast<bool>(op.bias), static_cast<bool>(op.addend),
                    op.a.scales != nullptr, op.fast_accumulation);
    // cuBLASLt documents that an algorithm's bytes may be stored and reused with the same version of the library.
    std::istringstream words(gpu_.autotuner().choose(key, [&] {
      std::vector<cublasLtMatmulAlgo_t> candidates = suggest(op, kCandidates);
      const MatmulSpotCheck spot_check(gpu_, op);
      std::erase_if(candidates, [&](const cublasLtMatmulAlgo_t& candidate) {
        launch(op, candidate);
        return !spot_check.passes();
      });
      if (candidates.empty()) {
        throw UserError("cuBLASLt", "every algorithm gives a wrong result for " + key,
                        "run `draftsmith doctor`, and name another libcublasLt.so.13 in LD_PRELOAD");
      }
      const size_t fastest =
          time_candidates(gpu_, candidates.size(), [&](size_t index) { launch(op, candidates[index]); });
      std::string text;
      for (const uint64_t word : candidates[fastest].data) text += std::format("{} ", word);
      return text;
    }));
    cublasLtMatmulAlgo_t algorithm{};
    for (uint64_t& word : algorithm.data) words >> word;
    return algorithm;
  }

  bool can_run(const ops::Matmul& op, const cublasLtMatmulAlgo_t& algorithm) {
    Problem problem(op);
    cublasLtMatmulHeuristicResult_t result{};
    return cublasLtMatmulAlgoCheck(handle_, &problem.description, &problem.first, &problem.second, &problem.addend,
                                   &problem.out, &algorithm, &result) == CUBLAS_STATUS_SUCCESS &&
           std::cmp_less_equal(result.workspaceSize, kWorkspaceBytes) && sums_whole_depth(op, algorithm);
  }

  // Returns up to `count` of cuBLASLt's suggestions that are safe at this depth, and at least one.
  std::vector<cublasLtMatmulAlgo_t> suggest(const ops::Matmul& op, int count) {
    // With this scheme, split-K algorithms reduce their partial sums in FP32 and in a fixed order.
    std::vector<cublasLtMatmulAlgo_t> algorithms = ask_heuristic(op, count, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    const auto is_unsafe = [&](const cublasLtMatmulAlgo_t& algorithm) { return !sums_whole_depth(op, algorithm); };
    std::erase_if(algorithms, is_unsafe);
    if (algorithms.empty()) algorithms = ask_heuristic(op, kCandidates, CUBLASLT_REDUCTION_SCHEME_NONE);
    std::erase_if(algorithms, is_unsafe);
    if (algorithms.empty()) {
      throw std::runtime_error(std::format("cuBLASLt has no algorithm for {} by {} by {}, {} to {}", op.out.rows,
                                           op.out.cols, op.depth(), name_of(op.a.dtype), name_of(op.out.dtype)));
    }
    return algorithms;
  }

  std::vector<cublasLtMatmulAlgo_t> ask_heuristic(const ops::Matmul& op, int count, uint32_t reduction_schemes) {
    Problem problem(op);
    cublasLtMatmulPreferenceOpaque_t preference{};
    check(cublasLtMatmulPreferenceInit(&preference));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});

    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reduction_schemes);
    for (const auto operand :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(operand, uint32_t{16});
    }
    std::vector<cublasLtMatmulHeuristicResult_t> results(count);
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle_, &problem.description, &problem.first, &problem.second, &problem.addend,
                                       &problem.out, &preference, count, results.data(), &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status);
    std::vector<cublasLtMatmulAlgo_t> algorithms(found);
    for (int i = 0; i < found; ++i) algorithms[i] = results[i].algo;
    return algorithms;
  }

  CudaDevice& gpu_;
  cublasLtHandle_t handle_ = nullptr;
  Tensor workspace_;
  std::map<Key, cublasLtMatmulAlgo_t> algorithms_;
};

}  // namespace

size_t matmul_library_version() { return cublasLtGetVersion(); }

void register_matmul(CudaDevice& device) {
  const auto multiply = [runner = std::make_shared<MatmulRunner>(device)](const ops::Matmul& op) { runner->run(op); };
  device.register_op<ops::Matmul>(multiply);
  device.register_op<ops::SymmetricMatmul>(
      [&device, multiply](const ops::SymmetricMatmul& op) { multiply_in_strips(device, op, multiply); });
}

}  // namespace draftsmith::cuda
