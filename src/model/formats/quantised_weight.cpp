#include <algorithm>
#include <format>

#include "core/error.h"
#include "model/formats/quantised_weight.h"

namespace draftsmith {
namespace {

// These tensors do not change a weight. Most are for quantising activations or the KV cache, which a server does at run
// time.
constexpr std::array<std::string_view, 12> kHarmlessTensors{"bias",
                                                            "input_scale",
                                                            "input_global_scale",
                                                            "input_zero_point",
                                                            "activation_scale",
                                                            "output_scale",
                                                            "k_scale",
                                                            "v_scale",
                                                            "k_bias",
                                                            "v_bias",
                                                            "weight_shape",
                                                            "pre_quant_scale"};

void expect_stored_type(const StoredTensor& tensor, std::string_view dtype) {
  if (dtype.empty() ? !is_unquantised(tensor) : tensor.dtype != dtype)
    refuse_stored(tensor,
                  std::format("is {}, but must be {}", tensor.dtype, dtype.empty() ? "BF16, F16 or F32" : dtype));
}

}  // namespace

void refuse_stored(const StoredTensor& tensor, std::string_view problem) {
  throw UserError(tensor.file.string(), std::format("tensor {} {}", tensor.name, problem),
                  std::format("download the model again; if the fault stays, {}", kUseOtherRelease));
}

void expect_stored_shape(const StoredTensor& tensor, const std::vector<int64_t>& shape) {
  // Tools store a single value with or without a dimension.
  if (tensor.shape == shape || (tensor.shape.empty() && shape == std::vector<int64_t>{1})) return;
  throw UserError(tensor.file.string(),
                  std::format("tensor {} has shape {}, but config.json implies {}", tensor.name,
                              shape_text(tensor.shape), shape_text(shape)),
                  "use the config.json that was saved with these weights");
}

StoredModule::StoredModule(const WeightPart& part, const TensorFiles& files, const Quantisation& quantisation)
    : part_(part), files_(files), quantisation_(quantisation) {
  // A tensor that stands in for another, such as a tied LM head, has its scales under its own name.
  const StoredTensor* values = files.find(part.name);
  const std::string& name = values != nullptr ? values->name : part.name;
  prefix_ = name.ends_with(".weight") ? name.substr(0, name.rfind('.') + 1) : name + ".";
}

const StoredTensor* StoredModule::find_matrix(std::string_view name, std::string_view dtype) const {
  const StoredTensor* tensor = find(name);
  return tensor != nullptr && tensor->dtype == dtype && tensor->shape.size() == 2 ? tensor : nullptr;
}

const StoredTensor& StoredModule::beside(const StoredTensor& values, std::string_view name) const {
  const StoredTensor* tensor = find(name);
  if (tensor == nullptr) refuse_stored(values, std::format("is quantised, but there is no tensor {}{}", prefix_, name));
  return *tensor;
}

const StoredTensor& StoredModule::beside(const StoredTensor& values, std::string_view name, std::string_view dtype,
                                         const std::vector<int64_t>& shape) const {
  const StoredTensor& tensor = beside(values, name);
  expect_stored_type(tensor, dtype);
  expect_stored_shape(tensor, shape);
  return tensor;
}

void StoredModule::refuse_all_but(std::initializer_list<std::string_view> known) const {
  const auto& tensors = files_.tensors();
  for (auto at = tensors.lower_bound(prefix_); at != tensors.end() && at->first.starts_with(prefix_); ++at) {
    const std::string_view name = std::string_view(at->first).substr(prefix_.size());
    if (std::ranges::count(known, name) + std::ranges::count(kHarmlessTensors, name) > 0) continue;
    const bool is_bitsandbytes = name == "SCB" || name.starts_with("weight.");
    refuse_stored(at->second, is_bitsandbytes ? "belongs to bitsandbytes' format, which is not supported"
                                              : "is no part of a supported format, and may change its matrix");
  }
}

int64_t StoredModule::group_size(const StoredTensor& scales, int64_t groups) const {
  const std::set<int64_t>& named = quantisation_.group_sizes;
  const bool divides = groups > 0 && cols() % groups == 0;
  if (divides && (groups == 1 || named.contains(cols() / groups))) return cols() / groups;
  for (const int64_t size : named) {
    if (ceil_div(cols(), size) == groups) return size;
  }
  if (!divides) refuse_stored(scales, std::format("has {} groups, which do not divide {} columns", groups, cols()));
  return cols() / groups;
}

QuantisedWeight::QuantisedWeight(const StoredModule& module)
    : cols_(module.cols()), column_scales_(module.find("pre_quant_scale")) {
  if (column_scales_ != nullptr) module.beside(*column_scales_, "pre_quant_scale", "", {cols_});
}

std::vector<float> QuantisedWeight::dequantise(int64_t first, int64_t count) const {
  const int64_t first_row = first / cols_;
  const int64_t rows = ceil_div(first + count, cols_) - first_row;
  std::vector<float> values(rows * cols_);
  decode_rows(first_row, rows, values.data());
  if (column_scales_ != nullptr) {
    const std::vector<float> scales = column_scales();
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t col = 0; col < cols_; ++col) values[row * cols_ + col] *= scales[col];
    }
  }
  values.erase(values.begin(), values.begin() + first % cols_);
  values.resize(count);
  return values;
}

ColumnGroups::ColumnGroups(const StoredModule& module, const StoredTensor& scales, int64_t groups,
                           std::string_view index_name)
    : cols_(module.cols()), groups_(groups), index_(module.find(index_name)) {
  if (index_ != nullptr || (module.quantisation().has_group_index && groups > 1)) {
    module.beside(scales, index_name, "I32", {cols_});
  } else {
    size_ = module.group_size(scales, groups);
  }
}

std::vector<int32_t> ColumnGroups::read() const {
  if (index_ == nullptr) {
    std::vector<int32_t> groups(cols_);
    for (int64_t col = 0; col < cols_; ++col) groups[col] = static_cast<int32_t>(col / size_);
    return groups;
  }
  std::vector<int32_t> groups = read_raw<int32_t>(*index_, 0, cols_);
  if (std::ranges::any_of(groups, [&](int32_t group) { return group < 0 || group >= groups_; }))
    refuse_stored(*index_, std::format("names a group that is not among the {} with scales", groups_));
  return groups;
}

std::vector<uint32_t> read_word_columns(const StoredTensor& matrix, int64_t first, int64_t count) {
  std::vector<uint32_t> words(matrix.shape[0] * count);
  matrix.read_columns(4 * first, std::as_writable_bytes(std::span(words)));
  return words;
}

}  // namespace draftsmith
