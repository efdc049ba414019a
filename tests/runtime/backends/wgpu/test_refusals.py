import re
from types import SimpleNamespace

import numpy as np
import pytest

import cudagen

pytestmark = pytest.mark.wgpu

# A call, and its error.
REFUSED = """
s.dot_rows(m, x[:2])                ValueError: query has shape (2,), but cols is 4
s.dot_rows(dev(m), dev(x[:2]))      ValueError: query has shape (2,), but cols is 4
s.dot_rows(m.astype("f8"), x)       TypeError: matrix is `array<f32>` but got a float64
s.dot_rows(dev(m.astype("i4")), x)  TypeError: matrix is `array<f32>` but got an int32
s.dot_rows(m, x.astype(">f4"))      TypeError: query is `array<f32>` but got a >f4
s.dot_rows(m, [1.0] * 4)            TypeError: query[cols] takes an array but got a list
s.dot_rows(m, None)                 TypeError: query[cols] takes an array but got None
s.dot_rows(m, np.ma.array(x))       TypeError: query is a masked array
s.dot_rows(m, dev(x).buffer)        TypeError: query is a GPUBuffer, which has no shape
s.dot_rows(m, x, scores=frozen[:3])  ValueError: scores is `array<f32>` but got a read-only
s.dot_rows[1](sizes, m, x, x[:2])   ValueError: scores has 2 elements, but scores[rows] needs 3
s.dot_rows[1](sizes, dev(x).buffer, x, x)  ValueError: matrix has 4 elements, but
s.dot_rows[1](dev(x), m, x, x)      TypeError: pass a value, not a buffer
s.dot_rows[1](sizes, m, x)          TypeError: missing scores
s.dot_rows[1](sizes, m, one, one)   ValueError: query and scores are one buffer
s.halve(x)                          TypeError: needs a count of workgroups
s.halve[0](x)                       ValueError: groups must be at least 1
s.halve[1, 65536](x)                ValueError: it has 65536 groups along y, but the device's max-compute-workgroups-per-dimension is 65535
s.halve[1](buffer("UNIFORM"))       ValueError: a buffer without the usage STORAGE
s.halve[1](buffer("STORAGE", True))  ValueError: a mapped buffer
s.halve.configure(1, 0)(x)          TypeError: device takes a GPUDevice
s.halve.configure(1, bare)(x)       RuntimeError: needs the feature 'immediates'
s.halve.configure(1, bare)(one)     ValueError: the dispatch and scores are on different devices
s.dot_rows(dev(m, bare), one)       ValueError: matrix and query are on different devices
b.negate.configure(1, bare)(x.view("f2"))  RuntimeError: needs the feature 'shader-f16'
b.affine(x, scale="2")              TypeError: scale is `f32` but got a str
b.affine(x, scale=1e39)             OverflowError: scale is `f32` but got 1e+39
b.reverse[1](x[:2])                 ValueError: its last axes must be (3,)
b.reverse[1](dev(m.T))              ValueError: with no padding
b.swap[1](x[:3])                    ValueError: 3 elements; each item takes 4
b.swap(x)                           TypeError: where pairs[n] counts structs
b.swap(np.zeros(1, "2f4,2f4"))      TypeError: records {f0, f1}; the shader has {a, b}
b.swap(records(a="2f4", b="2f8"))   TypeError: records whose b is float64 of shape (2,)
b.swap(records(a="2f4", b="3f4"))   TypeError: the shader has float32 of shape (2,)
b.turn[1](m, np.zeros(16, "f4"), x)  TypeError: give it the dtype of cudagen.wgpu.dtype()
b.count[1](np.zeros(3, "u4"))       ValueError: takes 12 bytes; it needs 16
b.count[1](np.zeros(5, "u4"))       ValueError: takes 20 bytes; it needs 16
b.count[1](dev(x[:1]).buffer)       ValueError: 4 bytes; it needs at least 16
b.enqueue[1](np.zeros(1, "u4"))     ValueError: it needs at least 8
o.spread.configure(1, bare)(np.zeros(257, "f4"))  ValueError: y has 1028 bytes, but the device's max-storage-buffer-binding-size is 1024
o.spread.configure(1, overrides={"WIDHT": 1})  ValueError: did you mean WIDTH?
o.spread.configure(1, overrides={"WIDTH": 1.5})  TypeError: WIDTH is `uint32` but got a float
o.spread.configure(1, overrides={"gain": np.nan})  ValueError: pass a finite number
o.spread.configure(1, overrides={"WIDTH": 4096})(x)  ValueError: max-compute-workgroup-size-x is
o.greedy[1](x)                      ValueError: 400000 bytes, but the device's max-compute-workgroup-storage-size
o.peek[1](x, m)                     TypeError: pass a GPUTextureView or GPUTexture
o.spread.configure(1, overrides={"WIDTH": 0})(x)  RuntimeError: others.spread cannot run on this device
s.halve[1](wrapped_and_destroyed())  ValueError: wgpu refuses an argument (scores is binding 2)
np.argmax(one)                      TypeError: call .numpy()
cudagen.tune(s.dot_rows, m, x)      TypeError: is a shader; cudagen.tune takes only CUDA
dev([1, 2])                         TypeError: got a list
cudagen.wgpu.dtype(sizes)           TypeError: dtype takes the class of a struct
"""


@pytest.mark.parametrize("row", REFUSED.strip().split("\n"), ids=lambda row: row[:36])
def test_a_wrong_call_says_why_and_changes_nothing(
    search, buffers, others, bare_device, row
):
    call, kind, told = re.fullmatch(r"(.*?)  +(\w+): (.*)", row).groups()
    x, device = np.ones(4, "float32"), cudagen.wgpu.default_device()

    def wrapped_and_destroyed():
        buffer = device.create_buffer(size=16, usage="STORAGE")
        search.halve[1](array := cudagen.wgpu.Array(buffer, (4,), x.dtype, device))
        buffer.destroy()
        return array

    names = SimpleNamespace(
        wrapped_and_destroyed=wrapped_and_destroyed,
        s=search,
        b=buffers,
        o=others,
        x=x,
        m=np.ones((3, 4), "float32"),
        frozen=np.broadcast_to(x, 4),
        one=cudagen.wgpu.array(x),
        sizes=search.Sizes(rows=3, cols=4),
        bare=bare_device,
        dev=cudagen.wgpu.array,
        records=lambda **fields: np.zeros(1, [*fields.items()]),
        buffer=lambda usage, mapped=False: device.create_buffer(
            size=16, usage=usage, mapped_at_creation=mapped
        ),
    )
    for _ in range(2):  # The second may find a plan.
        with pytest.raises(eval(kind), match=re.escape(told)):
            eval(call, globals(), vars(names))
    assert x.tolist() == names.one.numpy().tolist() == [1] * 4
