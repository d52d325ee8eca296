#include "ops/matmul.h"

#include <array>
#include <bit>
#include <dnnl.hpp>
#include <map>

#include "backend/cpu/cpu_device.h"

namespace draftsmith::cpu {
namespace {

dnnl::memory::desc describe(const Tensor& tensor, bool transposed = false) {
  const auto type = tensor.dtype == DType::kBF16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
  if (transposed) return {{tensor.cols, tensor.rows}, type, dnnl::memory::dims{1, tensor.stride}};
  return {{tensor.rows, tensor.cols}, type, dnnl::memory::dims{tensor.stride, 1}};
}

struct Primitive {
  dnnl::matmul matmul;
  dnnl::memory a;
  dnnl::memory b;
  dnnl::memory bias;
  dnnl::memory out;
};

Primitive make_primitive(const dnnl::engine& engine, const ops::Matmul& op) {
  dnnl::post_ops after;
  if (op.scale != 1) after.append_eltwise(dnnl::algorithm::eltwise_linear, op.scale, 0);
  if (op.addend) after.append_sum(op.addend_scale);
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(after);
  const dnnl::memory a(describe(op.a, op.a_is_transposed()), engine, nullptr);
  const dnnl::memory b(describe(op.b, op.b_is_transposed()), engine, nullptr);
  const dnnl::memory bias(op.bias ? describe(op.bias) : dnnl::memory::desc(), engine, nullptr);
  const dnnl::memory out(describe(op.out), engine, nullptr);
  return {dnnl::matmul(dnnl::matmul::primitive_desc(engine, a.get_desc(), b.get_desc(), bias.get_desc(), out.get_desc(),
                                                    attributes)),
          a, b, bias, out};
}

void matmul_onednn(CpuDevice& cpu, const ops::Matmul& op) {
  if (op.addend && op.addend.data != op.out.data) cpu.copy_rows(op.addend, op.out);
  if (cpu.in_dry_run()) return;

  // oneDNN caches its kernels, but choosing one takes longer than a small matmul does, so the choices are kept here.
  // Each thread has its own, since a primitive is tied to its thread's scratch memory.
  using Key = std::array<int64_t, 13>;
  thread_local const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  thread_local dnnl::stream stream(engine);
  thread_local std::map<Key, Primitive> primitives;
  const Key key{static_cast<int64_t>(op.form),
                static_cast<int64_t>(op.a.dtype),
                static_cast<int64_t>(op.out.dtype),
                op.out.rows,
                op.out.cols,
                op.depth(),
                op.a.stride,
                op.b.stride,
                op.out.stride,
                op.bias.stride,
                op.addend.cols,
                std::bit_cast<int32_t>(op.scale),
                std::bit_cast<int32_t>(op.addend_scale)};
  if (primitives.size() >= 1024) primitives.clear();
  auto found = primitives.find(key);
  if (found == primitives.end()) found = primitives.emplace(key, make_primitive(engine, op)).first;

  const auto& [matmul, a, b, bias, out] = found->second;
  a.set_data_handle(op.a.data);
  b.set_data_handle(op.b.data);
  bias.set_data_handle(op.bias.data);
  out.set_data_handle(op.out.data);
  matmul.execute(stream, {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_BIAS, bias}, {DNNL_ARG_DST, out}});
  stream.wait();
}

// Widens the operands to FP32, for F16 and for processors on which oneDNN's BF16 is missing or slow. It sums the same
// terms.
void matmul_widened(CpuDevice& cpu, const ops::Matmul& op) {
  const auto widened = [&](const Tensor& tensor) {
    if (!tensor || tensor.dtype == DType::kF32) return tensor;
    const Tensor wide = cpu.arena().alloc(DType::kF32, tensor.rows, tensor.cols);
    cpu.copy_rows(tensor, wide);
    return wide;
  };
  const bool narrow = op.out.dtype != DType::kF32;
  const Tensor out = narrow ? cpu.arena().alloc(DType::kF32, op.out.rows, op.out.cols) : op.out;
  matmul_onednn(cpu, {op.form, widened(op.a), widened(op.b), widened(op.bias), widened(op.addend), out, true, op.scale,
                      op.addend_scale});
  if (narrow) cpu.copy_rows(out, op.out);
}

DS_VECTORISED void finish_fp8_row(const ops::Matmul& op, int64_t row, float* sums, float* added) {
  if (op.out.has_deferred_scales()) return store_row(sums, op.out, row);
  const int64_t cols = op.out.cols;
  const float row_scale = op.scale * op.a.scales[row];
  for (int64_t i = 0; i < cols; ++i) sums[i] *= row_scale * op.b.scales[i];
  for (const Tensor& term : {op.bias, op.addend}) {
    if (!term) continue;
    load_row(term, term.rows == 1 ? 0 : row, added);
    for (int64_t i = 0; i < cols; ++i) sums[i] += added[i];
  }
  store_row(sums, op.out, row);
}

// Emulates an FP8 matmul, so that its accuracy can be measured. Every FP8 value is exact in the wider types.
void matmul_fp8(CpuDevice& cpu, const ops::Matmul& op) {
  const Tensor a = cpu.arena().alloc(cpu.preferred_dtype(), op.a.rows, op.a.cols);
  const Tensor b = cpu.arena().alloc(cpu.preferred_dtype(), op.b.rows, op.b.cols);
  const Tensor sums = cpu.arena().alloc(DType::kF32, op.out.rows, op.out.cols);
  cpu.copy_rows(op.a, a);
  cpu.copy_rows(op.b, b);
  matmul_onednn(cpu, {.a = a, .b = b, .out = sums});
  cpu.for_each(sums.rows, sums.cols,
               [&](int64_t row, float* scratch) { finish_fp8_row(op, row, sums.row<float>(row), scratch); });
}

void symmetric_matmul(CpuDevice& cpu, const ops::SymmetricMatmul& op) {
  ops::Matmul whole = op.matmul;
  whole.out = cpu.arena().alloc(DType::kF32, whole.out.rows, whole.out.cols);
  matmul_widened(cpu, whole);
  cpu.for_each(whole.out.rows, whole.out.cols, [&](int64_t row, float* values) {
    for (int64_t col = 0; col < whole.out.cols; ++col)
      values[col] = whole.out.row<float>(std::max(row, col))[std::min(row, col)];
    values[row] += op.diagonal;
    store_row(values, op.matmul.out, row);
  });
}

}  // namespace

void run_matmul(CpuDevice& cpu, const ops::Matmul& op) {
  const Arena::Scope scope(cpu.arena());
  if (op.a.dtype == DType::kFP8) {
    matmul_fp8(cpu, op);
  } else {
    (has_bf16_instructions() && op.a.dtype != DType::kF16 ? matmul_onednn : matmul_widened)(cpu, op);
  }
}

bool has_bf16_instructions() {
  // oneDNN's value for an instruction set includes the bits of every set that it extends.
  const auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

void register_matmul(Device& device) {
  device.register_op(run_matmul);
  device.register_op(symmetric_matmul);
}

}  // namespace draftsmith::cpu
