#include "data/data_files.h"

#include <algorithm>
#include <format>
#include <set>

#include "core/error.h"
#include "io/hub_dataset.h"

namespace draftsmith {
namespace {

namespace fs = std::filesystem;

fs::path lower_case_name(const fs::path& file) {
  std::string name = file.filename();
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return name;
}

bool is_one_of(const fs::path& name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name.native()) > 0;
}

// Recognises the files that editors, archivers and the datasets package leave beside the data.
bool is_clutter(const fs::path& file) {
  const fs::path name = lower_case_name(file);
  return name.native().starts_with('.') || name.native().starts_with("license") || name.extension() == ".md" ||
         (name.native().starts_with("cache-") && name.extension() == ".arrow") ||
         is_one_of(name, {"__macosx", "_success", "desktop.ini", "thumbs.db", "dataset_info.json", "dataset_infos.json",
                          "dataset_dict.json", "state.json"});
}

// A CSV file beside other data is usually an index or a list of labels, so it is read only where there is nothing else.
bool holds_rows(const fs::path& file, bool csv) {
  fs::path name = lower_case_name(file);
  if (is_one_of(name.extension(), {".gz", ".zst", ".zstd"})) name = name.stem();
  if (csv) return is_one_of(name.extension(), {".csv", ".tsv"});
  return is_one_of(name.extension(), {".jsonl", ".ndjson", ".json", ".parquet", ".arrow"});
}

std::vector<fs::path> files_in(const fs::path& folder, const fs::path& output, Log& log) try {
  std::vector<fs::path> files;
  std::vector<std::string> others;
  std::set<fs::path> visited{fs::canonical(folder)};
  for (fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink), end;
       entry != end; ++entry) {
    std::error_code no_output_yet;
    if (is_clutter(*entry) || fs::equivalent(*entry, output, no_output_yet)) {
      entry.disable_recursion_pending();
    } else if (entry->is_directory()) {
      if (!visited.insert(fs::canonical(*entry)).second) entry.disable_recursion_pending();
    } else if (holds_rows(*entry, false)) {
      files.push_back(*entry);
    } else {
      others.push_back(entry->path().lexically_relative(folder));
    }
  }
  if (files.empty()) {
    const auto is_table = [](const std::string& name) { return holds_rows(name, true); };
    for (const std::string& name : others) {
      if (is_table(name)) files.push_back(folder / name);
    }
    std::erase_if(others, is_table);
  }
  std::ranges::sort(files);
  std::ranges::sort(others);
  const std::string left_out =
      others.empty() ? "" : std::format("; {} with other endings left out, such as {}", others.size(), others.front());
  if (files.empty()) {
    throw UserError(folder.string(), "holds no .jsonl, .json, .csv, .parquet or .arrow file" + left_out,
                    "name the folder that holds the data, or the files themselves");
  }
  log.info(std::format("data: {} in {}{}", counted(std::ssize(files), "file"), folder.string(), left_out));
  return files;
} catch (const fs::filesystem_error& error) {
  throw UserError(folder.string(), std::format("cannot list it: {}", error.code().message()),
                  "check its permissions, and those of the folders in it");
}

}  // namespace

std::vector<fs::path> list_data_files(const std::vector<fs::path>& given, const fs::path& output,
                                      const HubSettings& hub, Log& log) {
  std::vector<fs::path> files;
  for (const fs::path& path : given) {
    std::error_code reported_by_reading;
    if (path.native().starts_with("hf:")) {
      std::ranges::move(locate_dataset(path, hub, log), std::back_inserter(files));
    } else if (fs::is_directory(path, reported_by_reading)) {
      std::ranges::move(files_in(path, output, log), std::back_inserter(files));
    } else {
      files.push_back(path);
    }
  }
  return files;
}

}  // namespace draftsmith
