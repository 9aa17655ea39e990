// NVIDIA's side of the benchmarks. Each function does its work `repeats` times, waits for the
// device, and returns 0 or an error code.
#include <cstdint>
#include <cub/device/device_reduce.cuh>

namespace {

cudaStream_t stream() {
  static cudaStream_t created = [] {
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    return stream;
  }();
  return created;
}

template <typename Work>
int repeat(int64_t repeats, Work work) {
  for (int64_t i = 0; i < repeats; i++)
    if (int status = work()) return status;
  return cudaStreamSynchronize(stream());
}

}  // namespace

extern "C" int peer_sum(float *dst, const float *src, int64_t length, int64_t repeats) {
  // CUB gets its scratch memory once, outside the timing.
  static size_t scratch_bytes = 1 << 20;
  static void *scratch = nullptr;
  if (!scratch && cudaMalloc(&scratch, scratch_bytes)) return cudaErrorMemoryAllocation;
  return repeat(repeats, [&] {
    return cub::DeviceReduce::Sum(scratch, scratch_bytes, src, dst, int(length), stream());
  });
}
