#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "model/config_reader.h"

namespace draftsmith {

// Holds what a checkpoint's config says about its quantised weights and its tensors do not show. The format of each
// matrix is decided from its own tensors, since bits and groups vary by layer and lists of ignored layers can be wrong.
struct Quantisation {
  std::string method;  // empty if the config names none
  // GPTQ's first format stores each zero point less one.
  int zero_point_offset = 1;
  // A matrix's shape alone does not give the size of its groups where the last group is short.
  std::set<int64_t> group_sizes;
  // These are set where the config promises every quantised matrix a tensor that its format could do without.
  bool has_zero_points = false;
  bool has_group_index = false;

  // Both functions refuse by name what the formats would misread, so that no weight is downloaded for it.
  static Quantisation read(const ConfigReader& config);
  // Older tools leave config.json alone, and write a file of their own into the folder.
  static Quantisation read_beside_config(const std::filesystem::path& folder);
};

// This is the remedy in errors about quantised weights.
inline constexpr std::string_view kUseOtherRelease =
    "use the model's BF16 release, or one in FP8, INT8, INT4, NVFP4 or MXFP4 from llm-compressor, ModelOpt, AutoAWQ, "
    "GPTQModel or AutoRound";

}  // namespace draftsmith
