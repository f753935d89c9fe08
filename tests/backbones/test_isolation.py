"""No answer depends on what a buffer held before, or on another tree's NaN or infinity."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from rlcd.backbones.causal.layers import plain_hidden
from rlcd.backbones.causal.serving.backend import TorchBackend, take_apart
from rlcd.backbones.causal.serving.static import StaticPasses
from rlcd.backbones.protocol import Work
from rlcd.model.forest import Pack, Tree
from tests import tiny

# The interpreter's time goes with the number of layers and heads.
NARROW = {"num_attention_heads": 2, "num_key_value_heads": 1, "num_hidden_layers": 2}
HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # numpy meets the NaN.


@pytest.fixture(autouse=True)
def _new_tensors_hold_nan():
    torch.use_deterministic_algorithms(True, warn_only=True)
    assert torch.empty(1).isnan()
    yield
    torch.use_deterministic_algorithms(False)


def narrow(family, **changes):
    return tiny.model(family, **NARROW | (HYBRID if family in tiny.HYBRIDS else {}) | changes)


def eager_and_static(model, packs, fused):
    """Yield each pack's number, and its hidden states from either path."""
    if fused:
        pytest.importorskip("triton", reason="Triton is published for Linux only")
    if fused and DEVICE == "cuda":
        pytest.skip("the interpreter is off where there is a GPU")
    backend = TorchBackend(take_apart(model, torch.float32), "fp32", packs[0])
    backend.fused, memory = fused, backend._memory
    static = StaticPasses(backend.decoder, memory, backend.kernels, [32, 64, 128, 256, 512])
    for number, trees in enumerate(packs):
        for backend.static in (None, static):
            for part in (memory.keys_values, memory.states, memory.tails):
                part.fill_(torch.nan)
            yield number, backend.run([Work(tree) for tree in trees])[0]
        assert fused or static.run(Pack(trees)) is not None


def assert_right_from_nan(model, counts, fused):
    trees = tiny.trees(*((1 + n % 3, 1 + n % 2) for n in range(max(counts))))
    with torch.no_grad():
        truth = plain_hidden(model, trees).numpy()
    for number, got in eager_and_static(model, [trees[:count] for count in counts], fused):
        np.testing.assert_allclose(got, truth[: counts[number]], atol=1e-4)


def test_torchs_kernels_read_nothing_left_over_for_1_to_31_trees(family):
    assert_right_from_nan(narrow(family), range(1, 32), fused=False)


def test_fused_kernels_read_nothing_left_over(family):
    """Set RLCD_EVERY_COUNT to try 1 to 31 trees, which takes minutes."""
    counts = (1, 3, 31) if family == "qwen3_5_text" else (3,)
    every = "RLCD_EVERY_COUNT" in os.environ
    assert_right_from_nan(narrow(family), range(1, 32) if every else counts, fused=True)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("family", ["qwen3_moe", "qwen3_5_text"])
def test_nan_stays_in_its_tree_and_the_fillers_reaches_none(family, fused):
    model, (first, last) = narrow(family), tiny.trees((4, 2), (3, 1, 2))
    with torch.no_grad():
        truth = plain_hidden(model, [first, last]).numpy()
        model.model.embed_tokens.weight[0] = torch.nan
    for _, got in eager_and_static(model, [[first, Tree([5, 0, 6], [[7]]), last]], fused):
        assert np.isnan(got[1]).all()
        np.testing.assert_allclose(got[[0, 2, 3]], truth, atol=1e-4)


@pytest.mark.parametrize("fused", [False, True])
def test_a_value_that_overflows_spoils_its_own_answer_and_no_other(fused):
    model, (first, last) = narrow("llama", num_hidden_layers=1), tiny.trees((4, 2), (3, 1))
    with torch.no_grad():  # Only token 1500 has this dimension. Its keys stay finite.
        embedding = model.model.embed_tokens.weight
        embedding[:, 0], embedding[1500, 0] = 0, 9
        model.model.layers[0].self_attn.v_proj.weight[0, 0] = 3e38
        truth = plain_hidden(model, [first, last]).numpy()
    for _, got in eager_and_static(model, [[first, Tree([5, 1500], [[7]]), last]], fused):
        assert np.isnan(got[1]).all()
        np.testing.assert_allclose(got[[0, 2]], truth, atol=1e-4)


def test_the_published_head_size_is_right_in_its_longer_chunks():
    model = narrow("qwen3_5_text", linear_key_head_dim=128, linear_value_head_dim=128)
    trees = tiny.trees((70, 3))
    with torch.no_grad():
        truth = plain_hidden(model, trees).numpy()
    np.testing.assert_allclose(next(eager_and_static(model, [trees], True))[1], truth, atol=1e-4)


COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from rlcd.backbones.causal.serving.fused import delta, kernels

sizes = {"STRIDE": 392, "HEADS": 4, "KEY_HEADS": 2, "KEY_DIM": 32, "DIM": 32}
sizes["LEVELS"] = kernels.chunk_levels(32, 32)
types = "*bf16 *bf16 *fp32 *fp32 *i32 *bf16 *fp32".split() + ["constexpr"] * len(sizes)
source = triton.compiler.ASTSource(delta.prepare, dict(zip(delta.prepare.arg_names, types)), sizes)
code = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"]
assert "mma.sync" in code and "wgmma" not in code
"""


def test_narrow_heads_avoid_the_instructions_that_hoppers_assembler_gets_wrong(root, tmp_path):
    pytest.importorskip("triton.backends.nvidia", reason="needs Triton for NVIDIA cards")
    settings = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", COMPILE], cwd=root, env=settings, check=True)
