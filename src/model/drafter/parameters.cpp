#include "model/drafter/parameters.h"

#include "core/random.h"
#include "model/drafter/files.h"
#include "ops/rows.h"

namespace draftsmith {

DrafterParameters::DrafterParameters(Device& device, DrafterConfig config, const Precision& precision, int rank,
                                     int ranks, bool is_state_on_host)
    : device_(device),
      config_(std::move(config)),
      sharding_(config_, rank, ranks),
      trains_in_fp8_(precision.fp8_drafter),
      is_state_on_host_(is_state_on_host) {
  const DrafterWeights::Sizes sizes = DrafterWeights::sizes(config_);
  working_ =
      DrafterWeights::view(config_, device.allocate_vector(precision.activations, sizes.matrices, matrix_memory_),
                           device.allocate_vector(DType::kF32, sizes.norms, norm_memory_));
  // Nothing is loaded into the padding between small tensors.
  device.run(ops::Fill{.out = working_.norms});
  if (precision.activations != DType::kF32)
    master_share_ = device.allocate_vector(DType::kF32, sharding_.share_size(), master_memory_, is_state_on_host);
}

Tensor DrafterParameters::master(const Sharding::Bucket& bucket) const {
  return master_share_ && bucket.is_matrix ? bucket.in(master_share_) : bucket.in(working_);
}

WeightTable DrafterParameters::masters() const {
  return sharding_.table([this](const Sharding::Bucket& bucket) { return master(bucket); });
}

// The working and master weights get the same values, since random values are rounded to BF16.
void DrafterParameters::randomise(uint64_t seed) {
  const uint64_t key = random_key(seed, RandomStream::kWeights);
  randomise_weights(device_, working_.table, key);
  if (master_share_) randomise_weights(device_, masters(), key);
  working_.start_convolutions(device_);
}

void DrafterParameters::load_part(const TensorFiles& files, Log& log) {
  for (WeightTable table : {working_.table, master_share_ ? masters() : WeightTable()}) {
    std::erase_if(table, [&](const WeightPart& part) { return files.find(part.name) == nullptr; });
    load_weights(device_, table, files, log);
  }
}

void DrafterParameters::load(const std::filesystem::path& folder, Log& log) {
  load(open_drafter_weights(folder, config_), folder, "", log);
}

void DrafterParameters::load(const TensorFiles& files, const std::filesystem::path& folder, std::string_view prefix,
                             Log& log) {
  const WeightTable stored = with_prefix(prefix, working_.table);
  check_weights(stored, files, folder);
  load_weights(device_, stored, files, log);
  if (master_share_) load_weights(device_, with_prefix(prefix, masters()), files, log);
}

}  // namespace draftsmith
