#pragma once

#include <cstdint>
#include <format>

#include "model/config_reader.h"

namespace draftsmith {

struct AttentionShape {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;

  int64_t q_width() const { return heads * head_dim; }
  int64_t kv_width() const { return kv_heads * head_dim; }

  static AttentionShape read(const ConfigReader& config) {
    const int64_t heads = config.size("num_attention_heads");
    const AttentionShape shape{heads, config.size("num_key_value_heads", heads),
                               config.width("head_dim", config.size("hidden_size") / heads)};
    if (heads % shape.kv_heads != 0) {
      config.refuse_malformed("num_key_value_heads", std::format("a divisor of the {} attention heads", heads));
    }
    return shape;
  }
};

}  // namespace draftsmith
