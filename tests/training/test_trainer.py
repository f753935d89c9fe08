"""The loop: gradients that are not finite, checkpoints that go wrong, and where the log goes."""

import itertools
import math
import os
import signal
import sys
from importlib.machinery import ModuleSpec
from unittest.mock import Mock

import pytest
import torch
from accelerate import PartialState
from accelerate.state import AcceleratorState
from safetensors.torch import load_file
from tqdm import tqdm

import rlcd
from rlcd.training import trainer
from tests import encoders, tiny, toy


@pytest.fixture
def train(base, tmp_path):
    """Trains in steps of one pass each, and gives the model."""
    data = toy.write(tmp_path / "data", toy.records(60))
    settings = toy.QUICK | {"device": "cpu", "batch_tokens": 100, "max_steps": 6, "kl_share": 0}
    return lambda out="m", **more: rlcd.train(
        data, base=base(), out=tmp_path / out, **settings | more
    )


@pytest.fixture
def on_pass(monkeypatch):
    """Has `action(number, loss)` called after each pass from now on, counting from 1."""
    original = trainer._loss

    def install(action):
        numbers = itertools.count(1)

        def watched(*args):
            action(next(numbers), loss := original(*args))
            return loss

        monkeypatch.setattr(trainer, "_loss", watched)

    return install


def spoil(passes):
    """The loss stays finite, and its gradients do not."""
    return lambda number, loss: number in passes and loss.register_hook(lambda g: g * math.nan)


def stop(train, on_pass, step, **more):
    on_pass(lambda number, _: number == step and signal.raise_signal(signal.SIGTERM))
    with pytest.raises(rlcd.RlcdError, match=f"Stopped at step {step}"):
        train(**more)


def adapter(model):
    return load_file(model.folder.path / "adapter/adapter_model.safetensors")


def saved(tmp_path):
    return {path: path.read_bytes() for path in tmp_path.glob("m.unfinished/*/*/*")}


@pytest.mark.parametrize("kind", [*tiny.DENSE, *encoders.FAMILIES])
def test_static_steps_give_the_eager_steps_weights(kind, base, encoder, tmp_path, capsys):
    start = base(kind) if kind in tiny.DENSE else encoder(kind)
    settings = toy.QUICK | {"batch_tokens": 200, "pack_tokens": 120, "max_steps": 3, "holdout": 0}
    settings |= {"device": "cpu", "precision": "fp32", "questions": toy.QUESTIONS, "base": start}
    settings |= {"frozen_share": 0}
    file = "adapter/adapter_model.safetensors" if kind in tiny.DENSE else "model.safetensors"

    def weights(name, **more):
        rlcd.train(toy.records(30), out=tmp_path / name, **settings | more)
        return torch.cat([each.flatten() for each in load_file(tmp_path / name / file).values()])

    eager, static = (weights(f"m{each}", static_steps=each) for each in (False, True))
    assert "failed" not in capsys.readouterr().err
    # Adam gives a gradient that is all rounding a whole step, so a few weights differ by that.
    moved = eager - weights("unmoved", learning_rate=1e-12, max_steps=1)
    assert 0 < (static - eager).norm() < 0.05 * moved.norm()


@pytest.mark.parametrize("more", [{"static_steps": True}, {"frozen_share": 0.5}], ids=str)
def test_a_resumed_run_is_exact_on_the_fast_paths(more, train, on_pass):
    more = more | {"epochs": 2, "batch_tokens": 600}
    whole = adapter(train("whole", **more))
    stop(train, on_pass, 2, **more)
    on_pass(lambda *_: None)
    torch.testing.assert_close(adapter(train(**more)), whole, atol=0, rtol=0)


def test_static_steps_are_refused_where_they_cannot_be_recorded(train):
    with pytest.raises(rlcd.InputError, match="static_steps goes with"):
        train(static_steps=True, method="full")


def test_one_bar_covers_the_whole_run(train, monkeypatch):
    stages, update = [], tqdm.update

    def watched(meter, work):
        stages.append((meter.desc, (meter.n + work) / meter.total))
        update(meter, work)

    monkeypatch.setattr(tqdm, "update", watched)
    train(folds=2, fine_tune=True, holdout=None, epochs=2, max_steps=None)
    titles, shares = zip(*stages, strict=True)
    assert {"Trying the starting model", "Training", "Testing"} <= set(titles)
    assert sorted(shares) == list(shares) and shares[-1] > 0.7


@pytest.mark.parametrize(("steps", "failed"), [(3, 3), (30, 17)], ids=["at its end", "early"])
def test_an_fp16_run_that_skips_every_step_fails(steps, failed, train, on_pass, tmp_path):
    on_pass(spoil(range(100)))
    with pytest.raises(rlcd.RlcdError, match=f"not finite in {failed} of {failed} .*=fp32"):
        train(precision="fp16", epochs=4, max_steps=steps)
    assert not (tmp_path / "m").exists()


def test_fp16_survives_early_skips_and_resumes_with_its_loss_scale(train, on_pass, capsys):
    scales = []

    def run(first, out):
        def action(number, loss):
            spoil([1, 2])(step := number + first, loss)
            loss.register_hook(lambda g: scales.append(g.item()))
            if step == 3 and out == "broken":
                signal.raise_signal(signal.SIGTERM)

        on_pass(action)
        return adapter(train(out, precision="fp16", max_steps=12, epochs=2))

    whole = run(0, "whole")
    assert "fp16 skipped" in capsys.readouterr().err
    assert all(each.isfinite().all() and each.any() for each in whole.values())
    with pytest.raises(rlcd.RlcdError, match="Stopped"):
        run(0, "broken")
    torch.testing.assert_close(run(3, "broken"), whole, atol=0, rtol=0)
    assert scales[2:12] == scales[14:]
    assert min(scales[2:12]) > 1


@pytest.mark.parametrize("precision", ["bf16", "fp32"])
def test_other_precisions_stop_at_the_first_bad_gradient(precision, train, on_pass, tmp_path):
    on_pass(spoil([6]))  # No later loss could show the last step's damage.
    with pytest.raises(rlcd.RlcdError, match="Step 6: the gradients are not finite"):
        train(precision=precision)
    assert not saved(tmp_path)


def test_a_full_disk_is_explained_and_keeps_the_last_checkpoint(train, on_pass, tmp_path, capsys):
    resource = pytest.importorskip("resource", reason="limits the size of files")
    stop(train, on_pass, 2)
    before, limits = saved(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    on_pass(lambda *_: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1])))
    try:
        with pytest.raises(rlcd.RlcdError, match=r"cannot save step 3: .*make room"):
            train(save_steps=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved(tmp_path) == before
    on_pass(lambda *_: None)
    capsys.readouterr()
    train()
    assert "checkpoint-2\n" in capsys.readouterr().err


def test_a_checkpoint_in_another_format_is_passed_over(train, on_pass, tmp_path, capsys):
    stop(train, on_pass, 2)
    (workspace,) = (tmp_path / "m.unfinished").iterdir()
    (workspace / "checkpoint-2/progress.json").rename(workspace / "checkpoint-2/trainer_state.json")
    (workspace / "checkpoint-5").mkdir()
    stop(train, on_pass, 2)
    assert "Starting afresh" in capsys.readouterr().err
    assert os.listdir(workspace) == ["checkpoint-2"]


def test_a_damaged_checkpoint_is_refused(train, on_pass, tmp_path):
    stop(train, on_pass, 1)
    for path in tmp_path.glob("m.unfinished/*/*/*.safetensors"):
        os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(rlcd.RlcdError, match=r"checkpoint-1 is damaged.*Delete it"):
        train()


def test_a_run_leaves_accelerates_state_to_the_caller(train, monkeypatch):
    monkeypatch.delattr(AcceleratorState, "_reset_state")
    monkeypatch.setattr(PartialState, "__init__", Mock(side_effect=AssertionError))
    train("first", precision="bf16", max_steps=1)
    train("second", precision="fp32", max_steps=1)


def test_a_launchers_unsupported_feature_is_refused(train, monkeypatch):
    monkeypatch.setenv("FSDP_OFFLOAD_PARAMS", "true")
    with pytest.raises(rlcd.InputError, match="fsdp_offload_params"):
        train()


def test_the_history_follows_the_schedule_and_reaches_wandb(train, monkeypatch, tmp_path):
    wandb = Mock(run=None, __spec__=ModuleSpec("wandb", None))
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    model = train(report_to="wandb", epochs=6, max_steps=32, eval_steps=20, learning_rate=0.03)
    history, run = model.folder.figures()["history"], wandb.init.return_value
    rates = [each["learning_rate"] for each in history if "loss" in each]
    assert rates == pytest.approx([0, 0.015, *(n / 1000 for n in range(30, 0, -1))])
    assert [each["step"] for each in history if "eval_loss" in each] == [20, 32]
    logged = [call.args[0] for call in run.log.call_args_list]
    assert [each["train/global_step"] for each in logged] == [each["step"] for each in history]
    assert logged[-1]["eval/loss"] == pytest.approx(history[-1]["eval_loss"], abs=1e-4)
    assert str(tmp_path) not in str(wandb.init.call_args)
    run.finish.assert_called_once()
