#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model/weight_table.h"

namespace draftsmith {

// Gives the format in which the device holds a projection, by the name of its tensor.
using WeightFormats = std::function<const ops::WeightFormat&(const std::string& tensor)>;

// Holds projections of the same input, whose outputs lie side by side. Neighbours of one format share one weight.
struct FusedProjection {
  std::vector<ops::Weight> weights;

  int64_t width() const;
  bool is_one_weight_in(const ops::WeightFormat& format) const {
    return weights.size() == 1 && weights.front().format == &format;
  }
};

// Allocates a model's weights, and records in a table which stored tensor fills each. The order of the calls decides
// which values a random model draws.
class WeightBuilder {
 public:
  struct Settings {
    DType activations;
    WeightFormats formats;
    int64_t hidden;
    float norm_offset;  // added to the weights of every RMSNorm as they load
  };
  struct Rows {
    std::string tensor;
    int64_t count;
  };

  // `prefix` starts the name of every tensor.
  WeightBuilder(Settings settings, Arena& memory, WeightTable& table, std::string prefix = "")
      : settings_(std::move(settings)), memory_(memory), table_(table), prefix_(std::move(prefix)) {}

  int64_t hidden() const { return settings_.hidden; }

  ops::Weight projection(const std::string& tensor, int64_t rows, int64_t cols);
  // Returns matrices of one shape, each below the one before, in the format of the first.
  ops::Weight stacked(const std::vector<std::string>& tensors, int64_t rows, int64_t cols);
  // Returns the projections of the hidden states by `parts`, in that order.
  FusedProjection fused(const std::vector<Rows>& parts);
  // Allocates as fused() does, but leaves the caller to place() each part's rows.
  FusedProjection allocate_fused(const std::vector<Rows>& parts);
  // Fills `count` rows of `into`, from its row `first`, with the stored tensor's rows from `first_stored`.
  void place(const Rows& stored, int64_t first_stored, const FusedProjection& into, int64_t first, int64_t count);

  // Returns the vectors side by side, in the activations' type.
  Tensor biases(const std::vector<Rows>& parts);
  // Returns the rows of `parts` in the activations' type, whatever the precision: an embedding, an LM head or a router.
  Tensor unquantised(const std::vector<Rows>& parts);
  // The weights are multiplied by `factor` as they load.
  Tensor norm(const std::string& module, int64_t size, float factor = 1);
  // Returns a small F32 tensor, as a vector or as a matrix of shape.front() rows.
  Tensor parameter(const std::string& tensor, std::vector<int64_t> shape, float random_mean, float random_deviation);

 private:
  Settings settings_;
  Arena& memory_;
  WeightTable& table_;
  std::string prefix_;
};

}  // namespace draftsmith
