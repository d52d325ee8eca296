#include "data/vllm_states.h"

#include <algorithm>
#include <cstring>
#include <format>

#include "core/convert.h"
#include "core/error.h"
#include "core/log.h"

namespace draftsmith {
namespace {

constexpr std::string_view kWriteStatesAgain = "delete that file, and write the hidden states again";

std::vector<std::filesystem::path> request_files_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  std::error_code holds_nothing;
  for (const auto& entry : std::filesystem::directory_iterator(folder, holds_nothing)) {
    if (entry.path().extension() == ".safetensors" && !entry.path().filename().native().starts_with('.'))
      files.push_back(entry);
  }
  std::ranges::sort(files);
  return files;
}

// Holds one request's tokens, and says where its states lie.
struct RequestFile {
  std::vector<int32_t> tokens;
  StoredTensor states;  // [tokens, layers, hidden]
  StoredTensor scales;  // in FP8 only, one for each token
  DType dtype = DType::kBF16;

  explicit RequestFile(const std::filesystem::path& file) {
    const TensorFiles tensors = TensorFiles::open_file(file);
    const auto require = [&](bool holds, std::string_view fault) {
      if (!holds) throw UserError(file.string(), fault, kWriteStatesAgain);
    };
    const StoredTensor* ids = tensors.find("token_ids");
    const StoredTensor* values = tensors.find("hidden_states");
    require(ids != nullptr && values != nullptr, "lacks the tensor token_ids or hidden_states");
    require(ids->shape.size() == 1 && (ids->dtype == "I64" || ids->dtype == "I32"),
            "has token_ids that are not a vector of integers");
    require(values->shape.size() == 3 && values->shape[0] == ids->shape[0],
            "has hidden_states that are not [tokens, layers, hidden], with a row for each of its token_ids");
    states = *values;
    constexpr std::array kTypes{DType::kBF16, DType::kF16, DType::kF32, DType::kFP8};
    const auto* type = std::ranges::find_if(kTypes, [&](DType one) { return name_of(one) == states.dtype; });
    require(type != kTypes.end(), "has hidden_states that are not BF16, F16, F32 or F8_E4M3");
    dtype = *type;
    if (dtype == DType::kFP8) {
      const StoredTensor* found = tensors.find("hidden_states_scales");
      require(found != nullptr && found->dtype == "F32" && found->bytes == 4 * ids->shape[0],
              "is in FP8, and lacks hidden_states_scales with an F32 for each token");
      scales = *found;
    }
    // An id's low four bytes come first.
    std::vector<int32_t> words(ids->bytes / 4);
    ids->read(0, std::as_writable_bytes(std::span(words)));
    for (size_t at = 0; at < words.size(); at += ids->dtype == "I64" ? 2 : 1) tokens.push_back(words[at]);
  }

  // Wider types are rounded to BF16 as they are read.
  FeatureShape shape() const { return {dtype == DType::kFP8 ? dtype : DType::kBF16, states.shape[1], states.shape[2]}; }
  int64_t tokens_shared_with(std::span<const int32_t> other) const {
    return std::ranges::mismatch(tokens, other).in1 - tokens.begin();
  }
};

// A sample is found by its tokens, and not by a file's name, so rows may have been shuffled or left out. It may also be
// the start of a longer request, since a hidden state does not depend on later tokens.
class VllmStates final : public FeatureFiles {
 public:
  VllmStates(const std::filesystem::path& folder, const FeatureManifest& manifest, std::span<const SampleView> all)
      : shape_(manifest.shape) {
    for (const std::filesystem::path& file : request_files_in(folder)) {
      const FeatureShape own = files_.emplace_back(file).shape();
      if (own.dtype != shape_.dtype || own.states != shape_.states || own.hidden != shape_.hidden) {
        throw UserError(
            file.string(),
            std::format("has other layers, another width or another type than {}", files_[0].states.file.string()),
            "keep each extraction in a folder of its own");
      }
    }
    std::ranges::sort(files_, {}, &RequestFile::tokens);
    std::vector<const SampleView*> missing;
    for (const SampleView& sample : all) {
      const RequestFile& nearest = nearest_to(sample.tokens);
      if (nearest.tokens_shared_with(sample.tokens) < std::ssize(sample.tokens)) missing.push_back(&sample);
      of_sample_.push_back(&nearest);
    }
    if (!missing.empty()) refuse_missing(folder, manifest, missing);
    for (RequestFile& file : files_) file.tokens = {};
  }

  void read(int64_t sample_number, const FeatureBytes& out) const override {
    const RequestFile& file = *of_sample_.at(sample_number);
    const int64_t tokens = std::ssize(out.values) / shape_.value_bytes(1);
    if (file.dtype == shape_.dtype) {
      file.states.read(0, out.values);
    } else {
      read_rounded(file, tokens, out.values);
    }
    if (!shape_.has_scales()) return;
    std::vector<float> scales(tokens);
    file.scales.read(0, std::as_writable_bytes(std::span(scales)));
    for (int64_t state = 0; state < tokens * shape_.states; ++state)
      std::memcpy(&out.scales[4 * state], &scales[state / shape_.states], 4);
  }

 private:
  const RequestFile& nearest_to(std::span<const int32_t> tokens) const {
    const auto after = std::ranges::partition_point(
        files_, [&](const RequestFile& file) { return std::ranges::lexicographical_compare(file.tokens, tokens); });
    if (after == files_.begin()) return *after;
    const bool is_before =
        after == files_.end() || after[-1].tokens_shared_with(tokens) > after->tokens_shared_with(tokens);
    return is_before ? after[-1] : *after;
  }

  void read_rounded(const RequestFile& file, int64_t tokens, std::span<std::byte> out) const {
    std::vector<float> values(tokens * shape_.states * shape_.hidden);
    std::vector<std::byte> stored(values.size() * size_of(file.dtype));
    file.states.read(0, stored);
    to_floats(stored.data(), file.dtype, std::ssize(values), values.data());
    from_floats(values.data(), std::ssize(values), shape_.dtype, out.data());
  }

  [[noreturn]] void refuse_missing(const std::filesystem::path& folder, const FeatureManifest& manifest,
                                   std::span<const SampleView* const> missing) const {
    const SampleView& first = *missing.front();
    const RequestFile& nearest = *of_sample_[first.number];
    const int64_t shared = nearest.tokens_shared_with(first.tokens);
    const bool is_cut = shared == std::ssize(nearest.tokens);
    throw UserError(
        folder.string(),
        std::format(
            "has no file with the token ids of {} of the {}. The first is at {}:{}, and the nearest file, {}, {}",
            missing.size(), counted(std::ssize(of_sample_), "sample"), manifest.data_names.at(first.file), first.line,
            nearest.states.file.filename().string(),
            is_cut ? std::format("ends after {} of its {} tokens", shared, first.tokens.size())
                   : std::format("has the id {} at position {}, where the sample has {}", nearest.tokens[shared],
                                 shared, first.tokens[shared])),
        is_cut
            ? std::format("if the requests were cut at that length, pass --max-length {}", shared)
            : "if the extraction is unfinished, finish it; otherwise pass as --data the token ids that were sent, such "
              "as the dataset of `speculators prepare-data`");
  }

  FeatureShape shape_;
  std::vector<RequestFile> files_;
  std::vector<const RequestFile*> of_sample_;
};

}  // namespace

bool holds_vllm_states(const std::filesystem::path& folder) {
  if (is_present(folder / FeatureManifest::kName)) return false;
  const std::vector<std::filesystem::path> files = request_files_in(folder);
  return !files.empty() && TensorFiles::open_file(files.front()).find("hidden_states") != nullptr;
}

FeatureManifest describe_vllm_states(const std::filesystem::path& folder, const std::vector<int64_t>& taps,
                                     int64_t hidden) {
  const FeatureShape shape = RequestFile(request_files_in(folder).front()).shape();
  if (shape.hidden != hidden) {
    throw UserError(folder.string(),
                    std::format("holds hidden states of size {}, and the target's have {}", shape.hidden, hidden),
                    "pass the --target that they were written for");
  }
  if (shape.states != std::ssize(taps) + 1 && shape.states != std::ssize(taps)) {
    throw UserError(
        folder.string(),
        std::format("holds {} for each token, and does not record their layers; --taps names {}",
                    counted(shape.states, "hidden state"), taps.size()),
        "pass as --taps the ids of vLLM's eagle_aux_hidden_state_layer_ids, each less one, and without that of "
        "the model's last layer");
  }
  return {.precision = "vLLM",
          .taps = taps,
          .final_states = shape.states > std::ssize(taps),
          .shape = shape,
          .is_from_vllm = true};
}

std::unique_ptr<FeatureFiles> open_vllm_states(const std::filesystem::path& folder, const FeatureManifest& manifest,
                                               std::span<const SampleView> all) {
  return std::make_unique<VllmStates>(folder, manifest, all);
}

}  // namespace draftsmith
