#pragma once

#include <cstdint>
#include <vector>

#include "model/config_reader.h"
#include "ops/device.h"

namespace draftsmith {

// Holds the frequencies of rotary position embedding, or RoPE (Su et al., 2021, arXiv:2104.09864).
struct Rope {
  double theta = 0;
  std::vector<float> frequencies;  // one for each rotated pair
  float scale = 1;
  // These make the scale grow with the position: see ops::RopeTable.
  float growth = 0;
  int32_t period = 1;

  bool operator==(const Rope&) const = default;

  static Rope plain(double theta, int64_t rotated_width);
  // Reads rope_parameters, or the older rope_theta and rope_scaling.
  static Rope read(const ConfigReader& config, int64_t head_dim, double default_rotated_share);
  // Works as read() does, with the parameters in `scaling`, for a family that has several sets of them.
  static Rope read(const ConfigReader& config, const ConfigReader& scaling, int64_t head_dim,
                   double default_rotated_share);
  static ConfigReader parameters_in(const ConfigReader& config);

  // Returns the table that ops::HeadNormRope takes, in the arena.
  Tensor table(Device& device, const Tensor& positions) const;
};

}  // namespace draftsmith
