import array
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.shaders import SHADERS, entry, shader
from support.waiting import wait_for

import cudagen
from cudagen.runtime.dispatch.dispatcher import Dispatcher

pytestmark = pytest.mark.wgpu

MATRIX = np.random.default_rng(0).standard_normal((130, 7), "float32")
QUERY = MATRIX[3].copy()


def floats(*values):
    return np.array(values, "float32")


def on_device(host, device=None):
    return cudagen.wgpu.array(host, device)


def assert_scores(scores, factor=1):
    np.testing.assert_allclose(scores, factor * MATRIX @ QUERY, atol=1e-5)


def test_the_case_gives_its_results(search):
    assert_scores(search.dot_rows(MATRIX, QUERY))
    scores = np.zeros(130, "float32")
    search.dot_rows[3](search.Sizes(rows=130, cols=7), MATRIX, QUERY, scores)
    search.halve[3, 1](scores=scores)
    assert_scores(scores, 0.5)


def test_a_plan_checks_new_values_without_the_slow_path(search, monkeypatch):
    dispatch, scores = search.dot_rows[3], np.zeros(130, "float32")
    dispatch(search.Sizes(rows=1, cols=7), MATRIX, QUERY, scores)
    with pytest.raises(ValueError, match="matrix has 910 elements, but"):
        dispatch(search.Sizes(rows=131, cols=7), MATRIX, QUERY, scores)
    with pytest.raises(TypeError, match="sizes is `Sizes` but got a str"):
        dispatch("large", MATRIX, QUERY, scores)

    monkeypatch.delattr(Dispatcher, "launch")
    dispatch(search.Sizes(rows=130, cols=7), MATRIX, QUERY, scores)
    assert_scores(scores)


def test_the_embedded_spirv_runs(search, wgpu):
    device = cudagen.wgpu.default_device()
    kinds = enumerate(["read-only-storage", "read-only-storage", "storage"])
    entries = [{"binding": i, "visibility": 4, "buffer": {"type": t}} for i, t in kinds]
    layout = device.create_bind_group_layout(entries=entries)
    pipeline = device.create_compute_pipeline(
        layout=device.create_pipeline_layout(
            bind_group_layouts=[layout], immediate_size=8
        ),
        compute={
            "module": device.create_shader_module(code=search.SPIRV),
            "entry_point": "dot_rows",
        },
    )
    arrays = [*map(on_device, (MATRIX, QUERY, np.zeros(130, "float32")))]
    entries = [{"binding": i, "resource": a.buffer} for i, a in enumerate(arrays)]
    encoder = device.create_command_encoder()
    work = encoder.begin_compute_pass()
    work.set_pipeline(pipeline)
    work.set_bind_group(0, device.create_bind_group(layout=layout, entries=entries))
    work.set_immediates(0, bytes(search.Sizes(rows=130, cols=7)), 0, 8)
    work.dispatch_workgroups(3)
    work.end()
    device.queue.submit([encoder.finish()])
    assert_scores(arrays[2].numpy())


def test_any_host_array_is_copied_in_and_back(search):
    scores = np.zeros((130, 2), "float32")[:, 1]
    fortran, query = np.asfortranarray(MATRIX), array.array("f", QUERY)
    assert search.dot_rows(fortran, query, scores=scores) is scores
    assert_scores(scores)
    plain = array.array("f", [2, 4])
    search.halve[1](plain)
    assert plain.tolist() == [1, 2]
    assert search.dot_rows(MATRIX, QUERY).flags.writeable


def test_device_arrays_are_never_copied_and_pipelines_are_made_once(
    search, monkeypatch
):
    matrix, query = on_device(MATRIX), on_device(QUERY)
    search.halve[1](search.dot_rows(matrix, query))
    with monkeypatch.context() as patch:
        queue, read = matrix.device.queue, matrix.device.queue.read_buffer

        def read_flag(buffer, offset, size):  # Only the loop guard may read.
            assert size == 4
            return read(buffer, offset, size)

        patch.setattr(queue, "write_buffer", None)
        patch.setattr(queue, "read_buffer", read_flag)
        for name in "create_compute_pipeline", "create_shader_module":
            patch.setattr(matrix.device, name, None)
        scores = search.dot_rows(matrix, query)
        search.halve[3](scores)
        search.halve.configure(3)(scores.buffer)
    assert (scores.shape, scores.dtype) == ((130,), np.float32)
    assert_scores(scores.numpy(), 0.25)
    assert_scores(search.dot_rows(MATRIX, query).numpy())


def test_nothing_keeps_a_dropped_array(search, wgpu):
    def bind_groups():
        gc.collect()
        return wgpu.diagnostics.object_counts.get_dict()["BindGroup"]["count"]

    scores = on_device(QUERY)
    search.halve[1](scores)
    buffer, count = weakref.ref(scores.buffer), bind_groups()
    del scores
    assert (buffer(), bind_groups()) == (None, count - 1)


def test_a_destroyed_buffer_raises(search):
    scores = on_device(QUERY)
    search.halve[1](scores)
    scores.buffer.destroy()
    with pytest.raises(ValueError, match="destroyed"):
        search.halve[1](scores)


def test_a_contract_fills_a_uniform_anew_for_each_call(buffers):
    x, y = on_device(floats(1, 2, 3)), on_device(floats(0, 0, 0))
    for scale in 2, 3.5, 2, True, np.float32(4), 0.0, -0.0:
        expected = (floats(1, 2, 3) * scale).tobytes()
        assert buffers.affine(x, scale=scale, y=y).numpy().tobytes() == expected
    ones = np.ones((2, 9), "float32")
    assert (buffers.affine(ones, ones, 2) == 3 * ones).all()
    assert buffers.affine(ones[:0]).shape == (0, 9)


def test_a_uniform_takes_a_struct_or_a_buffer(buffers):
    params, y = buffers.Params(n=1, scale=2, has_bias=0), floats(0, 0)
    for given, expected in [(params, [2, 0]), (params, [2, 2]), (None, [5, 5])]:
        if given is None:
            params.scale = 5
        buffers.affine[1](given or on_device(bytes(params)), floats(1, 1), None, y)
        assert y.tolist() == expected
        params.n = 2


def test_a_number_is_checked_also_when_a_plan_serves_the_call(buffers):
    assert buffers.affine(floats(1), scale=2).tolist() == [2]
    with pytest.raises(OverflowError, match="scale is `f32`"):
        buffers.affine(floats(1), scale=1e39)


def test_threads_share_an_entry(buffers):
    def scaled(scale):
        return buffers.affine(floats(1), scale=scale)[0]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(scaled, range(60))) == list(range(60))


@pytest.mark.parametrize("place", [np.array, on_device])
def test_outputs_and_scratch_are_filled(buffers, place):
    def values(*results):
        return [(r if place is np.array else r.numpy()).tolist() for r in results]

    assert values(*buffers.survey(place(floats(1, 5, 2)))) == [6, [0, 2, 1, 0]]
    outputs = {"total": place(np.array(99, "i4")), "bins": place(np.ones(4, "u4"))}
    buffers.survey(place(floats()), **outputs)
    assert values(*outputs.values()) == [-(2**31), [0, 0, 0, 0]]


def test_host_arrays_get_the_shaders_padding(buffers):
    tight = np.dtype([("at", "f4", 3), ("id", "u4"), ("turn", "f4", (3, 3))])
    bodies = np.zeros(2, tight)
    bodies["at"], bodies["id"] = [(1, 2, 3), (4, 5, 6)], (7, 8)
    bodies["turn"] = np.arange(9).reshape(3, 3)  # By column, as WGSL indexes it.
    bodies.flags.writeable = False
    points, copies = buffers.turn(bodies)
    assert (points == bodies["at"] @ bodies["turn"][0]).all()
    assert copies.dtype == cudagen.wgpu.dtype(buffers.Body)
    assert (copies.itemsize, copies["id"].tolist()) == (64, [7, 8])
    assert (buffers.turn(copies)[0] == points).all()
    buffers.reverse[1](points)
    assert points.tolist() == [[36, 30, 24], [51, 66, 81]]
    padded = on_device(floats((1, 2, 3, 0)))
    buffers.reverse[1](padded)
    assert padded.numpy()[0, :3].tolist() == [3, 2, 1]


def test_halves_plain_numbers_and_tails(buffers):
    halves = np.array([1, 2, 3], "float16")
    buffers.negate(halves)
    assert halves.tolist() == [-1, -2, -3]
    pairs = floats(1, 2, 3, 4)
    buffers.swap[1](pairs)
    assert pairs.tolist() == [3, 4, 1, 2]
    queue = np.zeros((), cudagen.wgpu.dtype(buffers.Queue, 5))
    buffers.enqueue[3](queue)
    assert (queue["length"], sorted(queue["items"])) == (3, [0, 0, 10, 11, 12])
    bits = np.zeros(20, "uint8")
    buffers.count[2](cudagen.raw(bits))
    assert bits[12] == 2


def test_overrides(others):
    y = np.zeros(4, "float32")
    others.spread[1](y)
    assert y.tolist() == [1.5, 1.5, 0, 0]
    others.spread.configure(1, overrides={"WIDTH": 3, "gain": 2})(y)
    assert y.tolist() == [2, 2, 2, 0]
    others.spread.configure(1, overrides={7: -1.0})(y)
    assert y.tolist() == [-1, -1, 2, 0]


def test_textures_and_samplers_pass_through(others, bare_device):
    def texture(format, usage):
        return bare_device.create_texture(size=(2, 1, 1), format=format, usage=usage)

    picture = texture("r8unorm", "TEXTURE_BINDING|COPY_DST")
    layout = {"bytes_per_row": 2}
    bare_device.queue.write_texture({"texture": picture}, b"\0\xff", layout, (2, 1, 1))
    linear = bare_device.create_sampler(mag_filter="linear", min_filter="linear")
    assert others.middle(picture, linear)[0] == pytest.approx(0.5, abs=0.01)
    canvas, y = texture("r32float", "TEXTURE_BINDING|STORAGE_BINDING"), floats(0)
    others.paint[1](floats(7), canvas.create_view())
    others.peek[1](y, canvas)
    assert y[0] == 7


def test_an_entry_pickles(search):
    assert pickle.loads(pickle.dumps(search.dot_rows)) is search.dot_rows


def test_a_saved_shader_is_swapped_in(tree, monkeypatch):
    tree.write({**SHADERS, "a.wgsl": shader()}).generate()
    monkeypatch.setenv("CUDAGEN_CACHE_DIR", str(tree.cache))
    monkeypatch.syspath_prepend(tree.root)
    tree.output.rename(tree.root / "watched_shaders")
    package = __import__("watched_shaders")
    dispatch, y, swaps = package.a.main[1], floats(0), []
    dispatch(y)
    with cudagen.watch(package, lambda: swaps.append(1)):
        tree.write({"a.wgsl": shader(entry(body="y[0] += 10.0;"))})
        wait_for(lambda: swaps)
    dispatch(y)
    assert y[0] == 11


def test_standalone_output_runs_and_takes_either_array(tree):
    tree.copy_case("shaders").generate("--wgsl", "--standalone")
    program = """
import sys, numpy, wgpu
wgpu.utils.get_default_device()  # It has no immediates.
from generated import search
from generated.cudagen.wgpu import array
x = numpy.ones((1, 2), "float32")
print(search.dot_rows(array(x), x[0]).numpy(), "cudagen" in sys.modules)
import cudagen
print(search.dot_rows(cudagen.wgpu.array(x), x[0]).numpy())
"""
    result = tree.python("-c", program)
    assert result.text.endswith("[2.] False\n[2.]\n"), result.text
