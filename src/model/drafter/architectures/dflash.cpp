// This is plain DFlash. Each block position takes its token from the LM head, independently of the other positions.
#include <numeric>

#include "model/drafter/config.h"
#include "ops/rows.h"
#include "ops/sample.h"

namespace draftsmith {
namespace {

class Dflash final : public DrafterArchitecture {
 public:
  const Kind& kind() const override { return dflash_kind(); }

  Drafts choose_tokens(const DraftedBlocks& blocks) const override {
    Device& device = blocks.device;
    // An anchor drafts nothing, so the LM head skips its row.
    std::vector<int32_t> rows;
    std::vector<uint64_t> keys;
    for (int32_t row = 0; row < blocks.states.rows; ++row) {
      if (row % blocks.block_size() == 0) continue;
      rows.push_back(row);
      keys.push_back(blocks.keys[row]);
    }
    const Tensor states = device.arena().alloc(blocks.states.dtype, std::ssize(rows), blocks.states.cols);
    device.run(ops::GatherRows{blocks.states, device.upload_async(rows, DType::kI32), states});
    const ops::Sample op{
        .logits = blocks.target.logits(device, states),
        .sampling = {blocks.temperature},
        .keys = blocks.temperature > 0 ? device.upload_async(keys, DType::kI32, states.rows) : Tensor{},
        .tokens = device.arena().alloc(DType::kI32, 1, states.rows)};
    device.run(op);
    std::iota(rows.begin(), rows.end(), 0);
    return {device.download<int32_t>(op.tokens), rows, op.logits};
  }
};

}  // namespace

DrafterArchitecture::Pointer plain_dflash() { return std::make_shared<Dflash>(); }

const DrafterArchitecture::Kind& dflash_kind() {
  static const DrafterArchitecture::Kind kind{
      .name = "dflash",
      .title = "DFlash",
      .class_name = "DFlashDraftModel",
      .first_vllm = "0.20.0",
      .first_sglang = "0.5.11",
      .make = [](const DrafterConfig&, bool) { return plain_dflash(); },
      .read = [](const DrafterArchitecture::Keys&, const DrafterConfig&) { return plain_dflash(); }};
  return kind;
}

}  // namespace draftsmith
