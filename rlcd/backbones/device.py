"""The device to run on, and the precision that suits it."""

import ctypes
import gc
import os
import platform
import re
import sys
from contextlib import nullcontext
from functools import cache
from glob import glob
from typing import Any

import psutil
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from rlcd.errors import InputError
from rlcd.progress import say

GB = 1e9
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


def choose_device(name: str = "auto") -> torch.device:
    """Give the named device, or the best one. ROCm cards appear as `cuda`."""
    name = name.replace("rocm", "cuda")
    if name == "cpu":
        return torch.device(name)
    kind, _, number = name.partition(":")
    if kind in ("auto", "cuda") and (fault := _card_fault(number)):
        raise InputError(
            f"This machine has a GPU that torch {torch.__version__} cannot use: {fault} Update the "
            "driver, or install a torch built for this card and driver (pytorch.org lists them). "
            "To go on without the GPU, set the device to cpu."
        )
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if name == "auto":
        name = kind = next(kind for kind, found in present.items() if found)
        if name == "cpu":
            _mention_unseen_card()
    usable = [kind for kind, found in present.items() if found]
    usable += [f"cuda:{index}" for index in range(torch.cuda.device_count() * present["cuda"])]
    if (name if kind == "cuda" else kind) not in usable:
        raise InputError(
            f"Device {name!r} is not available. This machine has: {', '.join(usable)}."
        )
    return torch.device(name)


def _card_fault(number: str) -> str | None:
    """Say why torch cannot use a card that it counts. Counting works with any driver."""
    count, index = torch.cuda.device_count(), int(number) if number.isdigit() else 0
    if index >= count:
        return None
    try:
        torch.cuda.init()
    except RuntimeError as error:
        return f"{str(error).split('. ')[0].rstrip('.')}."
    built = [
        int(each)
        for each in re.findall(r"(?:sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    ]
    major, minor = torch.cuda.get_device_capability(index)
    if built and 10 * major + minor < min(built):
        return f"its compute capability is {major}.{minor}, and this build needs {min(built) / 10}."
    return None


@cache
def _mention_unseen_card() -> None:
    """A scheduler may be withholding a card that torch does not count, so this is no error."""
    hidden = any(os.environ.get(f"{x}_VISIBLE_DEVICES") in ("", "-1") for x in ("CUDA", "HIP"))
    apple = sys.platform == "darwin" and platform.machine() == "arm64"
    if apple or (not hidden and (glob("/dev/nvidia[0-9]*") or glob("/dev/kfd"))):
        say(
            f"This machine has a GPU that torch {torch.__version__} does not see, so the CPU is "
            "used. Check the driver, your access to the card, and that this torch is built for it. "
            "Set the device to cpu to silence this."
        )


def cpu_has(feature: str) -> bool:
    """Say whether the processor has an instruction set, as `torch.cpu` names it."""
    return bool(torch.cpu.get_capabilities().get(feature))


def choose_precision(device: torch.device, name: str = "auto") -> str:
    """Give bf16 where the hardware has it, else fp16 on a CUDA or ROCm card, else fp32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    elif device.type == "mps":
        native = torch.backends.mps.is_macos_or_newer(14, 0)
    else:
        native = cpu_has("avx512_bf16")
    if name == "auto":
        return "bf16" if native else "fp16" if device.type == "cuda" else "fp32"
    if name not in DTYPES:
        raise InputError(f"Precision {name!r} is not one of auto, {', '.join(DTYPES)}.")
    if name == "bf16" and not native and device.type != "cpu":
        raise InputError("This device has no bf16. Set the precision to auto or fp16.")
    return name


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Compute in `dtype`, whatever the weights are stored in."""
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


def sdpa(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    """Attend in the inputs' own precision, and never through cuDNN, which plans each shape anew."""
    kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    allowed = sdpa_kernel(kernels) if query.is_cuda else nullcontext()
    with allowed, torch.autocast(query.device.type, enabled=False):
        return scaled_dot_product_attention(query, key, value, **options)


def describe_device(device: torch.device) -> str:
    """Name the device for people."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()


def device_memory(device: torch.device) -> int:
    """Give the bytes that a device has."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    return psutil.virtual_memory().total


def keep_freed_memory() -> None:
    """Have glibc keep freed tensors' pages, which every pass would otherwise fault in anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # From malloc.h.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_threshold, 32 * 2**20)


def return_freed_memory() -> None:
    """Have glibc give back the pages that are free now, such as those that loading went through."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def release_memory() -> None:
    """Hand back what a dropped model held, before the next one loads."""
    gc.collect()
    return_freed_memory()
    for backend in (torch.cuda, torch.mps):  # `torch.accelerator.empty_cache` raises on a Mac.
        if backend.is_available():
            backend.empty_cache()
