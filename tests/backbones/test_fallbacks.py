"""A fast way that is broken, by a stand-in, is announced and gives way to a plain one."""

import sys
from argparse import Namespace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers.models.qwen3_5 import modeling_qwen3_5

import rlcd
from rlcd.backbones import dense
from rlcd.backbones.causal import delta_rule, flash, fused_layers, layers, layouts, trainable
from rlcd.backbones.causal.attention import BlockAttention
from rlcd.backbones.causal.quantised import dequantise, quantise
from rlcd.backbones.causal.selfcheck import mismatch
from rlcd.backbones.causal.serving import backend, cpu_attention, linear
from rlcd.backbones.causal.serving.torch_kernels import TorchKernels
from rlcd.backbones.protocol import Adaptation, Work
from rlcd.backbones.registry import backbone_of, open_model
from rlcd.backbones.selfcheck import distance
from rlcd.bench import device_check
from rlcd.cli import check
from rlcd.model.forest import Pack
from tests import tiny

CPU = torch.device("cpu")
TREES = tiny.trees((230, 40, 3), (5, 2))
FAULTS = {
    "always": lambda pack: True,
    "long trunks": lambda pack: any(trunk.length > 128 for trunk in pack.trunks),
    "many trees": lambda pack: len(pack.trees) > 16,
    "a past": lambda pack: pack.slots > pack.size,
    "padding": lambda pack: len(pack.trees) > 3 and not pack.trees[-1].branches,
}


@pytest.fixture(autouse=True)
def _probe_afresh():
    probes = [delta_rule.training_rule, flash.has_flash, fused_layers._has_gate]
    probes += [cpu_attention._has_fused_kernel, dense._has_packed_product]
    probes += [linear._has_integer_product]
    for probe in probes:
        probe.cache_clear()
    yield
    for probe in probes:
        probe.cache_clear()


def broken(*_, **__):
    raise RuntimeError("no such operator")


def truth(family):
    with torch.no_grad():
        return layers.plain_hidden(tiny.model(family), TREES).numpy()


def pretend_gpu(monkeypatch, fault, plain_too=False):
    """Fused kernels are torch's, but read the wrong tokens in a pack that meets the fault."""

    class Faulty(TorchKernels):
        def load(self, pack):
            super().load(pack)
            if FAULTS[fault](pack):
                self.tokens = self.tokens + 1

    def kernels(self, _):
        return (Faulty if self.fused or plain_too else TorchKernels)(self.decoder)

    monkeypatch.setattr(backend, "_suits_triton", lambda _: True)
    monkeypatch.setattr(backend, "affords_crowd", lambda _: True)
    monkeypatch.setattr(backend, "SIZES", [64, 512])
    monkeypatch.setattr(backend.TorchBackend, "kernels", kernels)


@pytest.mark.parametrize("fault", FAULTS)
def test_wrong_fused_kernels_give_way_to_plain_ones(fault, base, monkeypatch, capsys):
    pretend_gpu(monkeypatch, fault)
    served, _ = backbone_of(open_model(base("qwen3_5_text"))).serve("cpu", "fp32")
    served.warm_up()
    assert (served.fused, served.static) == (fault == "padding", None)
    name = "static sizes" if fault == "padding" else "the fused kernels"
    assert f"The check of {name} failed (off by" in capsys.readouterr().err
    assert distance(served.run([*map(Work, TREES)])[0], truth("qwen3_5_text")) < 1e-4


def test_a_model_is_refused_if_no_path_passes(base, monkeypatch):
    pretend_gpu(monkeypatch, "long trunks", plain_too=True)
    with pytest.raises(rlcd.ModelError, match="self-check"):
        rlcd.load(base(), device="cpu", precision="fp32")


def test_experts_in_16_bits_may_differ_on_a_few_answers_but_never_by_nan():
    config, expected = tiny.config("qwen3_moe"), np.ones((3, 2))
    rerouted = expected * [[1], [1], [2]]
    assert mismatch(rerouted, expected, config, "bf16") == 0
    assert mismatch(rerouted, expected, config, "fp32") == 1
    assert mismatch(expected * [[1], [1], [np.nan]], expected, config, "bf16") == np.inf


def test_one_answer_of_a_crowd_may_be_off_by_twice_the_limit_and_no_more():
    config, expected = tiny.config("qwen3"), np.ones((33, 2))
    assert mismatch(np.vstack([[1.5, 1.5], expected[1:]]), expected, config, "bf16") == 0.25
    assert mismatch(1.5 * expected, expected, config, "bf16") == 0.5


def test_a_wrong_fused_training_pass_gives_way_to_the_plain_one(base, monkeypatch, capsys):
    class Faulty(BlockAttention):
        def attend_large(self, *inputs):
            return [-out for out in super().attend_large(*inputs)]

    monkeypatch.setattr(trainable, "affords_crowd", lambda _: True)
    monkeypatch.setattr(trainable, "has_flash", lambda *_: True)
    monkeypatch.setattr(layouts, "FlashAttention", Faulty)
    loaded = backbone_of(open_model(base())).train(CPU, "fp32", "lora", False)
    assert "The check of the fused pass failed" in capsys.readouterr().err
    assert distance(loaded.hidden(Pack(TREES))[0].detach().numpy(), truth("qwen3")) < 1e-4


@pytest.mark.parametrize("backward", [None, broken, lambda grad: -grad])
def test_fla_trains_only_if_its_gradients_are_right(backward, monkeypatch, capsys):
    reference = modeling_qwen3_5.torch_chunk_gated_delta_rule

    def rule(*inputs, **options):
        out, state = reference(*inputs, **options)
        if backward:
            out.register_hook(backward)
        return out, state

    monkeypatch.setattr(delta_rule, "_has_fla", lambda _: True)
    module = SimpleNamespace(chunk_gated_delta_rule=rule)
    monkeypatch.setitem(sys.modules, "fla.ops.gated_delta_rule", module)
    with torch.no_grad():
        chosen = delta_rule.training_rule(CPU, torch.bfloat16, 4, 32, 32)
    assert (chosen is delta_rule.plain_rule) == bool(backward)
    assert ("check of flash-linear-attention failed" in capsys.readouterr().err) == bool(backward)


def test_a_plain_pass_does_not_rely_on_fla(monkeypatch):
    expected = truth("qwen3_5_text")
    monkeypatch.setattr(delta_rule, "_has_fla", lambda _: True)
    monkeypatch.setattr(modeling_qwen3_5, "torch_chunk_gated_delta_rule", broken)
    assert distance(truth("qwen3_5_text"), expected) < 1e-4
    assert modeling_qwen3_5.torch_chunk_gated_delta_rule is broken


class FlashOperators:
    """torch's variable-length flash attention, with its log-sum-exp in a given layout."""

    def __init__(self, layout):
        self.layout = layout

    def scores(self, q, k, rows, columns, causal):
        for (a, b), (c, d) in zip(
            *(x.unfold(0, 2, 1).tolist() for x in (rows, columns)), strict=True
        ):
            scores = torch.einsum("qhd,khd->hqk", q[a:b], k[c:d].repeat_interleave(2, 1))
            if causal:
                scores = scores + torch.full_like(scores, -torch.inf).triu(1)
            yield slice(a, b), slice(c, d), scores * q.shape[2] ** -0.5

    def _flash_attention_forward(self, q, k, v, rows, columns, longest, _, __, causal, ___):
        outs, sums = [], []
        for _, seen, scores in self.scores(q, k, rows, columns, causal):
            outs.append(scores.softmax(-1) @ v[seen].repeat_interleave(2, 1).transpose(0, 1))
            sums.append(scores.logsumexp(-1))
        padded = torch.stack([torch.nn.functional.pad(x, (0, longest - x.shape[1])) for x in sums])
        lse = {"cuda": torch.cat(sums, 1), "rocm": padded, "other": torch.cat(sums, 1).T}
        return torch.cat(outs, 1).transpose(0, 1), lse[self.layout], None, None, None

    @torch.enable_grad()
    def _flash_attention_backward(self, grad, q, k, v, out, lse, rows, columns, *rest):
        q, k, v = inputs = [x.detach().requires_grad_() for x in (q, k, v)]
        total = 0
        for n, (own, seen, scores) in enumerate(self.scores(q, k, rows, columns, rest[3])):
            sums = lse[n, :, : scores.shape[1]] if self.layout == "rocm" else lse[:, own]
            pulls = torch.einsum("qhd,khd->hqk", grad[own], v[seen].repeat_interleave(2, 1))
            pulls = pulls - (grad * out.detach())[own].sum(-1).T[..., None]
            total += ((scores - sums[..., None]).exp() * pulls).sum()
        return torch.autograd.grad(total, inputs)


@pytest.mark.parametrize("layout", ["cuda", "rocm", "other"])
def test_flash_attention_is_used_only_with_a_known_log_sum_exp(layout, monkeypatch, capsys):
    monkeypatch.setattr(flash, "_offered", lambda *_: True)
    monkeypatch.setattr(flash, "_aten", FlashOperators(layout))
    assert flash.has_flash(CPU, torch.float32, 16) == (layout != "other")
    assert ("check of flash attention failed" in capsys.readouterr().err) == (layout == "other")


def test_a_model_answers_and_trains_without_torchs_private_functions(base, monkeypatch, capsys):
    expected = truth("qwen3")
    for name in ("_is_avx2_supported", "_is_avx512_bf16_supported", "_is_vnni_supported"):
        monkeypatch.delattr(torch.cpu, name, raising=False)
    for module in (dense, linear):
        monkeypatch.setattr(module, "cpu_has", lambda _: True)
    monkeypatch.setattr(torch, "_int_mm", broken)
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", broken)
    monkeypatch.setattr(torch.ops.aten, "_scaled_dot_product_flash_attention_for_cpu", broken)
    monkeypatch.setattr(torch.ops.aten, "silu_backward", None)
    backbone = backbone_of(open_model(base()))
    backbone.serve("cpu", "auto")
    assert distance(backbone.serve("cpu", "fp32")[0].run([*map(Work, TREES)])[0], expected) < 1e-4

    loaded = backbone.train(CPU, "fp32", "full", False)
    loaded.adapt(Adaptation())
    loaded.hidden(Pack(TREES))[0].sum().backward()

    x, (values, scale) = torch.randn(3, 8), quantise(torch.randn(4, 8), 8)
    product = linear.TensorWeights({"a.weight": values, "a.weight_scale": scale}, x.dtype).linear(
        "a"
    )
    torch.testing.assert_close(product(x), x @ dequantise(values, scale, x.dtype).T)
    notices = capsys.readouterr().err
    assert all(name in notices for name in ("int8 product", "attention kernel", "fused gate"))


@pytest.mark.parametrize("fault", ["always", "static sizes", "every path"])
def test_rlcd_check_fails_on_any_fallback_or_refusal(fault, monkeypatch, capsys):
    config = tiny.config("qwen3", initializer_range=0.02)
    monkeypatch.setattr(device_check, "small_config", lambda _: config)
    pretend_gpu(
        monkeypatch, "padding" if fault == "static sizes" else "always", fault == "every path"
    )
    assert check.run(Namespace(device="cpu", precision="fp32")) == 1
    reason = {"always": "fused kernels failed", "every path": "self-check"}.get(fault, fault)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 2 and all(x.startswith("FAILED") and reason in x for x in lines)
