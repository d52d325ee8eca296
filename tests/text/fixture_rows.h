#pragma once

#include <cstdint>
#include <sstream>
#include <string>
#include <vector>

#include "io/files.h"
#include "support/files.h"
#include "text/jinja/json.h"

namespace draftsmith::testing {

inline jinja::List fixture_rows(std::string_view name) {
  std::istringstream lines(read_text_file(fixture(name)));
  jinja::List rows;
  for (std::string line; std::getline(lines, line);) rows.push_back(jinja::parse_json(line));
  EXPECT_FALSE(rows.empty()) << name;
  return rows;
}

inline std::vector<int32_t> ids_of(const jinja::Value& list) {
  std::vector<int32_t> ids;
  for (const jinja::Value& id : list.items()) ids.push_back(static_cast<int32_t>(id.as_int()));
  return ids;
}

}  // namespace draftsmith::testing
