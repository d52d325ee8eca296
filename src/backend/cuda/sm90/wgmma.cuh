#pragma once

#include "backend/cuda/device/mma.cuh"

// Asynchronous warpgroup matmuls (wgmma). Each has 64 output rows, of which each warp's Strip holds 16.
namespace draftsmith::cuda::sm90 {

#define DS_8_COLUMNS(s, g) "+f"(s.sums[g][0]), "+f"(s.sums[g][1]), "+f"(s.sums[g][2]), "+f"(s.sums[g][3])
#define DS_32_COLUMNS(s, g) DS_8_COLUMNS(s, g), DS_8_COLUMNS(s, g + 1), DS_8_COLUMNS(s, g + 2), DS_8_COLUMNS(s, g + 3)
#define DS_64_COLUMNS(s, g) DS_32_COLUMNS(s, g), DS_32_COLUMNS(s, g + 4)

// Issues one K = 16 step of a matmul whose operands are both in shared memory. K runs along their rows, or down their
// columns if kTransposed.
template <int kTransposed = 0>
__device__ void multiply_step(Strip<64>& out, uint64_t a, uint64_t b, int accumulate) {
  asm volatile(
      "{\n.reg .pred add;\nsetp.ne.b32 add, %34, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "
      "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
      "}, %32, %33, add, 1, 1, %35, %35;\n}"
      : DS_64_COLUMNS(out, 0)
      : "l"(a), "l"(b), "r"(accumulate), "n"(kTransposed));
}
__device__ inline void multiply_step(Strip<32>& out, uint64_t a, uint64_t b, int accumulate) {
  asm volatile(
      "{\n.reg .pred add;\nsetp.ne.b32 add, %18, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
      "}, %16, %17, add, 1, 1, 0, 0;\n}"
      : DS_32_COLUMNS(out, 0)
      : "l"(a), "l"(b), "r"(accumulate));
}
__device__ inline void multiply_step(Strip<80>& out, uint64_t a, uint64_t b, int accumulate) {
  asm volatile(
      "{\n.reg .pred add;\nsetp.ne.b32 add, %42, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n80k16.f32.bf16.bf16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "
      "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39"
      "}, %40, %41, add, 1, 1, 0, 0;\n}"
      : DS_64_COLUMNS(out, 0), DS_8_COLUMNS(out, 8), DS_8_COLUMNS(out, 9)
      : "l"(a), "l"(b), "r"(accumulate));
}
__device__ inline void multiply_step(Strip<128>& out, uint64_t a, uint64_t b, int accumulate) {
  asm volatile(
      "{\n.reg .pred add;\nsetp.ne.b32 add, %66, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "
      "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, "
      "%40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, "
      "%59, %60, %61, %62, %63"
      "}, %64, %65, add, 1, 1, 0, 0;\n}"
      : DS_64_COLUMNS(out, 0), DS_64_COLUMNS(out, 8)
      : "l"(a), "l"(b), "r"(accumulate));
}
// With kFp8 a step has K = 32, which is the same number of bytes.
template <bool kFp8>
__device__ void multiply_step(Strip<176>& out, uint64_t a, uint64_t b, int accumulate) {
#define DS_WGMMA_176(types, transposition)                                                                        \
  asm volatile(                                                                                                   \
      "{\n.reg .pred add;\nsetp.ne.b32 add, %90, 0;\n"                                                            \
      "wgmma.mma_async.sync.aligned.m64n176" types                                                                \
      " {"                                                                                                        \
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, " \
      "%23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, " \
      "%44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, " \
      "%65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, " \
      "%86, %87"                                                                                                  \
      "}, %88, %89, add, 1, 1" transposition ";\n}"                                                               \
      : DS_64_COLUMNS(out, 0), DS_64_COLUMNS(out, 8), DS_32_COLUMNS(out, 16), DS_8_COLUMNS(out, 20),              \
        DS_8_COLUMNS(out, 21)                                                                                     \
      : "l"(a), "l"(b), "r"(accumulate))
  if constexpr (kFp8) {
    DS_WGMMA_176("k32.f32.e4m3.e4m3", "");
  } else {
    DS_WGMMA_176("k16.f32.bf16.bf16", ", 0, 0");
  }
#undef DS_WGMMA_176
}

// This one adds to `out`, and its operands are F16.
template <int kTransposed>
__device__ void add_f16_step(Strip<192>& out, uint64_t a, uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n192k16.f32.f16.f16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, "
      "%22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, "
      "%42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, "
      "%62, %63, %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, "
      "%82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
      "}, %96, %97, 1, 1, 1, %98, %98;"
      : DS_64_COLUMNS(out, 0), DS_64_COLUMNS(out, 8), DS_64_COLUMNS(out, 16)
      : "l"(a), "l"(b), "n"(kTransposed));
}

// This overload takes the left operand from registers.
__device__ inline void multiply_step(Strip<64>& out, const Fragment& a, uint64_t b, int accumulate) {
  asm volatile(
      "{\n.reg .pred add;\nsetp.ne.b32 add, %37, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "
      "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
      "}, {%32, %33, %34, %35}, %36, add, 1, 1, 0;\n}"
      : DS_64_COLUMNS(out, 0)
      : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "l"(b), "r"(accumulate));
}

// In the functions from here on, K runs down the right operand's columns. This one computes the 16 output columns from
// 16 · step on.
__device__ inline void multiply_square(Strip<64>& out, int step, const Fragment& a, uint64_t b, int accumulate) {
  asm volatile(
      "{\n.reg .pred add;\nsetp.ne.b32 add, %13, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n16k16.f32.bf16.bf16 {%0, %1, %2, %3, %4, %5, %6, %7}, "
      "{%8, %9, %10, %11}, %12, add, 1, 1, 1;\n}"
      : DS_8_COLUMNS(out, 2 * step), DS_8_COLUMNS(out, 2 * step + 1)
      : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "l"(b), "r"(accumulate));
}
__device__ inline void add_step(Strip<64>& out, const Fragment& a, uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "
      "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
      "}, {%32, %33, %34, %35}, %36, 1, 1, 1, 1;"
      : DS_64_COLUMNS(out, 0)
      : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "l"(b));
}
__device__ inline void add_step(Strip<128>& out, const Fragment& a, uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "
      "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, "
      "%40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, "
      "%59, %60, %61, %62, %63"
      "}, {%64, %65, %66, %67}, %68, 1, 1, 1, 1;"
      : DS_64_COLUMNS(out, 0), DS_64_COLUMNS(out, 8)
      : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "l"(b));
}
__device__ inline void add_step(Strip<256>& out, const Fragment& a, uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "
      "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, "
      "%40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, "
      "%59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, "
      "%78, %79, %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, "
      "%97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, "
      "%113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
      "}, {%128, %129, %130, %131}, %132, 1, 1, 1, 1;"
      : DS_64_COLUMNS(out, 0), DS_64_COLUMNS(out, 8), DS_64_COLUMNS(out, 16), DS_64_COLUMNS(out, 24)
      : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "l"(b));
}

#undef DS_8_COLUMNS
#undef DS_32_COLUMNS
#undef DS_64_COLUMNS

// Builds a Tile's wgmma descriptor: where its data starts, the bytes between its panels and between its groups of eight
// rows, and its swizzle.
template <typename TileType>
__device__ uint64_t describe(const TileType& tile, int offset) {
  constexpr uint32_t kHigh = 1024 >> 4 | 1U << 30;
  const uint32_t low = ((tile.base & 0x3ffff) >> 4 | TileType::kPanelBytes >> 4 << 16) + (offset >> 4);
  return uint64_t{kHigh} << 32 | low;
}

// Builds the descriptor of a 16 by 16 square with no swizzle. Its 8 by 8 matrices lie 128 bytes apart along K, and 256
// bytes apart along N.
__device__ inline uint64_t describe_square(uint32_t base, int offset) {
  return uint64_t{256 >> 4} << 32 | (((base & 0x3ffff) >> 4 | 128 >> 4 << 16) + (offset >> 4));
}

// Keeps the compiler from moving its own uses of the accumulators across the start of a wgmma or a wait for one.
template <int kCols>
__device__ void pin(Strip<kCols>& strip) {
  strip.for_each([](float& sum, int, int) { asm volatile("" : "+f"(sum)::"memory"); });
}

__device__ inline void begin_matmul() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void end_matmul() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most kLater matmuls are still running. `results` are the outputs of the earlier ones.
template <int kLater, typename... Strips>
__device__ void finish_matmuls(Strips&... results) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kLater) : "memory");
  (pin(results), ...);
}

// Stores a Fragment to shared memory, as the reverse of load_matrices().
template <bool kTransposed>
__device__ void store_matrices(uint32_t address, const Fragment& f) {
  if constexpr (kTransposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
                 "r"(f.pairs[0]), "r"(f.pairs[1]), "r"(f.pairs[2]), "r"(f.pairs[3])
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(f.pairs[0]),
                 "r"(f.pairs[1]), "r"(f.pairs[2]), "r"(f.pairs[3])
                 : "memory");
  }
}

// A strip rounded to BF16, as a left operand. It must not change until the matmul that reads it has finished.
template <int kDepth>
struct Operand {
  Fragment steps[kDepth / 16];

  __device__ void take(const Strip<kDepth>& strip) {
#pragma unroll
    for (int step = 0; step < kDepth / 16; ++step) {
      steps[step] = as_operand(strip, step);
#pragma unroll
      for (uint32_t& pair : steps[step].pairs) asm volatile("" : "+r"(pair)::"memory");
    }
  }
};

// Starts out = (64 rows of a, from first_row) · bᵀ.
template <int kCols, typename Left, typename Right>
__device__ void start_matmul_with_transposed(Strip<kCols>& out, const Left& a, int first_row, const Right& b) {
  static_assert(Right::kRows == kCols && Left::kCols == Right::kCols);
  const Left rows{a.base + first_row * 128};
  begin_matmul();
#pragma unroll
  for (int step = 0; step < Left::kCols / 16; ++step) {
    multiply_step(out, describe(rows, step / 4 * Left::kPanelBytes + step % 4 * 32),
                  describe(b, step / 4 * Right::kPanelBytes + step % 4 * 32), step > 0);
  }
  end_matmul();
}

template <int kCols, int kDepth, typename Right>
__device__ void start_matmul_with_transposed(Strip<kCols>& out, const Operand<kDepth>& a, const Right& b) {
  static_assert(Right::kRows == kCols && Right::kCols == kDepth);
  begin_matmul();
#pragma unroll
  for (int step = 0; step < kDepth / 16; ++step) {
    multiply_step(out, a.steps[step], describe(b, step / 4 * Right::kPanelBytes + step % 4 * 32), step > 0);
  }
  end_matmul();
}

// Starts out = aᵀ · b.
template <int kDepth>
__device__ void start_transposed_matmul(Strip<64>& out, const Tile<kDepth, 64>& a, const Tile<kDepth, 64>& b) {
  begin_matmul();
#pragma unroll
  for (int step = 0; step < kDepth / 16; ++step)
    multiply_step<1>(out, describe(a, step * 16 * 128), describe(b, step * 16 * 128), step > 0);
  end_matmul();
}

// Starts out += a · b.
template <int kCols, int kDepth, typename Right>
__device__ void start_added_matmul(Strip<kCols>& out, const Operand<kDepth>& a, const Right& b) {
  static_assert(Right::kRows == kDepth && Right::kCols == kCols);
  pin(out);
  begin_matmul();
#pragma unroll
  for (int step = 0; step < kDepth / 16; ++step) add_step(out, a.steps[step], describe(b, step * 16 * 128));
  end_matmul();
}

}  // namespace draftsmith::cuda::sm90
