struct Sized { @size(64) values: array<i32, 2> }
override N = 1u;
var<immediate> n: u32;
@group(0) @binding(0) var<storage> x: array<i32>;
@group(0) @binding(1) var<storage, read_write> y: array<i32>;
@group(0) @binding(2) var<storage> sized: Sized;
@group(0) @binding(3) var counts: texture_2d<i32>;
@group(0) @binding(4) var picker: sampler;

/// @call x[n] -> y[n]
/// @grid 1
@compute @workgroup_size(1)
fn reverse() { for (var i = 0u; i < n; i++) { y[i] = x[n - 1 - i]; } }

/// @call x[length], sized[2], counts, picker -> y[3]
/// @grid 1
@compute @workgroup_size(N * N)
fn survey() {
  y[0] = i32(arrayLength(&x));
  y[1] = sized.values[1];
  y[2] = textureGather(0, counts, picker, vec2(0.5)).x;
}
