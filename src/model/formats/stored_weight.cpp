#include <algorithm>
#include <array>
#include <format>
#include <optional>

#include "core/convert.h"
#include "core/error.h"
#include "model/formats/quantised_weight.h"
#include "model/formats/stored_weight.h"

namespace draftsmith {
namespace {

// The first format that recognises a module's tensors reads them.
constexpr std::array kQuantisedFormats{open_scaled_8_bit, open_packed_integers, open_nvfp4, open_mxfp4, open_awq,
                                       open_gptq};

std::optional<DType> float_type_of(const StoredTensor& tensor) {
  for (const DType dtype : {DType::kBF16, DType::kF32, DType::kF16, DType::kFP8}) {
    if (tensor.dtype == name_of(dtype)) return dtype;
  }
  return {};
}

class UnquantisedWeight final : public StoredWeight {
 public:
  explicit UnquantisedWeight(const StoredTensor& values) : values_(values) {}

  std::vector<float> dequantise(int64_t first, int64_t count) const override {
    return read_floats(values_, first, count);
  }

 private:
  const StoredTensor* stored_as(DType dtype) const override {
    return values_.dtype == name_of(dtype) ? &values_ : nullptr;
  }

  const StoredTensor& values_;
};

}  // namespace

std::unique_ptr<StoredWeight> StoredWeight::open(const WeightPart& part, const TensorFiles& files,
                                                 const std::filesystem::path& folder,
                                                 const Quantisation& quantisation) {
  // Scales that lie beside a 16-bit weight do not multiply it.
  const StoredTensor* values = files.find(part.name);
  if (values != nullptr && is_unquantised(*values)) {
    expect_stored_shape(*values, part.shape);
    return std::make_unique<UnquantisedWeight>(*values);
  }
  const StoredModule module(part, files, quantisation);
  if (part.shape.size() == 2) {
    for (const auto open_format : kQuantisedFormats) {
      if (std::unique_ptr<StoredWeight> weight = open_format(module)) return weight;
    }
  }
  for (const char* name : {"weight", "weight_packed", "qweight"}) {
    if (const StoredTensor* tensor = module.find(name))
      refuse_stored(*tensor, std::format("is {} {}, in no supported format", tensor->dtype, shape_text(tensor->shape)));
  }
  throw UserError(folder.string(), std::format("the weights have no tensor {}, which config.json implies", part.name),
                  "use the config.json that was saved with these weights, or download the model again");
}

void StoredWeight::read(const WeightPart& part, int64_t first, int64_t count, DType dtype, std::byte* out,
                        const WeightEdit& edit) const {
  const bool is_adjusted = part.added != 0 || part.factor != 1;
  if (const StoredTensor* stored = stored_as(dtype); stored != nullptr && !is_adjusted && !edit)
    return stored->read(first * size_of(dtype), std::span(out, count * size_of(dtype)));
  std::vector<float> values = dequantise(first, count);
  if (edit) edit(first, values);
  if (is_adjusted) {
    for (float& value : values) value = (value + part.added) * part.factor;
  }
  from_floats(values.data(), count, dtype, out);
}

bool is_unquantised(const StoredTensor& tensor) { return float_type_of(tensor).value_or(DType::kFP8) != DType::kFP8; }

std::vector<float> read_floats(const StoredTensor& tensor, int64_t first, int64_t count) {
  const std::optional<DType> dtype = float_type_of(tensor);
  if (!dtype) refuse_stored(tensor, std::format("is {}, but must be BF16, F16, F32 or F8_E4M3", tensor.dtype));
  std::vector<std::byte> bytes(count * size_of(*dtype));
  tensor.read(first * size_of(*dtype), bytes);
  std::vector<float> values(count);
  to_floats(bytes.data(), *dtype, count, values.data());
  return values;
}

std::string shape_text(const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t extent : shape) text += std::format("{}{}", text.empty() ? "" : ", ", extent);
  return std::format("[{}]", text);
}

bool hold_same_values(const StoredTensor& one, const StoredTensor& other) {
  if (one.shape != other.shape || one.shape.size() != 2 || !float_type_of(one) || !float_type_of(other)) return false;
  const int64_t cols = one.shape[1];
  for (int64_t row = 0; row < one.shape[0]; row += 1024) {
    const int64_t count = std::min<int64_t>(1024, one.shape[0] - row) * cols;
    if (read_floats(one, row * cols, count) != read_floats(other, row * cols, count)) return false;
  }
  return true;
}

}  // namespace draftsmith
