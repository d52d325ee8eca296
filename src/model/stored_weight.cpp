#include "model/stored_weight.h"

#include <algorithm>
#include <format>

#include "core/convert.h"

namespace draftsmith {
namespace {

constexpr int64_t kScaleBlock = 128;
constexpr std::string_view kOtherRelease = "use the model's BF16 release, or one in FP8 with blocks of 128 by 128";

DType type_of(const StoredTensor& stored) {
  for (const DType dtype : {DType::kBF16, DType::kF32, DType::kF16, DType::kFP8}) {
    if (stored.dtype == name_of(dtype)) return dtype;
  }
  throw UserError(stored.file.string(),
                  std::format("tensor {} is {}, but must be BF16, F16, F32 or F8_E4M3", stored.name, stored.dtype),
                  kOtherRelease);
}

const StoredTensor& find_scales(const StoredTensor& values, const TensorFiles& files) {
  const std::string name = values.name + "_scale_inv";
  const StoredTensor* scales = files.find(name);
  if (scales == nullptr || values.shape.size() != 2) {
    throw UserError(values.file.string(), std::format("tensor {} is FP8, but there is no matrix {}", values.name, name),
                    kOtherRelease);
  }
  const std::vector<int64_t> blocks{ceil_div(values.shape[0], kScaleBlock), ceil_div(values.shape[1], kScaleBlock)};
  if (scales->shape != blocks || type_of(*scales) == DType::kFP8) {
    throw UserError(scales->file.string(),
                    std::format("tensor {} is {} {}, but must be {} in BF16, F16 or F32", name, scales->dtype,
                                shape_text(scales->shape), shape_text(blocks)),
                    kOtherRelease);
  }
  return *scales;
}

}  // namespace

StoredWeight::StoredWeight(const WeightPart& part, const TensorFiles& files, const std::filesystem::path& folder)
    : values_(files.find(part.name)) {
  if (values_ == nullptr) {
    throw UserError(folder.string(), std::format("the weights have no tensor {}, which config.json implies", part.name),
                    "use the config.json that was saved with these weights, or download the model again");
  }
  if (values_->shape != part.shape) {
    throw UserError(values_->file.string(),
                    std::format("tensor {} has shape {}, but config.json implies {}", part.name,
                                shape_text(values_->shape), shape_text(part.shape)),
                    "use the config.json that was saved with these weights");
  }
  if (type_of(*values_) == DType::kFP8) scales_ = &find_scales(*values_, files);
}

void StoredWeight::read(int64_t first, int64_t count, float added, DType dtype, std::byte* out,
                        const WeightEdit& edit) const {
  const DType stored = type_of(*values_);
  values_->read(first * size_of(stored), std::span(out, count * size_of(stored)));
  if (stored == dtype && added == 0 && !edit) return;
  std::vector<float> values(count);
  to_floats(out, stored, count, values.data());
  if (scales_ != nullptr) apply_scales(first, values);
  if (edit) edit(first, values);
  if (added != 0) {
    for (float& value : values) value += added;
  }
  from_floats(values.data(), count, dtype, out);
}

void StoredWeight::apply_scales(int64_t first, std::span<float> values) const {
  const std::vector<float> scales = read_floats(*scales_, 0, scales_->shape[0] * scales_->shape[1]);
  const int64_t cols = values_->shape[1];
  for (int64_t index = first; !values.empty();) {
    const int64_t col = index % cols;
    const int64_t count = std::min({kScaleBlock - col % kScaleBlock, cols - col, std::ssize(values)});
    const float scale = scales[index / cols / kScaleBlock * scales_->shape[1] + col / kScaleBlock];
    for (float& value : values.first(count)) value *= scale;
    values = values.subspan(count);
    index += count;
  }
}

std::vector<float> read_floats(const StoredTensor& tensor, int64_t first, int64_t count) {
  const DType dtype = type_of(tensor);
  std::vector<std::byte> bytes(count * size_of(dtype));
  tensor.read(first * size_of(dtype), bytes);
  std::vector<float> values(count);
  to_floats(bytes.data(), dtype, count, values.data());
  return values;
}

std::string shape_text(const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t extent : shape) text += std::format("{}{}", text.empty() ? "" : ", ", extent);
  return std::format("[{}]", text);
}

}  // namespace draftsmith
