#pragma once

#include "model/formats/quantised_weight.h"
#include "ops/unpack.h"

namespace draftsmith {

// This is the base of the formats that pack codes of 4 or 8 bits. All read into one layout, which a device can unpack.
class CodedWeight : public QuantisedWeight {
 public:
  ops::CodedRows allocate(int64_t rows, Arena& memory) const;
  // Fills `to`, which is in the host's memory, with the rows from `first` on.
  void read_rows(int64_t first, const ops::CodedRows& to) const;

 protected:
  using Kind = ops::CodedRows::Kind;

  CodedWeight(const StoredModule& module, Kind kind, int64_t groups)
      : QuantisedWeight(module), kind_(kind), groups_(groups) {}

  // Fills the codes, the groups' bytes and the scales.
  virtual void read_codes(int64_t first, const ops::CodedRows& to) const = 0;
  // Returns each column's group. By default, groups are consecutive and of one size.
  virtual std::vector<int32_t> column_groups() const;

  // Reads the codes of a tensor that already holds them by row.
  static void read_by_row(const StoredTensor& codes, int64_t first, const ops::CodedRows& to);
  // Reads the scales of a tensor [groups, rows].
  static void read_transposed_scales(const StoredTensor& scales, int64_t first, const ops::CodedRows& to);

 private:
  void decode_rows(int64_t first, int64_t count, float* out) const final;

  Kind kind_;
  int64_t groups_;
};

}  // namespace draftsmith
