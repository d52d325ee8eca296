#include "ops/sample.h"

#include <algorithm>
#include <functional>
#include <span>

#include "backend/cpu/cpu_device.h"
#include "backend/cpu/vector_math.h"
#include "core/gumbel.h"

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
    const float score = (logits[token] - *largest) / op.sampling.temperature + gumbel_draw(key, token);
    if (score > best.first) best = {score, token};
  }
  return best.second;
}

void sample(CpuDevice& cpu, const ops::Sample& op) {
  cpu.for_each(op.logits.rows, 2 * op.logits.cols,
               [&](int64_t row, float* scratch) { op.tokens.row<int32_t>()[row] = sample_row(op, row, scratch); });
}

// Replaces the logits by their softmax at the temperature, in which those below `min_value` count as −∞.
void to_probabilities(std::span<float> logits, float temperature, float min_value) {
  const float largest = std::ranges::max(logits);
  double total = 0;
  for (float& logit : logits) {
    logit = logit < min_value ? 0 : fast_exp((logit - largest) / temperature);
    total += logit;
  }
  for (float& weight : logits) weight /= static_cast<float>(total);
}

void load_draft_probabilities(const ops::RejectionSample& op, int64_t row, std::span<float> q) {
  const float temperature = op.sample.sampling.temperature;
  if (!op.draft_ids) {
    load_row(op.draft_logits, row, q.data());
    return to_probabilities(q, temperature, kMinusInfinity);
  }
  std::vector<float> candidates(op.draft_ids.cols);
  load_row(op.draft_logits, row, candidates.data());
  to_probabilities(candidates, temperature, kMinusInfinity);
  std::ranges::fill(q, 0);
  for (int64_t place = 0; place < op.draft_ids.cols; ++place)
    q[op.draft_ids.row<int32_t>(row)[place]] = candidates[place];
}

void rejection_sample(CpuDevice& cpu, const ops::RejectionSample& op) {
  const ops::Sample& target = op.sample;
  const int64_t vocabulary = target.logits.cols;
  cpu.for_each(op.drafts.rows, 2 * vocabulary, [&](int64_t index, float* scratch) {
    const auto [row, draft_row, draft] = *op.drafts.row<ops::RejectionSample::Draft>(index);
    int32_t& chosen = target.tokens.row<int32_t>()[row];
    if (chosen == ops::Sample::kNotFinite) return;
    const std::span p(scratch, vocabulary);
    const std::span q(scratch + vocabulary, vocabulary);
    load_row(target.logits, row, p.data());
    std::ranges::copy(p, q.begin());
    to_probabilities(p, target.sampling.temperature, min_kept_logit(q, std::ranges::max(p), target.sampling));
    load_draft_probabilities(op, draft_row, q);

    const uint64_t key = *target.keys.row<uint64_t>(row);
    if (p[draft] > 0 && p[draft] >= q[draft] * fine_uniform_draw(mix(key - 1))) {
      chosen = draft;
      return;
    }
    float best = kMinusInfinity;
    for (int32_t token = 0; token < vocabulary; ++token) {
      if (p[token] <= q[token]) continue;
      const float score = std::log(p[token] - q[token]) + gumbel_draw(key, token);
      if (score <= best) continue;
      best = score;
      chosen = token;
    }
  });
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
  device.register_op(rejection_sample);
  device.register_op(penalise);
}

}  // namespace draftsmith::cpu
