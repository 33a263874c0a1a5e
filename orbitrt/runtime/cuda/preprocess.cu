// A camera's frame to the network's input in one pass. letterbox.py is the CPU's version.
#include "layout.cuh"

struct Colour {
  float r, g, b;
};

// Brings the request into device memory once, so that no other thread reads it from the host.
extern "C" __global__ void begin_frame(const Job job) {
  const long long* from = reinterpret_cast<const long long*>(job.request);
  long long* to = reinterpret_cast<long long*>(&job.state->frame);
  for (unsigned word = threadIdx.x; word < sizeof(Frame) / 8; word += blockDim.x) {
    to[word] = from[word];
  }
  if (threadIdx.x == 0) job.state->candidates = job.state->flags = 0;
}

struct Reader {
  const Frame frame;
  int brightest;

  __device__ int count(int y, int x, int channel = 0) {
    const unsigned char* at = frame.pixels + y * frame.row_stride + x * frame.column_stride +
                              channel * frame.channel_stride;
    const int value = frame.deep ? __ldg(reinterpret_cast<const unsigned short*>(at)) : __ldg(at);
    brightest = max(brightest, value);
    return value;
  }

  __device__ Colour demosaic(int y, int x) {
    y = min(max(y, 1), frame.height - 2);  // the border repeats its inner neighbour
    x = min(max(x, 1), frame.width - 2);
    const bool red_row = (y & 1) == (frame.format == BAYER_BGGR || frame.format == BAYER_GBRG);
    const bool red_column = (x & 1) == (frame.format == BAYER_BGGR || frame.format == BAYER_GRBG);
    const int across = count(y, x - 1) + count(y, x + 1), along = count(y - 1, x) + count(y + 1, x);
    const float own = count(y, x);
    if (red_row != red_column) {
      const float in_row = (across + 1) >> 1, in_column = (along + 1) >> 1;
      return red_row ? Colour{in_row, own, in_column} : Colour{in_column, own, in_row};
    }
    const int diagonal =
        count(y - 1, x - 1) + count(y - 1, x + 1) + count(y + 1, x - 1) + count(y + 1, x + 1);
    const float green = (across + along + 2) >> 2, other = (diagonal + 2) >> 2;
    return red_row ? Colour{own, green, other} : Colour{other, green, own};
  }

  // BT.601 with video range, as OpenCV reads both formats.
  __device__ Colour from_yuv(int y, int x) {
    const int row = frame.format == NV12 ? frame.height + y / 2 : y, plane = frame.format == YUYV;
    const float luma = 1.164f * max(count(y, x) - 16, 0);
    const float u = count(row, x & ~1, plane) - 128, v = count(row, x | 1, plane) - 128;
    const auto level = [](float value) { return rintf(fminf(fmaxf(value, 0.f), 255.f)); };
    return {level(luma + 1.596f * v), level(luma - 0.813f * v - 0.391f * u),
            level(luma + 2.018f * u)};
  }

  __device__ Colour colour(int y, int x) {
    if (frame.format >= NV12) return from_yuv(y, x);
    if (frame.format != IMAGE) return demosaic(y, x);
    const float first = count(y, x);
    if (frame.channels == 1) return {first, first, first};
    return {float(count(y, x, 2)), float(count(y, x, 1)), first};
  }
};

// Bilinear with pixel centres aligned: the two source pixels, and the weight of the second.
struct Taps {
  int first, second;
  float weight;

  __device__ Taps(int position, int length, int source_length) {
    // In integers, since a float has too few digits for the far side of a large frame.
    const long long halves = (2LL * position + 1) * source_length - length;
    const long long reach = halves < 0 ? 0 : halves;
    first = reach >> 32 ? reach / (2 * length) : unsigned(reach) / unsigned(2 * length);
    second = min(first + 1, source_length - 1);
    weight = float(int(reach - 2LL * length * first)) / (2 * length);
  }
};

__device__ inline Colour mix(Colour a, Colour b, float weight) {
  return {a.r + (b.r - a.r) * weight, a.g + (b.g - a.g) * weight, a.b + (b.b - a.b) * weight};
}

extern "C" __global__ void preprocess(const Job job) {
  const int pixel = blockIdx.x * blockDim.x + threadIdx.x, plane = job.height * job.width;
  if (pixel >= plane) return;
  Reader reader{job.state->frame, 0};
  const Frame& frame = reader.frame;
  const int y = pixel / job.width - frame.top, x = pixel % job.width - frame.left;

  constexpr float PAD = 114 / 255.f;
  Colour out{PAD, PAD, PAD};
  if (y >= 0 && y < frame.rows && x >= 0 && x < frame.columns) {
    const Taps row(y, frame.rows, frame.height), column(x, frame.columns, frame.width);
    // A tap with no weight is not read. 1080p to 640 wide has only such second taps.
    const auto along_row = [&](int at) {
      const Colour near = reader.colour(at, column.first);
      return column.weight > 0 ? mix(near, reader.colour(at, column.second), column.weight) : near;
    };
    Colour counts = along_row(row.first);
    if (row.weight > 0) counts = mix(counts, along_row(row.second), row.weight);
    if (job.channels == 1) counts.r = 0.299f * counts.r + 0.587f * counts.g + 0.114f * counts.b;

    if (frame.deep && reader.brightest > job.white_level) atomicOr(&job.state->flags, OUT_OF_RANGE);
    const auto light = [&](float value) {
      const int rounded = int(value + 0.5f);
      return frame.deep ? job.tone_curve[min(rounded, job.white_level)] : rounded / 255.f;
    };
    out = {light(counts.r), light(counts.g), light(counts.b)};
  }

  const auto store = [&](int channel, float value) {
    if (job.half_input) {
      static_cast<unsigned short*>(job.input)[channel * plane + pixel] = to_half(value);
    } else {
      static_cast<float*>(job.input)[channel * plane + pixel] = value;
    }
  };
  store(0, out.r);
  if (job.channels == 3) {
    store(1, out.g);
    store(2, out.b);
  }
}
