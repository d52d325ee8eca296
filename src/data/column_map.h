#pragma once

#include <string>
#include <vector>

#include "text/jinja/value.h"

namespace draftsmith {

// Returns a row's column. Dots in `path` lead into objects, and into strings that hold JSON.
jinja::Value column_at(const jinja::Value& object, const std::string& path);

// Renames the columns that --map-column names, so that a schema reads them.
class ColumnMap {
 public:
  // Each entry has the form FIELD=COLUMN, where dots in COLUMN lead into objects. Throws UserError for a malformed one.
  explicit ColumnMap(const std::vector<std::string>& entries);

  // Moves each mapped column that the row has to its field, in place of any other column that has that meaning.
  jinja::Value apply(const jinja::Value& row) const;

 private:
  struct Entry {
    size_t meaning;
    std::string column;
  };
  std::vector<Entry> entries_;
};

}  // namespace draftsmith
