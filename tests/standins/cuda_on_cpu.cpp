// The product's own .cu files on the CPU: a block's threads are C++ threads.
// Blocks run one after another, so a race between two blocks cannot show here.
#include <algorithm>
#include <atomic>
#include <barrier>
#include <bit>
#include <cmath>
#include <cstring>
#include <thread>
#include <vector>

#define __global__
#define __device__
#define __shared__ static

struct Index {
  unsigned x;
};
thread_local Index threadIdx, blockIdx;
Index blockDim, gridDim;
std::barrier<>* block_barrier;

using std::max, std::min;
void __syncthreads() {
  if (gridDim.x != 1) std::abort();  // blocks would share their __shared__ memory here
  block_barrier->arrive_and_wait();
}
template <class T> T __ldg(const T* at) { return *at; }
unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
// Relaxed, as CUDA's are, so that they hide no missing barrier from ThreadSanitizer.
unsigned atomicAdd(unsigned* at, unsigned n) { return __atomic_fetch_add(at, n, __ATOMIC_RELAXED); }
unsigned atomicOr(unsigned* at, unsigned n) { return __atomic_fetch_or(at, n, __ATOMIC_RELAXED); }
float from_half(unsigned short bits) { return std::bit_cast<_Float16>(bits); }
unsigned short to_half(float value) { return std::bit_cast<unsigned short>(_Float16(value)); }

#include "postprocess.cu"
#include "preprocess.cu"

extern "C" void launch(void (*kernel)(Job), unsigned blocks, unsigned threads, const Job* job) {
  std::barrier<> barrier(threads);
  block_barrier = &barrier, blockDim.x = threads, gridDim.x = blocks;
  std::vector<std::jthread> running;
  for (unsigned thread = 0; thread < threads; ++thread) {
    running.emplace_back([=] {
      threadIdx.x = thread;
      for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) kernel(*job);
    });
  }
}

extern "C" const int sizes[] = {sizeof(Job),    sizeof(Frame), sizeof(State), sizeof(Report),
                                sizeof(Box) / 4, MAX_CANDIDATES, MAX_LEVELS};
