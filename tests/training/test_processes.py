"""Accumulation, several processes and resumption all give the run of one unbroken process."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import rlcd
from rlcd.backbones.registry import open_model
from rlcd.training import trainer
from tests import toy

SETTINGS = toy.QUICK | {"epochs": 2, "batch_tokens": 200, "gradient": "sampled", "eval_steps": 4}
SETTINGS |= {"frozen_share": 0}
# Adam divides by a gradient's size, which turns fp32 rounding in tiny gradients into about 1e-5.
CLOSE = {"atol": 1e-4, "rtol": 0}
DIE = """
import itertools, os, sys
from rlcd.cli.main import main
from rlcd.training import checkpoints, trainer

name, call, number = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
owner = trainer.ForestTrainer if name == "step" else checkpoints
original, calls = getattr(owner, name), itertools.count(1)

def dying(*args):
    if next(calls) == call:
        os.kill(os.getpid(), number)
    return original(*args)

setattr(owner, name, dying)
sys.exit(main(sys.argv[4:]))
"""


@pytest.fixture(scope="module")
def job(base, tmp_path_factory):
    data = toy.write(tmp_path_factory.mktemp("job"), toy.records(120))
    return SETTINGS | {"data": data, "base": base(), "device": "cpu"}


def train(job, out, **more):
    rlcd.train(job["data"], **job | more, out=out)
    return weights(out)


def weights(out):
    adapter = out / "adapter/adapter_model.safetensors"
    backbone = adapter if adapter.exists() else out / "model.safetensors"
    return load_file(backbone) | load_file(out / "heads.safetensors")


def history(out):
    return open_model(out).figures()["history"]


def command(job, out, **more):
    return ["train", job["data"], "--out", out, *(f"{k}={v}" for k, v in (job | more).items())]


@pytest.fixture(scope="module")
def unbroken(job, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken") / "m"
    train(job, out)
    return out


def test_accumulation_gives_the_whole_batchs_gradient(job, tmp_path, monkeypatch):
    gradients, passes = [], []
    step, loss = trainer.ForestTrainer.accumulate, trainer._loss

    def recording(self, *args):
        result = step(self, *args)
        gradients.append([p.grad.clone() for p in self.optimiser.weights.values()])
        return result

    monkeypatch.setattr(trainer.ForestTrainer, "accumulate", recording)
    monkeypatch.setattr(trainer, "_loss", lambda *args: passes.append(1) or loss(*args))
    for name, pack_tokens in (("whole", 9000), ("split", 50)):
        train(job, tmp_path / name, max_steps=2, eval_steps=None, pack_tokens=pack_tokens)
    assert len(passes) > 8
    torch.testing.assert_close(gradients[:2], gradients[2:], atol=1e-5, rtol=1e-3)


def launch(root, options, words, program="rlcd"):
    module = [sys.executable, "-m", "accelerate.commands.launch"]
    address = [
        "--main_process_ip",
        "127.0.0.1",
        "--main_process_port",
        str(20000 + os.getpid() % 9999),
    ]
    subprocess.run(
        [*module, *options, *address, "-m", program, *words],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        cwd=root,
        check=True,
        timeout=300,
    )


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
@pytest.mark.parametrize("static", [False, True])
def test_two_processes_give_the_weights_of_one_and_count_each_row_once(
    static, job, unbroken, root, tmp_path
):
    options = ["--config_file", "recipes/accelerate/ddp.yaml"]
    launch(root, options, command(job, tmp_path / "m", pack_tokens=100, static_steps=static))
    torch.testing.assert_close(weights(tmp_path / "m"), weights(unbroken), **CLOSE)
    two, one = (
        [each for each in history(out) if "eval_loss" in each][-1]
        for out in (tmp_path / "m", unbroken)
    )
    assert two["eval_labels"] == one["eval_labels"]
    assert two["eval_loss"] == pytest.approx(one["eval_loss"], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "call", "number", "resumed"),
    [
        ("step", 11, signal.SIGKILL, 9),
        ("save_file", 8, signal.SIGKILL, 6),
        ("step", 10, signal.SIGTERM, 10),
        ("step", 2, signal.SIGINT, 2),
    ],
    ids=["killed in the second epoch", "killed while saving", "SIGTERM", "Ctrl-C"],
)
def test_a_broken_run_resumes_to_the_unbroken_result(
    name, call, number, resumed, job, unbroken, root, tmp_path, capsys
):
    words = [name, str(call), str(int(number)), *command(job, tmp_path / "m", save_steps=3)]
    ended = subprocess.run([sys.executable, "-c", DIE, *words], cwd=root, timeout=300)
    assert ended.returncode == (-number if number == signal.SIGKILL else 2)
    assert not (tmp_path / "m").exists()
    torch.testing.assert_close(train(job, tmp_path / "m"), weights(unbroken), atol=0, rtol=0)
    assert f"checkpoint-{resumed}\n" in capsys.readouterr().err
    assert history(tmp_path / "m") == history(unbroken)
    assert sorted(os.listdir(tmp_path)) == ["m", "m.report.html"]


SHARDED = {
    "lora": {},
    "full": {"method": "full", "max_steps": 6, "gradient_checkpointing": True},
    "qlora": {"method": "qlora", "max_steps": 6},
}


@pytest.fixture(scope="module")
def sharded(job, root, tmp_path_factory):
    """The folder of `sharded_runs.py`. One launch makes them all, since starting is slow."""
    if sys.platform != "linux":
        pytest.skip("names Linux's loopback interface")
    folder = tmp_path_factory.mktemp("sharded")
    jobs = json.dumps({name: job | more for name, more in SHARDED.items()}, default=str)
    options = ["--config_file", "recipes/accelerate/fsdp.yaml"]
    launch(root, options, [folder, jobs], "tests.training.sharded_runs")
    return folder


@pytest.mark.parametrize("method", SHARDED)
def test_fsdp_stopped_and_resumed_gives_a_plain_run(method, sharded, job, unbroken, tmp_path):
    plain = unbroken if method == "lora" else tmp_path / "m"
    if method != "lora":
        train(job, plain, **SHARDED[method])
    torch.testing.assert_close(weights(sharded / method), weights(plain), **CLOSE)
    for got, expected in zip(history(sharded / method), history(plain), strict=True):
        assert got == pytest.approx(expected, rel=1e-3)  # A norm shows a wrong mean; Adam hides it.
    (checkpoint,) = (sharded / f"{method}.stopped").glob("*/checkpoint-4")
    halves = [load_file(path) for path in checkpoint.glob("weights-*")]
    assert len(halves) == 2
    assert all(abs(len(halves[0][name]) - len(rows)) <= 1 for name, rows in halves[1].items())


def test_fsdp_resumes_exactly(sharded):
    torch.testing.assert_close(
        weights(sharded / "lora"), weights(sharded / "unbroken"), atol=0, rtol=0
    )


def test_one_process_goes_on_from_the_checkpoint_of_two(sharded, job, unbroken, tmp_path, capsys):
    shutil.copytree(sharded / "lora.stopped", tmp_path / "m.unfinished")
    torch.testing.assert_close(train(job, tmp_path / "m"), weights(unbroken), **CLOSE)
    assert "checkpoint-4\n" in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["lora", "full"])
def test_gpu_fsdp_gives_the_answers_of_a_plain_run(method, job, root, tmp_path):
    job = job | {"device": "cuda", "precision": "bf16", "method": method, "gradient": "exact"}
    options = ["--config_file", "recipes/accelerate/fsdp.yaml"]
    options += ["--num_processes", str(torch.cuda.device_count())]
    launch(root, options, command(job, tmp_path / "sharded"))
    plain = rlcd.train(job["data"], **job, out=tmp_path / "plain")
    answers = [
        toy.numbers(m.decide("1 huge red!")) for m in (plain, rlcd.load(tmp_path / "sharded"))
    ]
    assert answers[0] == pytest.approx(answers[1], abs=0.03)


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_an_encoder_resumes_in_two_processes_to_the_weights_of_one(
    job, encoder, root, tmp_path, monkeypatch
):
    job, step = job | {"base": encoder()}, trainer.ForestTrainer.step
    whole = train(job, tmp_path / "whole")

    def stopping(self):
        if self.progress.step == 2:
            signal.raise_signal(signal.SIGTERM)
        return step(self)

    monkeypatch.setattr(trainer.ForestTrainer, "step", stopping)
    with pytest.raises(rlcd.RlcdError, match="Stopped at step 3"):
        train(job, tmp_path / "m")
    options = ["--config_file", "recipes/accelerate/ddp.yaml", "--num_processes", "2"]
    launch(root, options, command(job, tmp_path / "m"))
    assert not (tmp_path / "m.unfinished").exists()
    torch.testing.assert_close(weights(tmp_path / "m"), whole, **CLOSE)
