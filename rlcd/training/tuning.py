"""The optimiser's part of a run: from a course to trained weights in a folder."""

import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from accelerate.state import AcceleratorState
from transformers import TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

from rlcd.errors import InputError, RlcdError
from rlcd.model import folder
from rlcd.model.device import DTYPES, release_memory
from rlcd.model.syllabus import extend_heads
from rlcd.model.weights import load_weights
from rlcd.progress import say
from rlcd.schema.examples import state_hash
from rlcd.training.adapting import make_trainable, save_backbone
from rlcd.training.anchors import find_anchors
from rlcd.training.course import Course
from rlcd.training.defaults import fsdp_shards
from rlcd.training.head_start import sample_gists, start_from_words
from rlcd.training.policy import Objective, Policy
from rlcd.training.trainer import ForestTrainer
from rlcd.training.watch import Watch


class Tuned:
    """Trains a course, going on from any checkpoint in `workspace`. Every rank must make one."""

    def __init__(self, course: Course, workspace: Path) -> None:
        self._course = course
        workspace.mkdir(parents=True, exist_ok=True)  # Other ranks may look before the main one.
        self._trainer = _fit(course, _arguments(course, workspace))
        self._state = self._trainer.final_state()
        self.history: list[dict[str, float]] = self._trainer.state.log_history

    def write(self, path: Path) -> None:
        """Write an uncalibrated model, and free the memory that training took."""
        course, accelerator = self._course, self._trainer.accelerator
        policy, state = accelerator.unwrap_model(self._trainer.model), self._state
        start, method = course.start, course.settings.method
        backbone = {k.removeprefix("backbone."): v for k, v in state.items() if "backbone." in k}
        save_backbone(policy.backbone, backbone, path, DTYPES[course.settings.precision])
        if method == "full":
            start.tokenizer().save_pretrained(path)
        folder.write_manifest(path, course.manifest())
        folder.write_heads(path, policy.heads(state))
        hashes = {state_hash(row.state) for row in course.rows.train}
        folder.write_trained_rows(path, hashes | start.trained_rows())
        accelerator.free_memory()
        del self._trainer, self._state, accelerator, policy, state, backbone
        release_memory()


def _fit(course: Course, args: TrainingArguments) -> ForestTrainer:
    recipe, settings, schedule = course.recipe, course.settings, course.schedule
    kept = [each.question for name, each in course.known.items() if name not in course.taught]
    # Loading the starting model as it would be served also puts it through the self-check.
    start = course.load_start(args.device)
    schedule.anchors = find_anchors(start, schedule.lessons, kept, settings.kl_share, recipe.seed)
    sample = sample_gists(start, schedule.lessons, recipe.seed)
    del start
    release_memory()

    dtype, quantise = DTYPES[settings.precision], settings.method == "qlora"
    model, heads = load_weights(
        course.start,
        torch.float32 if settings.method == "full" else dtype,
        torch.device("cpu") if fsdp_shards() > 1 and not quantise else args.device,
        quantise=quantise,
        trainable=True,
    )
    vocabulary = model.get_output_embeddings().weight.detach()
    extended = extend_heads(heads, course.known)
    may_act = bool(course.rows.calibration)
    heads = start_from_words(heads, extended, sample, vocabulary, course.renderer, may_act)
    del vocabulary
    set_seed(recipe.seed)
    model = make_trainable(
        model,
        settings.method,
        settings.lora_rank,
        settings.gradient_checkpointing,
        settings.compile,
    )
    random = np.random.default_rng(recipe.seed)
    samples = recipe.samples if recipe.gradient == "sampled" else 0
    trainer = ForestTrainer(
        Policy(model, heads, dtype),
        args,
        schedule,
        [schedule.item(lesson, random) for lesson in course.watched],
        Objective(settings.reward, samples, settings.kl_weight, settings.hint_weight),
        settings.pack_tokens,
        settings.head_learning_rate,
    )
    trainer.add_callback(watch := Watch(trainer.accelerator))
    checkpoint = get_last_checkpoint(args.output_dir)
    if checkpoint and args.should_save:
        say(f"Resuming from {checkpoint}")
    with watch.catching_signals():
        trainer.train(resume_from_checkpoint=checkpoint)
    if watch.stopped:
        raise RlcdError(
            f"Stopped at step {trainer.state.global_step:,} of {course.steps:,}, and saved. "
            "Run the same command to go on."
        )
    return trainer


def _arguments(course: Course, workspace: Path) -> TrainingArguments:
    recipe, settings = course.recipe, course.settings
    for logger in recipe.report_to:
        if not find_spec(logger):
            raise InputError(f"report_to={logger} needs that package: pip install {logger}")
    if "tensorboard" in recipe.report_to:  # Its default place is deleted with the checkpoints.
        os.environ["TENSORBOARD_LOGGING_DIR"] = f"{course.out}.logs"
    if not torch.distributed.is_initialized():  # An earlier run in this process fixed its device.
        AcceleratorState._reset_state(reset_partial_state=True)
    args = TrainingArguments(
        output_dir=str(workspace),
        run_name=course.out.name,
        max_steps=course.steps,
        learning_rate=settings.learning_rate,
        warmup_steps=course.steps // 16,
        max_grad_norm=recipe.max_grad_norm,
        bf16=settings.precision == "bf16",
        fp16=settings.precision == "fp16",
        use_cpu=course.device.type == "cpu",
        seed=recipe.seed,
        eval_strategy="steps" if course.watched else "no",
        eval_steps=recipe.eval_steps,
        save_strategy="steps" if recipe.save_steps else "no",
        save_steps=recipe.save_steps or course.steps,
        logging_steps=max(1, course.steps // 50),
        logging_nan_inf_filter=False,
        report_to=recipe.report_to or "none",
        disable_tqdm=True,
        ddp_find_unused_parameters=False,
        ddp_broadcast_buffers=False,
    )
    args._n_gpu = min(args.n_gpu, 1)  # Several cards take several processes, not DataParallel.
    return args
