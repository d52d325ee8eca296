#pragma once

#include "backend/cuda/device/tile.cuh"
#include "backend/cuda/sm90/tensor_map.h"

// A thread block has two consumer warpgroups and one producer warpgroup, of which a single thread drives the TMA.
namespace draftsmith::cuda::sm90 {

constexpr int kWarpgroup = 128;
constexpr int kConsumerThreads = 2 * kWarpgroup;
constexpr int kConsumerWarps = kConsumerThreads / 32;
constexpr int kThreads = 3 * kWarpgroup;

// The index passes through a shuffle, so that the compiler knows that it is uniform across the warp.
__device__ inline int warpgroup_index() { return __shfl_sync(kWholeWarp, threadIdx.x / kWarpgroup, 0); }
__device__ inline bool is_producer() { return warpgroup_index() == 2; }
// The producer keeps kKept registers for each thread, and the consumers share the rest.
template <int kKept = 24>
__device__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kKept));
}
template <int kKept = 24>
__device__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"((504 - kKept) / 2));
}
__device__ inline void sync_warpgroup() { asm volatile("bar.sync %0, 128;" ::"r"(1 + warpgroup_index()) : "memory"); }
__device__ inline void sync_both_consumers() { asm volatile("bar.sync 3, %0;" ::"n"(kConsumerThreads) : "memory"); }

// These two are for a kernel whose clusters are pairs of thread blocks.
__device__ inline int index_in_pair() { return blockIdx.x % 2; }
__device__ inline void sync_pair() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }

// Orders this thread's own accesses to shared memory before later ones by wgmma or the TMA.
__device__ inline void fence_for_async_units() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Waits for the copies that this warpgroup's threads started, and makes them visible to its wgmma.
__device__ inline void wait_for_warpgroup_copies() {
  wait_for_own_copies();
  fence_for_async_units();
  sync_warpgroup();
}

// A ring of kStages buffers, each with one mbarrier for "filled" and one for "read". Items are numbered from 0.
// Set kReadByThreads if threads read a buffer themselves, and not through wgmma alone: every thread then releases it.
template <int kStages, bool kReadByThreads = false, int kReaderThreads = kConsumerThreads>
struct Ring {
  static constexpr int kBytes = 16 * kStages;
  uint32_t base;

  // One thread must call this, before a __syncthreads.
  __device__ void initialise(int fillers = 1) const {
    for (int item = 0; item < kStages; ++item) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(filled(item)), "r"(fillers) : "memory");
      asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(read(item)),
                   "n"(kReadByThreads ? kReaderThreads : kReaderThreads / 32)
                   : "memory");
    }
    fence_for_async_units();
  }

  __device__ static int stage(unsigned item) { return item % kStages; }

  __device__ void wait_until_free(unsigned item) const { wait_for_phase(read(item), (item / kStages + 1) % 2); }
  // Marks a buffer as filled, where warps fill it themselves. Each of those warps must call it.
  __device__ void announce(unsigned item) const { arrive(filled(item), false); }

  // Counts this thread as one of the fillers, once the cp.async copies that it has started have arrived.
  __device__ void announce_own_copies(unsigned item) const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(filled(item)) : "memory");
  }
  // The producer calls this to wait until the buffer is free, and to declare how many bytes the next copies will bring.
  __device__ void acquire(unsigned item, int bytes) const {
    wait_until_free(item);
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(filled(item)), "r"(bytes) : "memory");
  }
  template <typename TileType>
  __device__ void copy(unsigned item, const TileType& to, const CUtensorMap& map, int row, int col) const {
#pragma unroll
    for (int panel = 0; panel < TileType::kCols / 64; ++panel) {
      asm volatile(
          "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::
              "r"(to.base + panel * TileType::kPanelBytes),
          "l"(&map), "r"(col + panel * 64), "r"(row), "r"(filled(item))
          : "memory");
    }
  }
  // Multicasts a tile to the same place in both thread blocks of a pair. Each must count its bytes in acquire().
  template <int kRows>
  __device__ void copy_to_pair(unsigned item, const Tile<kRows, 64>& to, const CUtensorMap& map, int row,
                               int col) const {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
        "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to.base),
        "l"(&map), "r"(col), "r"(row), "r"(filled(item)), "h"(uint16_t{0b11})
        : "memory");
  }
  __device__ void copy(unsigned item, uint32_t to, const void* from, int bytes) const {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(filled(item))
                 : "memory");
  }

  // Consumers call these three, always with whole warps.
  __device__ void wait(unsigned item) const { wait_for_phase(filled(item), item / kStages % 2); }
  __device__ void release(unsigned item) const { arrive(read(item), kReadByThreads); }
  // Both producers of a pair write to a buffer, so both must learn that it is free. kReaderThreads counts both blocks.
  __device__ void release_in_pair(unsigned item) const {
    __syncwarp();
    if (lane_index() >= 2) return;
    asm volatile(
        "{\n.reg .b32 remote;\nmapa.shared::cluster.u32 remote, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [remote];\n}" ::"r"(read(item)),
        "r"(lane_index())
        : "memory");
  }

 private:
  __device__ static void arrive(uint32_t barrier, bool every_lane) {
    __syncwarp();
    if (every_lane || lane_index() == 0)
      asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
  }
  __device__ uint32_t filled(unsigned item) const { return base + 16 * stage(item); }
  __device__ uint32_t read(unsigned item) const { return filled(item) + 8; }
  __device__ static void wait_for_phase(uint32_t barrier, uint32_t parity) {
    asm volatile(
        "{\n.reg .pred done;\n"
        "again:\n"
        "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again;\n}" ::"r"(barrier),
        "r"(parity)
        : "memory");
  }
};

}  // namespace draftsmith::cuda::sm90
