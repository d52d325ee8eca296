#pragma once

#include <fstream>

#include "support/project.h"

namespace draftsmith::testing {

inline std::vector<Json> read_rows(const std::filesystem::path& file) {
  std::vector<Json> rows;
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) rows.push_back(Json::parse(line));
  return rows;
}

}  // namespace draftsmith::testing
