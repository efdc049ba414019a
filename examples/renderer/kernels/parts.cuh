#pragma once

/// Returns how long `z` takes to escape, from 0 to 1; 1 if it never does.
__device__ float escape_time(float2 z);

/// Returns the colour for an escape time.
__device__ uchar3 colour(float time);
