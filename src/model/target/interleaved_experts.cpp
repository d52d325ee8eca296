#include "model/target/interleaved_experts.h"

#include <algorithm>
#include <array>
#include <format>

#include "model/formats/quantised_weight.h"

namespace draftsmith {
namespace {

struct InterleavedTensor {
  std::string_view ending;  // after the fused matrix's name
  std::string_view name;    // in an expert's own module
  size_t dimensions;
  size_t output_dimension;
};
constexpr std::array kInterleavedTensors{
    InterleavedTensor{"", "weight", 3, 2}, InterleavedTensor{"_blocks", "weight_packed", 4, 1},
    InterleavedTensor{"_scales", "weight_scale", 3, 1}, InterleavedTensor{"_bias", "bias", 2, 1}};

const InterleavedTensor& kind_of(const StoredTensor& fused, std::string_view ending, int64_t experts, int64_t parts) {
  const auto* kind = std::ranges::find(kInterleavedTensors, ending, &InterleavedTensor::ending);
  if (kind == kInterleavedTensors.end()) refuse_stored(fused, "is no part of a supported format for these experts");
  if (fused.shape.size() != kind->dimensions || fused.shape.front() != experts || fused.bytes == 0 ||
      fused.shape[kind->output_dimension] % parts != 0)
    refuse_stored(fused, std::format("has shape {}, which does not fit config.json's {} experts",
                                     shape_text(fused.shape), experts));
  return *kind;
}

// Returns a view of one expert's outputs part, part + parts and so on, as the rows of a matrix or as a vector.
StoredTensor view_of(const StoredTensor& fused, const InterleavedTensor& kind, int64_t expert, int64_t part,
                     int64_t parts) {
  int64_t values = 1;
  for (const int64_t extent : fused.shape) values *= extent;
  const int64_t element = fused.bytes / values;
  const int64_t outputs = fused.shape[kind.output_dimension];
  const int64_t cols = values / fused.shape.front() / outputs;
  const bool is_transposed = kind.output_dimension == 2;
  const int64_t output_stride = is_transposed ? element : cols * element;

  StoredTensor view = fused;
  view.offset += expert * outputs * cols * element + part * output_stride;
  view.shape = {outputs / parts};
  if (kind.dimensions > 2) view.shape.push_back(cols);
  view.bytes = outputs / parts * cols * element;
  view.row_stride = parts * output_stride;
  view.col_stride = is_transposed ? outputs * element : element;
  return view;
}

}  // namespace

void split_interleaved_experts(TensorFiles& files, const std::string& layer, const ExpertsSpec& spec) {
  const auto split = [&](std::string_view matrix, const std::vector<std::string_view>& parts) {
    const std::string stem = std::format("{}{}experts.{}", layer, spec.prefix, matrix);
    for (const StoredTensor& fused : files.take_starting_with(stem)) {
      const InterleavedTensor& kind = kind_of(fused, fused.name.substr(stem.size()), spec.experts, std::ssize(parts));
      for (int64_t expert = 0; expert < spec.experts; ++expert) {
        for (int64_t part = 0; part < std::ssize(parts); ++part) {
          StoredTensor view = view_of(fused, kind, expert, part, std::ssize(parts));
          view.name = std::format("{}{}{}.{}", layer, spec.expert_prefix(expert), parts[part], kind.name);
          files.replace(view.name, view);
        }
      }
    }
  };
  split("gate_up_proj", {"gate_proj", "up_proj"});
  split("down_proj", {"down_proj"});
}

}  // namespace draftsmith
