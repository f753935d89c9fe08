"""The work in a run, from which `--dry-run` and the progress bar both tell its time."""

import os
from typing import NamedTuple

from rlcd.calibration.familiarity import MOST_ROWS
from rlcd.training.plan import FIRST_TRIAL_ROWS, TRIAL_TOKENS, Plan

# However small, a step takes about as long as this many operations in large passes. On a CPU it
# reads all the weights, so the figure is in tokens. On a card it waits for its kernels' launches.
_CPU_STEP_TOKENS = 30
_CARD_STEP_FLOPS = {True: 3e12, False: 3e13}


class Effort(NamedTuple):
    """Work is counted in tokens answered, and each takes `flops` operations.

    `tokens` are trained on over all folds, `step` is the work of one step, and `total` of all.
    """

    flops: float
    tokens: float
    step: float
    total: float


def effort_of(plan: Plan) -> Effort:
    """Estimate a run's work, from its rows and settings alone."""
    settings, costs, examples = plan.settings, plan.backbone.costs(), plan.examples
    epoch = sum(each.size for each in examples)
    context = sum(each.size**2 for each in examples) / epoch / 2
    forward, frozen = costs.flops_per_token(context), settings.frozen_share
    learning = costs.flops_per_token(context, settings.method) / forward
    learning = (1 - frozen) * (learning + settings.gradient_checkpointing)
    rows = settings.epochs * epoch / len(plan.batches)  # The tokens of a step's own rows.
    shared = 0 if plan.backbone.starts_from_probe else len(plan.manifest.frame.opening)

    def step(share: float) -> float:
        added = rows * (share - 1)
        work = (rows * (1 - shared * len(examples) / epoch) + added) * learning
        work += 1.4 * added * frozen  # Added tokens pass the frozen layers, some with their trunks.
        work /= int(os.environ.get("WORLD_SIZE", 1))
        if plan.device.type == "cuda":
            return max(work, _CARD_STEP_FLOPS[settings.static_steps] / forward)
        return work + _CPU_STEP_TOKENS * learning

    # Together, the folds see each row one time less than there are folds.
    shares = [added_share(plan)] + [added_share(plan, False)] * ((settings.folds or 1) - 1)
    steps = 0 if settings.fine_tune is False else plan.steps
    total = steps * sum(map(step, shares)) + _answered_tokens(plan) + frozen * epoch * bool(steps)
    return Effort(forward, steps * rows * sum(shares), step(shares[0]), total)


def added_share(plan: Plan, disturbed: bool = True) -> float:
    """Give a step's tokens over those of its own rows."""
    settings = plan.settings
    disturbing = settings.disturb_share * (disturbed and plan.disturb.chance > 0)
    return 1 + settings.open_share + settings.kl_share + disturbing


def _answered_tokens(plan: Plan) -> float:
    """Count the tokens that a run only answers: for its first heads, its trials and its figures."""
    examples, held = plan.examples, len(plan.rows.held_out)
    size = sum(each.size for each in examples) / len(examples)
    rows = held + min(len(examples), MOST_ROWS) + plan.backbone.starts_from_probe * len(examples)
    if plan.backbone.starts_from_probe:  # It embeds an open choice's options only once.
        return rows * size
    opened = size + sum(each.optional_tokens for each in examples) / len(examples)
    references = plan.settings.kl_share * size * len(examples)
    if plan.rows.folds:
        trial = min(held * opened, 4 * TRIAL_TOKENS[plan.device.type])
        return rows * size + references + trial * (1 + 1 / (plan.settings.folds or 1))
    tried = min(held, plan.settings.baseline_rows)
    tried += min(held, FIRST_TRIAL_ROWS) * (plan.settings.readout == "auto")
    return rows * size + references + tried * opened
