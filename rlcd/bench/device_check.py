"""Training steps on random weights and random tokens, to check a device and to time it."""

from collections.abc import Callable, Sequence
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig
from transformers.utils import logging

from rlcd.backbones.causal.layers import plain_hidden
from rlcd.backbones.causal.selfcheck import crowd_trees
from rlcd.backbones.causal.shapes import SHAPES, random_model
from rlcd.backbones.causal.trainable import CausalTrainable
from rlcd.backbones.fallback import FALLBACKS
from rlcd.backbones.protocol import Adaptation, Trainable, Work
from rlcd.backbones.registry import backbone_of, open_model
from rlcd.backbones.selfcheck import distance
from rlcd.bench.random_weights import letter_tokenizer
from rlcd.model.heads import CODE_ROWS, Heads
from rlcd.training.batches import Item, Target
from rlcd.training.policy import Batch, Objective, Policy

_SMALL = {"vocab_size": 2048, "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 4}


def small_config(shape: str) -> Any:
    """Give a few narrow layers with a published shape's heads, and so with its kernels."""
    return AutoConfig.for_model(**SHAPES[shape] | _SMALL)


def random_items(count: int, trunk: int, branches: Sequence[int]) -> list[Item]:
    """Make trees whose branches each have a label."""
    random, items = np.random.default_rng(0), []
    for _ in range(count):
        item = Item(random.integers(1000, size=trunk).tolist())
        for length in branches:
            branch = item.branch(random.integers(1000, size=length).tolist())
            item.targets.append(Target(branch, [0, 1, 2], (1.0, 0.0, 0.0)))
        items.append(item)
    return items


def random_policy(model: Any, precision: str, how: Adaptation) -> Policy:
    """Make a model trainable by LoRA, as a run would."""
    codes = np.random.default_rng(0).normal(0, 0.02, (CODE_ROWS, model.config.hidden_size))
    heads = Heads(codes.astype(np.float32), np.zeros(CODE_ROWS, np.float32))
    return _policy(CausalTrainable(model, heads, precision, "lora"), how)


def _policy(trainable: Trainable, how: Adaptation) -> Policy:
    trainable.adapt(how)
    return Policy(trainable, trainable.heads).to(trainable.module.device)


def stepper(policy: Policy) -> Callable[[Sequence[Sequence[Item]]], float]:
    """Give a function that takes one optimiser step over some packs, and gives their loss."""
    weights = [p for p in policy.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(weights, 2e-4, fused=True)

    def step(packs: Sequence[Sequence[Item]]) -> float:
        losses = []
        for items in packs:
            losses.append(policy(Batch(items, Objective())))
            losses[-1].backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return sum(loss.item() for loss in losses)

    return step


def check_device(shape: str, device: torch.device, precision: str) -> dict[str, Any]:
    """Load a model from disk, compare its answers and a gradient with plain fp32 passes on the
    CPU, and then take some steps.
    """
    items, earlier = random_items(2, 210, [3, 70]) + random_items(1, 9, [5]), len(FALLBACKS)
    trees = [item.tree for item in items]
    plain = random_model(small_config(shape), torch.float32, torch.device("cpu"))
    with TemporaryDirectory(prefix="rlcd-check-", ignore_cleanup_errors=True) as path:
        logging.disable_progress_bar()
        plain.save_pretrained(path)
        letter_tokenizer().save_pretrained(path)
        backbone = backbone_of(open_model(path))
        backend, _ = backbone.serve(str(device), precision)
        full, lora = (backbone.train(device, precision, way, False) for way in ("full", "lora"))
    backend.warm_up()
    with torch.no_grad():
        answers = max(
            distance(backend.run([*map(Work, pack)])[0], plain_hidden(plain, pack).numpy())
            for pack in (trees, crowd_trees(trees))
        )

    policy, expected = _policy(full, Adaptation()), plain_hidden(plain, trees)
    policy(Batch(items, Objective())).backward()
    (-(expected @ policy.codes[:3].cpu().T).log_softmax(-1)[:, 0].sum()).backward()
    got, wanted = (
        torch.cat([p.grad.flatten().cpu() for p in model.model.layers.parameters()])[None].numpy()
        for model in (policy.backbone, plain)
    )
    step = stepper(_policy(lora, Adaptation(static=True)))
    losses = [step([items]) for _ in range(4)]
    return {
        "backend": backend.description,
        "answers": answers,
        "gradient": distance(got, wanted),
        "learns": losses[-1] < losses[0],
        "fallbacks": FALLBACKS[earlier:],
    }
