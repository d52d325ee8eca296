#include "train/newton_schulz.h"
#include <algorithm>
#include "ops/matmul.h"

namespace draftsmith {
namespace {

using enum ops::Matmul::Form;

constexpr float kA = 3.4445F;
constexpr float kB = -4.7750F;
constexpr float kC = 2.0315F;

bool is_tall(const Tensor& x) { return x.rows > x.cols; }

Tensor alloc_gram(Device& device, const Tensor& x) {
  const int64_t side = std::min(x.rows, x.cols);
  return device.arena().alloc_padded(x.dtype, side, side);
}

ops::Matmul gram_of(const Tensor& x, const Tensor& out) {
  return {.form = is_tall(x) ? kWeightGradient : kForward, .a = x, .b = x, .out = out};
}

ops::Matmul polynomial_of(const Tensor& gram, const Tensor& out) {
  return {.a = gram, .b = gram, .addend = gram, .out = out, .scale = kC, .addend_scale = kB};
}

ops::Matmul applied_to(const Tensor& x, const Tensor& factor, const Tensor& out) {
  return {.form = kInputGradient, .a = is_tall(x) ? x : factor, .b = is_tall(x) ? factor : x, .out = out};
}

}  // namespace

Tensor orthogonalise(Device& device, Tensor x, Tensor spare) {
  const Tensor gram = alloc_gram(device, x);
  const Tensor polynomial = alloc_gram(device, x);
  for (int round = 0; round < 5; ++round, std::swap(x, spare)) {
    device.run(gram_of(x, gram));
    device.run(polynomial_of(gram, polynomial));
    ops::Matmul next = applied_to(x, polynomial, spare);
    next.addend = x;
    next.addend_scale = kA;
    device.run(next);
  }
  return x;
}

// This is Gram Newton–Schulz (Dao et al., 2026, dao-ailab.github.io/blog/2026/gram-newton-schulz). With P = a + b·R +
// c·R², a round turns R into P·R·P, and only the product of the Ps is applied to X. All these matrices commute, so
// every product is symmetric, and the iteration is stable only if it is kept exactly so. Rounding gives R negative
// eigenvalues, which each round enlarges, so R is taken from X again after two rounds.
Tensor orthogonalise_through_gram(Device& device, Tensor x, Tensor spare) {
  const Tensor gram = alloc_gram(device, x);
  const Tensor polynomial = alloc_gram(device, x);
  Tensor product = alloc_gram(device, x);
  Tensor scratch = alloc_gram(device, x);
  const auto multiply = [&](const Tensor& a, const Tensor& b, const Tensor& out) {
    device.run(ops::SymmetricMatmul{{.a = a, .b = b, .out = out}});
  };
  for (const int rounds : {2, 3}) {
    device.run(ops::SymmetricMatmul{gram_of(x, gram)});
    device.run(ops::SymmetricMatmul{polynomial_of(gram, product), kA});
    for (int round = 1; round < rounds; ++round) {
      const Tensor last = round == 1 ? product : polynomial;
      multiply(gram, last, scratch);
      multiply(last, scratch, gram);
      device.run(ops::SymmetricMatmul{polynomial_of(gram, polynomial), kA});
      multiply(product, polynomial, scratch);
      std::swap(product, scratch);
    }
    device.run(applied_to(x, product, spare));
    std::swap(x, spare);
  }
  return x;
}

}  // namespace draftsmith
