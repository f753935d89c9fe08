"""The optimiser's part of a run: from a plan to tuned weights."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from transformers import set_seed

from rlcd.backbones.protocol import Adaptation, Prefix, PrefixReuse, Trainable, Work
from rlcd.model import folder
from rlcd.model.forest import Pack, Tree
from rlcd.model.heads import Heads
from rlcd.model.registry import extend_heads
from rlcd.progress import advance
from rlcd.sampler.model import Model
from rlcd.sampler.scheduler import Scheduler
from rlcd.training.defaults import fsdp_shards
from rlcd.training.distributed import Processes, join
from rlcd.training.label_names import init_from_label_names, sample_embeddings
from rlcd.training.monitor import require_loggers
from rlcd.training.plan import Plan
from rlcd.training.policy import Policy
from rlcd.training.probe import init_from_probe
from rlcd.training.reference import find_references
from rlcd.training.trainer import ForestTrainer


class Tuned(NamedTuple):
    """The backbone's state dict and the heads, which only the main process gets, and the log."""

    state: dict[str, torch.Tensor]
    heads: Heads
    history: list[dict[str, float]]


class _TrainablePass:
    """A `Backend` on the weights that are being tuned, which saves loading them again."""

    accelerated = False  # It stays in the thread that trains.
    slicing, pack_trees, description = False, 511, "the trainable pass"
    prefix_reuse: PrefixReuse = "none"

    def __init__(self, trainable: Trainable, pack_tokens: int) -> None:
        self._trainable, self.pack_tokens = trainable, pack_tokens

    @torch.no_grad()
    def run(self, work: Sequence[Work]) -> tuple[np.ndarray, list[Prefix | None]]:
        hidden, _ = self._trainable.hidden(Pack([each.tree for each in work]))
        return hidden.float().cpu().numpy(), [None] * len(work)

    def warm_up(self) -> None:
        pass


def load_start(plan: Plan) -> Trainable:
    """Load the starting model on this process's device."""
    require_loggers(plan)
    settings, device = plan.settings, _join(plan).device
    return plan.backbone.train(device, settings.precision, settings.method, fsdp_shards() > 1)


def as_model(plan: Plan, trainable: Trainable, tuned: Tuned | None = None) -> Model:
    """Answer from the trainable pass, as the starting model or else as the one just tuned."""
    opened = replace(plan.start, manifest=plan.manifest) if tuned else plan.start
    scheduler = Scheduler(_TrainablePass(trainable, plan.settings.pack_tokens), 0)
    return Model(opened, plan.backbone.renderer, (tuned or trainable).heads, scheduler)


def adapt(plan: Plan, trainable: Trainable) -> None:
    """Give the starting model its trainable weights, which are the same in every process."""
    settings = plan.settings
    if fsdp_shards() > 1 and settings.method != "qlora":
        trainable.module.cpu()
    set_seed(settings.seed)
    how = Adaptation(
        settings.lora_rank,
        settings.frozen_share,
        settings.gradient_checkpointing,
        settings.compile,
        settings.static_steps,
        _join(plan).sharded,
    )
    trainable.adapt(how)
    if _join(plan).count == 1 and plan.steps > len(plan.batches) / settings.epochs:
        learned = [plan.manifest.frame.learned]
        trees = [Tree(each.trunk, learned) for each in plan.examples if each.learned]
        advance(None, settings.frozen_share * trainable.expect(trees))


def save(plan: Plan, trainable: Trainable, tuned: Tuned, path: Path) -> None:
    """Write an uncalibrated model."""
    trainable.save(tuned.state, path)
    folder.write_manifest(path, plan.manifest)
    folder.write_heads(path, tuned.heads)


def untuned(plan: Plan, trainable: Trainable, embedded: Sequence[np.ndarray] = ()) -> Tuned:
    """Give the starting model with its first heads. A probe can use the examples `embedded`."""
    start, examples = as_model(plan, trainable), plan.examples
    extended = extend_heads(start.heads, plan.manifest.questions)

    def word_vectors(texts: Sequence[str]) -> np.ndarray:
        return trainable.word_vectors([start.renderer.words(text) for text in texts])

    if plan.backbone.starts_from_probe:
        heads = init_from_probe(start, extended, examples, word_vectors, embedded)
    else:
        sample = sample_embeddings(start, examples, plan.settings.seed)
        may_act = bool(plan.rows.held_out) and not plan.rows.folds
        heads = init_from_label_names(start.heads, extended, sample, word_vectors, may_act)
    return Tuned(trainable.module.state_dict(), heads, [])


def tune(plan: Plan, trainable: Trainable, heads: Heads, workspace: Path) -> Tuned:
    """Train the starting model, or go on from a checkpoint in `workspace`, on every rank."""
    settings, known = plan.settings, plan.manifest.questions
    kept = [each.question for name, each in known.items() if name not in plan.taught]
    plan.batches.references = find_references(
        as_model(plan, trainable), plan.examples, kept, settings.kl_share, settings.seed
    )
    adapt(plan, trainable)
    policy, processes = Policy(trainable, heads), _join(plan)
    trainer = ForestTrainer(plan, policy, processes)
    weights = list(trainer.optimiser.weights.values()) if settings.start_weight else []
    initial = [each.detach().clone() for each in weights]
    trainer.train(workspace)
    with torch.no_grad():
        for weight, value in zip(weights, initial, strict=True):
            weight.lerp_(value, settings.start_weight)
    state = processes.gather(policy)
    backbone = {k.removeprefix("backbone."): v for k, v in state.items() if "backbone." in k}
    return Tuned(backbone, policy.heads(state) if state else heads, trainer.progress.history)


def _join(plan: Plan) -> Processes:
    # Folds run in one process, and answer from the same weights between their runs.
    return join(plan.device, may_shard=not plan.settings.folds)
