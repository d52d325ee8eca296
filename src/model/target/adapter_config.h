#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "model/config_reader.h"

namespace draftsmith {

inline constexpr std::string_view kMergeWithPeft =
    "merge the adapter with PEFT's merge_and_unload(), and pass the saved model as --target";

// What a PEFT LoRA's adapter_config.json says that its tensors do not. Modules are named as in those tensors.
class AdapterConfig {
 public:
  // Refuses every setting that would change the result and is not honoured here.
  static AdapterConfig read(const std::filesystem::path& folder);

  int64_t rank(const std::string& module) const;
  // What the low-rank product is multiplied by.
  float scale(const std::string& module) const;
  // The rows that the module's trainable tokens replace.
  std::vector<int64_t> trained_tokens(const std::string& module) const;
  bool is_dora() const { return file_.flag("use_dora", false); }
  bool keeps_head_tied() const { return file_.flag("ensure_weight_tying", false); }

 private:
  struct Override {
    std::function<bool(const std::string& module)> applies;
    double value = 0;
  };

  static std::vector<Override> read_overrides(const ConfigReader& patterns);
  static double value_for(const std::string& module, const std::vector<Override>& overrides, double usual);

  ConfigReader file_;
  std::vector<Override> ranks_;
  std::vector<Override> alphas_;
};

}  // namespace draftsmith
