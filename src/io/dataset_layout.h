#pragma once

#include <string>
#include <vector>

namespace draftsmith {

// Describes which of a dataset repository's files belong to each config and split, by the rules of the `datasets`
// package: those of the card's `configs`, or else those that follow from the files' names.
struct DatasetLayout {
  struct Split {
    std::string name;
    std::vector<std::string> files;
  };
  struct Config {
    std::string name;
    bool is_default = false;
    std::vector<Split> splits;
  };

  // `card` is the text of README.md, and `place` names the dataset in messages.
  static DatasetLayout read(const std::string& card, const std::vector<std::string>& files, const std::string& place);
  // Returns the data files that are, match or lie below `pattern`.
  static std::vector<std::string> matching(const std::string& pattern, const std::vector<std::string>& files);

  // `choices` is empty, a config, a split, or a config and a split. The default split is "train", or the only one.
  std::vector<std::string> files_of(const std::vector<std::string>& choices, const std::string& place) const;

  std::vector<Config> configs;
};

}  // namespace draftsmith
