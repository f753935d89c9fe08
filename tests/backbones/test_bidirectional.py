"""`prefix_bidir`: a state sees all of itself, and a question sees all of itself and the state."""

import copy
from array import array

import numpy as np
import pytest
import torch

from rlcd.backbones.causal import attention
from rlcd.backbones.causal.layers import plain_hidden
from rlcd.backbones.causal.mlx.weights import mlx_config, mlx_tensors
from rlcd.backbones.causal.serving.backend import TorchBackend, checked_backend, take_apart
from rlcd.backbones.causal.serving.static import StaticPasses
from rlcd.backbones.causal.trainable import CausalTrainable
from rlcd.backbones.selfcheck import distance
from rlcd.model.forest import Pack, Tree
from rlcd.sampler.scheduler import Scheduler
from tests import tiny

# Long enough that a trunk and a branch each span several of every back end's blocks.
TREES = tiny.trees((5, 3, 7, 1), (1, 2), (530, 40, 3, 520, 9), (70, 66, 2), bidirectional=True)
SHORT = tiny.trees((5, 3, 1), (1, 2), (90, 70, 3), bidirectional=True)
# With layers after a full attention, every token's sight reaches the answer.
HYBRID = {"layer_types": ["linear_attention", "full_attention"] * 2}


def model_of(family):
    return tiny.model(family, **HYBRID if family in tiny.HYBRIDS else {})


@torch.no_grad()
def truth_of(model, trees):
    return plain_hidden(model, trees).numpy()


def torch_backend(model):
    return TorchBackend(take_apart(model, torch.float32), "fp32", SHORT)


def mlx_backend(model):
    pytest.importorskip("mlx_lm", reason='needs MLX: pip install ".[mlx]"')
    from rlcd.backbones.causal.mlx.backend import MlxBackend
    from rlcd.backbones.causal.mlx.layers import convert_layers

    return MlxBackend(convert_layers(mlx_config(model.config), mlx_tensors(model), "fp32"), "fp32")


def through(scheduler, trees, cached=True):
    jobs = [scheduler.job(tree, cached) for tree in trees]
    list(scheduler.finish(jobs))
    return np.stack([state for job in jobs for state in job.hidden])


def test_a_mark_moves_the_seam_into_each_branch_however_the_trunk_is_stored():
    tree = Tree(array("i", [1, 2, 3, -1]), [[4], [4, 5]])
    pack = Pack([tree])
    assert pack.tokens.tolist() == [1, 2, 3, 4, 3, 4, 5] and tree.size == 7
    assert pack.positions.tolist() == [0, 1, 2, 3, 2, 3, 4]
    assert pack.sight.last.tolist() == [1, 1, 3, 3, 6, 6, 6]
    assert tree.with_shared_start() is tree


def test_a_bidirectional_trunk_is_never_computed_in_slices():
    with pytest.raises(ValueError, match="slices"):
        Pack([Tree([1], [[2]], past=3, bidirectional=True)])


@pytest.mark.parametrize("backend", [torch_backend, mlx_backend])
@pytest.mark.parametrize("family", ["llama", "qwen3_5_text"])
def test_passes_of_any_size_equal_plain_masked_passes(family, backend):
    model = model_of(family)
    truth, causal = truth_of(model, TREES), truth_of(model, tiny.trees((5, 3, 7, 1)))
    assert distance(causal, truth[:3]) > 0.01
    scheduler = Scheduler(backend(model), 0)
    for scheduler.backend.pack_tokens in (4096, 8):
        np.testing.assert_allclose(through(scheduler, TREES), truth, atol=1e-4)


@pytest.mark.parametrize("backend", [torch_backend, mlx_backend])
@pytest.mark.parametrize("family", ["llama", "qwen3_5_text"])
def test_the_cache_serves_only_the_very_same_state(family, backend):
    model, trunk, asked = model_of(family), SHORT[2].trunk, [(5, 6, 7), (5, 6, 8)]
    whole, shorter, longer = (
        Tree((*each, 9, -1), asked) for each in (trunk, trunk[:50], trunk * 2)
    )
    truth = truth_of(model, [whole, shorter, longer, whole])
    scheduler = Scheduler(backend(model), 2**24)
    got = np.concatenate([through(scheduler, [tree]) for tree in (whole, shorter, longer, whole)])
    np.testing.assert_allclose(got, truth, atol=1e-4)
    assert scheduler.tokens_computed == whole.size + shorter.size + longer.size + 8
    np.testing.assert_allclose(through(scheduler, [whole], cached=False), truth[:2], atol=1e-4)


def test_the_plain_pass_that_checks_a_quantised_mlx_export_is_masked_too():
    model = model_of("qwen3_5_text")
    truth, text = truth_of(model, SHORT[:2]), mlx_backend(model).text
    from rlcd.backbones.causal.mlx import layers

    np.testing.assert_allclose(layers.plain_hidden(text, SHORT[:2]), truth, atol=1e-4)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU test runs these kernels for real")
def test_fused_kernels_equal_plain_masked_passes_in_tritons_interpreter():
    pytest.importorskip("triton", reason="Triton is published for Linux only")
    model = tiny.model("qwen3", num_attention_heads=2, num_key_value_heads=1)
    truth, backend = truth_of(model, SHORT), torch_backend(model)
    backend.fused = True
    np.testing.assert_allclose(through(Scheduler(backend, 0), SHORT), truth, atol=1e-4)
    backend.static = StaticPasses(backend.decoder, backend._memory, backend.kernels, [128])
    backend.pack_tokens = 100
    np.testing.assert_allclose(through(Scheduler(backend, 0), SHORT), truth, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["qwen3", "qwen3_5_text"])
def test_gpu_kernels_and_graphs_equal_plain_masked_passes(family):
    model = model_of(family)
    truth = truth_of(model, TREES)
    backend = checked_backend(family, model.to("cuda", torch.float16), "fp16", SHORT)
    backend.warm_up()
    assert backend.fused and backend.static
    for backend.pack_tokens in (4096, 97):
        assert distance(through(Scheduler(backend, 0), TREES), truth) < 0.02


def test_the_check_that_an_accelerator_gets_is_bidirectional_too(monkeypatch):
    monkeypatch.setattr("rlcd.backbones.causal.serving.backend.affords_crowd", lambda _: True)
    assert checked_backend("tiny", model_of("llama"), "fp32", SHORT)


@pytest.mark.parametrize("family", ["llama", "qwen3_5_text"])
def test_training_has_the_gradients_of_plain_masked_passes(family, monkeypatch):
    monkeypatch.setattr(attention, "_BRANCH_TOKENS", 32)
    trees, plain = [*SHORT, *tiny.trees((200, 50, 30), bidirectional=True)], model_of(family)
    fast = CausalTrainable(copy.deepcopy(plain), None, "fp32", "full")
    got, wanted = fast.hidden(Pack(trees))[0], plain_hidden(plain, trees)
    torch.testing.assert_close(got, wanted, atol=1e-4, rtol=1e-4)
    slopes = [
        torch.autograd.grad(hidden[:, 0].mean(), [*model.model.parameters()])
        for hidden, model in ((got, fast.module), (wanted, plain))
    ]
    torch.testing.assert_close(*slopes, atol=1e-4, rtol=1e-4)
