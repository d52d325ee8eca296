#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "data/row_reader.h"
#include "io/scratch_file.h"

namespace draftsmith {

// Joins the lines of a batch's input to those of its output by their `custom_id`, in whatever files and order they lie.
// The output lines wait in a scratch file, so the memory is a few numbers for each line.
class BatchJoin {
 public:
  enum class Line : uint8_t {
    kRow,        // a row of its own, which may now hold its output too
    kJoined,     // an output line, which is part of its input's row
    kAmbiguous,  // Several input or output lines have its id.
  };

  // Reads the files whose first rows have a `custom_id`. Pipes are left out, since they can be read only once.
  explicit BatchJoin(std::span<const std::filesystem::path> files);

  // If `row`, from the file with this index, is an input line that has an output line, this adds the output's fields.
  Line join(int64_t file, RowText& row) const;

 private:
  struct Output {
    uint64_t id;
    int64_t offset;
    int64_t bytes;
  };

  std::vector<bool> is_batch_file_;
  std::vector<uint64_t> input_ids_;  // sorted
  std::vector<Output> outputs_;      // sorted by id
  std::optional<ScratchFile> output_text_;
};

}  // namespace draftsmith
