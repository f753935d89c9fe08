"""The model as it trains: a backbone over forests, the heads, and the loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from rlcd.backbones.graphs import upload
from rlcd.backbones.protocol import Trainable
from rlcd.calibration.metrics import stack
from rlcd.model.forest import Pack
from rlcd.model.heads import CODE_ROWS, Heads
from rlcd.schema.examples import Feedback
from rlcd.training.auxiliary import DEPTH, auxiliary_loss
from rlcd.training.batches import Item
from rlcd.training.rewards import divergence, exact_loss, sample_actions, sampled_loss, verdict_loss


@dataclass(frozen=True)
class Objective:
    """The reward, the actions to sample per label (0 for the exact gradient), and two weights."""

    reward: str = "log"
    samples: int = 0
    kl_weight: float = 1.0
    hint_weight: float = 0.0


class Batch:
    """A pack and its targets. It is no dataclass or tuple, so that wrappers pass it on whole."""

    def __init__(self, items: Sequence[Item], objective: Objective) -> None:
        self.objective = objective
        self.pack = Pack([item.tree for item in items])
        targets = [target for item in items for target in item.targets]
        firsts = np.cumsum([0, *(len(item.branches) for item in items)])[:-1]
        counts = [len(item.targets) for item in items]
        noise = [
            np.random.default_rng(item.seed).random((count, objective.samples), np.float32)
            for item, count in zip(items, counts, strict=True)
        ]
        reports = [target.feedback or Feedback() for target in targets]
        self.checks = {row: each.verify for row, each in enumerate(reports) if each.verify}
        branches = np.repeat(firsts, counts) + [target.branch for target in targets]
        seams = np.repeat([item.tree.seam for item in items], counts)
        hinted = [
            (np.add(target.ends, self.pack.branches[branch].start + seam), target.label)
            for target, branch, seam in zip(targets, branches, seams, strict=True)
            if target.ends and objective.hint_weight
        ]
        self.hints: tuple[np.ndarray, ...] = ()
        if hinted:
            ends, labels = zip(*hinted, strict=True)
            self.hints = stack(ends, -1).astype(np.int64), stack(labels).astype(np.float32)
        self.tables = (
            branches,
            stack([target.rows for target in targets], -1).astype(np.int64),
            stack([target.label for target in targets]).astype(np.float32),
            np.array([target.ordinal for target in targets]),
            np.array([target.reference for target in targets]),
            np.concatenate(noise),
            np.array([-1 if each.judged is None else each.judged for each in reports]),
            np.array([each.probability or 0 for each in reports], np.float32),
        )


class Policy(nn.Module):
    """A backbone's trainable pass and the heads. The answer codes' rows stay as they are."""

    codes: Tensor

    def __init__(self, trainable: Trainable, heads: Heads) -> None:
        super().__init__()
        self.backbone, self._trainable = trainable.module, trainable
        self.rows = len(heads.bias)
        self.register_buffer("codes", torch.tensor(heads.weight[:CODE_ROWS]), persistent=False)
        # One spare row keeps the parameters from being empty when every question is open.
        self.head_weight = nn.Parameter(
            torch.tensor(np.pad(heads.weight, ((0, 1), (0, 0)))[CODE_ROWS:])
        )
        self.head_bias = nn.Parameter(torch.tensor(np.pad(heads.bias, (0, 1))[CODE_ROWS:]))

    def forward(self, batch: Batch) -> Tensor:
        """Give the sum of the batch's losses."""
        depth = DEPTH if batch.hints else None
        hidden, inner = self._trainable.hidden(batch.pack, depth)
        hidden, codes = hidden.float(), self.codes.float()
        branch, rows, *targets = (upload(table, hidden.device) for table in batch.tables)
        with torch.autocast(hidden.device.type, enabled=False):
            learned = nn.functional.linear(hidden, self.head_weight.float(), self.head_bias.float())
            table = torch.cat([hidden @ codes.T, learned], -1)
            logits = table[branch[:, None], rows].masked_fill(rows < 0, -torch.inf)
            loss = _losses(batch, logits, *targets).sum()
            if inner is None:
                return loss
            ends, labels = (upload(table, hidden.device) for table in batch.hints)
            hints = auxiliary_loss(inner, ends, labels, codes).sum()
            return loss + batch.objective.hint_weight * hints

    def layers(self) -> nn.ModuleList:
        """Give the backbone's stack of layers, which are the units that FSDP gathers."""
        return next(each for each in self.backbone.modules() if isinstance(each, nn.ModuleList))

    def heads(self, state: dict[str, Tensor]) -> Heads:
        """Give the heads that a state dict of this policy holds."""
        weight = torch.cat([self.codes.float().cpu(), state["head_weight"].float().cpu()])
        bias = nn.functional.pad(state["head_bias"].float().cpu(), (CODE_ROWS, 0))
        return Heads(weight[: self.rows].numpy(), bias[: self.rows].numpy())


def _losses(
    batch: Batch,
    logits: Tensor,
    labels: Tensor,
    ordinal: Tensor,
    reference: Tensor,
    noise: Tensor,
    judged: Tensor,
    propensity: Tensor,
) -> Tensor:
    """Give each target's loss, by what is known about it."""
    objective = batch.objective
    if objective.samples:
        actions = sample_actions(logits.detach().softmax(-1), noise)
        for row, verify in batch.checks.items():
            for action in set(actions[row].tolist()):
                labels[row, action] = float(verify(action))
        losses = sampled_loss(logits, labels, ordinal, objective.reward, actions)
    else:
        losses = exact_loss(logits, labels, ordinal, objective.reward)
    verdicts = verdict_loss(
        logits, judged.clamp(min=0), labels.sum(-1), propensity, objective.reward
    )
    losses = torch.where(judged >= 0, verdicts, losses)
    return torch.where(reference, objective.kl_weight * divergence(logits, labels), losses)
