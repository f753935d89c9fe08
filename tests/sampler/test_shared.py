"""Adapters on one base share its weights, and answer as they would alone."""

import gc
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model

import rlcd
from rlcd.backbones.causal.serving import backend, shared
from rlcd.backbones.causal.weights import load_weights
from rlcd.backbones.registry import open_model
from rlcd.model.folder import ADAPTER, Folder, write_heads, write_manifest
from rlcd.sampler.loading import SharedBases, base_key, load_folder
from tests import toy

STATES = [row["state"] * (1 + n % 5) for n, row in enumerate(toy.records(12))]


@pytest.fixture
def adapter(base, tmp_path):
    """Makes a model folder whose adapter is random, and far from nothing."""

    def make(seed, family="qwen3", weights="adapter", layers=None):
        start, path = open_model(base(family)), tmp_path / f"{family}-{weights}-{seed}"
        model, heads = load_weights(start, torch.float32, torch.device("cpu"))
        if layers is None:
            linear = (n for n, m in model.model.named_modules() if isinstance(m, torch.nn.Linear))
            layers = sorted({name.rpartition(".")[2] for name in linear if "proj" in name})
        torch.manual_seed(seed)
        config = LoraConfig(r=4, lora_alpha=2, target_modules=layers, init_lora_weights=False)
        get_peft_model(model, config).save_pretrained(path / ADAPTER)
        write_heads(path, heads)
        write_manifest(path, replace(start.manifest, weights=weights))
        return Folder.read(path)

    return make


def load(folder, bases=None, precision="fp32", device="cpu"):
    return load_folder(folder, device, precision, 2**22, shared=bases)


def said(model, states=STATES[:2]):
    return np.array([toy.numbers(model.decide(state, toy.QUESTIONS)) for state in states])


def test_each_adapter_answers_as_its_merged_model_does(adapter, family):
    folders = adapter(0, family), adapter(1, family, layers=["v_proj", "o_proj"])
    bases = SharedBases()
    models = [load(folder, bases) for folder in folders]
    for model, folder in zip(models, folders, strict=True):
        np.testing.assert_allclose(said(model), said(load(folder)), atol=1e-4)
    assert len(bases) == 1 and abs(said(models[0]) - said(models[1])).max() > 0.01


@pytest.mark.parametrize("weights", ["base", "qlora"])
def test_calibrated_bases_and_qlora_adapters_share_too(adapter, weights):
    bases, folders = SharedBases(), [adapter(seed, weights=weights) for seed in range(2)]
    models = [load(folder, bases) for folder in folders]
    np.testing.assert_allclose(said(models[1]), said(load(folders[1])), atol=1e-4)
    assert len(bases) == 1


def test_a_base_is_read_once_held_once_and_goes_with_its_last_model(adapter, monkeypatch):
    bases, folders = SharedBases(), [adapter(seed) for seed in range(2)]
    first = load(folders[0], bases)
    monkeypatch.setattr(backend, "load_weights", None)
    monkeypatch.setattr(shared, "dense", None)
    second = load(folders[1], bases)
    one, other = (each.scheduler.backend for each in (first, second))
    assert one._memory is other._memory and one.decoder.cos is other.decoder.cos
    assert one.decoder.embedding.data_ptr() == other.decoder.embedding.data_ptr()
    left = [p for name, p in one._base._model.named_parameters() if name.endswith("proj.weight")]
    assert {each.untyped_storage().nbytes() for each in left} == {4}
    del first, one, other
    gc.collect()
    assert len(bases) == 1
    del second
    gc.collect()
    assert len(bases) == 0


def test_only_models_on_the_same_weights_have_the_same_key(adapter, base, encoder):
    keys = [base_key(each) for each in (adapter(0), adapter(1), adapter(0, weights="base"))]
    others = [base_key(each) for each in (adapter(0, "llama"), adapter(0, weights="qlora"))]
    assert len({*keys}) == 1 and len({None, *keys, *others}) == 4
    for alone in (open_model(encoder()), open_model(base()), adapter(0, weights="full")):
        assert base_key(alone) is None


def test_a_later_adapter_is_checked_and_a_refused_one_harms_no_other(adapter, monkeypatch):
    bases, folders = SharedBases(), [adapter(seed) for seed in range(3)]
    first = load(folders[0], bases)
    before, factors = said(first), shared._factors
    with monkeypatch.context() as patch, pytest.raises(rlcd.ModelError, match="self-check"):
        patch.setattr(shared, "_factors", lambda layer: [2 * each for each in factors(layer)])
        load(folders[1], bases)
    config = folders[2].path / ADAPTER / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"r": 5}))
    with pytest.raises(rlcd.ModelError, match="does not match its base"):
        load(folders[2], bases)
    np.testing.assert_allclose(said(first), before, atol=1e-5)
    np.testing.assert_allclose(said(load(folders[1], bases)), said(load(folders[1])), atol=1e-4)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_threads_run_models_that_share_while_another_loads(adapter, device):
    precision, limit = ("fp32", 1e-4) if device == "cpu" else ("bf16", 0.1)
    bases, folders = SharedBases(), [adapter(seed) for seed in range(3)]
    models = [load(folder, bases, precision, device) for folder in folders[:2]]
    expected = [said(load(folder), STATES) for folder in folders]

    def start():
        model = load(folders[2], bases, precision, device)
        model.scheduler.backend.fix_sizes([64, 256])
        assert model.scheduler.backend.static
        return said(model, STATES)

    with ThreadPoolExecutor(3) as pool:
        last = pool.submit(start)
        while not last.done():
            got = list(pool.map(lambda model: said(model, STATES), models))
            np.testing.assert_allclose(got, expected[:2], atol=limit)
    np.testing.assert_allclose(last.result(), expected[2], atol=limit)
