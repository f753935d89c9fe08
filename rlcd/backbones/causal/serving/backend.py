"""The back end for CUDA, ROCm, MPS and CPUs."""

from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from rlcd.backbones.causal.families import is_hybrid, is_mixture, read_config
from rlcd.backbones.causal.layers import plain_hidden, text_model
from rlcd.backbones.causal.quantised import FP8
from rlcd.backbones.causal.selfcheck import affords_crowd, crowd_trees, mismatch, probe_trees
from rlcd.backbones.causal.serving.decoder import Decoder, Kernels, Memory
from rlcd.backbones.causal.serving.linear import ModuleWeights, TensorWeights
from rlcd.backbones.causal.serving.shared import SharedBase
from rlcd.backbones.causal.serving.static import SIZES, Capacity, StaticPasses
from rlcd.backbones.causal.serving.torch_kernels import TorchKernels
from rlcd.backbones.causal.weights import load_weights, merge
from rlcd.backbones.device import (
    DTYPES,
    choose_device,
    choose_precision,
    describe_device,
    keep_freed_memory,
    return_freed_memory,
)
from rlcd.backbones.fallback import passes
from rlcd.backbones.protocol import Backend, Prefix, PrefixReuse, Work
from rlcd.backbones.selfcheck import TOLERANCE, require_match
from rlcd.errors import ModelError
from rlcd.model.folder import ADAPTER, QUANTISED, Folder
from rlcd.model.forest import Pack, Tree
from rlcd.model.heads import Heads
from rlcd.model.prompt import Renderer


@dataclass(frozen=True)
class TorchPrefix:
    """One trunk's part of a `Memory`."""

    keys_values: Tensor
    state: Tensor
    tail: Tensor

    @property
    def nbytes(self) -> int:
        return self.keys_values.nbytes + self.state.nbytes + self.tail.nbytes


class TorchBackend:
    """Runs a decoder: eagerly at first, and from recorded graphs once a GPU has warmed up.

    Back ends on one shared `base` take turns by the pass.
    """

    def __init__(
        self,
        decoder: Decoder,
        precision: str,
        probes: Sequence[Tree],
        base: SharedBase | None = None,
    ) -> None:
        self.decoder, self.precision, self._probes, self._base = decoder, precision, probes, base
        if decoder.device.type == "cpu":
            keep_freed_memory()
        hybrid, self.slicing = is_hybrid(decoder.config), True
        self.prefix_reuse: PrefixReuse = "whole" if hybrid else "partial"
        self.pack_tokens = 4096 if decoder.device.type == "cuda" else 1024
        self.pack_trees = 31 if hybrid else 511  # A hybrid's states take tens of MB a tree.
        self.fused = _suits_triton(decoder)
        self.recordable = not is_mixture(decoder.config)  # Routing waits for the host.
        self.static: StaticPasses | None = None
        self.accelerated = decoder.device.type != "cpu"
        self.rounding = precision  # The coarsest form that a pass's values go through.
        memory = base.memory if base else None
        self._memory = memory or decoder.allocate(2 * self.pack_tokens, self.pack_trees + 1)
        if base:
            base.memory = self._memory

    @property
    def description(self) -> str:
        extras = [", fused kernels"] * self.fused + [", static sizes"] * bool(self.static)
        extras += [f", {self.rounding} products"] * (self.rounding != self.precision)
        extras += [", shared base"] * bool(self._base)
        return f"{describe_device(self.decoder.device)}, {self.precision}{''.join(extras)}"

    @property
    def spare_bytes(self) -> int:
        """The memory that its card has left, which includes what torch holds and does not use."""
        if (device := self.decoder.device).type != "cuda":
            return 0
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused

    @torch.no_grad()
    def run(self, work: Sequence[Work]) -> tuple[np.ndarray, list[Prefix | None]]:
        pack, memory = Pack([each.tree for each in work]), self._memory
        if pack.slots > memory.keys_values.shape[1]:
            memory = self.decoder.allocate(pack.slots, len(work))
        with self._turn():
            _restore(memory, pack, work)
            hidden = self.static.run(pack) if self.static and memory is self._memory else None
            if hidden is None:
                kernels = self.kernels(Capacity.of(pack))
                kernels.load(pack)
                hidden = self.decoder(kernels, memory)
            kept = [
                _remember(memory, pack, i) if each.keep else None for i, each in enumerate(work)
            ]
            return hidden.float().cpu().numpy(), kept

    def kernels(self, capacity: Capacity) -> Kernels:
        """Make the kernels for packs within a capacity."""
        if not self.fused:
            return TorchKernels(self.decoder)
        from rlcd.backbones.causal.serving.fused.kernels import TritonKernels

        return TritonKernels(self.decoder, capacity)

    def check(self, name: str, probes: np.ndarray, crowd: np.ndarray | None) -> None:
        """Keep the fastest kernels that give a plain pass's hidden states, and refuse if none do.

        Without those of the crowd, torch's kernels stand in for a plain pass over it.
        """
        config, fused, rounding = self.decoder.config, self.fused, self.rounding
        if fused and crowd is None:
            self.fused = False
            crowd = self.run([Work(tree) for tree in crowd_trees(self._probes)])[0]

        def error() -> float:
            pairs = [(self.run([Work(tree) for tree in self._probes])[0], probes)]
            if crowd is not None:
                pairs += [(got, crowd[: len(got)]) for got in self._run_crowd()]
            return max(mismatch(*pair, config, rounding) for pair in pairs)

        self.fused, instead = fused, "Using torch's own, which are slower."
        if not (fused and passes("the fused kernels", error, TOLERANCE[rounding], instead)):
            self.fused = False
            require_match(name, error(), rounding)

    def warm_up(self) -> None:
        if self.fused and self.recordable and not self.static:
            self.fix_sizes(SIZES)
        self.run([Work(Tree([0] * 256, [[0] * 16]))])

    @torch.no_grad()
    def fix_sizes(self, sizes: Sequence[int]) -> None:
        """Switch to static sizes if they give what eager passes give, and else say so."""
        crowd = crowd_trees(self._probes)
        tokens = np.resize(crowd[0].trunk, max(sizes)).tolist()
        packs = [[Tree(tokens[: size - 9], [tokens[:3], tokens[3:8]])] for size in sizes]
        packs += [crowd[1:4], crowd[1:], crowd, list(self._probes)]

        def hidden() -> np.ndarray:
            return np.concatenate([self._run_soiled([*map(Work, trees)])[0] for trees in packs])

        def error() -> float:
            expected = hidden()
            self.static = StaticPasses(self.decoder, self._memory, self.kernels, sizes, self._turn)
            return mismatch(hidden(), expected, self.decoder.config, self.rounding)

        if not passes("static sizes", error, TOLERANCE[self.rounding], "Running eagerly."):
            self.static = None

    def _run_crowd(self) -> list[np.ndarray]:
        """Run the crowd's long tree in two slices, and then the whole crowd."""
        crowd = crowd_trees(self._probes)
        tree = crowd[0]
        cut = len(tree.trunk) // (1 if tree.bidirectional else 3)
        first = replace(tree, trunk=tree.trunk[:cut], branches=())
        [prefix] = self._run_soiled([Work(first, keep=True)])[1]
        rest = Work(replace(tree, trunk=tree.trunk[cut:], past=cut), prefix)
        return [self._run_soiled(work)[0] for work in ([rest], [*map(Work, crowd)])]

    def _run_soiled(self, work: Sequence[Work]) -> tuple[np.ndarray, list[Prefix | None]]:
        """Start from NaN, so that a pass that reads what it has not cleared always fails."""
        with self._turn():
            self._memory.fill(torch.nan)
            return self.run(work)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Have the scratch memory to itself, with its card as the current one."""
        device = self.decoder.device
        with (
            self._base.turn if self._base else nullcontext(),
            torch.cuda.device(device) if device.type == "cuda" else nullcontext(),
        ):
            yield


def _restore(memory: Memory, pack: Pack, work: Sequence[Work]) -> None:
    trees = len(work) + 1  # A static pass adds a filler.
    memory.states[:, :trees] = 0
    memory.tails[:, 0, :trees] = 0
    for index, ((tree, past, _), span) in enumerate(zip(work, pack.spans, strict=True)):
        if isinstance(past, TorchPrefix):
            slots = slice(span.root, span.root + tree.past)
            memory.keys_values[:, slots] = past.keys_values[:, : tree.past]
            memory.states[:, index], memory.tails[:, 0, index] = past.state, past.tail


def _remember(memory: Memory, pack: Pack, index: int) -> Prefix:
    span = pack.spans[index]
    keys_values = memory.keys_values[:, span.root : span.fork + span.shift]
    parts = keys_values, memory.states[:, index], memory.tails[:, 1, index]
    return TorchPrefix(*(part.clone() for part in parts))


def _suits_triton(decoder: Decoder) -> bool:
    if decoder.device.type != "cuda" or decoder.dtype == torch.float32 or not find_spec("triton"):
        return False
    sizes = [decoder.head_dim]
    if is_hybrid(decoder.config):
        sizes += [decoder.config.linear_key_head_dim, decoder.config.linear_value_head_dim]
    modern = torch.cuda.get_device_capability(decoder.device) >= (8, 0)
    return modern and all(size in (16, 32, 64, 128, 256) for size in sizes)


def load_torch(
    folder: Folder, renderer: Renderer, device_name: str, precision: str
) -> tuple[Backend, Heads]:
    """Load a model, and refuse it unless some path gives what a plain pass gives."""
    device = choose_device(device_name)
    precision = choose_precision(device, precision)
    dtype, probes = DTYPES[precision], probe_trees(renderer)
    if folder.manifest.weights != "quantised":
        model, heads = load_weights(folder, dtype, device)
        return checked_backend(folder.name, model, precision, probes), heads
    backend = _load_quantised(folder, device, precision, probes)
    backend.check(folder.name, folder.probe(), None)
    return backend, folder.heads()


def load_shared(
    folder: Folder,
    renderer: Renderer,
    device_name: str,
    precision: str,
    bases: MutableMapping[Any, Any],
    key: object,
) -> tuple[Backend, Heads]:
    """Load a model over the base that `bases` holds for its `key`, or else put that there."""
    device = choose_device(device_name)
    precision = choose_precision(device, precision)
    dtype, weights, place = DTYPES[precision], folder.manifest.weights, (key, device, precision)
    if (base := bases.get(place)) is None:
        bare = replace(folder, manifest=replace(folder.manifest, weights="base"))
        base = SharedBase(load_weights(bare, dtype, device, quantise=weights == "qlora")[0], dtype)
    model = base.plain(None if weights == "base" else folder.path / ADAPTER)
    backend = checked_backend(folder.name, model, precision, probe_trees(renderer), base)
    bases[place] = base  # Only now has it been checked against the weights as they were read.
    return backend, folder.heads()


@torch.no_grad()
def checked_backend(
    name: str, model: Any, precision: str, probes: Sequence[Tree], base: SharedBase | None = None
) -> TorchBackend:
    """Take a transformers model apart, and check the result against its plain passes."""

    def plain(trees: Sequence[Tree]) -> np.ndarray:
        return plain_hidden(model, trees).float().cpu().numpy()

    expected = plain(probes), plain(crowd_trees(probes)) if affords_crowd(model.device) else None
    decoder = base.decoder(model) if base else take_apart(model, DTYPES[precision])
    backend = TorchBackend(decoder, precision, probes, base)
    backend.recordable &= not getattr(model, "is_loaded_in_4bit", False)
    backend.check(name, *expected)
    return_freed_memory()
    return backend


def take_apart(model: Any, dtype: torch.dtype) -> Decoder:
    """Make a decoder of a transformers model, which is of no use afterwards."""
    if getattr(model, "is_loaded_in_4bit", False):
        return Decoder(model.config, ModuleWeights(text_model(model)), dtype)
    model = merge(model)
    tensors = text_model(model).state_dict()
    model.to("meta")
    return Decoder(model.config, TensorWeights(tensors, dtype), dtype)


def quantised_backend(
    config: Any, tensors: dict[str, Tensor], precision: str, probes: Sequence[Tree]
) -> TorchBackend:
    """Make a back end, still unchecked, of an export's tensors. Those that it uses leave them."""
    weights = TensorWeights(tensors, DTYPES[precision])
    backend = TorchBackend(Decoder(config, weights, DTYPES[precision]), precision, probes)
    backend.rounding = weights.rounding or precision
    return backend


def _load_quantised(
    folder: Folder, device: torch.device, precision: str, probes: Sequence[Tree]
) -> TorchBackend:
    def placed(tensor: Tensor) -> Tensor:
        lacking = tensor.dtype == FP8 and device.type == "mps"  # fp16 holds every FP8 value.
        return (tensor.half() if lacking else tensor).to(device)

    try:
        tensors = {k: placed(v) for k, v in load_file(folder.path / QUANTISED).items()}
        backend = quantised_backend(read_config(folder.path), tensors, precision, probes)
    except (OSError, SafetensorError, KeyError) as error:
        raise ModelError(f"{folder.path}: cannot load {QUANTISED}: {error!r}") from None
    if tensors:
        raise ModelError(
            f"{folder.path}: {QUANTISED} holds weights that have no place in this model, such as "
            f"{min(tensors)}. Export the model again."
        )
    return backend
