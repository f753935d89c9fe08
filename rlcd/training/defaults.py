"""Settings that follow from the data and the device. docs/training.md gives the rules."""

import math
import os
from collections.abc import Sequence
from typing import Any

import torch

from rlcd.backbones.device import choose_precision, device_memory
from rlcd.backbones.lanes import SIZES
from rlcd.backbones.protocol import Backbone
from rlcd.backbones.registry import backbone_of
from rlcd.errors import InputError
from rlcd.model.folder import Folder
from rlcd.training.distributed import wants_fsdp
from rlcd.training.recipe import DISTURB_SHARE, Method, Precision, Recipe, Reward
from rlcd.training.tokenised import TokenisedExample

_CPU_TOKENS = 600_000  # About a quarter of an hour on two cores.
_SMALL_WIDTH = 1024  # A narrower base needs help with its answer codes.
_PAGE_OPTIONS = 8
_FROZEN_SHARE = 0.5
_COMPILED_FLOPS = 5e16  # Several minutes on the fastest cards, which repays a minute of compiling.


class Settings(Recipe):
    """A recipe with every open choice made."""

    precision: Precision
    method: Method
    lora_rank: int
    frozen_share: float
    reward: Reward
    epochs: int
    batch_tokens: int
    pack_tokens: int
    learning_rate: float
    head_learning_rate: float
    start_weight: float
    open_share: float
    kl_share: float
    kl_weight: float
    hint_weight: float
    disturb_share: float
    gradient_checkpointing: bool
    compile: bool
    static_steps: bool


def default_page(start: Folder) -> int:
    """Give the most options to show in one list. A trained model keeps the prompt that it knows."""
    if start.has_heads or start.manifest.frame.published:
        return start.manifest.frame.page_options
    return _PAGE_OPTIONS if backbone_of(start).costs().width < _SMALL_WIDTH else 0


def fsdp_shards() -> int:
    """Count the processes that share the weights."""
    return int(os.environ.get("WORLD_SIZE", 1)) if wants_fsdp() else 1


def choose_settings(
    recipe: Recipe,
    examples: Sequence[TokenisedExample],
    start: Folder,
    device: torch.device,
) -> Settings:
    """Fill in whatever the recipe leaves open."""
    backbone = backbone_of(start)
    costs = backbone.costs()
    cpu, rows = device.type == "cpu", len(examples)
    tokens, longest = sum(each.size for each in examples), max(each.size for each in examples)
    precision = choose_precision(device, recipe.precision or "auto")
    room, shards = 0.85 * device_memory(device), fsdp_shards()

    def fits(method: str, size: int, checkpointing: bool, share: float = 1.0) -> bool:
        return costs.memory(method, precision, size, checkpointing, shards) < share * room

    method, rank, lacking = _method(recipe, backbone, fits("lora", max(2048, longest), True) or cpu)
    # On a CPU a small step costs far more than its tokens, and folds treble the steps.
    epochs = min(6 if cpu and recipe.folds else 10, max(1, round(250 / math.sqrt(rows))))
    if cpu:
        epochs = min(epochs, max(2, _CPU_TOKENS // (tokens * (recipe.folds or 1))))
    own = backbone.defaults(rows)
    # Small data takes small steps, so that there are enough of them. Large data can take larger.
    batch_rows = max(2.0, min(rows / 40, max(32.0 if rows > 4000 else 16.0, math.sqrt(rows) / 4)))
    batch_rows = own.pop("batch_rows", batch_rows)
    batch_tokens = recipe.batch_tokens or math.ceil(batch_rows * tokens / rows)
    pack_tokens = recipe.pack_tokens or (
        2048 if cpu else 8192 if fits(method, 8192, True) else 2048
    )
    # Open branches are cheap beside a long state, and that is where they are most likely to win.
    optional = sum(each.optional_tokens for each in examples) / tokens
    # A start that was calibrated for unknown questions has a skill to keep, and to build on.
    general = start.manifest.general
    rationed = 1.0 if general else 0.1 if cpu else 0.5
    open_share = math.ceil(optional * 100) / 100 if optional <= 1 else rationed
    open_share = backbone.fixed.get("open_share", open_share)
    disturb_share = 0.0 if recipe.mixture else DISTURB_SHARE  # A mixture varies its own rows.
    largest = int(max(min(pack_tokens, batch_tokens), longest) * (1 + open_share + disturb_share))
    # Wider layers need smaller steps. These rates were tuned at a hidden size of 576.
    narrowness = min(1.0, 576 / costs.width)
    # Heads need only the upper layers to learn. An open read-out that may win needs them all.
    heads_only = recipe.readout != "open" and optional > 1 and all(e.learned for e in examples)
    # A rate that was chosen for all the layers would be too low for half of them.
    fresh = not (general or start.has_heads or recipe.learning_rate or method == "full")
    frozen = _FROZEN_SHARE if cpu and heads_only and fresh else lacking
    frozen = frozen if recipe.frozen_share is None else recipe.frozen_share
    rate = narrowness * (5e-5 if method == "full" else 5e-4) * (1 + 4 * frozen)
    checkpointing = recipe.gradient_checkpointing
    if checkpointing is None:
        checkpointing = not fits(method, largest, False, 0.3 if cpu else 1.0)
    recordable = method in costs.recordable and not checkpointing and not wants_fsdp()
    if recipe.static_steps and not recordable:
        raise InputError(
            "static_steps goes with an encoder, or with method=lora on a base without experts, "
            "and with neither gradient_checkpointing nor FSDP. Drop that setting."
        )
    graphs = recordable and device.type == "cuda"
    work = tokens * (recipe.epochs or epochs) * costs.flops_per_token(longest / 2, method)
    chosen: dict[str, Any] = {
        "precision": precision,
        "method": method,
        "lora_rank": rank,
        "frozen_share": frozen,
        "reward": "log" if recipe.gradient == "exact" else "brier",
        "epochs": epochs,
        "batch_tokens": batch_tokens,
        "pack_tokens": pack_tokens,
        "learning_rate": float(f"{rate:.1e}"),
        "head_learning_rate": float(f"{narrowness**1.5 * 1e-3:.1e}"),
        "start_weight": 0.0,
        "open_share": open_share,
        "kl_share": 0.25 if general else 0.04 if cpu else 0.1,
        "kl_weight": 3.0 if general else 1.0,
        "hint_weight": float(costs.width < _SMALL_WIDTH),
        "disturb_share": disturb_share,
        "gradient_checkpointing": checkpointing,
        "compile": graphs and not backbone.starts_from_probe and work > _COMPILED_FLOPS,
        # Graphs keep their own memory, beside that of the packs that are too large for them.
        "static_steps": graphs and fits(method, largest + 3 * min(largest, SIZES[-1]), False),
    }
    return Settings(**chosen | own | recipe.model_dump(exclude_none=True))


def _method(recipe: Recipe, backbone: Backbone, lora_fits: bool) -> tuple[str, int, float]:
    """Give the method, the rank and the least frozen share. A start's adapter goes on as it is."""
    if (adapter := backbone.adapter()) is None or recipe.method == "full":
        return recipe.method or ("lora" if lora_fits else "qlora"), recipe.lora_rank or 16, 0.0
    method, rank, layers = adapter
    lacking, asked = layers.start / layers.stop, recipe.frozen_share
    thawed = asked is not None and round(asked * layers.stop) < layers.start
    if thawed or (recipe.method or method, recipe.lora_rank or rank) != (method, rank):
        raise InputError(
            f"{recipe.base} was trained with method={method}, lora_rank={rank} and "
            f"frozen_share={lacking:.2g}, and continuing keeps those. To change them, export it "
            "and pass the export as --base."
        )
    return method, rank, lacking
