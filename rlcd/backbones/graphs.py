"""Training passes that a GPU records once as graphs, forwards and backwards, and then replays.

A short step is thousands of tiny kernels, and launching them takes far longer than running them.
To autograd a replayed pass is one operation, so losses, accumulation and DDP work as they do
around an eager one. A CPU runs the same static passes, and has nothing to record.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlcd.backbones.fallback import passes, step_error
from rlcd.backbones.lanes import Tables

Compute = Callable[[dict[str, Tensor]], Tensor]
Action = Callable[[], None]


def upload(table: np.ndarray, device: torch.device) -> Tensor:
    """Send a table to the device, without waiting for the work that is queued there."""
    tensor = torch.from_numpy(table)
    if device.type != "cuda":
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)


class StaticPasses:
    """A module's static passes. Each must have its backward pass before the next one runs."""

    def __init__(self, module: nn.Module, tolerance: float) -> None:
        self._caller, self._tolerance = _Caller(module), tolerance
        self._weights = {k: v for k, v in self._caller.named_parameters() if v.requires_grad}
        self._graphs: dict[Hashable, _Graph] = {}
        self._recorder: _Recorder | None = None
        self.failed = False

    def run(
        self,
        compute: Compute,
        tables: Tables,
        used: Callable[[Tensor], Tensor],
        eager: Callable[[], Tensor],
        variant: Hashable = None,
    ) -> Tensor:
        """Give `used(compute(tables))`, which must equal `eager()`, or else that.

        What `compute` does may depend on the tables' shapes and on the `variant` alone. Each new
        graph is first compared with the eager pass, and a mismatch ends the use of all of them.
        """
        if self.failed:
            return eager()
        key = variant, *(table.shape for table in tables.values())
        weights = list(self._weights.values())

        def replayed() -> Tensor:
            if key not in self._graphs:
                self._recorder = self._recorder or _Recorder(weights)
                call = partial(self._call, compute)
                self._graphs[key] = _Graph(call, tables, self._recorder)
            self._graphs[key].load(tables)
            return used(_Replay.apply(self._graphs[key], *weights))

        error = partial(step_error, replayed, eager, weights)
        if key in self._graphs or passes(
            "static steps", error, self._tolerance, "Running eagerly."
        ):
            return replayed()
        self.failed, self._graphs, self._recorder = True, {}, None
        return eager()

    def _call(self, compute: Compute, tables: dict[str, Tensor]) -> tuple[Tensor, list[Tensor]]:
        # Autograd ties a weight to the stream that first used it, and a recording may touch no
        # other stream than its own. These stand-ins share the weights' memory, and are new to it.
        leaves: dict[str, Tensor] = {k: nn.Parameter(v.detach()) for k, v in self._weights.items()}
        out = torch.func.functional_call(self._caller, leaves, (compute, tables))
        return out, list(leaves.values())


class _Caller(nn.Module):
    """Lets `functional_call` run any function of a module."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, compute: Compute, tables: dict[str, Tensor]) -> Tensor:
        return compute(tables)


class _Recorder:
    """What all graphs share: a stream, a pool of memory, and the gradients end to end."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.device, self.shapes = weights[0].device, [each.shape for each in weights]
        self.gradients = weights[0].new_empty(sum(each.numel() for each in weights))
        if self.device.type == "cuda":
            self._stream = torch.cuda.Stream(self.device)
            self._pool = torch.cuda.graph_pool_handle()

    def record(self, *actions: Action) -> Sequence[Action]:
        """Give for each action one that repeats its work on the same tensors."""
        if self.device.type != "cuda":
            return actions
        graphs = [torch.cuda.CUDAGraph() for _ in actions]
        options: Any = {"pool": self._pool, "stream": self._stream}
        torch.cuda.synchronize(self.device)
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            for action in actions:  # Kernels compile on first use, which a recording forbids.
                action()
            for action, graph in zip(actions, graphs, strict=True):
                with torch.cuda.graph(graph, capture_error_mode="thread_local", **options):
                    action()
        torch.cuda.synchronize(self.device)
        return [graph.replay for graph in graphs]


class _Graph:
    """One shape's pass. It is recorded on zeros, so no pack's own values can get stuck in it."""

    output: Tensor
    output_gradient: Tensor

    def __init__(
        self,
        call: Callable[[dict[str, Tensor]], tuple[Tensor, list[Tensor]]],
        tables: Tables,
        recorder: _Recorder,
    ) -> None:
        sizes = [table.size for table in tables.values()]
        self.recorder = recorder
        self._input = torch.zeros(sum(sizes), dtype=torch.long, device=recorder.device)
        parts = zip(tables.items(), self._input.split(sizes), strict=True)
        inputs = {name: part.view(table.shape) for (name, table), part in parts}
        pending: list[tuple[Tensor, list[Tensor]]] = []

        @torch.enable_grad()
        def forward() -> None:
            pending[:] = [call(inputs)]
            self.output = pending[0][0].detach()
            if not hasattr(self, "output_gradient"):
                self.output_gradient = torch.zeros_like(self.output)

        def backward() -> None:
            found = torch.autograd.grad(*pending.pop(), self.output_gradient)
            torch.cat([each.flatten() for each in found], out=recorder.gradients)

        self.forward, self.backward = recorder.record(forward, backward)

    def load(self, tables: Tables) -> None:
        flat = np.concatenate([table.ravel() for table in tables.values()])
        self._input.copy_(upload(flat, self._input.device))


class _Replay(torch.autograd.Function):
    """The next replay overwrites a graph's tensors, so what leaves here is a copy."""

    @staticmethod
    def forward(ctx: Any, graph: _Graph, *weights: Tensor) -> Tensor:
        ctx.graph = graph
        graph.forward()
        return graph.output.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        graph, shapes = ctx.graph, ctx.graph.recorder.shapes
        graph.output_gradient.copy_(grads[0])
        graph.backward()
        parts = graph.recorder.gradients.clone().split([shape.numel() for shape in shapes])
        return None, *map(Tensor.view, parts, shapes)
