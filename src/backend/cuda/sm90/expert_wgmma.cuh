#pragma once

#include "backend/cuda/device/mma.cuh"

// A wgmma's width is part of its opcode, so there is one for each multiple of 16 tokens.
namespace draftsmith::cuda::sm90 {

constexpr int kMaxTileRows = 160;

#define DS_SUMS_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define DS_SUMS_32 DS_SUMS_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define DS_SUMS_48 DS_SUMS_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define DS_SUMS_64 DS_SUMS_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define DS_SUMS_80 DS_SUMS_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define DS_SUMS_96 DS_SUMS_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define DS_SUMS_112 DS_SUMS_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define DS_SUMS_128 DS_SUMS_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define DS_SUMS_144 DS_SUMS_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define DS_SUMS_160 DS_SUMS_144 ", %72, %73, %74, %75, %76, %77, %78, %79"

#define DS_GROUP(g) "+f"(out.sums[g][0]), "+f"(out.sums[g][1]), "+f"(out.sums[g][2]), "+f"(out.sums[g][3])
#define DS_GROUPS(g) DS_GROUP(g), DS_GROUP(g + 1), DS_GROUP(g + 2), DS_GROUP(g + 3)
#define DS_WGMMA(n, types, transposes)                                                                    \
  asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, %82, 0;\nwgmma.mma_async.sync.aligned.m64n" #n types \
               " {" DS_SUMS_##n "}, %80, %81, add, 1, 1" transposes ";\n}"                                \
               : DS_GROUPS(0), DS_GROUPS(4), DS_GROUPS(8), DS_GROUPS(12), DS_GROUPS(16)                   \
               : "l"(weights), "l"(x), "r"(accumulate))
#define DS_TOKENS(n)                                                        \
  if constexpr (kTokens == n && kFp8) DS_WGMMA(n, "k32.f32.e4m3.e4m3", ""); \
  if constexpr (kTokens == n && !kFp8) DS_WGMMA(n, "k16.f32.bf16.bf16", ", 0, 0")

// Issues one wgmma over 32 bytes of depth, for the strip's first kTokens columns.
template <bool kFp8, int kTokens>
__device__ void multiply_tokens(Strip<kMaxTileRows>& out, uint64_t weights, uint64_t x, int accumulate) {
  DS_TOKENS(16);
  DS_TOKENS(32);
  DS_TOKENS(48);
  DS_TOKENS(64);
  DS_TOKENS(80);
  DS_TOKENS(96);
  DS_TOKENS(112);
  DS_TOKENS(128);
  DS_TOKENS(144);
  DS_TOKENS(160);
}

#undef DS_GROUP
#undef DS_GROUPS
#undef DS_WGMMA
#undef DS_TOKENS

}  // namespace draftsmith::cuda::sm90
