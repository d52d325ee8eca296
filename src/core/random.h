#pragma once

#include <cstdint>

// Counter-based randomness: a draw depends on its key alone, so neither order, batching nor device changes it.
// Kernels call these too.
namespace draftsmith {

// SplitMix64's step and finaliser.
constexpr uint64_t mix(uint64_t x) {
  x += 0x9e3779b97f4a7c15ULL;
  x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27U)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31U);
}

template <typename... Parts>
constexpr uint64_t random_key(uint64_t seed, Parts... parts) {
  uint64_t key = mix(seed);
  ((key = mix(key ^ static_cast<uint64_t>(parts))), ...);
  return key;
}

// Keeps the draws for one purpose apart from those for another.
enum class RandomStream : uint8_t { kWeights, kHeldOut, kOrder, kAnchors, kNoise, kBenchmark, kSampling };

// One of the four draws from U(-1, 1) that 64 random bits hold.
constexpr float uniform_draw(uint64_t bits, unsigned which) {
  return (static_cast<float>((bits >> (16U * which)) & 0xffffU) - 32767.5F) / 32768.0F;
}

// Mean 0, variance 1, close to normal. A sum of uniform draws is exact on every device, which log and cos are not.
constexpr float bell_draw(uint64_t bits) {
  return (uniform_draw(bits, 0) + uniform_draw(bits, 1) + uniform_draw(bits, 2) + uniform_draw(bits, 3)) * 0.8660254F;
}

// From U(0, 1], finest near 0.
constexpr float fine_uniform_draw(uint64_t bits) { return static_cast<float>(bits | 1U) * 0x1p-64F; }

}  // namespace draftsmith
