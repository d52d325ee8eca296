#include "model/weight_table.h"

#include <algorithm>
#include <atomic>
#include <format>
#include <future>
#include <mutex>

#include "core/random.h"
#include "core/stopwatch.h"
#include "model/formats/stored_weight.h"
#include "ops/rows.h"

namespace draftsmith {
namespace {

constexpr int64_t kPieceElements = int64_t{4} << 20U;

// A piece is the unit of loading. It is made of whole rows, since a quantised format has scales for each row.
struct Piece {
  const WeightPart* part;
  int64_t first_row;
  int64_t rows;
  int64_t cols;

  int64_t first_element() const { return first_row * cols; }
  // Returns where the values are written: their destination, or `buffer` if they are then to be quantised.
  Tensor written_to(const Memory& buffer) const {
    return part->quantised ? Tensor{buffer.get(), DType::kBF16, rows, cols, cols}
                           : part->destination.row_range(first_row, rows);
  }
  void quantise(Device& device, const Tensor& values) const {
    if (part->quantised) part->quantised.format->quantise(device, values, part->quantised.row_range(first_row, rows));
  }
};

// Uploads FP8 rows and their scales as they are stored, so that they are not rounded twice. Returns false if the stored
// weight or the device's is in another format.
bool upload_as_stored(Device& device, const Piece& piece, const StoredWeight& stored, std::byte* staging) {
  if (piece.part->quantised.format != &ops::fp8_format()) return false;
  const ops::Weight rows = piece.part->quantised.row_range(piece.first_row, piece.rows);
  const std::span values(staging, rows.data.bytes());
  std::vector<float> scales(piece.rows);
  if (!stored.read_fp8_rows(piece.part->first_element / piece.cols + piece.first_row, values, scales)) return false;
  device.upload(values, rows.data);
  device.upload(std::as_bytes(std::span(scales)), rows.scales);
  return true;
}

std::vector<Piece> cut_into_pieces(const WeightPart& part) {
  const int64_t rows = part.quantised ? part.quantised.rows : part.destination.rows;
  const int64_t cols = part.quantised ? part.quantised.cols : part.destination.cols;
  DS_CHECK(cols <= kPieceElements);
  const int64_t max_rows = kPieceElements / cols;
  std::vector<Piece> pieces;
  for (int64_t row = 0; row < rows; row += max_rows)
    pieces.push_back({&part, row, std::min(max_rows, rows - row), cols});
  return pieces;
}

}  // namespace

WeightPart WeightPart::of(std::string name, std::vector<int64_t> shape, const ops::Weight& weight) {
  if (weight.format->quantise == nullptr) return {std::move(name), std::move(shape), weight.data};
  return {.name = std::move(name), .shape = std::move(shape), .quantised = weight};
}

WeightTable with_prefix(std::string_view prefix, WeightTable table) {
  for (WeightPart& part : table) part.name.insert(0, prefix);
  return table;
}

void check_weights(const WeightTable& table, const TensorFiles& files, const std::filesystem::path& folder,
                   const Quantisation& quantisation) {
  for (const WeightPart& part : table) StoredWeight::open(part, files, folder, quantisation);
}

void load_weights(Device& device, const WeightTable& table, const TensorFiles& files, Log& log,
                  const WeightEdits& edits, const Quantisation& quantisation) {
  std::vector<Piece> pieces;
  int64_t total = 0;
  for (const WeightPart& part : table) std::ranges::copy(cut_into_pieces(part), std::back_inserter(pieces));
  for (const Piece& piece : pieces) total += piece.rows * piece.cols;
  std::atomic<size_t> next = 0;
  std::atomic<int64_t> loaded = 0;
  std::mutex one_operation;
  const Stopwatch watch;
  const auto read_pieces = [&] {
    const Memory staging = device.allocate_pinned(kPieceElements * sizeof(float));
    const Memory buffer = device.allocate(kPieceElements * size_of(DType::kBF16));
    for (size_t index = next++; index < pieces.size(); index = next++) {
      const Piece& piece = pieces[index];
      const WeightPart& part = *piece.part;
      const Tensor values = piece.written_to(buffer);
      const auto edit = edits.find(part.name);
      const std::unique_ptr<StoredWeight> stored = StoredWeight::open(part, files, {}, quantisation);
      const bool is_as_stored = edit == edits.end() && upload_as_stored(device, piece, *stored, staging.get());
      if (!is_as_stored) {
        stored->read(part, part.first_element + piece.first_element(), values.size(), values.dtype, staging.get(),
                     edit != edits.end() ? edit->second : WeightEdit());
        device.upload(std::span(staging.get(), values.bytes()), values);
      }
      const std::scoped_lock lock(one_operation);
      if (!is_as_stored) piece.quantise(device, values);
      const int64_t done = loaded += values.size();
      if (total > 256 * kPieceElements)
        log.progress(std::format("loading weights: {}%", 100 * done / total),
                     Log::Extent::after(watch.seconds(), done, total));
    }
  };
  // Several reads in flight keep a disk, and the bus behind it, busy.
  std::vector<std::future<void>> readers(8);
  for (auto& reader : readers) reader = std::async(std::launch::async, read_pieces);
  for (auto& reader : readers) reader.get();
}

void randomise_weights(Device& device, const WeightTable& table, uint64_t key) {
  const Memory buffer = device.allocate(kPieceElements * size_of(DType::kBF16));
  for (const WeightPart& part : table) {
    key = mix(key);
    for (const Piece& piece : cut_into_pieces(part)) {
      const Tensor values = piece.written_to(buffer);
      device.run(ops::Fill{.out = values,
                           .mean = part.random_mean,
                           .deviation = part.random_deviation,
                           .key = key + piece.first_element()});
      piece.quantise(device, values);
    }
  }
}

}  // namespace draftsmith
