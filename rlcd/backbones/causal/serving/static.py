"""Passes of a few fixed sizes, which a GPU records once as graphs and then replays.

A short pass is hundreds of tiny kernels, and launching them takes longer than running them.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlcd.backbones.causal.serving.decoder import Decoder, Kernels, Memory
from rlcd.model.forest import Pack, Tree

SIZES = (32, 64, 128, 192, 256, 320, 384, 512, 640, *range(768, 4097, 256))


class Capacity(NamedTuple):
    """The most that a pass may hold."""

    tokens: int
    branches: int
    trees: int

    @classmethod
    def of(cls, pack: Pack) -> "Capacity":
        """Give just what a pack needs."""
        return cls(pack.size, len(pack.branches), len(pack.trees))


class StaticPasses:
    """Pads a pack to the next fixed size with a filler tree, which no other tree can see.

    Each size is recorded within a `turn`, so other users of the memory wait for one at most.
    """

    def __init__(
        self,
        decoder: Decoder,
        memory: Memory,
        make_kernels: Callable[[Capacity], Kernels],
        sizes: Sequence[int],
        turn: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        self._decoder, self._memory = decoder, memory
        self._passes: dict[Capacity, tuple[Kernels, Callable[[], Tensor]]] = {}
        pool = torch.cuda.graph_pool_handle() if decoder.device.type == "cuda" else None
        for size in sorted(sizes, reverse=True):  # Smaller graphs then reuse the largest's memory.
            capacity = Capacity(size, max(8, size // 16), min(size // 8, memory.states.shape[1]))
            with turn():
                kernels = make_kernels(capacity)
                kernels.load(Pack([Tree([0] * (size - 1), [[0]])]))
                self._passes[capacity] = kernels, self._record(kernels, pool)

    def run(self, pack: Pack) -> Tensor | None:
        """Give [branches, hidden], or None if no fixed size holds this pack."""
        for capacity in reversed(self._passes):
            gap = capacity.tokens - pack.size
            if (
                gap >= 0
                and len(pack.branches) <= capacity.branches
                and len(pack.trees) < capacity.trees
                and pack.slots + gap <= self._memory.keys_values.shape[1]
            ):
                kernels, replay = self._passes[capacity]
                kernels.load(Pack([*pack.trees, Tree([0] * gap, ())]) if gap else pack)
                return replay()[: len(pack.branches)]
        return None

    def _record(self, kernels: Kernels, pool: Any) -> Callable[[], Tensor]:
        def compute() -> Tensor:
            return self._decoder(kernels, self._memory)

        if pool is None:
            return compute
        compute()  # Kernels compile on first use, which cannot happen while recording.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=pool, capture_error_mode="thread_local"):
            output = compute()

        def replay() -> Tensor:
            graph.replay()
            return output

        return replay
