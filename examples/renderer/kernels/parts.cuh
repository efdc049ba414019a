#pragma once

/// How long `z` takes to escape, from 0 to 1; 1 if it never does.
__device__ float escape_time(float2 z);

/// The colour of an escape time.
__device__ uchar3 colour(float time);
