#include <algorithm>
#include <array>
#include <format>

#include "core/error.h"
#include "model/formats/stored_weight.h"
#include "model/target/fused_experts.h"
#include "model/target/interleaved_experts.h"

namespace draftsmith {
namespace {

// The layout is found by name, since shapes cannot tell the two matrices apart where hidden = 2 · intermediate.
struct FusedMatrix {
  std::string_view name;
  bool is_gate_up;
};
constexpr std::array kFusedMatrices{FusedMatrix{"experts.gate_up_proj", true}, FusedMatrix{"experts.down_proj", false},
                                    FusedMatrix{"input_linear", true}, FusedMatrix{"output_linear", false}};

// Returns a module's name for the tensor that has this ending after a fused matrix's name.
std::string name_in_module(const std::string& ending) {
  const std::string name = ending.empty() ? "weight" : ending.substr(1);
  return name.starts_with("weight") || name.starts_with("input") ? name : "weight_" + name;
}

// Returns part `index` of `count` equal parts of the first dimension.
StoredTensor part_of(StoredTensor tensor, int64_t index, int64_t count) {
  tensor.shape.front() /= count;
  tensor.bytes /= count;
  tensor.offset += index * tensor.bytes;
  return tensor;
}

[[noreturn]] void refuse_layout(const StoredTensor& fused, std::string_view but) {
  throw UserError(fused.file.string(),
                  std::format("tensor {} has shape {}, but {}", fused.name, shape_text(fused.shape), but),
                  std::format("use the config.json that was saved with these weights, or {}", kUseOtherRelease));
}

// A tensor with a single value, such as one scale, belongs to every expert.
StoredTensor of_expert(const StoredTensor& fused, int64_t expert, const ExpertsSpec& spec) {
  if (fused.shape.empty() || fused.shape == std::vector<int64_t>{1}) return fused;
  if (fused.shape.front() != spec.experts) refuse_layout(fused, std::format("there are {} experts", spec.experts));
  StoredTensor own = part_of(fused, expert, spec.experts);
  own.shape.erase(own.shape.begin());
  return own;
}

// Returns the gate's half (0) or the up projection's half (1) of one expert's tensor.
StoredTensor half_of(const StoredTensor& own, int64_t half, const StoredTensor& fused, const ExpertsSpec& spec) {
  if (own.shape.empty() || own.shape.front() == 1) return own;
  const int64_t rows = own.shape.front();
  const bool has_whole_blocks = spec.intermediate % kScaleBlock == 0 && rows * kScaleBlock == 2 * spec.intermediate;
  const bool has_two_scales = own.shape.size() == 1 && rows == 2;
  if (rows != 2 * spec.intermediate && !has_whole_blocks && !has_two_scales)
    refuse_layout(fused, std::format("that does not divide into {0} gate rows and {0} up rows", spec.intermediate));
  return part_of(own, half, 2);
}

void split_layer(TensorFiles& files, const std::string& layer, const ExpertsSpec& spec) {
  const std::string module = layer + spec.prefix;
  const auto add = [&](const std::string& name, StoredTensor tensor) {
    tensor.name = name;
    files.replace(name, tensor);
  };
  for (const FusedMatrix& matrix : kFusedMatrices) {
    const std::string stem = module + std::string(matrix.name);
    for (const StoredTensor& fused : files.take_starting_with(stem)) {
      const std::string name = name_in_module(fused.name.substr(stem.size()));
      for (int64_t expert = 0; expert < spec.experts; ++expert) {
        const std::string prefix = layer + spec.expert_prefix(expert);
        const StoredTensor own = of_expert(fused, expert, spec);
        if (matrix.is_gate_up) {
          add(std::format("{}gate_proj.{}", prefix, name), half_of(own, 0, fused, spec));
          add(std::format("{}up_proj.{}", prefix, name), half_of(own, 1, fused, spec));
        } else {
          add(std::format("{}down_proj.{}", prefix, name), own);
        }
      }
    }
  }
  // Granite's published files keep the router's matrix in a module of its own.
  const std::string nested_router = module + spec.router + ".layer.";
  for (const StoredTensor& tensor : files.take_starting_with(nested_router))
    add(std::format("{}{}.{}", module, spec.router, tensor.name.substr(nested_router.size())), tensor);
}

}  // namespace

bool is_for_fused_experts(std::string_view tensor) {
  const auto is_in_name = [&](const FusedMatrix& matrix) { return tensor.find(matrix.name) != std::string_view::npos; };
  return tensor.ends_with(".experts.weight") || std::ranges::any_of(kFusedMatrices, is_in_name);
}

void split_fused_experts(TensorFiles& files, const std::string& prefix, std::span<const LayerSpec> layers) {
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    if (const ExpertsSpec* spec = layers[layer].experts())
      (spec->is_stored_interleaved ? split_interleaved_experts : split_layer)(
          files, std::format("{}layers.{}.", prefix, layer), *spec);
  }
}

}  // namespace draftsmith
