// CUB's side of the benchmarks that the device's clock times. Each function enqueues its work once,
// and returns 0 or an error code. Lengths are 32-bit, which is CUB's faster way.
#include <cstdint>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_select.cuh>

namespace {

struct IsEven {
  __device__ bool operator()(uint32_t value) const { return value % 2 == 0; }
};

}  // namespace

extern "C" int cub_sum(cudaStream_t stream, void *scratch, size_t bytes, float *dst,
                       const float *src, int64_t length) {
  return cub::DeviceReduce::Sum(scratch, bytes, src, dst, int(length), stream);
}

extern "C" int cub_scan(cudaStream_t stream, void *scratch, size_t bytes, uint32_t *dst,
                        const uint32_t *src, int64_t length) {
  return cub::DeviceScan::InclusiveSum(scratch, bytes, src, dst, int(length), stream);
}

extern "C" int cub_select(cudaStream_t stream, void *scratch, size_t bytes, int64_t *count,
                          uint32_t *dst, const uint32_t *src, int64_t length) {
  return cub::DeviceSelect::If(scratch, bytes, src, dst, count, int(length), IsEven{}, stream);
}

extern "C" int cub_sort(cudaStream_t stream, void *scratch, size_t bytes, uint32_t *dst,
                        const uint32_t *src, int64_t length) {
  return cub::DeviceRadixSort::SortKeys(scratch, bytes, src, dst, int(length), 0, 32, stream);
}

extern "C" int cub_sort_pairs(cudaStream_t stream, void *scratch, size_t bytes, uint32_t *dst_keys,
                              uint32_t *dst_values, const uint32_t *keys, const uint32_t *values,
                              int64_t length) {
  return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, dst_keys, values, dst_values,
                                         int(length), 0, 32, stream);
}
