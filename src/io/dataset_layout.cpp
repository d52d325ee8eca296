#include "io/dataset_layout.h"
#include <fnmatch.h>
#include <yaml-cpp/yaml.h>
#include <algorithm>
#include <filesystem>
#include <format>
#include <map>
#include <regex>
#include <set>
#include <span>
#include "core/error.h"
#include "core/log.h"

namespace draftsmith {
namespace {

using Names = std::vector<std::string>;

Names parts_of(const std::filesystem::path& path) {
  Names parts;
  for (const std::filesystem::path& part : path.lexically_normal()) {
    if (!part.empty() && part != ".") parts.push_back(part);
  }
  return parts;
}

// A wildcard matches no hidden name and no folder such as __pycache__, and `**` matches any number of parts.
bool matches_glob(std::span<const std::string> pattern, std::span<const std::string> path) {
  if (pattern.empty() || path.empty()) return pattern.empty() && path.empty();
  const bool is_special = path[0].starts_with('.') || (path.size() > 1 && path[0].starts_with("__"));
  if (pattern[0] == "**") {
    return matches_glob(pattern.subspan(1), path) ||
           (!is_special && (path.size() == 1 ? pattern.size() == 1 : matches_glob(pattern, path.subspan(1))));
  }
  return (!is_special || pattern[0][0] == path[0][0]) && fnmatch(pattern[0].c_str(), path[0].c_str(), 0) == 0 &&
         matches_glob(pattern.subspan(1), path.subspan(1));
}

// Returns the place of a file's format in the order of preference, or -1 for a file that holds no rows.
int format_of(const std::string& name) {
  static const std::regex pattern(R"(\.(?:(parquet)|(jsonl|ndjson)|(json)|(arrow)|(csv|tsv))(?:\.(?:gz|zst|zstd))?$)",
                                  std::regex::icase);
  static const std::regex metadata(R"((^|/)(config|dataset_info|dataset_infos|dataset_dict|state)\.json$)");
  std::smatch found;
  if (!std::regex_search(name, found, pattern) || std::regex_search(name, metadata)) return -1;
  const auto group =
      std::ranges::find_if(found.begin() + 1, found.end(), [](const auto& part) { return part.matched; });
  return static_cast<int>(group - found.begin());
}

// A split is read in one format, which is the commonest among its files. JSON and JSON Lines count as one when read.
void keep_commonest_format(Names& files) {
  std::map<int, int> counts;
  for (const std::string& name : files) ++counts[format_of(name)];
  if (files.empty()) return;
  const auto reader_of = [](int format) { return format == 3 ? 2 : format; };
  const int reader =
      reader_of(std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; })->first);
  std::erase_if(files, [&](const std::string& name) { return reader_of(format_of(name)) != reader; });
}

Names glob(const std::filesystem::path& pattern, const Names& files) {
  const Names parts = parts_of(pattern);
  Names found;
  std::ranges::copy_if(files, std::back_inserter(found), [&](const std::string& name) {
    return matches_glob(parts, parts_of(name)) && format_of(name) >= 0;
  });
  std::ranges::sort(found);
  return found;
}

std::vector<DatasetLayout::Split> splits_by_name(const std::filesystem::path& folder, const Names& files) {
  const Names all = glob(folder / "**", files);
  const size_t skipped = folder.empty() ? 0 : (folder / "").lexically_normal().native().size();
  std::map<std::string, Names> found;
  static const std::regex sharded(R"(data/([\w.]+)-\d{5}-of-\d{5}[^/]*)");
  for (const std::string& name : all) {
    const std::string within = name.substr(skipped);
    if (std::smatch match; std::regex_match(within, match, sharded)) found[match[1]].push_back(name);
  }
  // A split's keywords are looked for in the folders' names, and then in the files'. The files come in the order of the
  // keywords and patterns, as they do in `datasets`.
  static const std::map<std::string, Names> keywords{{"train", {"train", "training"}},
                                                     {"validation", {"validation", "valid", "dev", "val"}},
                                                     {"test", {"test", "testing", "eval", "evaluation"}}};
  const std::string separator = "[-._ 0-9]";
  for (const Names& forms : {Names{"**/{0}/**", "**/{0}{1}*/**", "**/*{1}{0}/**", "**/*{1}{0}{1}*/**"},
                             Names{"**/{0}{1}*", "**/*{1}{0}{1}*"}}) {
    if (!found.empty()) break;
    for (const auto& [split, its_keywords] : keywords) {
      std::set<std::string> taken;
      for (const std::string& keyword : its_keywords) {
        for (const std::string& form : forms) {
          for (const std::string& name :
               glob(folder / std::vformat(form, std::make_format_args(keyword, separator)), all))
            if (taken.insert(name).second) found[split].push_back(name);
        }
      }
    }
  }
  if (found.empty()) return {{"train", all}};
  std::vector<DatasetLayout::Split> splits;
  splits.reserve(found.size());
  for (auto& [name, its_files] : found) splits.push_back({name, std::move(its_files)});
  return splits;
}

DatasetLayout::Config read_config(const YAML::Node& node, const Names& files) {
  DatasetLayout::Config config{node["config_name"].as<std::string>("default"), node["default"].as<bool>(false)};
  const std::filesystem::path folder = node["data_dir"].as<std::string>("");
  const auto add = [&](const std::string& split, const YAML::Node& paths) {
    Names& chosen = config.splits.emplace_back(DatasetLayout::Split{split}).files;
    for (const std::string& pattern : paths.IsScalar() ? Names{paths.Scalar()} : paths.as<Names>())
      std::ranges::move(glob(folder / pattern, files), std::back_inserter(chosen));
  };
  const YAML::Node data_files = node["data_files"];
  if (!data_files) {
    config.splits = splits_by_name(folder, files);
  } else if (data_files.IsSequence() && data_files[0].IsMap()) {
    for (const YAML::Node& entry : data_files) add(entry["split"].as<std::string>(), entry["path"]);
  } else {
    add("train", data_files);
  }
  return config;
}

// Returns the YAML between the two lines of dashes that open a card.
std::string front_matter(const std::string& card) {
  const size_t start = card.find("---");
  if (start == std::string::npos || card.find_first_not_of(" \t\r\n\xEF\xBB\xBF") != start) return "";
  const size_t end = card.find("\n---", start);
  return end == std::string::npos ? "" : card.substr(start, end - start);
}

template <typename Named>
std::string names_of(const std::vector<Named>& all) {
  Names names(all.size());
  std::ranges::transform(all, names.begin(), &Named::name);
  return join(names, ", ");
}

}  // namespace

DatasetLayout DatasetLayout::read(const std::string& card, const Names& files, const std::string& place) try {
  DatasetLayout layout;
  if (const YAML::Node metadata = YAML::Load(front_matter(card)); metadata.IsMap()) {
    for (const YAML::Node& config : metadata["configs"]) layout.configs.push_back(read_config(config, files));
  }
  if (layout.configs.empty()) layout.configs.push_back({"default", true, splits_by_name({}, files)});
  for (Config& config : layout.configs) {
    config.is_default = config.is_default || config.name == "default" || layout.configs.size() == 1;
    for (Split& split : config.splits) keep_commonest_format(split.files);
  }
  return layout;
} catch (const YAML::Exception& error) {
  throw UserError(place, std::format("its README.md has metadata that cannot be read: {}", error.what()),
                  "name its files instead, as in hf://datasets/OWNER/NAME/data/*.parquet");
}

Names DatasetLayout::matching(const std::string& pattern, const Names& files) {
  Names found = glob(pattern, files);
  if (found.empty()) found = glob(std::filesystem::path(pattern) / "**", files);
  keep_commonest_format(found);
  return found;
}

Names DatasetLayout::files_of(const Names& choices, const std::string& place) const {
  auto config = choices.empty() ? configs.end() : std::ranges::find(configs, choices.front(), &Config::name);
  const bool names_config = config != configs.end();
  if (!names_config && choices.size() < 2) config = std::ranges::find_if(configs, &Config::is_default);
  if (config == configs.end()) {
    throw UserError(place,
                    std::format("has {}; its configs are {}",
                                choices.empty() ? "no default config" : std::format("no config '{}'", choices.front()),
                                names_of(configs)),
                    std::format("name one, as in {}:{}", place, configs.front().name));
  }
  const bool names_split = choices.size() > (names_config ? 1 : 0);
  const std::string wanted =
      names_split ? choices.back() : (config->splits.size() == 1 ? config->splits.front().name : "train");
  const auto split = std::ranges::find(config->splits, wanted, &Split::name);
  if (split == config->splits.end()) {
    throw UserError(place,
                    std::format("has no split '{}'; its config {} has {}, and its configs are {}", wanted, config->name,
                                names_of(config->splits), names_of(configs)),
                    std::format("name one, as in {}:{}:{}", place, config->name, config->splits.front().name));
  }
  return split->files;
}

}  // namespace draftsmith
