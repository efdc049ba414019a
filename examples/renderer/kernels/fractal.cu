#include "parts.cuh"

/// The Julia set of z * z + seed.
struct Julia {
  float2 seed;
  int steps;
};

__constant__ Julia julia;

__device__ float escape_time(float2 z) {
  for (int step = 0; step < julia.steps; step++) {
    z = {z.x * z.x - z.y * z.y + julia.seed.x, 2 * z.x * z.y + julia.seed.y};
    float square = z.x * z.x + z.y * z.y;
    // The logarithms smooth away the bands between whole steps.
    if (square > 256) return fmaxf(step + 4 - log2f(log2f(square)), 0) / (julia.steps + 1);
  }
  return 1;
}
