#include "train/muon.h"

#include <algorithm>

#include "ops/optimizer.h"
#include "ops/rows.h"
#include "train/newton_schulz.h"

namespace draftsmith {

void MuonStep::run(Device& device) const {
  Arena& arena = device.arena();
  const Arena::Scope scope(arena);
  const Tensor squared_norm = arena.alloc(DType::kF32, 1, 1);
  // A smaller Gram matrix has too few tiles to fill a GPU, and a CPU is slow in F16.
  const bool through_gram = device.is_gpu() && std::min(working.rows, working.cols) >= 2048;
  const Tensor start = arena.alloc(through_gram ? DType::kF16 : working.dtype, working.rows, working.cols);
  device.run(ops::Nesterov{gradient, momentum, gradient_factor});
  device.run(ops::Fill{.out = squared_norm});
  device.run(ops::AddDot{gradient, gradient, squared_norm});
  device.run(ops::ToUnitNorm{gradient, squared_norm, start.reshaped(1, start.size())});
  const Tensor direction =
      (through_gram ? orthogonalise_through_gram : orthogonalise)(device, start, arena.alloc_like(start));
  // This scale matches the update's RMS to AdamW's (Liu et al., 2025, arXiv:2502.16982), so that the two optimisers can
  // share a learning rate.
  const float size = 0.2F * std::sqrt(static_cast<float>(std::max(working.rows, working.cols)));
  device.run(ops::Descend{.direction = direction.reshaped(1, direction.size()),
                          .keep = 1 - learning_rate * weight_decay,
                          .step = learning_rate * size,
                          .master = master,
                          .rounded = working.dtype == DType::kF32 ? Tensor{} : working.reshaped(1, working.size())});
}

}  // namespace draftsmith
