"""The processes of a run, and how they share a model.

`accelerate launch` only starts them. An `Accelerator` would fix the device and the precision for
the life of the Python process, and each run chooses its own.
"""

import atexit
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from rlcd.errors import InputError

_PATIENCE = timedelta(minutes=30)  # The others wait while the main process tries the start.
_UNSUPPORTED = {
    "ACCELERATE_USE_DEEPSPEED": "DeepSpeed",
    "ACCELERATE_USE_MEGATRON_LM": "Megatron-LM",
    "ACCELERATE_USE_PARALLELISM_CONFIG": "parallelism_config",
    "FSDP_OFFLOAD_PARAMS": "fsdp_offload_params",
    "FSDP_ACTIVATION_CHECKPOINTING": "fsdp_activation_checkpointing",
}


@dataclass(frozen=True)
class Processes:
    """This process's place among `count`. If `sharded`, each holds a part of the weights."""

    device: torch.device
    rank: int = 0
    count: int = 1
    sharded: bool = False

    @property
    def main(self) -> bool:
        """Whether this is the one that speaks and writes the model."""
        return self.rank == 0

    def sum(self, *values: float) -> list[float]:
        """Add up each value over the processes. None goes on until all have come this far."""
        if self.count == 1:
            return list(values)
        sums = torch.tensor(values, dtype=torch.float32, device=self.device)
        dist.all_reduce(sums)
        return sums.tolist()

    def wrap(self, model: nn.Module, layers: Iterable[nn.Module], dtype: torch.dtype) -> nn.Module:
        """Put a model on the devices, so that a backward pass averages their gradients."""
        if not self.sharded:
            model.to(self.device)
            return DistributedDataParallel(model) if self.count > 1 else model
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        mesh = init_device_mesh(self.device.type, (self.count,))
        precision = MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=torch.float32)
        reshard = os.environ.get("FSDP_RESHARD_AFTER_FORWARD") != "false"
        for layer in layers:
            fully_shard(layer, mesh=mesh, mp_policy=precision, reshard_after_forward=reshard)
        fully_shard(model, mesh=mesh, mp_policy=precision)
        return model

    def gather(self, model: nn.Module) -> dict[str, Tensor]:
        """Give a model's whole state dict. Of a sharded one, only the main process gets it."""
        if not self.sharded:
            return model.state_dict()
        from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict

        options = StateDictOptions(full_state_dict=True, cpu_offload=True)
        state: dict[str, Any] = get_model_state_dict(model, options=options)
        return state if self.main else {}


def join(device: torch.device, may_shard: bool) -> Processes:
    """Meet any other processes that a launcher started, and take one device of this kind."""
    for name, feature in _UNSUPPORTED.items():
        if _flag(name):
            raise InputError(
                f"The accelerate config asks for {feature}, which rlcd does not support. "
                "Start from a config in recipes/accelerate."
            )
    if "LOCAL_RANK" not in os.environ:
        return Processes(device)
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    if not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
        atexit.register(_leave)
    sharded = may_shard and wants_fsdp()
    return Processes(device, dist.get_rank(), dist.get_world_size(), sharded)


def wants_fsdp() -> bool:
    """Say whether the launcher asks for FSDP, which it may do for a single process too."""
    return _flag("ACCELERATE_USE_FSDP")


def accumulating(model: nn.Module) -> AbstractContextManager[None]:
    """Put off DDP's exchange of gradients. FSDP would have to hold every gradient whole."""
    return model.no_sync() if isinstance(model, DistributedDataParallel) else nullcontext()


def whole(tensor: Any) -> Tensor:
    """Put a tensor together, if it is sharded. Every process must call this."""
    return tensor.full_tensor() if _is_sharded(tensor) else tensor


def own_part(tensor: Any) -> Tensor:
    """Give this process's rows of a tensor, which are all of them unless it is sharded."""
    return tensor.to_local() if _is_sharded(tensor) else tensor


def placed_like(tensor: Tensor, like: Any) -> Tensor:
    """Put a whole tensor where another is, and shard it if that one is sharded."""
    if not _is_sharded(like):
        return tensor.to(like.device)
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(tensor, like.device_mesh, like.placements, src_data_rank=None)


def _is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "device_mesh")  # Some builds of torch have no DTensor to import.


def _flag(name: str) -> bool:
    return os.environ.get(name, "").lower() == "true"


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
