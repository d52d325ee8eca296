// This is plain DFlash. Each block position takes its token from the LM head, independently of the other positions.
#include "model/drafter/config.h"
#include "ops/sample.h"

namespace draftsmith {
namespace {

class Dflash final : public DrafterArchitecture {
 public:
  const Kind& kind() const override { return dflash_kind(); }

  Drafts choose_tokens(const DraftedBlocks& blocks) const override {
    Device& device = blocks.device;
    const ops::Sample op{.logits = blocks.target.logits(device, blocks.states),
                         .sampling = {blocks.temperature},
                         .keys = blocks.upload_keys(),
                         .tokens = device.arena().alloc(DType::kI32, 1, blocks.states.rows)};
    device.run(op);
    return Drafts::after_anchors(device.download<int32_t>(op.tokens), blocks.block_size(), op.logits);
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
