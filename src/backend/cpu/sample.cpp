#include "ops/sample.h"

#include <algorithm>
#include <functional>
#include <span>

#include "backend/cpu/cpu_device.h"
#include "backend/cpu/vector_math.h"
#include "core/random.h"

namespace draftsmith::cpu {
namespace {

// Returns the smallest logit that top-k and top-p keep. It reorders `logits`.
float min_kept_logit(std::span<float> logits, float largest, const ops::Sampling& sampling) {
  float min_value = kMinusInfinity;
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(logits)) {
    std::ranges::nth_element(logits, logits.begin() + sampling.top_k - 1, std::greater());
    min_value = logits[sampling.top_k - 1];
    logits = {logits.begin(), std::ranges::partition(logits, [&](float logit) { return logit >= min_value; }).begin()};
  }
  if (sampling.top_p >= 1) return min_value;
  const auto weight = [&](float logit) { return fast_exp((logit - largest) / sampling.temperature); };
  double wanted = 0;
  for (const float logit : logits) wanted += sampling.top_p * weight(logit);
  // A heap gives the few largest without sorting them all.
  for (std::ranges::make_heap(logits); wanted > 0 && !logits.empty(); logits = logits.first(logits.size() - 1)) {
    min_value = logits.front();
    wanted -= weight(min_value);
    std::ranges::pop_heap(logits);
  }
  return min_value;
}

int32_t sample_row(const ops::Sample& op, int64_t row, float* scratch) {
  const std::span logits(scratch, op.logits.cols);
  load_row(op.logits, row, scratch);
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) return ops::Sample::kNotFinite;
  const auto largest = std::ranges::max_element(logits);
  if (op.sampling.temperature == 0) return static_cast<int32_t>(largest - logits.begin());

  const std::span copy(scratch + logits.size(), logits.size());
  std::ranges::copy(logits, copy.begin());
  const float min_value = min_kept_logit(copy, *largest, op.sampling);
  const uint64_t key = *op.keys.row<uint64_t>(row);
  std::pair<float, int32_t> best{kMinusInfinity, largest - logits.begin()};
  for (int32_t token = 0; token < op.logits.cols; ++token) {
    if (logits[token] < min_value) continue;
    const float score = (logits[token] - *largest) / op.sampling.temperature -
                        std::log(-std::log1p(-fine_uniform_draw(mix(key + token))));
    if (score > best.first) best = {score, token};
  }
  return best.second;
}

void sample(CpuDevice& cpu, const ops::Sample& op) {
  cpu.for_each(op.logits.rows, 2 * op.logits.cols,
               [&](int64_t row, float* scratch) { op.tokens.row<int32_t>()[row] = sample_row(op, row, scratch); });
}

void penalise(CpuDevice& cpu, const ops::Penalise& op) {
  cpu.for_each(op.occurrences.rows, 0, [&](int64_t index, float*) {
    const auto [row, token, times] = *op.occurrences.row<ops::Penalise::Occurrence>(index);
    float logit = 0;
    load(op.logits, row, token, 1, &logit);
    logit = op.penalties.apply(logit, times);
    store(&logit, 1, op.logits, row, token);
  });
}

}  // namespace

void register_sample(Device& device) {
  device.register_op(sample);
  device.register_op(penalise);
}

}  // namespace draftsmith::cpu
