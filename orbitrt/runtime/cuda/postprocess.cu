// The network's outputs to boxes on the frame. network.py is the CPU's version.
#include "layout.cuh"

__device__ inline float load(const void* tensor, int is_half, int index) {
  return is_half ? from_half(static_cast<const unsigned short*>(tensor)[index])
                 : static_cast<const float*>(tensor)[index];
}

// Keys order by score, then by the earlier index. No two are equal, so the result does not depend
// on the order in which threads appended them.
__device__ inline Key make_key(float score, unsigned index) {
  const unsigned bits = __float_as_uint(score + 0.f);  // the sum turns -0 into 0
  return Key(bits >> 31 ? ~bits : bits | 0x80000000u) << 32 | ~index;
}

// One thread for each score: keep those over the threshold, before anything is decoded.
extern "C" __global__ void collect(const Job job) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= job.cells * job.classes) return;
  const float score = load(job.scores, job.half_scores, index);
  if (score <= job.score_floor) return;
  if (score != score || (job.levels == 0 && score > 1)) {
    atomicOr(&job.state->flags, IMPOSSIBLE_OUTPUT);
    return;
  }
  if (job.needs_nms) {  // only a cell's best class goes on
    const int first = index - index % job.classes;
    for (int other = first; other < first + job.classes; ++other) {
      const float rival = load(job.scores, job.half_scores, other);
      if (rival > score || (rival == score && other < index)) return;
    }
  }
  job.keys[atomicAdd(&job.state->candidates, 1)] = make_key(score, index);
}

#define EACH(i, count) for (int i = threadIdx.x; i < (count); i += blockDim.x)

// Radix selection of the best MAX_CANDIDATES keys, a byte at a time from the top.
__device__ void keep_best(const Key* all, int count, Key* best) {
  __shared__ unsigned histogram[256], wanted, taken;
  __shared__ Key cutoff;
  if (threadIdx.x == 0) wanted = MAX_CANDIDATES, taken = 0, cutoff = 0;
  for (int shift = 56; shift >= 0; shift -= 8) {
    EACH(bin, 256) histogram[bin] = 0;
    __syncthreads();
    EACH(i, count) {
      if ((all[i] ^ cutoff) >> shift < 256) atomicAdd(&histogram[all[i] >> shift & 255], 1);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      int bin = 255;
      while (histogram[bin] < wanted) wanted -= histogram[bin--];
      cutoff |= Key(bin) << shift;
    }
    __syncthreads();
  }
  EACH(i, count) {
    if (all[i] >= cutoff) best[atomicAdd(&taken, 1)] = all[i];
  }
}

// Bitonic, best first.
__device__ void sort_keys(Key* keys, int count) {
  int padded = 1;
  while (padded < count) padded *= 2;
  EACH(i, padded - count) keys[count + i] = 0;
  __syncthreads();
  for (int run = 2; run <= padded; run *= 2) {
    for (int gap = run / 2; gap > 0; gap /= 2) {
      EACH(pair, padded / 2) {
        const int low = 2 * pair - (pair & (gap - 1));
        const Key a = keys[low], b = keys[low + gap];
        if ((a < b) == ((low & run) == 0)) keys[low] = b, keys[low + gap] = a;
      }
      __syncthreads();
    }
  }
}

// One of x1, y1, x2, y2, in input pixels.
__device__ float decode_side(const Job& job, int cell, int side) {
  const int first = (cell * 4 + side) * job.bins;
  float distance = load(job.boxes, job.half_boxes, first);
  if (job.levels == 0) return distance;
  if (job.bins > 1) {
    float top = distance, total = 0, moment = 0;
    for (int bin = 1; bin < job.bins; ++bin) {
      top = fmaxf(top, load(job.boxes, job.half_boxes, first + bin));
    }
    for (int bin = 0; bin < job.bins; ++bin) {
      const float weight = expf(load(job.boxes, job.half_boxes, first + bin) - top);
      total += weight;
      moment += weight * bin;
    }
    distance = moment / total;
  }
  int stride = 1, columns = 1;
  for (int level = 0; level < job.levels; ++level) {
    stride = job.strides[level];
    columns = job.width / stride;
    if (cell < columns * (job.height / stride)) break;
    cell -= columns * (job.height / stride);
  }
  const float centre = ((side & 1 ? cell / columns : cell % columns) + 0.5f) * stride;
  return centre + (side < 2 ? -distance : distance) * stride;
}

__device__ void decode(const Job& job, const Key* keys, int count) {
  EACH(i, 4 * count) {
    const int index = ~unsigned(keys[i / 4]), side = i % 4;
    Box& box = job.candidates[i / 4];
    const float value = decode_side(job, index / job.classes, side);
    if (value != value) atomicOr(&job.state->flags, IMPOSSIBLE_OUTPUT);
    (side == 0 ? box.x1 : side == 1 ? box.y1 : side == 2 ? box.x2 : box.y2) = value;
    if (side == 0) {
      const float score = load(job.scores, job.half_scores, index);
      box.score = job.levels ? 1 / (1 + expf(-score)) : score;
      box.category = index % job.classes;
    }
  }
}

// Classes are compared, not moved apart by an offset, so no coordinate can overflow.
__device__ inline bool overlaps(const Box& a, const Box& b, float limit) {
  const float width = fminf(a.x2, b.x2) - fmaxf(a.x1, b.x1);
  const float height = fminf(a.y2, b.y2) - fmaxf(a.y1, b.y1);
  if (a.category != b.category || width <= 0 || height <= 0) return false;
  const float both = (a.x2 - a.x1) * (a.y2 - a.y1) + (b.x2 - b.x1) * (b.y2 - b.y1);
  return width * height > limit * (both - width * height);
}

// Greedy NMS, 32 candidates at a time: all threads compare, then one settles the batch in order.
// Stops once more than `max_detections` are kept. Returns how many are.
__device__ int suppress(const Job& job, int count, unsigned short* kept) {
  __shared__ Box batch[32];
  __shared__ unsigned beats[32], beaten;
  __shared__ int total;
  int so_far = 0;
  for (int start = 0; start < count && so_far <= job.max_detections; start += 32) {
    const int size = min(32, count - start);
    EACH(i, size) batch[i] = job.candidates[start + i], beats[i] = 0;
    if (threadIdx.x == 0) beaten = 0;
    __syncthreads();
    // Each thread holds one member, and each warp takes a share of its rivals.
    const int member = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
    if (member < size) {
      const Box box = batch[member];
      bool out = !(box.x2 > box.x1 && box.y2 > box.y1);
      if (job.needs_nms) {
        for (int rival = warp; rival < so_far; rival += warps) {
          out |= overlaps(job.candidates[kept[rival]], box, job.iou);
        }
        for (int rival = warp; rival < member; rival += warps) {
          if (overlaps(batch[rival], box, job.iou)) atomicOr(&beats[rival], 1u << member);
        }
      }
      if (out) atomicOr(&beaten, 1u << member);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      for (unsigned open = ~beaten & ~0u >> (32 - size); open;) {
        const int best = __ffs(open) - 1;
        kept[so_far++] = start + best;
        open &= (open - 1) & ~beats[best];
      }
      total = so_far;
    }
    __syncthreads();
    so_far = total;
  }
  return so_far;
}

// One block: sort, decode, suppress, and write the result where the host reads it.
extern "C" __global__ void __launch_bounds__(1024) finish_frame(const Job job) {
  __shared__ Key keys[MAX_CANDIDATES];
  __shared__ unsigned short kept[MAX_CANDIDATES];
  const int offered = job.state->candidates, count = min(offered, MAX_CANDIDATES);
  if (offered > MAX_CANDIDATES) {
    keep_best(job.keys, offered, keys);
  } else {
    EACH(i, count) keys[i] = job.keys[i];
  }
  sort_keys(keys, count);
  decode(job, keys, count);
  __syncthreads();
  const int survivors = suppress(job, count, kept), reported = min(survivors, job.max_detections);

  const Frame& frame = job.state->frame;
  const auto to_frame = [](float value, int offset, int length, int full) {
    return fminf(fmaxf((value - offset) * (float(full) / length), 0.f), float(full));
  };
  EACH(i, reported) {
    Box box = job.candidates[kept[i]];
    box.x1 = to_frame(box.x1, frame.left, frame.columns, frame.full_width);
    box.x2 = to_frame(box.x2, frame.left, frame.columns, frame.full_width);
    box.y1 = to_frame(box.y1, frame.top, frame.rows, frame.full_height);
    box.y2 = to_frame(box.y2, frame.top, frame.rows, frame.full_height);
    job.found[i] = box;
  }
  if (threadIdx.x == 0) {
    const int overflow = offered > count || survivors > reported ? OVERFLOWED : 0;
    *job.report = {frame.ticket, reported, int(job.state->flags) | overflow};
  }
}
