#pragma once

#include <array>
#include <initializer_list>
#include <memory>
#include <string>
#include <vector>

#include "model/formats/stored_weight.h"

namespace draftsmith {

[[noreturn]] void refuse_stored(const StoredTensor& tensor, std::string_view problem);
void expect_stored_shape(const StoredTensor& tensor, const std::vector<int64_t>& shape);

// Finds and checks the tensors of one quantised matrix, by their names within its module.
class StoredModule {
 public:
  StoredModule(const WeightPart& part, const TensorFiles& files, const Quantisation& quantisation);

  int64_t rows() const { return part_.shape[0]; }
  int64_t cols() const { return part_.shape[1]; }
  const Quantisation& quantisation() const { return quantisation_; }

  const StoredTensor* find(std::string_view name) const { return files_.find(prefix_ + std::string(name)); }
  // Returns null unless the tensor is there, and is a matrix of this type.
  const StoredTensor* find_matrix(std::string_view name, std::string_view dtype) const;
  // Refuses a tensor that is missing beside `values`.
  const StoredTensor& beside(const StoredTensor& values, std::string_view name) const;
  // Also refuses one of another type or shape. An empty `dtype` stands for BF16, F16 or F32.
  const StoredTensor& beside(const StoredTensor& values, std::string_view name, std::string_view dtype,
                             const std::vector<int64_t>& shape) const;
  // Refuses any other tensor that may change the weight's values.
  void refuse_all_but(std::initializer_list<std::string_view> known) const;
  // Returns the number of consecutive columns in a group. `scales` holds one for each of `groups`.
  int64_t group_size(const StoredTensor& scales, int64_t groups) const;

 private:
  const WeightPart& part_;
  const TensorFiles& files_;
  const Quantisation& quantisation_;
  std::string prefix_;
};

// This is the base of the quantised formats, which decode whole rows.
class QuantisedWeight : public StoredWeight {
 public:
  std::vector<float> dequantise(int64_t first, int64_t count) const final;

 protected:
  explicit QuantisedWeight(const StoredModule& module);
  virtual void decode_rows(int64_t first, int64_t count, float* out) const = 0;

  int64_t cols() const { return cols_; }
  bool has_column_scales() const { return column_scales_ != nullptr; }
  std::vector<float> column_scales() const { return read_floats(*column_scales_, 0, cols_); }

 private:
  int64_t cols_;
  // ModelOpt's smoothing multiplies a layer's input by these, which is the same as multiplying the weight's columns.
  const StoredTensor* column_scales_;
};

// Says to which group of scales and zero points each column belongs.
class ColumnGroups {
 public:
  // With activation ordering, the optional tensor `index_name` gives each column's group. Otherwise groups are
  // consecutive.
  ColumnGroups(const StoredModule& module, const StoredTensor& scales, int64_t groups,
               std::string_view index_name = "");
  std::vector<int32_t> read() const;

 private:
  int64_t cols_;
  int64_t groups_;
  const StoredTensor* index_;
  int64_t size_ = 0;
};

// Each format is one file in this folder and one row in stored_weight.cpp. Its function returns null for a module that
// is in another format.
std::unique_ptr<StoredWeight> open_awq(const StoredModule& module);
std::unique_ptr<StoredWeight> open_gptq(const StoredModule& module);
std::unique_ptr<StoredWeight> open_mxfp4(const StoredModule& module);
std::unique_ptr<StoredWeight> open_nvfp4(const StoredModule& module);
std::unique_ptr<StoredWeight> open_packed_integers(const StoredModule& module);
std::unique_ptr<StoredWeight> open_scaled_8_bit(const StoredModule& module);

// Copies `count` values of a tensor, from the one numbered `first`, without converting them.
template <typename T>
std::vector<T> read_raw(const StoredTensor& tensor, int64_t first, int64_t count) {
  std::vector<T> values(count);
  tensor.read(first * int64_t{sizeof(T)}, std::as_writable_bytes(std::span(values)));
  return values;
}

// Returns a range of a matrix's columns, as [rows][count].
std::vector<uint32_t> read_word_columns(const StoredTensor& matrix, int64_t first, int64_t count);

// Returns one of the unsigned fields in a word. Every format fills its words and bytes from the lowest bits.
constexpr int32_t field_of(uint32_t word, int64_t index, int64_t bits) {
  return static_cast<int32_t>(word >> static_cast<uint32_t>(index * bits) & ((1U << static_cast<uint32_t>(bits)) - 1));
}

}  // namespace draftsmith
