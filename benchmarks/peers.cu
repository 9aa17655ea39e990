// NVIDIA's side of the benchmarks. A function that takes `repeats` does its work that many
// times, waits for the device, and returns 0 or an error code.
#include <cublas_v2.h>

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

cublasHandle_t cublas(cudaStream_t on) {
  // cuBLAS's manual recommends this workspace for Hopper.
  constexpr size_t workspace_bytes = 32 << 20;
  static cublasHandle_t handle;
  static void *workspace;
  static cudaStream_t current;
  if (!handle) {
    cublasCreate(&handle);
    cudaMalloc(&workspace, workspace_bytes);
  }
  if (on != current) {
    // Setting the stream forgets the workspace.
    cublasSetStream(handle, current = on);
    cublasSetWorkspace(handle, workspace, workspace_bytes);
  }
  return handle;
}

template <typename Element, typename Total>
int sum(void *dst, const void *src, int64_t length, int64_t repeats) {
  // CUB gets its scratch memory once, outside the timing.
  static size_t scratch_bytes = 1 << 20;
  static void *scratch = nullptr;
  if (!scratch && cudaMalloc(&scratch, scratch_bytes)) return cudaErrorMemoryAllocation;
  return repeat(repeats, [&] {
    return cub::DeviceReduce::Sum(scratch, scratch_bytes, static_cast<const Element *>(src),
                                  static_cast<Total *>(dst), int(length), stream());
  });
}

__global__ void small_add(float *c, const float *a, const float *b, int length) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < length) c[i] = a[i] + b[i];
}

}  // namespace

extern "C" int peer_sum(int64_t is_int8, void *dst, const void *src, int64_t length,
                        int64_t repeats) {
  return is_int8 ? sum<int8_t, int64_t>(dst, src, length, repeats)
                 : sum<float, float>(dst, src, length, repeats);
}

// cuBLAS is column-major, so it computes the transpose: b by a. CUBLAS_COMPUTE_32F rules out TF32.
// This one enqueues a single call, and does not wait.
extern "C" int peer_gemm(cudaStream_t on, int64_t is_bf16, int64_t transpose_a, int64_t transpose_b,
                         int64_t shares_b, void *c, const void *a, const void *b, int64_t batch,
                         int64_t m, int64_t n, int64_t k) {
  const float one = 1, zero = 0;
  cudaDataType type = is_bf16 ? CUDA_R_16BF : CUDA_R_32F;
  cublasOperation_t of_a = transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N;
  cublasOperation_t of_b = transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N;
  int lda = transpose_a ? m : k, ldb = transpose_b ? k : n;
  if (batch == 1)
    return cublasGemmEx(cublas(on), of_b, of_a, n, m, k, &one, b, type, ldb, a, type, lda, &zero, c,
                        type, n, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  return cublasGemmStridedBatchedEx(cublas(on), of_b, of_a, n, m, k, &one, b, type, ldb,
                                    shares_b ? 0 : k * n, a, type, lda, m * k, &zero, c, type, n,
                                    m * n, batch, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

extern "C" int peer_matmul(void *c, const void *a, const void *b, int64_t m, int64_t n, int64_t k,
                           int64_t repeats) {
  return repeat(repeats, [&] { return peer_gemm(stream(), 1, 0, 0, 0, c, a, b, 1, m, n, k); });
}

// cudaMemcpy may return before a copy to the device has landed. Rune's copies wait, so this does.
extern "C" int peer_copy(int64_t to_device, void *device, void *host, int64_t length,
                         int64_t repeats) {
  return repeat(repeats, [&] {
    if (!to_device) return cudaMemcpy(host, device, length, cudaMemcpyDeviceToHost);
    cudaError_t status = cudaMemcpy(device, host, length, cudaMemcpyHostToDevice);
    return status ? status : cudaStreamSynchronize(nullptr);
  });
}

extern "C" int peer_launch(float *c, const float *a, const float *b, int64_t length,
                           int64_t repeats) {
  return repeat(repeats, [&] {
    small_add<<<length / 256, 256, 0, stream()>>>(c, a, b, length);
    return cudaPeekAtLastError();
  });
}
