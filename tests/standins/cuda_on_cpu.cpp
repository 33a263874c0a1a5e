// The product's own .cu files on the CPU: a block's threads are C++ threads.
// Blocks run one after another, so a race between two blocks cannot show here.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <pthread.h>
#include <thread>

#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __shared__ static

struct Index {
  unsigned x;
};
thread_local Index threadIdx, blockIdx;
Index blockDim, gridDim;
// Barriers take turns. On one alone, ThreadSanitizer would order a thread that wakes late after
// one that is already waiting again, and miss the races between them.
pthread_barrier_t block_barriers[2], started, ended;
thread_local unsigned turn;

using std::max, std::min;
void __syncthreads() {
  if (gridDim.x != 1) std::abort();  // blocks would share their __shared__ memory here
  pthread_barrier_wait(&block_barriers[turn ^= 1]);
}
template <class T> T __ldg(const T* at) { return *at; }
int __ffs(unsigned bits) { return __builtin_ffs(bits); }
unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
// Relaxed, as CUDA's are, so that they hide no missing barrier from ThreadSanitizer.
unsigned atomicAdd(unsigned* at, unsigned n) { return __atomic_fetch_add(at, n, __ATOMIC_RELAXED); }
unsigned atomicOr(unsigned* at, unsigned n) { return __atomic_fetch_or(at, n, __ATOMIC_RELAXED); }
float from_half(unsigned short bits) { return std::bit_cast<_Float16>(bits); }
unsigned short to_half(float value) { return std::bit_cast<unsigned short>(_Float16(value)); }

#include "postprocess.cu"
#include "preprocess.cu"

static void (*launched)(Job);
static const Job* launched_job;

static void serve_launches(unsigned thread) {
  for (threadIdx.x = thread;; pthread_barrier_wait(&ended)) {
    pthread_barrier_wait(&started);
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) launched(*launched_job);
  }
}

extern "C" void launch(void (*kernel)(Job), unsigned blocks, unsigned threads, const Job* job) {
  // A lone block's kernel suits any number of warps, and a CPU is slow to switch among many.
  if (blocks == 1) threads = min(threads, 256u);
  if (!blockDim.x) {  // threads are kept, since starting them takes far longer than a kernel
    blockDim.x = threads;
    for (auto& each : block_barriers) pthread_barrier_init(&each, nullptr, threads);
    for (auto each : {&started, &ended}) pthread_barrier_init(each, nullptr, threads + 1);
    for (unsigned each = 0; each < threads; ++each) std::thread(serve_launches, each).detach();
  }
  if (threads != blockDim.x) std::abort();
  launched = kernel, launched_job = job, gridDim.x = blocks;
  pthread_barrier_wait(&started);
  pthread_barrier_wait(&ended);
}

extern "C" const int sizes[] = {sizeof(Job),    sizeof(Frame), sizeof(State), sizeof(Report),
                                sizeof(Box) / 4, MAX_CANDIDATES, MAX_LEVELS};
