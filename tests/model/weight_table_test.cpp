#include "model/weight_table.h"

#include <sstream>

#include "core/convert.h"
#include "core/fp8.h"
#include "core/random.h"
#include "support/back_ends.h"
#include "support/files.h"

namespace draftsmith::testing {
namespace {

// The matrix has more rows than are read at once, and partial blocks at both edges.
constexpr int64_t kRows = 15500;
constexpr int64_t kCols = 272;
const std::vector<int64_t> kBlocks{122, 3};

Float8E4M3 stored_value(int64_t index) { return Float8E4M3(100 * bell_draw(mix(index))); }
float block_scale(int64_t block) { return static_cast<float>(BFloat16(1 + static_cast<float>(mix(block) % 64))); }

TensorFiles fp8_checkpoint(const TempFolder& folder, const std::string& scale_name,
                           const std::vector<int64_t>& blocks) {
  const auto values = [] {
    std::vector<std::byte> bytes(kRows * kCols);
    for (int64_t i = 0; i < kRows * kCols; ++i) bytes[i] = std::byte{stored_value(i).bits};
    return bytes;
  };
  const auto scales = [&] {
    std::vector<std::byte> bytes(2 * blocks[0] * blocks[1]);
    for (int64_t i = 0; i < blocks[0] * blocks[1]; ++i) {
      const float scale = block_scale(i);
      from_floats(&scale, 1, DType::kBF16, &bytes[2 * i]);
    }
    return bytes;
  };
  write_safetensors(folder / "model.safetensors",
                    std::vector<TensorToWrite>{{"w.weight", DType::kFP8, {kRows, kCols}, values},
                                               {scale_name, DType::kBF16, blocks, scales}});
  return TensorFiles::open_model(folder.path());
}

DS_ON_EACH_BACK_END(WeightLoading);

TEST_P(WeightLoading, Fp8BlocksAreMultipliedByTheirScales) {
  constexpr int64_t kSkippedRows = 3;
  const TempFolder folder;
  const TensorFiles files = fp8_checkpoint(folder, "w.weight_scale_inv", kBlocks);
  std::vector<float> expected;
  for (int64_t i = kSkippedRows * kCols; i < kRows * kCols; ++i) {
    expected.push_back(static_cast<float>(stored_value(i)) * block_scale(i / kCols / 128 * 3 + i % kCols / 128));
  }
  std::ostringstream unread;
  Log log(unread);
  const Memory memory = device().allocate(5 * kRows * kCols);
  for (const auto& [dtype, tolerance] :
       {std::pair{DType::kF32, 0.0}, {DType::kBF16, 1.0 / 256}, {DType::kFP8, 1.0 / 16}}) {
    const ops::WeightFormat& format = dtype == DType::kFP8 ? ops::fp8_format() : ops::dense_format(dtype);
    Arena arena(memory.get(), 5 * kRows * kCols);
    const ops::Weight loaded = format.alloc(format, arena, kRows - kSkippedRows, kCols);
    WeightPart part = WeightPart::of("w.weight", {kRows, kCols}, loaded);
    part.first_element = kSkippedRows * kCols;
    load_weights(device(), {part}, files, log);
    EXPECT_LE(relative_error(device().download_floats(loaded.data), expected), tolerance) << name_of(dtype);
  }
}

TEST(WeightTable, RefusesFp8WithOtherScales) {
  const TempFolder folder;
  const auto check = [&](const std::string& name, const std::vector<int64_t>& blocks) {
    check_weights({{"w.weight", {kRows, kCols}}}, fp8_checkpoint(folder, name, blocks), folder.path());
  };
  EXPECT_THAT([&] { check("w.weight_scale", {kCols, 1}); }, Refuses("model.safetensors", "[272, 1]", "BF16 release"));
  EXPECT_THAT([&] { check("w.weight_scale_inv", {243, 5}); }, Refuses("[243, 5]", "[122, 3]"));
}

}  // namespace
}  // namespace draftsmith::testing
