// What the host and the kernels share. layout.py mirrors it, field for field.
#pragma once

typedef unsigned long long Key;

constexpr int MAX_CANDIDATES = 4096;
constexpr int MAX_LEVELS = 8;

enum PixelFormat { IMAGE, BAYER_RGGB, BAYER_BGGR, BAYER_GRBG, BAYER_GBRG, NV12, YUYV };
enum Flags { OVERFLOWED = 1, IMPOSSIBLE_OUTPUT = 2, OUT_OF_RANGE = 4 };

// All that changes from frame to frame. It is read from memory, not passed as arguments, so that
// one captured graph serves every address, size and format.
struct Frame {
  const unsigned char* pixels;
  long long ticket;
  long long row_stride, column_stride, channel_stride;  // in bytes
  int height, width, channels, deep, format;
  int top, left, rows, columns;  // where it lands in the input
  int full_height, full_width;   // what boxes are scaled to, if the host shrank the frame
};

struct State {
  Frame frame;
  unsigned candidates, flags;
};

struct Box {
  float x1, y1, x2, y2, score;
  int category;
};

struct Report {
  long long ticket;
  int count, flags;
};

// Fixed for the life of an engine. `request`, `report` and `found` are mapped host memory.
struct Job {
  const Frame* request;
  Report* report;
  Box* found;
  State* state;
  Key* keys;
  Box* candidates;
  const float* tone_curve;
  void* input;
  const void* boxes;
  const void* scores;
  int half_input, half_boxes, half_scores;
  int height, width, channels, white_level;
  int cells, classes, bins, needs_nms, max_detections;
  int levels, strides[MAX_LEVELS];  // no levels: the graph decodes for itself
  float score_floor, iou;
};

#ifdef __CUDACC__
// In PTX, so that compiling on a board needs none of the toolkit's headers.
__device__ inline float from_half(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ inline unsigned short to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#endif
