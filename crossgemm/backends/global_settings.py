"""The process-wide settings that change what a GEMM computes, how fast, or whether it runs."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, NamedTuple

import torch
import triton
from triton.runtime import _allocation

_ABSENT = object()
_BACKENDS: Any = torch.backends
_FP32_FLAGS = (_BACKENDS, _BACKENDS.cuda.matmul, _BACKENDS.mkldnn.matmul)
_ATTRIBUTES = (  # flags, and the functions that a drop-in GEMM replaces
    (_BACKENDS.cuda.matmul, "allow_fp16_accumulation"),
    (_BACKENDS.mkldnn, "enabled"),
    (torch, "matmul mm bmm addmm einsum _int_mm _scaled_mm _grouped_mm"),
    (torch.Tensor, "__matmul__ matmul mm"),
    (torch.nn.functional, "linear"),
)


class _Store(NamedTuple):
    read: Callable[[], dict[str, Any]]
    write: Callable[[str, Any], object]


class PrivateSettings:
    """What code sets inside `in_force` is undone on the way out, and set again on the way in."""

    def __init__(self) -> None:
        self._own: dict[tuple[_Store, str], Any] = {}

    @contextmanager
    def in_force(self) -> Iterator[None]:
        outside = _read_all()
        for (store, name), value in self._own.items():
            store.write(name, value)
        try:
            yield
        finally:
            inside = _read_all()
            for key in outside | inside:
                before, now = outside.get(key, _ABSENT), inside.get(key, _ABSENT)
                if key in self._own or (now is not before and now != before):
                    self._own[key] = now
                    key[0].write(key[1], before)


def _read_all() -> dict[tuple[_Store, str], Any]:
    return {(store, name): value for store in _stores() for name, value in store.read().items()}


@cache
def _stores() -> list[_Store]:
    from torch._dynamo import config as dynamo
    from torch._inductor import config as inductor

    knobs = [one for one in vars(triton.knobs).values() if isinstance(one, triton.knobs.base_knobs)]
    return [
        _of_functions(_torch_settings()),
        *map(_of_config, (dynamo, inductor)),
        *(_of_mapping(one) for one in (os.environ, *map(vars, knobs))),
    ]


def _of_functions(pairs: dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]]) -> _Store:
    return _Store(
        lambda: {name: get() for name, (get, _) in pairs.items()},
        lambda name, value: pairs[name][1](value),
    )


def _of_config(module: Any) -> _Store:
    copy_for = cache(lambda digest: module.get_config_copy())  # a copy takes milliseconds
    return _Store(lambda: copy_for(module.get_hash()), partial(setattr, module))


def _of_mapping(mapping: Any) -> _Store:
    def write(name: str, value: Any) -> object:
        return mapping.pop(name, None) if value is _ABSENT else mapping.update({name: value})

    return _Store(mapping.copy, write)


def _torch_settings() -> dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]]:
    matmul, blas = torch.backends.cuda.matmul, torch.backends.cuda.preferred_blas_library
    settings: dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]] = {
        "dtype": (torch.get_default_dtype, torch.set_default_dtype),
        "device": (_default_device, torch.set_default_device),
        "fp32": (_fp32_precision, _set_fp32_precision),
        "grad": (torch.is_grad_enabled, torch.set_grad_enabled),
        "threads": (torch.get_num_threads, torch.set_num_threads),
        "denormals": (lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal),
        "deterministic": (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
        "folder": (os.getcwd, os.chdir),
        "warnings": (lambda: list(warnings.filters), _set_warning_filters),
        "blas": (blas, blas),
        "allocator": (_allocation._allocator.get, triton.set_allocator),
    }
    for owner, names in _ATTRIBUTES:
        for name in names.split():
            pair = partial(getattr, owner, name), partial(setattr, owner, name)
            settings[f"{id(owner)} {name}"] = pair
    for dtype in ("fp16", "bf16"):
        name = f"allow_{dtype}_reduced_precision_reduction"
        settings[name] = partial(_reduction, name), partial(setattr, matmul, name)
    for device in ("cpu", "cuda", "xpu"):
        get, put = torch.is_autocast_enabled, torch.set_autocast_enabled
        settings[f"autocast {device}"] = partial(get, device), partial(put, device)
    if torch.cuda.is_available():
        settings["tunableop"] = torch.cuda.tunable.is_enabled, torch.cuda.tunable.enable
    return settings


def _set_warning_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters.extend(filters)  # type: ignore[attr-defined]


def _default_device() -> torch.device | None:
    """torch.get_default_device would make a tensor, which a graph capture may not allow."""
    context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    return context.device if context else None


def _reduction(name: str) -> tuple[bool, bool]:
    matmul = torch.backends.cuda.matmul
    return getattr(matmul, name), getattr(matmul, f"{name}_split_k")


def _fp32_precision() -> tuple[str, ...]:
    """torch keeps it in an old form and a new one, and the old getters raise where they differ."""
    old = "highest"
    with suppress(RuntimeError):
        old = "high" if torch.backends.cuda.matmul.allow_tf32 else old
        old = torch.get_float32_matmul_precision()
    return old, *(flags.fp32_precision for flags in _FP32_FLAGS)


def _set_fp32_precision(values: tuple[str, ...]) -> None:
    torch.set_float32_matmul_precision(values[0])
    for flags, value in zip(_FP32_FLAGS, values[1:], strict=True):
        flags.fp32_precision = value
