#include "model/drafter/parameters.h"

#include "core/random.h"

namespace draftsmith {

DrafterParameters::DrafterParameters(Device& device, DrafterConfig config, const Precision& precision)
    : device_(device), config_(std::move(config)), trains_in_fp8_(precision.fp8_drafter) {
  const DType dtype = precision.activations;
  const DrafterWeights::Sizes sizes = DrafterWeights::sizes(config_);
  masters_ = DrafterWeights::view(config_, device.allocate_vector(DType::kF32, sizes.total(), master_memory_));
  working_ = dtype == DType::kF32
                 ? masters_
                 : DrafterWeights::view(config_, device.allocate_vector(dtype, sizes.matrices, rounded_memory_),
                                        masters_.norms);
}

// Both copies get the same values, since drawn values are rounded to BF16.
void DrafterParameters::randomise(uint64_t seed) {
  const uint64_t key = random_key(seed, RandomStream::kWeights);
  randomise_weights(device_, masters_.table, key);
  if (has_rounded_copy()) randomise_weights(device_, working_.table, key);
}

void DrafterParameters::load(const std::filesystem::path& folder, Log& log) {
  const TensorFiles files = TensorFiles::open_model(folder);
  check_weights(masters_.table, files, folder);
  load_weights(device_, masters_.table, files, log);
  if (has_rounded_copy()) load_weights(device_, working_.table, files, log);
}

}  // namespace draftsmith
