"""XLA's handler checks a packed launch before it uses it. These tests play XLA's part."""

import ctypes
import itertools
import struct

import pytest
from support.paths import needs_extension

from cudagen.runtime import native

pytestmark = needs_extension

POINTER, STRING = ctypes.c_void_p, 4
CALLBACK = ctypes.CFUNCTYPE(POINTER, POINTER)
OPERAND, RESULT = 0x1000, 0x2000  # the addresses of the call's two buffers
kernel_ids = itertools.count(1)  # The extension never forgets one.


def address(value):
    return ctypes.cast(value, POINTER).value


def word_at(start, index=0):
    return POINTER.from_address(start + 8 * index).value


class Xla:
    """Offers the handler a kernel with two pointers, and calls it with two buffers."""

    def __init__(self):
        self.kernel, self.launches, self.errors = next(kernel_ids), [], []
        self._kept = []
        launch = ctypes.CFUNCTYPE(ctypes.c_int, *[POINTER] * 4)(self._launch)
        succeed = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)
        self._kept += launch, succeed
        functions = address(launch), *[address(succeed)] * 4
        native.extension.offer_to_xla(self.kernel, 0, 1, functions)

    def _launch(self, config, function, params, extra):
        self.launches.append([word_at(word_at(params, i)) for i in range(2)])
        return 0

    def _create_error(self, args):
        self.errors.append(ctypes.string_at(word_at(args, 2)).decode())
        return 1

    def _words(self, *words):
        self._kept.append((ctypes.c_uint64 * len(words))(*words))
        return ctypes.addressof(self._kept[-1])

    def _buffers(self, data):
        return 0, 0, 1, 0, self._words(self._words(0, 0, 0, data))

    def _bytes(self, data):
        # With no spare byte after it, AddressSanitizer sees any read past its end.
        self._kept.append(ctypes.create_string_buffer(data, len(data)))
        return self._words(ctypes.addressof(self._kept[-1]), len(data))

    def pack(self, offsets=(0, 8), patches=((0, 0), (8, 1)), alignment=16, counts=None):
        shape = (1,) * 6 + (0,) * 5
        counts = counts or (len(offsets), len(patches))
        numbers = *shape, alignment, *counts, *offsets, *itertools.chain(*patches)
        return struct.pack(f"<Q{len(numbers)}I", self.kernel, *numbers) + bytes(16)

    def call(self, *attributes, kind=STRING):
        create_error, get_stream = CALLBACK(self._create_error), CALLBACK(lambda _: 0)
        api = self._words(*[0] * 6, address(create_error), 0, 0, 0, address(get_stream))
        kinds = (ctypes.c_int * len(attributes))(*[kind] * len(attributes))
        values = self._words(*map(self._bytes, attributes))
        frame = self._words(
            *(0, 0, api, 0, 0),
            *self._buffers(OPERAND),
            *self._buffers(RESULT),
            *(0, 0, len(attributes), ctypes.addressof(kinds), 0, values),
        )
        pointer_in = ctypes.PYFUNCTYPE(POINTER, ctypes.py_object, ctypes.c_char_p)
        unwrap = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))
        return CALLBACK(unwrap(native.extension.xla_handler, None))(frame)


@pytest.fixture
def xla():
    return Xla()


def assert_malformed(xla, error):
    assert error and not xla.launches
    assert "malformed launch" in xla.errors.pop()


def test_a_sound_launch_gets_its_buffers(xla):
    assert not xla.call(xla.pack(), b"a.f")
    assert xla.launches == [[OPERAND, RESULT]]


@pytest.mark.parametrize(
    "fields",
    [
        {"alignment": 0},
        {"offsets": (0, 17)},
        {"patches": [(9, 0)]},
        {"patches": [(2**32 - 4, 0)]},
        {"patches": [(0, 2)]},
        {"patches": [(0, 2**32 - 1)]},
        {"counts": (2**32 - 1, 2)},
        {"counts": (2, 2**29)},
    ],
)
def test_a_malformed_launch_is_refused(xla, fields):
    assert_malformed(xla, xla.call(xla.pack(**fields), b"a.f"))


def test_a_launch_that_is_cut_short_is_refused(xla):
    packed = xla.pack()
    for length in range(len(packed)):
        assert_malformed(xla, xla.call(packed[:length], b"a.f"))


def test_a_call_with_other_attributes_is_refused(xla):
    assert_malformed(xla, xla.call())
    assert_malformed(xla, xla.call(xla.pack()))
    assert_malformed(xla, xla.call(xla.pack(), b"a.f", kind=STRING - 1))


def test_a_misaligned_buffer_is_refused(xla):
    assert xla.call(xla.pack(alignment=RESULT), b"a.f")
    assert xla.errors[0].startswith("a.f: an array is less aligned")
    assert not xla.launches
