"""One contract for every family: a forest equals one plain pass per question."""

import copy

import pytest
import torch

from rlcd.backbones.causal import attention
from rlcd.backbones.causal.layers import plain_hidden
from rlcd.backbones.causal.layouts import Distinct
from rlcd.backbones.causal.trainable import CausalTrainable
from rlcd.backbones.device import DTYPES
from rlcd.backbones.protocol import Adaptation
from rlcd.model.forest import Pack, Tree
from tests import tiny

SHAPES = [(5, 3, 7, 1), (1, 2), (230, 40, 3, 70), (20, 9), (70, 66, 2)]
PRECISIONS = {dtype: name for name, dtype in DTYPES.items()}


def test_a_pack_has_no_padding_and_branches_continue_their_trunk():
    pack = Pack([Tree([1, 2], [[3], [4, 5]]), Tree([6], [[7]], past=10)])
    assert pack.tokens.tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert pack.positions.tolist() == [0, 1, 2, 2, 3, 10, 11]
    assert pack.reads.tolist() == [2, 4, 6]


def test_a_token_is_computed_once_for_all_paths_that_start_alike():
    pack = Pack([Tree([1, 2], [[3, 4], [3, 5]]), Tree([1, 7], [[3]])])
    kept, stands_for = Distinct.of(pack)
    assert kept.tolist() == [0, 1, 2, 3, 5, 7, 8]
    assert stands_for.tolist() == [0, 1, 2, 3, 2, 4, 0, 5, 6]


def logits_and_gradients(model, hidden):
    logits = hidden.float() @ model.lm_head.weight[:7].detach().float().T
    logits.log_softmax(-1)[:, 0].mean().backward()
    return logits.detach(), {name: p.grad for name, p in model.model.named_parameters()}


def both_ways(family, checkpointing, device="cpu", dtype=torch.float32):
    plain = (tiny.model if dtype == torch.float32 else tiny.steady)(family).to(device).train()
    fast = CausalTrainable(copy.deepcopy(plain), None, PRECISIONS[dtype], "full")
    fast.adapt(Adaptation(checkpointing=checkpointing))
    fast.module.requires_grad_(True)
    trees = tiny.trees(*SHAPES)
    trees += [Tree(trees[0].trunk[:3] + trees[3].trunk, [trees[0].branches[1][:n] for n in (4, 7)])]
    trees += [Tree(trees[2].trunk[:30], [trees[2].trunk[30:34]])]  # These two share their starts.
    got = logits_and_gradients(fast.module, fast.hidden(Pack(trees))[0])
    return got, logits_and_gradients(plain, plain_hidden(plain, trees))


@pytest.mark.parametrize("checkpointing", [False, True])
def test_forest_logits_and_gradients_equal_plain_passes(family, checkpointing):
    torch.testing.assert_close(*both_ways(family, checkpointing), atol=1e-4, rtol=1e-4)


def test_branches_taken_in_recomputed_chunks_equal_plain_passes(monkeypatch):
    monkeypatch.setattr(attention, "_BRANCH_TOKENS", 32)
    monkeypatch.setattr(attention, "_KEPT_KEYS", 8)
    torch.testing.assert_close(*both_ways("qwen3", False), atol=1e-4, rtol=1e-4)


def test_no_mask_covers_the_pack():
    plan = attention.BlockAttention(Pack(tiny.trees(*[(20, 5)] * 400)), torch.device("cpu"))
    assert sum(block.mask(torch.float32).numel() for block in plan.small) == 400 * 25 * 25


def test_experts_in_bf16_equal_plain_passes_but_for_rounding():
    assert_close_but_for_rounding("qwen3_moe", False, "cpu", torch.bfloat16)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("checkpointing", [False, True])
def test_gpu_forest_equals_plain_passes(family, checkpointing, dtype):
    assert_close_but_for_rounding(family, checkpointing, "cuda", dtype)


def assert_close_but_for_rounding(family, checkpointing, device, dtype):
    (logits, gradients), (plain, plain_gradients) = both_ways(family, checkpointing, device, dtype)
    got, wanted = (
        torch.cat([each.flatten() for each in both.values()])
        for both in (gradients, plain_gradients)
    )
    # Rounding, relative to the whole vector.
    limit = {torch.float32: 0.01, torch.float16: 0.02, torch.bfloat16: 0.08}[dtype]
    assert (logits - plain).norm() < limit * plain.norm()
    assert (got - wanted).norm() < limit * wanted.norm()
