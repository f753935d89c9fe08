"""A recipe's keys as typed keywords, for callers' type checkers. A test keeps the two alike."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from rlcd.training.recipe import Method, Precision, Reward

_Path = str | os.PathLike[str]
_Logger = Literal["tensorboard", "wandb"]


class Reading(TypedDict, total=False):
    """How to read the rows. By default, it is with the model's own questions and columns."""

    label: str | Sequence[str]
    tags: str | Sequence[str]
    state: str | Sequence[str]
    questions: _Path | Mapping[str, Any] | None
    group: str | None
    complete_feedback: bool


class Settings(Reading, total=False):
    """The settings of `rlcd.train` and `rlcd.Classifier`. None leaves the choice to rlcd."""

    data: _Path | Sequence[str] | None
    test: _Path | None
    time: str | None
    unseen: bool
    base: _Path | None
    out: _Path | None
    overwrite: bool
    seed: int

    mixture: Mapping[str, float]
    calibration_tasks: str | Sequence[str]
    mixture_rows: int
    context_words: int

    folds: int | None
    fine_tune: bool | None
    holdout: float | None
    readout: Literal["auto", "learned", "open"]
    max_error: float | Mapping[str, Any] | None
    costs: Mapping[str, Any]
    baseline_rows: int

    reward: Reward | None
    gradient: Literal["exact", "sampled"]
    samples: int
    open_share: float | None
    kl_share: float | None
    kl_weight: float | None
    hint_weight: float | None
    disturb_share: float | None
    undisturbed: str | Sequence[str]
    page_options: int | None

    method: Method | None
    lora_rank: int | None
    frozen_share: float | None
    epochs: int | None
    max_steps: int | None
    batch_tokens: int | None
    learning_rate: float | None
    head_learning_rate: float | None
    start_weight: float | None
    max_grad_norm: float

    device: Literal["cpu", "cuda", "rocm", "mps"] | None
    precision: Precision | None
    pack_tokens: int | None
    gradient_checkpointing: bool | None
    compile: bool | None
    static_steps: bool | None

    eval_steps: int | None
    save_steps: int | None
    report_to: _Logger | Sequence[_Logger]
