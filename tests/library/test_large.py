"""Past 2**31 elements, where a 32-bit index would wrap."""

import pytest

from generated import basics, binary, reduce, rows

pytestmark = pytest.mark.gpu

COLS = 4096
ROWS = 2**31 // COLS + 64
N = ROWS * COLS


def test_past_two_to_the_31(gpu, documented):
    torch = gpu.torch
    if torch.cuda.mem_get_info()[0] < 16 * 2**30:
        pytest.skip("needs 16 GiB of free GPU memory")
    x = torch.randn(N, dtype=torch.bfloat16, device="cuda")
    out = torch.zeros_like(x)
    x[-2] = 100

    for offset in (0, 1):
        n = N - offset
        documented(binary.mul, n=n)(n, x[offset:], 2 + 2 * offset, out[offset:])
        assert out.div_(2 + 2 * offset)[offset:].equal(x[offset:])
        top = torch.tensor([-torch.inf], device="cuda")
        documented(reduce.max, n=n)(n, x[offset:], top)
        assert top.item() == 100

    total = torch.zeros(1, device="cuda")
    documented(reduce.dot, n=N)(N, x, x, total)
    expected = sum(part.double().square().sum().item() for part in x.chunk(64))
    assert total.item() == pytest.approx(expected, rel=1e-5)

    matrix = x.view(ROWS, COLS)
    documented(basics.transpose, rows=ROWS, cols=COLS)(ROWS, COLS, x, out)
    assert out.view(COLS, ROWS).equal(matrix.t())

    documented(rows.softmax, rows=ROWS, cols=COLS)(ROWS, COLS, x, out)
    last = matrix[-128:].double().softmax(1)
    gpu.assert_close(out.view(ROWS, COLS)[-128:], last, slack=1e-6)

    del x, out, matrix
    torch.cuda.empty_cache()  # Other tests may share the GPU.
