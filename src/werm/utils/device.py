"""Selecting the device, the precision and the kernels that PyTorch computes with."""

import platform
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from threading import Lock
from typing import Annotated, Any, Literal

import torch
from pydantic import Field

from werm.errors import WermError

_DEVICE_PATTERN = r"auto|cpu|mps|cuda(:(0|[1-9]\d?))?"
_CPU = torch.device("cpu")

_kernel_lock = Lock()
_kernel_settings = ExitStack()
_kernel_user_count = 0

DeviceName = Annotated[str, Field(pattern=f"^({_DEVICE_PATTERN})$")]
Precision = Literal["auto", "bf16", 32]


def resolve_device(name: str = "auto", option: str = "fit.device") -> torch.device:
    """Resolve a device name. A CUDA device gets its index, which other threads do not inherit.

    Args:
        name: `cpu`, `mps`, `cuda`, `cuda:INDEX`, or `auto`: the first usable CUDA GPU, or the CPU.
        option: the setting that supplied `name`, for error messages.
    """
    if not re.fullmatch(_DEVICE_PATTERN, name):
        raise WermError(f"{option} is {name!r}. Give auto, cpu, mps, cuda or cuda:INDEX.")
    if name == "auto":
        return next((torch.device("cuda", index) for index in list_usable_gpus()), _CPU)
    device = torch.device(name)
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise WermError(f"{option}=mps, but PyTorch sees no Apple GPU here. Use {option}=auto.")
    if device.type != "cuda":
        return device
    if not torch.cuda.is_available():
        raise WermError(f"{option}={name}, but PyTorch sees no GPU here. Use {option}=auto.")
    index = torch.cuda.current_device() if name == "cuda" else device.index
    if index >= (gpu_count := torch.cuda.device_count()):
        raise WermError(f"{option}={name}, but the last visible GPU is cuda:{gpu_count - 1}.")
    if not _has_kernels(index):
        raise WermError(
            f"{option}={name}, but PyTorch {torch.__version__} has no kernels for that GPU "
            f"({torch.cuda.get_device_name(index)}). Install a build that has, or use {option}=cpu."
        )
    return torch.device("cuda", index)


def list_usable_gpus() -> list[int]:
    """Return the indices of the GPUs that this PyTorch build supports, the current one first."""
    if not torch.cuda.is_available():
        return []
    current = torch.cuda.current_device()
    indices = sorted(range(torch.cuda.device_count()), key=lambda index: index != current)
    return [index for index in indices if _has_kernels(index)]


def describe_device(device: torch.device) -> str:
    """Return a description of the hardware, for a run's record."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU, {torch.get_num_threads()} threads"


def resolve_dtype(device: torch.device, precision: Precision = "auto") -> torch.dtype:
    """Resolve a precision. `auto` is bf16 only where it is native: emulated, it is slower."""
    if precision == "auto":
        precision = "bf16" if _has_native_bf16(device) else 32
    return torch.bfloat16 if precision == "bf16" else torch.float32


@contextmanager
def use_deterministic_kernels() -> Iterator[None]:
    """Make cuDNN deterministic and disable its TF32 within the block, then restore both.

    The flags are global, so of blocks that overlap in several threads, the first sets them and the
    last restores them.
    """
    global _kernel_user_count
    with _kernel_lock:
        if not _kernel_user_count:
            _kernel_settings.enter_context(_set_cudnn_flags())
            _kernel_settings.enter_context(_disable_triton_operators())
        _kernel_user_count += 1
    try:
        yield
    finally:
        with _kernel_lock:
            _kernel_user_count -= 1
            if not _kernel_user_count:
                _kernel_settings.close()


@contextmanager
def _set_cudnn_flags() -> Iterator[None]:
    # `cudnn.flags` raises in a program that has set any `fp32_precision`.
    cudnn: Any = torch.backends.cudnn

    def set_flags(benchmark: bool, deterministic: bool, conv: str, rnn: str) -> None:
        cudnn.benchmark, cudnn.deterministic = benchmark, deterministic
        cudnn.allow_tf32 = conv == "tf32"
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = conv, rnn

    precisions = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    previous_flags = cudnn.benchmark, cudnn.deterministic, *precisions
    set_flags(False, True, "ieee", "ieee")
    try:
        yield
    finally:
        set_flags(*previous_flags)


def _has_kernels(index: int) -> bool:
    """A binary runs on later GPUs of its major version, and PTX (`compute_*`) on all later ones."""
    if torch.version.hip:
        return True
    major, minor = torch.cuda.get_device_capability(index)
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return any(
        (int(target_major), int(target_minor)) <= (major, minor)
        and (prefix == "compute" or int(target_major) == major)
        for prefix, target_major, target_minor in targets
    )


def _has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)


def _disable_triton_operators() -> AbstractContextManager[None]:
    """From 2.14 on, PyTorch dispatches some CUDA operators to Triton, which needs a C compiler."""
    native: Any = getattr(torch.backends, "python_native", None)
    if native and torch.cuda.is_initialized() and native.triton.enabled:
        return native.triton.disabled()
    return nullcontext()
