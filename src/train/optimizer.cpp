#include "train/optimizer.h"

#include <algorithm>
#include <cmath>

#include "ops/optimizer.h"
#include "ops/rows.h"
#include "train/muon.h"

namespace draftsmith {
namespace {

// Holds copies on the device of state that lives on the host, and sends them back at the end. Kernels that update the
// host's memory in place reach only a sixth of the link's rate.
class StagedState {
 public:
  explicit StagedState(Device& device) : device_(device), scope_(device.arena()) {}

  Tensor fetch(const Tensor& state, bool is_on_host) {
    if (!is_on_host) return state;
    const Tensor copy = copies_.emplace_back(state, device_.arena().alloc_like(state)).second;
    device_.start_copy(copy.data, state.data, state.bytes());
    device_.await_copies();
    return copy;
  }
  void send_back() {
    for (const auto& [state, copy] : copies_) device_.start_copy(state.data, copy.data, state.bytes());
    if (!copies_.empty()) device_.await_copies();
  }

 private:
  Device& device_;
  Arena::Scope scope_;
  std::vector<std::pair<Tensor, Tensor>> copies_;
};

}  // namespace

int64_t OptimizerSettings::variance_size(const Sharding& sharding) const {
  std::map<int, int64_t> by_owner;
  int64_t max_value = 0;
  for (const Sharding::Bucket& bucket : sharding.buckets()) {
    if (has_variance(bucket))
      max_value = std::max(max_value, by_owner[bucket.owner] += round_up(bucket.size, Arena::kAlignment));
  }
  return max_value;
}

Optimizer::Optimizer(const DrafterParameters& parameters, Communicator& comm, const OptimizerSettings& settings)
    : parameters_(parameters), sharding_(parameters.sharding()), comm_(comm), settings_(settings) {
  Device& device = parameters.device();
  gradient_vector_ =
      device.allocate_vector(DType::kF32, DrafterWeights::sizes(parameters.config()).total(), gradient_memory_);
  gradients_ = DrafterWeights::view(parameters.config(), gradient_vector_);
  const int64_t share = sharding_.share_size();
  const Tensor both = device.allocate_vector(DType::kF32, share + settings.variance_size(sharding_), moment_memory_,
                                             parameters.is_state_on_host());
  device.run(ops::Fill{.out = both});
  means_ = both.col_range(0, share);
  variances_ = both.col_range(share, both.cols - share);
}

void Optimizer::clear_gradients(bool matrices_too) {
  parameters_.device().run(ops::Fill{.out = matrices_too ? gradient_vector_ : gradients_.norms});
}

void Optimizer::start_next_reduce() {
  const Sharding::Bucket& bucket = sharding_.buckets()[reduces_started_++];
  transfers_.push_back(comm_.start({Exchange::Kind::kReduce, bucket.in(gradients_), bucket.owner}));
}

void Optimizer::start_reduce_from(const Tensor& gradient) {
  while (sharding_.buckets()[reduces_started_].in(gradients_).data >= gradient.data) start_next_reduce();
}

void Optimizer::finish_reduces(const Tensor& squared_norm) {
  while (reduces_started_ < sharding_.buckets().size()) start_next_reduce();
  reduces_started_ = 0;
  await_transfers();
  for (const Sharding::Bucket& bucket : sharding_.buckets()) {
    const Tensor gradient = bucket.in(gradients_);
    if (sharding_.owns(bucket))
      parameters_.device().run(ops::AddDot{.a = gradient, .b = gradient, .total = squared_norm});
  }
}

Tensor Optimizer::variance_of(const Sharding::Bucket& bucket) const {
  int64_t share_offset = 0;
  for (const Sharding::Bucket* before = sharding_.buckets().data(); before != &bucket; ++before) {
    if (sharding_.owns(*before) && settings_.has_variance(*before))
      share_offset += round_up(before->size, Arena::kAlignment);
  }
  return variances_.col_range(share_offset, bucket.size);
}

void Optimizer::update_own(float learning_rate, float squared_norm, int64_t update) const {
  constexpr double kBeta1 = 0.9;
  constexpr double kBeta2 = 0.999;
  Device& device = parameters_.device();
  const Arena::Scope scope(device.arena());
  ops::AdamW op{.rule = {.learning_rate = learning_rate,
                         .beta1 = static_cast<float>(kBeta1),
                         .beta2 = static_cast<float>(kBeta2),
                         .epsilon = 1e-8F,
                         .first_correction = static_cast<float>(1 / (1 - std::pow(kBeta1, update))),
                         .second_correction = static_cast<float>(1 / (1 - std::pow(kBeta2, update))),
                         .max_norm = settings_.max_gradient_norm},
                .squared_norm = device.upload_async(std::vector{squared_norm}, DType::kF32)};
  for (const Sharding::Bucket& bucket : sharding_.buckets()) {
    if (!sharding_.owns(bucket)) continue;
    const Tensor working = bucket.in(parameters_.working());
    op.rule.weight_decay = bucket.is_matrix ? settings_.weight_decay : 0;
    op.gradient = bucket.in(gradients_);
    StagedState staged(device);
    const bool on_host = parameters_.is_state_on_host();
    const Tensor master = parameters_.master(bucket);
    op.master = staged.fetch(master, on_host && master.data != working.data);
    op.mean = staged.fetch(bucket.in(means_), on_host);
    if (settings_.has_variance(bucket)) {
      op.variance = staged.fetch(variance_of(bucket), on_host);
      op.rounded = working.dtype == DType::kF32 ? Tensor{} : working;
      device.run(op);
    } else {
      const Tensor matrix = working.reshaped(bucket.projection_rows, bucket.size / bucket.projection_rows);
      MuonStep{learning_rate, op.rule.weight_decay, op.rule.clip_factor(squared_norm), op.gradient, op.mean, op.master,
               matrix}
          .run(device);
    }
    staged.send_back();
  }
}

void Optimizer::apply(float learning_rate, float squared_norm) {
  update_own(learning_rate, squared_norm, ++updates_);
  for (const Sharding::Bucket& bucket : sharding_.buckets())
    transfers_.push_back(comm_.start({Exchange::Kind::kBroadcast, bucket.in(parameters_.working()), bucket.owner}));
}

void Optimizer::await_transfers() {
  for (std::unique_ptr<Transfer>& transfer : transfers_) comm_.await(std::move(transfer));
  transfers_.clear();
}

WeightTable Optimizer::moments() const {
  const auto mean_of = [&](const Sharding::Bucket& bucket) { return bucket.in(means_); };
  WeightTable table = with_prefix("mean.", sharding_.table(mean_of));
  const WeightTable variances = sharding_.table([&](const Sharding::Bucket& bucket) {
    return settings_.has_variance(bucket) ? variance_of(bucket) : mean_of(bucket);
  });
  std::ranges::copy_if(with_prefix("variance.", variances), std::back_inserter(table),
                       [&](const WeightPart& part) { return !settings_.muon || !part.is_projection; });
  return table;
}

WeightTable Optimizer::state() const {
  WeightTable table = with_prefix(kMasterPrefix, parameters_.masters());
  std::ranges::copy(moments(), std::back_inserter(table));
  std::erase_if(table, [](const WeightPart& part) { return part.destination.rows == 0; });
  return table;
}

void Optimizer::load(const TensorFiles& files, const std::filesystem::path& folder, int64_t updates, Log& log) {
  check_weights(moments(), files, folder);
  load_weights(parameters_.device(), moments(), files, log);
  updates_ = updates;
}

}  // namespace draftsmith
