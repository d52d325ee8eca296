#pragma once

#include <cstdint>

// Randomness is counter-based: a draw depends on its key alone, so neither order, batching nor device changes it.
// GPU kernels call these functions too.
namespace draftsmith {

// The step and finaliser of SplitMix64 (Steele et al., 2014, doi:10.1145/2660193.2660195).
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
enum class RandomStream : uint8_t {
  kWeights,
  kHeldOut,
  kOrder,
  kAnchors,
  kNoise,
  kBenchmark,
  kSampling,
  kDrafting,
  kPrompts,
  kTestSessions,
};

// Returns one of the four 16-bit draws from U(-1, 1) that 64 random bits hold.
constexpr float uniform_draw(uint64_t bits, unsigned which) {
  return (static_cast<float>((bits >> (16U * which)) & 0xffffU) - 32767.5F) / 32768.0F;
}

// Returns a nearly normal draw with mean 0 and variance 1. It sums four uniform draws, because a sum gives the same
// bits on every device, which log and cos do not.
constexpr float bell_draw(uint64_t bits) {
  return (uniform_draw(bits, 0) + uniform_draw(bits, 1) + uniform_draw(bits, 2) + uniform_draw(bits, 3)) * 0.8660254F;
}

// Returns a draw from U(0, 1]. It uses all 64 bits, so its resolution is finest near 0.
constexpr float fine_uniform_draw(uint64_t bits) { return static_cast<float>(bits | 1U) * 0x1p-64F; }

}  // namespace draftsmith
