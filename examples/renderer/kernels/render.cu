#include "parts.cuh"

/// Fills an RGB image.
///
/// @call pixels[height, width, 3]
/// @threads width, height
extern "C" __global__ void render(int width, int height, uchar3* pixels) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= width || y >= height) return;
  float scale = 3.2f / width;
  float2 z = {(x - width / 2) * scale, (y - height / 2) * scale};
  pixels[size_t(y) * width + x] = colour(escape_time(z));
}
