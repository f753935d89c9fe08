"""The training loop, stepping through batches of forests."""

import math
import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor, nn

from rlcd.backbones.device import DTYPES
from rlcd.errors import RlcdError
from rlcd.progress import advance, say, skip
from rlcd.training import checkpoints
from rlcd.training.batches import Item, Target, share_out
from rlcd.training.checkpoints import Progress
from rlcd.training.distributed import Processes, accumulating
from rlcd.training.effort import effort_of
from rlcd.training.monitor import catching_signals, reporting
from rlcd.training.optimiser import Optimiser
from rlcd.training.plan import Plan
from rlcd.training.policy import Batch, Objective, Policy

_SAVE_SECONDS = 600


class ForestTrainer:
    """Takes a plan's steps. Every process makes each step, and runs its share of the packs."""

    def __init__(self, plan: Plan, policy: Policy, processes: Processes) -> None:
        settings, random = plan.settings, np.random.default_rng(plan.settings.seed)
        samples = settings.samples if settings.gradient == "sampled" else 0
        self.plan, self.processes, self.progress = plan, processes, Progress()
        self.model = processes.wrap(policy, policy.layers(), DTYPES[settings.precision])
        self.optimiser = Optimiser(policy, settings, plan.steps, processes.device.type)
        self._objective = Objective(
            settings.reward, samples, settings.kl_weight, settings.hint_weight
        )
        self._held_out = [plan.batches.item(example, random) for example in plan.watched]
        self._next: dict[int, tuple[list[Batch | None], int]] = {}

    def train(self, workspace: Path) -> None:
        """Go from the last checkpoint in `workspace`, or else from the start, to the last step."""
        plan, processes = self.plan, self.processes
        self.progress = progress = checkpoints.resume(workspace, self.optimiser, processes)
        saved, work = time.monotonic(), effort_of(plan).step
        skip(progress.step * work)
        shown: dict[str, str] = {}
        with (
            catching_signals(processes.count == 1) as caught,
            reporting(plan, processes.main) as report,
        ):
            while progress.step < plan.steps:
                for figures in self._entries(self.step()):
                    progress.history.append(figures | {"step": progress.step})
                    report(progress.step, figures)
                    shown |= {k: f"{v:.3f}" for k, v in figures.items() if k.endswith("loss")}
                advance("Training", work, step=f"{progress.step:,}/{plan.steps:,}", **shown)
                stop, late = processes.sum(bool(caught), time.monotonic() - saved > _SAVE_SECONDS)
                # The last step is saved too, so that a failure while calibrating loses no training.
                if stop or late or self._due(plan.settings.save_steps or plan.steps):
                    checkpoints.save(workspace, self.optimiser, progress, processes)
                    saved = time.monotonic()
                if stop:
                    raise RlcdError(
                        f"Stopped at step {progress.step:,} of {plan.steps:,}, and saved. "
                        "Run the same command to go on."
                    )
        if processes.main and (skipped := plan.steps - self.optimiser.taken) > plan.steps / 10:
            say(
                f"fp16 skipped {skipped:,} of {plan.steps:,} steps, whose gradients overflowed. "
                "precision=bf16 or fp32 would take them all."
            )

    def step(self) -> dict[str, float]:
        """Take the next step, and give the optimiser's figures."""
        progress = self.progress
        total = self.accumulate(progress.step)
        progress.step += 1
        self.optimiser.step(progress.step)
        if progress.step < self.plan.steps:  # A GPU is still at work on the step.
            self._prepared(progress.step)
        (loss,) = self.processes.sum(total.item())
        if not math.isfinite(loss):
            raise RlcdError(
                f"Step {progress.step:,}: the loss is not finite. "
                "Lower learning_rate, or set precision=fp32."
            )
        progress.losses.append(loss / self.processes.count)
        return self.optimiser.settle(progress.step)

    def accumulate(self, number: int) -> Tensor:
        """Find the gradient of the mean loss over a whole step's labels, in all processes."""
        batches, labels = self._prepared(number)
        total = torch.zeros((), device=self.processes.device)
        for place, batch in enumerate(batches, 1):
            with nullcontext() if place == len(batches) else accumulating(self.model):
                loss = _loss(self.model, batch) * self.processes.count / labels
                self.optimiser.backward(loss)
            total += loss.detach()
        return total

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        """Give the held-out log loss. Each row goes to just one process."""
        packs = self._own_packs(self._held_out)
        loss, labels = self.processes.sum(
            sum(_loss(self.model, _batch(pack, Objective())).item() for pack in packs),
            sum(len(item.targets) for pack in packs for item in pack),
        )
        return {"eval_loss": loss / labels, "eval_labels": labels}

    def _prepared(self, number: int) -> tuple[list[Batch | None], int]:
        """Make this process's batches of a step, and count the labels in all processes'."""
        if number not in self._next:
            items = self.plan.batches.step(number)
            labels = sum(not target.reference for item in items for target in item.targets)
            batches = [_batch(pack, self._objective) for pack in self._own_packs(items)]
            self._next = {number: (batches, labels)}
        return self._next[number]

    def _entries(self, figures: dict[str, float]) -> list[dict[str, float]]:
        """Give what the step just taken adds to the log."""
        entries, every = [], self.plan.settings.eval_steps
        if self._due(max(1, self.plan.steps // 50)):
            entries.append({"loss": fmean(self.progress.losses)} | figures)
            self.progress.losses.clear()
        if self._held_out and every and self._due(every):
            entries.append(self.evaluate())
        return entries

    def _due(self, every: int) -> bool:
        return self.progress.step % every == 0 or self.progress.step == self.plan.steps

    def _own_packs(self, items: Sequence[Item]) -> list[list[Item]]:
        shares = share_out(items, self.processes.count, self.plan.settings.pack_tokens)
        return shares[self.processes.rank]


def _batch(pack: list[Item], objective: Objective) -> Batch | None:
    return Batch(pack, objective) if pack else None


def _loss(model: nn.Module, batch: Batch | None) -> Tensor:
    if batch:
        return model(batch)
    # A rank with nothing to do must still take part in every exchange.
    filler = Item((0,), branches={(0,): 0}, targets=[Target(0, [0, 1], (0.5, 0.5))])
    return model(Batch([filler], Objective())) * 0
