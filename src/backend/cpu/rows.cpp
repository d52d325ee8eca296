#include "ops/rows.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backend/cpu/cpu_device.h"
#include "core/random.h"

namespace draftsmith::cpu {
namespace {

void gather_rows(CpuDevice& cpu, const ops::GatherRows& op) {
  const int64_t bytes = op.out.cols * size_of(op.out.dtype);
  cpu.for_each(op.out.rows, 0, [&](int64_t row, float*) {
    const int64_t source = op.indices ? op.indices.row<int32_t>()[row] : row;
    if (source < 0) {
      std::memset(op.out.at(row), 0, bytes);
    } else {
      std::memcpy(op.out.at(row), op.table.at(source), bytes);
    }
  });
}

void scatter_rows(CpuDevice& cpu, const ops::ScatterRows& op) {
  cpu.for_each(op.x.rows, 0, [&](int64_t row, float*) {
    const int64_t destination = op.indices.row<int32_t>()[row];
    if (destination >= 0) std::memcpy(op.table.at(destination), op.x.at(row), op.x.cols * size_of(op.x.dtype));
  });
}

DS_VECTORISED void draw(const ops::Fill& op, int64_t first, int64_t count, float* out) {
  for (int64_t i = 0; i < count; ++i) {
    out[i] = static_cast<float>(BFloat16(std::fma(op.deviation, bell_draw(mix(op.key + first + i)), op.mean)));
  }
}

void fill(CpuDevice& cpu, const ops::Fill& op) {
  constexpr int64_t kPiece = 4096;
  cpu.for_each(ceil_div(op.out.size(), kPiece), kPiece, [&](int64_t piece, float* values) {
    const int64_t count = std::min(kPiece, op.out.size() - piece * kPiece);
    draw(op, piece * kPiece, count, values);
    store(values, count, op.out, 0, piece * kPiece);
  });
}

void add_noise(CpuDevice& cpu, const ops::AddNoise& op) {
  cpu.for_each(op.x.rows, op.x.cols, [&](int64_t row, float* x) {
    const uint64_t key = *op.keys.row<uint64_t>(row);
    load_row(op.x, row, x);
    for (int64_t col = 0; col < op.x.cols; col += 4) {
      const uint64_t bits = mix(key + col / 4);
      for (unsigned i = 0; i < 4; ++i) x[col + i] += op.amplitude * uniform_draw(bits, i);
    }
    store_row(x, op.x, row);
  });
}

void scale_rows(CpuDevice& cpu, const ops::Scale& op) {
  cpu.for_each(op.x.rows, op.x.cols, [&](int64_t row, float* values) {
    load_row(op.x, row, values);
    for (int64_t i = 0; i < op.x.cols; ++i) values[i] *= op.factor;
    store_row(values, op.x, row);
  });
}

void soft_cap(CpuDevice& cpu, const ops::SoftCap& op) {
  cpu.for_each(op.x.rows, op.x.cols, [&](int64_t row, float* values) {
    load_row(op.x, row, values);
    for (int64_t i = 0; i < op.x.cols; ++i) values[i] = op.cap * std::tanh(values[i] / op.cap);
    store_row(values, op.x, row);
  });
}

}  // namespace

void register_rows(Device& device) {
  device.register_op(scale_rows);
  device.register_op(gather_rows);
  device.register_op(scatter_rows);
  device.register_op(soft_cap);
  device.register_op(fill);
  device.register_op(add_noise);
}

}  // namespace draftsmith::cpu
