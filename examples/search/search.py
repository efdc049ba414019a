"""Finds the nearest vectors, with the same function written in CUDA and in WGSL.

cudagen && python search.py [--cuda]

The shader needs no GPU, because it can run on Mesa's llvmpipe. --cuda needs CuPy.
If you have no nvcc, generate only the shader, with `cudagen --exclude cuda`.
"""

import sys

import numpy as np

import cudagen

if "--cuda" in sys.argv:
    import cupy
    from generated.cuda import search

    to_device, to_host = cupy.asarray, cupy.asnumpy
else:
    from generated.wgsl import search

    to_device, to_host = cudagen.wgpu.array, cudagen.wgpu.Array.numpy

vectors = np.random.default_rng(0).standard_normal((10_000, 64), "float32")
matrix = to_device(vectors)  # Copied once, and reused by every query.

for row in 42, 7_000:
    scores = to_host(search.cosine(matrix, to_device(vectors[row])))
    nearest = (f"{i} ({scores[i]:.3f})" for i in np.argsort(-scores)[:3])
    print(f"nearest to row {row}: {', '.join(nearest)}")

    lengths = np.linalg.norm(vectors, axis=1)
    expected = vectors @ vectors[row] / (lengths * lengths[row])
    np.testing.assert_allclose(scores, expected, atol=1e-5)
