#pragma once

#include <cmath>

#include "core/random.h"

namespace draftsmith {

// Returns the Gumbel noise that ops::Sample adds to a token's logit. GPU kernels call this too.
#ifdef __CUDACC__
__host__ __device__
#endif
    inline float gumbel_draw(uint64_t key, int32_t token) {
  return -logf(-log1pf(-fine_uniform_draw(mix(key + token))));
}

}  // namespace draftsmith
