#include "core/convert.h"

#include <cstdlib>
#include <cstring>
#include <format>

#include "core/error.h"
#include "core/fp8.h"

namespace draftsmith {
namespace {

template <typename From, typename To>
DS_VECTORISED void convert(const From* in, int64_t count, To* out) {
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<To>(in[i]);
}

}  // namespace

void to_floats(const std::byte* in, DType dtype, int64_t count, float* out) {
  if (dtype == DType::kBF16) {
    convert(reinterpret_cast<const BFloat16*>(in), count, out);
  } else if (dtype == DType::kF16) {
    convert(reinterpret_cast<const _Float16*>(in), count, out);
  } else if (dtype == DType::kFP8) {
    convert(reinterpret_cast<const Float8E4M3*>(in), count, out);
  } else {
    DS_CHECK(dtype == DType::kF32);
    std::memcpy(out, in, count * sizeof(float));
  }
}

void from_floats(const float* in, int64_t count, DType dtype, std::byte* out) {
  if (dtype == DType::kBF16) {
    convert(in, count, reinterpret_cast<BFloat16*>(out));
  } else if (dtype == DType::kF16) {
    convert(in, count, reinterpret_cast<_Float16*>(out));
  } else {
    DS_CHECK(dtype == DType::kF32);
    std::memcpy(out, in, count * sizeof(float));
  }
}

double shortest(float value) { return std::strtod(std::format("{}", value).c_str(), nullptr); }

}  // namespace draftsmith
