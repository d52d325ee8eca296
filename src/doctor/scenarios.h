#pragma once

#include "doctor/workbench.h"
#include "ops/attention.h"
#include "ops/distillation.h"
#include "ops/matmul.h"
#include "ops/sample.h"
#include "ops/swiglu.h"

// A scenario runs one family of operations on ragged sizes, and allows the error that its roundings can cause. `doctor`
// runs one shape of each, and the tests run many.
namespace draftsmith::doctor {

struct MatmulCase {
  ops::Matmul::Form form;
  int64_t rows;
  int64_t cols;
  int64_t depth;
  bool bias = false;
  bool accumulates = false;

  ops::Matmul make(Workbench& w) const;
};
Scenario matmul(const MatmulCase& shape);
// This scenario's reference must be BF16, the type in which the CPU emulates FP8.
Scenario fp8_round_trip();
Scenario matmul_in_fp8(const MatmulCase& shape);
struct GluMatmulCase {
  int64_t rows;
  int64_t cols;
  int64_t depth;
  bool fp8 = false;  // the reference must then be BF16
  ops::Glu glu = ops::Glu::kSwiGlu;
};
// A device that has no GluMatmul runs the two operations that it stands for.
Scenario glu_matmul(const GluMatmulCase& shape);

struct Heads {
  int64_t count;
  int64_t kv_count;
  int64_t dim;
  bool has_sinks = false;
};
struct BlockPattern {
  int32_t size;
  int32_t window;
  bool causal;
  int spacing;

  // Places a block at each document's first token, where it has no context, and at about one in `spacing` of the rest.
  std::vector<ops::KeySpans> spans(const Documents& documents) const;
};
ops::AttentionBackward make_block_attention(Workbench& w, const Heads& heads, const BlockPattern& pattern,
                                            const Documents& documents);
Scenario causal_attention(const Heads& heads, bool gated);
Scenario block_attention(const Heads& heads, const BlockPattern& pattern);

struct DeltaHeads {
  int64_t key_heads;
  int64_t key_dim;
  int64_t value_heads;
  int64_t value_dim;
  float a_log;     // 3 gives gates of −20 to −300 per token; −6 gives a memory of thousands of tokens
  float key_mean;  // a non-zero mean makes all keys alike, which is hardest for the inverse
};
Scenario convolution(int64_t channels, bool continues = false);
Scenario delta_rule(const DeltaHeads& heads, bool continues = false);

Scenario norms_and_swiglu(int64_t cols, bool fp8);
Scenario norm_and_swiglu_backward(int64_t rows, int64_t cols, bool residual);
Scenario deferred_scales(int64_t cols);
Scenario rope(int64_t dim, int64_t rotated);
// The first row's prediction is 7, the first of two equal logits.
Scenario cross_entropy(int64_t vocabulary, bool fp8);
Scenario gather_fill_and_noise();
Scenario unpacking(int64_t cols);
Scenario optimizer_step();

// These scenarios cover DFlash 2, DSpark, distillation and Muon.
Scenario block_convolution(int64_t blocks, int64_t block_size, int64_t channels);
Scenario top_candidates(int64_t vocabulary, int64_t count);
Scenario selection(int64_t rank, int64_t count, float temperature = 0);
Scenario mixed_loss(int64_t vocabulary, const ops::LossMix& mix, bool fp8);
// A rank of 0 leaves the previous token's embedding out.
Scenario confidence_loss(int64_t hidden, int64_t rank, bool has_overlaps);
Scenario muon_parts(DType narrow = DType::kBF16);
Scenario symmetric_matmuls(int64_t side, int64_t depth);

// These scenarios cover what Gemma 4 and Ministral 3 add.
Scenario gemma4_rows(int64_t cols);
Scenario rope_of_whole_heads(int64_t dim);

// These scenarios cover mixtures of experts.
struct ExpertsCase {
  int64_t tokens;
  int64_t hidden;
  int64_t intermediate;
  int64_t experts;
  int64_t top_k;
  bool shared = false;
  bool fp8 = false;  // the reference must then be BF16
  ops::Glu glu = ops::Glu::kSwiGlu;
};
// In the first row every logit ties, unless `adjusted` adds a bias and a scale for each expert.
Scenario routing(int64_t experts, int64_t top_k, bool renormalise, bool adjusted = false);
// Every token chooses expert 1, none chooses expert 0, and the others' loads fall from many tokens to few.
Scenario routed_experts(const ExpertsCase& shape);

// These scenarios cover decoding.
Scenario paged_attention(const Heads& heads, int32_t sequences, int32_t rows_per_sequence, int32_t window);
Scenario delta_net_steps(const DeltaHeads& heads, int32_t rows_per_sequence);
// In the first row, token 7 and the last token tie for the largest logit. The second row holds a NaN.
Scenario sampling(int64_t vocabulary, const ops::Sampling& settings);
// With `candidates` of 0 the drafter's logits cover the vocabulary.
Scenario rejection_sampling(int64_t vocabulary, int64_t candidates, const ops::Sampling& settings);
Scenario penalties();

}  // namespace draftsmith::doctor
