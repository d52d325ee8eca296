#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "model/drafter/architecture.h"

namespace draftsmith {

const std::vector<const DrafterArchitecture::Kind*>& DrafterArchitecture::kinds() {
  static const std::vector<const Kind*> all{&dflash_kind(), &dflash2_kind(), &dspark_kind()};
  return all;
}

std::vector<std::string> DrafterArchitecture::names() {
  std::vector<std::string> all(kinds().size());
  std::ranges::transform(kinds(), all.begin(), &Kind::name);
  return all;
}

const DrafterArchitecture::Kind* DrafterArchitecture::find(std::string_view name) {
  const auto found = std::ranges::find(kinds(), name, &Kind::name);
  return found != kinds().end() ? *found : nullptr;
}

// Plain DFlash is tried last, since it accepts any config.
DrafterArchitecture::Pointer DrafterArchitecture::read(const Keys& keys, const DrafterConfig& config) {
  for (const Kind* candidate : std::views::reverse(kinds())) {
    if (Pointer architecture = candidate->read(keys, config)) return architecture;
  }
  fail_check("plain DFlash accepts any config");
}

Json DrafterArchitecture::config_values() const { return Json::object(); }

Json DrafterArchitecture::gguf_values() const { return config_values(); }

std::string DrafterArchitecture::gguf_name(const std::string& module) const {
  fail_check("GGUF has a name for " + module);
}

}  // namespace draftsmith
