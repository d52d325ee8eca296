#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "model/attention_shape.h"
#include "model/rope.h"

namespace draftsmith {

enum class Mixer : uint8_t { kAttention, kDeltaNet };

struct DeltaNetShape {
  int64_t key_heads = 0;
  int64_t key_dim = 0;
  int64_t value_heads = 0;
  int64_t value_dim = 0;

  int64_t key_width() const { return key_heads * key_dim; }
  int64_t value_width() const { return value_heads * value_dim; }
  int64_t conv_width() const { return 2 * key_width() + value_width(); }
};

struct TargetConfig {
  std::string model_type;  // llama, qwen2, qwen3 or qwen3_5
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t max_positions = 0;
  float epsilon = 0;
  bool tied_head = false;
  std::vector<Mixer> layers;
  AttentionShape attention;
  DeltaNetShape delta_net;
  Rope rope;

  // A qwen3_5 also gates its attention output and stores its norm weights less one.
  bool is_hybrid() const { return model_type == "qwen3_5"; }
  bool has_qk_norm() const { return is_hybrid() || model_type == "qwen3"; }
  bool has_qkv_bias() const { return model_type == "qwen2"; }

  static TargetConfig read(const std::filesystem::path& folder);
  static TargetConfig qwen3_6_27b();
};

}  // namespace draftsmith
