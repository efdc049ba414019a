"""The adapter for torch.

A tensor's `__cuda_array_interface__` is not used: it has no stream and no bfloat16, and
it raises for a tensor that requires grad.
"""

import warnings
from collections.abc import Sequence
from functools import partial
from operator import methodcaller
from typing import Any

from ..errors import NoMemory, Refusal, describe
from .array import HOST, TRACKED, Array, Guard, Library, contiguous_strides

# The part of torch that must see a function's call. TRANSFORM is torch.func or forward
# AD. DISPATCHER is `torch.jit.trace`, a dispatch mode or a tensor subclass.
TRANSFORM, DISPATCHER, AUTOGRAD = "transform", "dispatcher", "autograd"
AUTOCAST = "autocast"  # Autocast goes first, and one of the three above may follow.


class Adapter(Library):
    name, way_to_gpu = "torch", "move it with .cuda()"
    address_of = methodcaller("data_ptr")

    def __init__(self, torch: Any) -> None:
        self.torch, self.fill = torch, lambda array, value: array.fill_(value)
        self.assign = torch.Tensor.copy_
        self.note_write = torch._C._increment_version
        self.handler_for = self.find_handler
        is_on = torch._C._dispatch_tls_is_dispatch_key_included
        self._is_pre_dispatch = partial(is_on, torch._C.DispatchKey.PreDispatch)
        # torch 2.16 drops `torch.jit.trace`. `bool` stands in, as `bool()` is False.
        self._is_tracing = getattr(torch._C, "_is_tracing", bool)
        self._plain = torch.Tensor, torch.nn.Parameter  # A subclass may do anything.
        self._dtypes = {
            dtype: str(dtype).removeprefix("torch.")
            for dtype in vars(torch).values()
            if isinstance(dtype, torch.dtype)
        }
        # torch's own compiled code calls this. The public way is 20 times slower.
        self.raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None) or (
            lambda device: torch.cuda.current_stream(device).cuda_stream
        )

    def read(self, tensor: Any) -> Array:
        on_gpu = tensor.is_cuda
        if not (on_gpu or tensor.is_cpu):
            kind = NoMemory if tensor.is_meta else Refusal
            place = tensor.device.type
            raise kind(TypeError, f"an array in {place} memory", self.way_to_gpu)
        try:
            address, contiguous = tensor.data_ptr(), tensor.is_contiguous()
            shape, offset = tensor.shape, _offset_of(tensor)
        except RuntimeError:  # It is sparse, nested, or wraps another tensor.
            raise _no_storage(tensor) from None
        if address == offset and tensor.numel():
            raise _no_storage(tensor)
        dtype, device = self._dtypes[tensor.dtype], tensor.get_device()
        tracked = tensor.requires_grad and self.torch.is_grad_enabled()
        locked = TRACKED if tracked else None
        array = Array(address, dtype, shape, device, contiguous, locked, self)
        array.negated = tensor.is_neg() or (dtype[0] == "c" and tensor.is_conj())
        if not contiguous:
            array.strides = tensor.stride()
        if not on_gpu:  # torch reuses pinned memory as soon as it is freed.
            array.memory, array.device, array.lease = HOST, None, tensor
        return array

    def read_layout(self, tensor: Any) -> Array | None:
        if tensor.layout != self.torch.strided or tensor.is_nested:
            return None
        array = Array.abstract(self._dtypes[tensor.dtype], tensor.shape)
        array.space, array.address = tensor.untyped_storage(), _offset_of(tensor)
        array.is_abstract = False
        array.memory, array.negated = HOST, tensor.is_neg() or tensor.is_conj()
        if not tensor.is_contiguous():
            array.contiguous, array.strides = False, tensor.stride()
        return array

    def wants_determinism(self) -> bool:
        return bool(self.torch._C._get_deterministic_algorithms())

    def report_nondeterminism(self, problem: str) -> None:
        message = (
            f"{problem}, but you set torch.use_deterministic_algorithms(True). Turn "
            "that off for this call, or give it warn_only=True"
        )
        if not self.torch.is_deterministic_algorithms_warn_only_enabled():
            raise RuntimeError(message)
        warnings.warn(f"{problem}, so it is not deterministic", stacklevel=1)

    def allocate(self, like: Any, shape: Sequence[int], dtype: str) -> Any:
        return like.new_empty(shape, dtype=getattr(self.torch, dtype))

    def copy(self, array: Any) -> Any:
        return array.detach().clone(memory_format=self.torch.contiguous_format)

    def _is_on_current_device(self, tensor: Any) -> bool:
        if not tensor.is_cuda:
            return False
        return bool(self.torch._C._cuda_getDevice() == tensor.get_device())

    def allocation(self, like: Any, shape: Sequence[int], dtype: str) -> Any:
        torch, kind = self.torch, getattr(self.torch, dtype)
        # torch's own compiled code allocates this way too.
        if self._is_on_current_device(like):
            allocate = torch._C._dynamo.guards._empty_strided_cuda
            return allocate, shape, contiguous_strides(shape), kind
        return partial(torch.empty, dtype=kind, device=like.device), shape

    def guards(self, like: Any, is_outermost: bool) -> list[Guard]:
        guards = self.unwatched() if is_outermost else []
        is_deterministic = self.torch._C._get_deterministic_algorithms
        guards.append((is_deterministic, is_deterministic()))
        if self._is_on_current_device(like):
            guards.append((self.torch._C._cuda_getDevice, like.get_device()))
        return guards

    def unwatched(self) -> list[Guard]:
        """Return guards that hold while no mode, tracer or forward AD is active."""
        torch = self.torch
        dual_level = partial(vars(torch.autograd.forward_ad).get, "_current_level")
        tracers = (torch._C._len_torch_dispatch_stack, 0), (self._is_tracing, False)
        return [*tracers, (self._is_pre_dispatch, False), (dual_level, -1)]

    def autocast_guards(self, like: Any) -> list[Guard]:
        torch, kind = self.torch, like.device.type
        if not torch._C._is_any_autocast_enabled():
            return [(torch._C._is_any_autocast_enabled, False)]
        questions = torch.is_autocast_enabled, torch.get_autocast_dtype
        return [(partial(ask, kind), ask(kind)) for ask in questions]

    def find_handler(self, values: Sequence[Any]) -> str | None:
        if self.torch._C._is_any_autocast_enabled():
            return AUTOCAST
        return self.handler_after_casts(values)

    def handler_after_casts(self, values: Sequence[Any]) -> str | None:
        """Return the handler for a call whose inputs need no further cast."""
        torch = self.torch
        has_tangents = torch.autograd.forward_ad._current_level >= 0
        if has_tangents or torch._C._are_functorch_transforms_active():
            return TRANSFORM
        if self.is_intercepted(values):
            return DISPATCHER
        is_tracked = torch.is_grad_enabled() and torch._C._any_requires_grad(*values)
        return AUTOGRAD if is_tracked else None

    def is_intercepted(self, values: Sequence[Any]) -> bool:
        """Return whether a mode, tracer, subclass or meta tensor takes the call."""
        torch = self.torch
        for value in values:
            if isinstance(value, torch.Tensor) and (
                value.is_meta or type(value) not in self._plain
            ):
                return True
        has_mode = torch._C._len_torch_dispatch_stack() or self._is_pre_dispatch()
        return bool(has_mode or self._is_tracing())

    def plannable(self, array: Any) -> bool:
        # A complex tensor may be lazily conjugated, which a plan does not check.
        return type(array) in self._plain and not array.is_complex()

    def native_helpers(self, array: Any) -> tuple[object, ...]:
        exchange = getattr(type(array), "__dlpack_c_exchange_api__", None)
        return array.dtype, self.raw_stream, exchange, self.torch.is_grad_enabled


def _offset_of(tensor: Any) -> int:
    """Return how many bytes into its storage the tensor starts."""
    return int(tensor.storage_offset() * tensor.element_size())


def _no_storage(tensor: Any) -> Refusal:
    got = f"{describe(tensor)} with no memory of its own"
    return NoMemory(TypeError, got, "pass a dense, local tensor")
