"""From gradients to weights: clipping, AdamW, its schedule, and fp16's loss scale."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from rlcd.errors import RlcdError
from rlcd.training.defaults import Settings
from rlcd.training.distributed import placed_like, whole

_MOMENTS = ("exp_avg", "exp_avg_sq")
KINDS = ("weights", *_MOMENTS)


class Optimiser:
    """Updates a policy's trainable weights. `taken` counts the steps that were not skipped."""

    def __init__(self, policy: nn.Module, settings: Settings, steps: int, device: str) -> None:
        self.weights = {name: p for name, p in policy.named_parameters() if p.requires_grad}
        self.taken, self._steps, self._settings = 0, steps, settings
        backbone = [p for name, p in self.weights.items() if name.startswith("backbone.")]
        heads = [p for name, p in self.weights.items() if not name.startswith("backbone.")]
        self._adam = torch.optim.AdamW([{"params": backbone}, {"params": heads}], fused=True)
        self._scaler = torch.amp.GradScaler(device, enabled=settings.precision == "fp16")

    def backward(self, loss: Tensor) -> None:
        """Add a loss's gradients to those of the step."""
        self._scaler.scale(loss).backward()

    def step(self, number: int) -> None:
        """Apply and clear the gradients of step `number`, from 1, and wait for no device."""
        settings, share = self._settings, _schedule(number - 1, self._steps)
        rates = settings.learning_rate * share, settings.head_learning_rate * share
        for group, rate in zip(self._adam.param_groups, rates, strict=True):
            group["lr"] = rate
        self._scaler.unscale_(self._adam)
        self._norm = whole(nn.utils.clip_grad_norm_(self.weights.values(), settings.max_grad_norm))
        self._scaler.step(self._adam)
        self._scaler.update()
        self._adam.zero_grad()

    def settle(self, number: int) -> dict[str, float]:
        """Wait for that step, refuse it if it spoilt the weights, and give the figures to log."""
        norm = self._norm.item()
        if not (finite := math.isfinite(norm)):
            self._allow_skip(number)
        self.taken += finite
        rate = self._adam.param_groups[0]["lr"]
        return {"learning_rate": rate} | ({"grad_norm": norm} if finite else {})

    def _allow_skip(self, number: int) -> None:
        """Only fp16 may skip a step. That halves its loss scale, which is no cure below 1."""
        if not self._scaler.is_enabled():
            remedy = "" if self._settings.precision == "fp32" else ", or set precision=fp32"
            raise RlcdError(
                f"Step {number:,}: the gradients are not finite. Lower learning_rate{remedy}."
            )
        if self._scaler.get_scale() < 1 or (number == self._steps and not self.taken):
            raise RlcdError(
                f"Step {number:,}: the gradients were not finite in {number - self.taken:,} of "
                f"{number:,} steps, so fp16 cannot train this model. Set precision=bf16 if the "
                "device has it, or else precision=fp32."
            )

    def state(self) -> tuple[dict[str, dict[str, Tensor]], dict[str, Any]]:
        """Give the tensors of each of `KINDS` by their weights' names, and the rest as data."""
        adam = {
            name: self._adam.state[p] for name, p in self.weights.items() if p in self._adam.state
        }
        tensors = {kind: {name: each[kind] for name, each in adam.items()} for kind in _MOMENTS}
        tensors["weights"] = {name: p.detach() for name, p in self.weights.items()}
        counts = {name: each["step"].item() for name, each in adam.items()}
        return tensors, {"taken": self.taken, "counts": counts, "scaler": self._scaler.state_dict()}

    @torch.no_grad()
    def restore(self, read: Callable[[str, str], Tensor], rest: dict[str, Any]) -> None:
        """Go back to a `state`. `read(kind, name)` gives one of its tensors whole."""
        for name, weight in self.weights.items():
            if (saved := read("weights", name)).shape != weight.shape:
                raise ValueError(f"{name} has another shape")
            weight.copy_(placed_like(saved, weight))
            if name in rest["counts"]:
                state = {kind: placed_like(read(kind, name), weight) for kind in _MOMENTS}
                state["step"] = torch.tensor(rest["counts"][name], device=weight.device)
                self._adam.state[weight] = state
        self.taken = rest["taken"]
        self._scaler.load_state_dict(rest["scaler"])


def _schedule(done: int, steps: int) -> float:
    """Give the share of the learning rate: up over a sixteenth of the steps, then down to 0."""
    warm_up = steps // 16
    return done / warm_up if done < warm_up else (steps - done) / (steps - warm_up)
