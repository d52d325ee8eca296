#include "model/mtp_head.h"

#include "core/random.h"
#include "model/target/fused_experts.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/rows.h"
#include "ops/sample.h"

namespace draftsmith {
namespace {

constexpr const char* kMtpPrefix = "mtp.";
constexpr const char* kMtpFusion = "mtp.fc.weight";
enum MtpCacheTable : uint8_t { kMtpKeysAndValues, kMtpTargetStates };

}  // namespace

MtpHead::MtpHead(Device& device, const TargetConfig& target, DType dtype)
    : device_(device),
      spec_(target.mtp_layer.value()),
      attention_(std::get<AttentionSpec>(spec_.mixer)),
      hidden_(target.hidden),
      epsilon_(target.epsilon) {
  const WeightBuilder::Settings settings{dtype, TargetFormats::of({.activations = dtype}).projections, hidden_,
                                         target.norm_offset};
  memory_ = device.allocate_for([&](Arena& memory) {
    table_.clear();
    WeightBuilder head(settings, memory, table_, kMtpPrefix);
    embedding_norm_ = head.norm("pre_fc_norm_embedding", hidden_);
    state_norm_ = head.norm("pre_fc_norm_hidden", hidden_);
    fusion_ = head.projection("fc.weight", hidden_, 2 * hidden_);
    final_norm_ = head.norm("norm", hidden_);
    WeightBuilder layer(settings, memory, table_, std::string(kMtpPrefix) + "layers.0.");
    layer_ = {attention_.allocate(layer), std::visit([&](const auto& mlp) { return mlp.allocate(layer); }, spec_.mlp)};
  });
}

bool MtpHead::is_in(const TargetCheckpoint& checkpoint) {
  return checkpoint.config.mtp_layer && checkpoint.files.find(kMtpFusion) != nullptr;
}

void MtpHead::load(const TargetCheckpoint& checkpoint, Log& log) {
  TensorFiles files = checkpoint.files;
  split_fused_experts(files, kMtpPrefix, {&spec_, 1});
  const Quantisation& quantisation = checkpoint.config.quantisation;
  check_weights(table_, files, checkpoint.files.find(kMtpFusion)->file.parent_path(), quantisation);
  load_weights(device_, table_, files, log, {}, quantisation);
}

Tensor MtpHead::cached_states_before(const ForwardPass& pass) const {
  const Tensor& pages = pass.cache->proposer[kMtpTargetStates];
  const Tensor states = device_.arena().alloc(pages.dtype, pass.rows(), hidden_);
  device_.run(ops::GatherRows{pages, device_.upload_async(pass.previous_cache_rows, DType::kI32), states});
  return states;
}

Tensor MtpHead::fuse(const Tensor& embedded, const Tensor& states) const {
  const Tensor x = device_.arena().alloc_like(states);
  const Arena::Scope scope(device_.arena());
  const Tensor pair = device_.arena().alloc(x.dtype, x.rows, 2 * hidden_);
  device_.run(
      ops::RmsNorm{.x = embedded, .weight = embedding_norm_, .epsilon = epsilon_, .out = pair.col_range(0, hidden_)});
  device_.run(
      ops::RmsNorm{.x = states, .weight = state_norm_, .epsilon = epsilon_, .out = pair.col_range(hidden_, hidden_)});
  ops::Linear{.x = pair, .weight = fusion_, .out = x}.run(device_);
  return x;
}

LayerContext MtpHead::layer_context(const ForwardPass& pass) const {
  return {.device = device_,
          .pass = pass,
          .epsilon = epsilon_,
          .residual_scale = 1,
          .rope_tables = {{&attention_.rope, attention_.rope.table(device_, pass.positions)}},
          .cache = {.keys_and_values = pass.cache->proposer[kMtpKeysAndValues]}};
}

// With a single layer, the keys and values of the context need neither its attention nor its MLP.
void MtpHead::add_context(const Context& context) {
  const Arena::Scope scope(device_.arena());
  const ForwardPass& pass = context.pass;
  device_.run(ops::ScatterRows{context.features, pass.cache_rows, pass.cache->proposer[kMtpTargetStates]});
  const Tensor embedded = context.target.embed(device_, context.tokens);
  const Tensor x = fuse(embedded, cached_states_before(pass));
  LayerContext layer = layer_context(pass);
  layer.fills_cache_only = true;
  layer_.mixer->forward(x, layer);
}

ForwardPass MtpHead::drafting_pass(const Request& request, int32_t step) const {
  std::vector<CachedSequence> advanced;
  advanced.reserve(request.sequences.size());
  std::vector<ForwardPass::Sequence> rows;
  std::vector<ops::KeySpans> spans;
  for (const Sequence& sequence : request.sequences) {
    CachedSequence& cached = advanced.emplace_back(*sequence.cached);
    cached.sequence_slot.length += step;
    rows.push_back({&cached, 1});
    spans.push_back({1, cached.sequence_slot.length + 1});
  }
  ForwardPass pass = ForwardPass::decode(device_, request.cache, rows);
  pass.causal_spans = device_.upload_async(spans, DType::kI32, pass.rows());
  return pass;
}

Drafts MtpHead::propose(const Request& request) {
  Arena& arena = device_.arena();
  const int64_t sequences = std::ssize(request.sequences);
  const EmbeddingAndHead& target = request.target;
  const bool samples = request.temperature > 0;
  // Both tensors hold one step after another. Greedy steps need not keep their logits.
  const Tensor tokens = arena.alloc(DType::kI32, request.count, sequences);
  Drafts drafts{.logits =
                    arena.alloc_padded(target.dtype(), sequences * (samples ? request.count : 1), target.head.rows)};

  const Arena::Scope scope(arena);
  std::vector<int32_t> anchors;
  for (const Sequence& sequence : request.sequences) anchors.push_back(sequence.anchor);
  const Tensor embedded = target.embed(device_, anchors);
  const Tensor states = cached_states_before(drafting_pass(request, 0));
  for (int32_t step = 0; step < request.count; ++step) {
    const Arena::Scope step_scope(arena);
    const ForwardPass pass = drafting_pass(request, step);
    const LayerContext layer = layer_context(pass);
    const Tensor x = fuse(embedded, states);
    layer_.mixer->forward(x, layer);
    layer_.mlp->forward(x, layer);
    // The next step reads the head's own normalised state in place of the target's.
    device_.run(ops::RmsNorm{.x = x, .weight = final_norm_, .epsilon = epsilon_, .out = states});

    std::vector<uint64_t> keys;
    for (const Sequence& sequence : request.sequences) keys.push_back(random_key(sequence.key, step));
    const ops::Sample choice{.logits = drafts.logits.row_range(samples ? step * sequences : 0, sequences),
                             .sampling = {request.temperature},
                             .keys = samples ? device_.upload_async(keys, DType::kI32, sequences) : Tensor{},
                             .tokens = tokens.row_range(step, 1)};
    device_.run(ops::Matmul{.a = states, .b = target.head, .out = choice.logits});
    device_.run(choice);
    device_.run(ops::GatherRows{target.embedding, choice.tokens, embedded});
  }
  drafts.take_by_step(device_.download<int32_t>(tokens), sequences);
  return drafts;
}

}  // namespace draftsmith
