#include "model/drafter/served.h"

#include <algorithm>

#include "core/random.h"
#include "model/drafter/files.h"
#include "model/drafter/forward.h"

namespace draftsmith {

ServedDrafter::ServedDrafter(Device& device, DrafterConfig config, DType dtype)
    : device_(device), config_(std::move(config)) {
  const DrafterWeights::Sizes sizes = DrafterWeights::sizes(config_);
  weights_ = DrafterWeights::view(config_, device.allocate_vector(dtype, sizes.matrices, matrix_memory_),
                                  device.allocate_vector(DType::kF32, sizes.norms, norm_memory_));
}

MakeProposer ServedDrafter::maker(const DrafterConfig& config) {
  return [config](Device& device, DType dtype) { return std::make_unique<ServedDrafter>(device, config, dtype); };
}

void ServedDrafter::load(const std::filesystem::path& folder, Log& log) {
  load_weights(device_, weights_.table, open_drafter_weights(folder, config_), log);
}

void ServedDrafter::randomise(uint64_t seed) {
  randomise_weights(device_, weights_.table, random_key(seed, RandomStream::kWeights));
  weights_.start_convolutions(device_);
}

void ServedDrafter::add_context(const Context& context) {
  const Arena::Scope scope(device_.arena());
  DrafterForward forward(device_, config_, weights_, {});
  forward.cache_context(forward.fuse(context.features).normalised, context.pass);
}

// In the KV cache a block directly follows its context, so each block position sees one interval of keys.
Tensor ServedDrafter::upload_spans(const ForwardPass& pass, DrafterLayerType type, int64_t block_size) {
  std::vector<ops::KeySpans> spans;
  for (const int32_t position : pass.row_positions) {
    const int64_t later_positions = block_size - 1 - std::ssize(spans) % block_size;
    const int64_t reach = type.sliding ? config_.window - 1 : INT32_MAX;
    spans.push_back({static_cast<int32_t>(std::max<int64_t>(0, position - reach)),
                     static_cast<int32_t>(position + 1 + (type.causal ? 0 : std::min(later_positions, reach)))});
  }
  return device_.upload_async(spans, DType::kI32, pass.rows());
}

Drafts ServedDrafter::propose(const Request& request) {
  DS_CHECK(request.count >= 1 && request.count <= max_draft_tokens());
  const int32_t block_size = request.count + config_.first_drafting_row();
  DraftedBlocks drafted{
      .device = device_, .weights = weights_.head, .target = request.target, .temperature = request.temperature};
  std::vector<ForwardPass::Sequence> blocks;
  std::vector<int32_t> tokens;
  for (const auto& [cached, anchor, key] : request.sequences) {
    blocks.push_back({cached, block_size});
    drafted.anchors.push_back(anchor);
    tokens.push_back(anchor);
    tokens.insert(tokens.end(), block_size - 1, static_cast<int32_t>(config_.mask_token));
    for (int32_t row = 0; row < block_size; ++row) drafted.keys.push_back(random_key(key, row));
  }

  const ForwardPass pass = ForwardPass::decode(device_, request.cache, blocks);
  DrafterForward forward(device_, config_, weights_, {});
  DrafterForward::Keys keys{.pass = &pass, .rope_table = forward.rope_table(pass.positions), .block_size = block_size};
  for (const DrafterLayerType type : config_.layers) {
    if (!keys.spans.contains(type)) keys.spans[type] = upload_spans(pass, type, block_size);
  }
  drafted.states = forward.final_norm(forward.run_layers(request.target.embed(device_, tokens), keys));
  return config_.architecture->choose_tokens(drafted);
}

}  // namespace draftsmith
