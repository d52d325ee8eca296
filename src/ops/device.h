#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/arena.h"
#include "core/tensor.h"

namespace draftsmith {

using Memory = std::shared_ptr<std::byte>;

// Holds pinned memory of the host, which other processes may share.
struct HostBlock {
  Memory memory;
  bool is_filled_here = true;  // Only one of the processes fills it.
};

// A point in a device's queue of work.
class Event {
 public:
  virtual ~Event() = default;
  // Both calls block until the device has passed this point.
  virtual void wait() const = 0;
  virtual double seconds_since(const Event& earlier) const = 0;
};

// Records which kernel the autotuner chose for each shape. The choice affects results, as kernels round differently.
struct TuningChoices {
  std::string machine;
  std::map<std::string, std::string> by_key;
};

// The interface between the models and a back end. An operation is a struct of named fields with a kName and a check(),
// and a back end registers a function for each. Operations run in order, and may still be running when run() returns.
class Device {
 public:
  struct Needs {
    int64_t arena_bytes = 0;
    double flops = 0;
    double fp8_flops = 0;    // the part of `flops` that is in FP8
    double activations = 0;  // the values that the matmuls read and write, other than weights and their gradients
  };
  // An observer is called for each operation, once that operation has been queued.
  using Observer = std::function<void(std::string_view name, double flops)>;

  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  virtual std::string description() const = 0;
  virtual bool is_gpu() const = 0;
  // Returns whether the device has a memory apart from the host's, so that offloading makes room on it.
  virtual bool has_own_memory() const { return is_gpu(); }
  // Returns the activation type that this device is fastest with.
  virtual DType preferred_dtype() const = 0;
  virtual bool computes_fp8() const = 0;
  // Returns whether an FP8 matmul applies its operands' scales in a pass of its own, which its reader can spare it.
  virtual bool scales_fp8_apart() const { return false; }
  // Returns whether to run a GluMatmul for an output of this shape, in place of a Matmul and a SwiGlu.
  virtual bool fuses_glu(int64_t /*rows*/, int64_t /*cols*/) const { return false; }
  // Returns whether the kernels have been run on this kind of device before their release.
  virtual bool is_tested_architecture() const { return true; }
  virtual int64_t bytes_in_use() const = 0;
  virtual int64_t bytes_free() const = 0;
  virtual TuningChoices tuning_choices() { return {}; }
  // Adopts earlier tuning choices, unless they were made for another machine.
  virtual void adopt(const TuningChoices&) {}
  // Returns a GPU's cudaStream_t, for transfers between ranks. It also makes this GPU current on the calling thread.
  virtual void* native_stream() const { return nullptr; }

  // The memory must not outlive its device. Freeing it waits for the operations that use it.
  Memory allocate(int64_t bytes);
  // Allocates pinned host memory, which is the fastest for copies to and from this device.
  virtual Memory allocate_pinned(int64_t bytes) = 0;
  // Works as allocate_pinned() does, but a dry run only counts the bytes. Operations can read and write such memory.
  Memory allocate_host(int64_t bytes);
  // Pins memory that was allocated elsewhere, for as long as the result lives.
  virtual Memory pin(const Memory& memory, int64_t /*bytes*/) { return memory; }
  virtual std::unique_ptr<Event> record() = 0;

  // Allocates a vector that stays valid for as long as `owner` holds its memory.
  Tensor allocate_vector(DType dtype, int64_t size, Memory& owner, bool on_host = false) {
    owner = on_host ? allocate_host(size * size_of(dtype)) : allocate(size * size_of(dtype));
    return {owner.get(), dtype, 1, size, size};
  }

  // Allocates one block that holds all the tensors that `place` takes from its arena. `place` is called twice: first
  // to count the bytes, and then on the real memory.
  Memory allocate_for(const std::function<void(Arena&)>& place);

  template <typename Op>
  void run(const Op& op) {
    op.check();
    double flops = 0;
    if constexpr (requires { op.flops(); }) flops = op.flops();
    if constexpr (requires { op.activations(); }) {
      if (in_dry_run_) measured_.activations += static_cast<double>(op.activations());
      if (in_dry_run_ && op.is_fp8()) measured_.fp8_flops += flops;
    }
    dispatch(Op::kName, &op, flops);
  }

  // Both calls wait for earlier operations and for the copy. Several threads may upload at once.
  void upload(std::span<const std::byte> host, const Tensor& to);
  void download(const Tensor& from, std::span<std::byte> host);

  // Starts a copy from pinned or device memory. It follows the operations and copies that are queued so far, and
  // overlaps later operations.
  void start_copy(std::byte* to, const std::byte* from, int64_t bytes) {
    if (!in_dry_run_) copy_beside(to, from, bytes);
  }
  // Makes later operations wait for the copies that have been started.
  virtual void await_copies() {}

  // Uploads a table of I32 or F32 values into the arena, without waiting for earlier operations.
  template <typename T>
  Tensor upload_async(const std::vector<T>& values, DType dtype, int64_t rows = 1) {
    const auto bytes = std::as_bytes(std::span(values));
    const Tensor tensor = arena_.alloc(dtype, rows, std::ssize(bytes) / size_of(dtype) / rows);
    if (!in_dry_run_) queue_copy(tensor.data, bytes);
    return tensor;
  }
  template <typename T>
  std::vector<T> download(const Tensor& from) {
    std::vector<T> values(from.bytes() / sizeof(T));
    download(from, std::as_writable_bytes(std::span(values)));
    return values;
  }
  // Downloads a contiguous tensor of any floating-point type as floats. FP8 scales are applied.
  std::vector<float> download_floats(const Tensor& from);

  Arena& arena() { return arena_; }
  // Runs `work` as a dry run, with every operation, copy and allocation switched off, to learn what it needs.
  Needs measure(const std::function<void()>& work);
  bool in_dry_run() const { return in_dry_run_; }
  // Returns the bytes that the current dry run has requested from allocate() so far.
  int64_t measured_bytes() const { return measured_bytes_; }
  int64_t measured_host_bytes() const { return measured_host_bytes_; }
  void reserve_arena(int64_t bytes);

  std::vector<std::string_view> operation_names() const;
  void observe(Observer observer) { observer_ = std::move(observer); }

  // Registers the function for an operation. A later registration replaces an earlier one.
  template <typename Backend, typename Op>
  void register_op(void (*function)(Backend&, const Op&)) {
    register_op<Op>([this, function](const Op& op) { function(static_cast<Backend&>(*this), op); });
  }
  template <typename Op, std::invocable<const Op&> Function>
  void register_op(const Function& function) {
    operations_[Op::kName] = [function](const void* op) { function(*static_cast<const Op*>(op)); };
  }

 protected:
  // Registers what to do for every operation that has no function of its own.
  void register_default(const std::function<void()>& function) {
    default_operation_ = [function](const void*) { function(); };
  }
  // A back end's destructor must call this, since freeing the arena's memory needs the back end.
  void release_arena();
  virtual Memory allocate_block(int64_t bytes) = 0;
  // Either pointer may be to host memory.
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual void copy_beside(void* to, const void* from, int64_t bytes) { copy(to, from, bytes); }
  // The caller may free `from` as soon as this returns.
  virtual void queue_copy(std::byte* to, std::span<const std::byte> from) { copy(to, from.data(), std::ssize(from)); }

 private:
  void dispatch(std::string_view name, const void* op, double flops);

  std::unordered_map<std::string_view, std::function<void(const void*)>> operations_;
  std::function<void(const void*)> default_operation_;
  Memory arena_memory_;
  Arena arena_;
  Observer observer_;
  std::string_view last_operation_ = "none";
  bool in_dry_run_ = false;
  Needs measured_;
  int64_t measured_bytes_ = 0;
  int64_t measured_host_bytes_ = 0;
};

}  // namespace draftsmith
