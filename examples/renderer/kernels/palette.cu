#include "parts.cuh"

static __device__ unsigned char channel(float time, float phase) {
  float wave = 0.5f + 0.5f * cosf(9 * sqrtf(time) + phase);
  return time < 1 ? 255 * wave : 0;
}

__device__ uchar3 colour(float time) {
  return {channel(time, 2.6f), channel(time, 3.2f), channel(time, 3.8f)};
}
