"""`rlcd.train`: from labelled rows to a calibrated model folder."""

import os
import shutil
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.state import AcceleratorState
from transformers import TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

from rlcd.data.outcomes import Verify
from rlcd.errors import InputError, RlcdError
from rlcd.model import folder
from rlcd.model.device import DTYPES, release_memory
from rlcd.model.syllabus import extend_heads
from rlcd.model.weights import load_weights
from rlcd.progress import say
from rlcd.sampler.loading import DEFAULT_CACHE_BYTES, load_folder
from rlcd.sampler.model import Model
from rlcd.schema.examples import state_hash
from rlcd.training.adapting import make_trainable, save_backbone
from rlcd.training.anchors import find_anchors
from rlcd.training.course import OVERWRITE_HINT, Course, plan_course
from rlcd.training.defaults import fsdp_shards
from rlcd.training.finish import finish, load_start
from rlcd.training.policy import Objective, Policy
from rlcd.training.recipe import make_recipe
from rlcd.training.trainer import ForestTrainer
from rlcd.training.watch import Watch


def train(source: Any, *, verify: Verify | None = None, **settings: Any) -> Model | None:
    """Train, calibrate and save a model, print its summary, and return it loaded.

    `source` is a data file, a Hub data set, a recipe's file or name, a Dataset, a DataFrame or a
    list of dicts. `settings` are recipe keys, such as `label`, `state`, `base` and `out`. Under
    `accelerate launch`, every process but the main one gets None.

    `verify(state, question_id, answer)` says whether an answer is right. Questions without a label
    then learn on-policy, from the answers that the model samples. No answer is verified twice.
    """
    named = isinstance(source, str | os.PathLike)
    course = plan_course(make_recipe(source, settings), None if named else source, verify)
    if not run_course(course):
        return None
    opened = folder.Folder.open(course.out)
    return load_folder(opened, course.device.type, course.settings.precision, DEFAULT_CACHE_BYTES)


def run_course(course: Course) -> bool:
    """Carry out a plan, resuming it if it was cut short. Says whether this process saved it."""
    workspace = course.workspace()
    args = _arguments(course, workspace)
    if args.should_save:
        say(course.describe())
    try:
        trainer = _fit(course, args)
        state = trainer.final_state()
        if not args.should_save:
            return False
        with folder.writing(course.out, course.recipe.overwrite, OVERWRITE_HINT) as draft:
            _write_weights(course, trainer.accelerator.unwrap_model(trainer.model), state, draft)
            history = trainer.state.log_history
            trainer.accelerator.free_memory()
            del trainer, state
            release_memory()
            text = finish(course, draft, history)
    except torch.OutOfMemoryError:
        raise RlcdError(f"The device ran out of memory. {course.memory_advice()}") from None
    shutil.rmtree(workspace)
    with suppress(OSError):  # Other unfinished runs stay.
        workspace.parent.rmdir()
    print(text)
    say(f"Saved the model to {course.out}")
    return True


def _fit(course: Course, args: TrainingArguments) -> ForestTrainer:
    recipe, settings, schedule = course.recipe, course.settings, course.schedule
    kept = [each.question for name, each in course.known.items() if name not in course.taught]
    # Loading the starting model as it would be served also puts it through the self-check.
    start = load_start(course, args.device)
    schedule.anchors = find_anchors(start, schedule.lessons, kept, settings.kl_share, recipe.seed)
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
        Policy(model, extend_heads(heads, course.known), dtype),
        args,
        schedule,
        [schedule.item(lesson, random) for lesson in course.watched],
        Objective(settings.reward, samples, recipe.kl_weight),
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


def _write_weights(course: Course, policy: Policy, state: dict[str, Any], path: Path) -> None:
    start, method = course.start, course.settings.method
    backbone = {k.removeprefix("backbone."): v for k, v in state.items() if "backbone." in k}
    save_backbone(policy.backbone, backbone, path, DTYPES[course.settings.precision])
    if method == "full":
        start.tokenizer().save_pretrained(path)
    own_weights = start.manifest.weights == "full" and method != "full"
    longest = max(len(lesson.trunk) for lesson in course.schedule.lessons)
    manifest = folder.Manifest(
        base=start.origin if own_weights else start.manifest.base,
        frame=start.manifest.frame,
        weights="adapter" if method == "lora" else "qlora" if method == "qlora" else "full",
        questions=course.known,
        columns=course.columns,
        open_temperature=start.manifest.open_temperature,
        longest_state=longest,
    )
    folder.write_manifest(path, manifest)
    folder.write_heads(path, policy.heads(state))
    hashes = {state_hash(row.state) for row in course.rows.train}
    folder.write_trained_rows(path, hashes | start.trained_rows())
