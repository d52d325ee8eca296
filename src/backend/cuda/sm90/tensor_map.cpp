#include "backend/cuda/sm90/tensor_map.h"

#include <array>

namespace draftsmith::cuda::sm90 {

CUtensorMap panel_map(const CudaDevice& gpu, const Tensor& tensor, int box_rows, CUtensorMapL2promotion promotion) {
  CUtensorMap map{};
  if (gpu.in_dry_run()) return map;
  // The function is looked up through the runtime, so that the module loads where there is no driver to link against.
  static const auto encode = [] {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault));
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  const std::array extents{static_cast<cuuint64_t>(tensor.cols), static_cast<cuuint64_t>(tensor.rows)};
  const auto row_bytes = static_cast<cuuint64_t>(tensor.stride * 2);
  const std::array<cuuint32_t, 2> box{64, static_cast<cuuint32_t>(box_rows)};
  const std::array<cuuint32_t, 2> steps{1, 1};
  const CUresult status = encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, tensor.data, extents.data(), &row_bytes,
                                 box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                 promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  DS_CHECK(status == CUDA_SUCCESS);
  return map;
}

}  // namespace draftsmith::cuda::sm90
