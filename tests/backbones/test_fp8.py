"""FP8 exports: expanded where the device has no such product, and isolated where it has."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from rlcd.backbones.causal.merged import write_merged
from rlcd.backbones.causal.quantised import FP8, dequantise, quantise
from rlcd.backbones.causal.serving import fp8
from rlcd.backbones.fallback import samples
from rlcd.backbones.protocol import Work
from rlcd.backbones.registry import backbone_of, open_model
from rlcd.backbones.selfcheck import distance
from rlcd.cli.main import main
from rlcd.model.folder import QUANTISED
from rlcd.model.heads import Heads
from tests import tiny

TREES = tiny.trees((9, 3, 5), (40, 2), (1, 1))


@pytest.fixture
def export(base, tmp_path):
    """Writes a family's export, and gives a function that serves it."""

    def write(family):
        source, heads = open_model(base(family)), Heads(np.zeros((1, 64)), np.zeros(1))
        write_merged(source, backbone_of(source).renderer, tmp_path, "cuda", "fp8", heads)
        manifest = replace(source.manifest, weights="quantised", bits=8)
        backbone = backbone_of(replace(source, path=tmp_path, manifest=manifest))
        return lambda precision, device="cpu": backbone.serve(device, precision)[0]

    return write


@pytest.fixture
def card(monkeypatch):
    """Has the CPU stand in for a card, with torch's own checks of a card's operands."""
    product = torch._scaled_mm

    def scaled_mm(*arguments, **options):
        with torch._subclasses.FakeTensorMode():
            operands = [
                torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cuda")
                for x in arguments[:4]
            ]
            torch._meta_registrations._check_scaled_mm_sizes(*operands)
        return product(*arguments, **options)

    monkeypatch.setattr(torch, "_scaled_mm", scaled_mm)
    monkeypatch.setattr(fp8, "_has_fp8", lambda device, dtype: dtype == torch.bfloat16)
    fp8._checked_rounding.cache_clear()
    yield
    fp8._checked_rounding.cache_clear()


def hidden(backend, trees=TREES):
    return backend.run([*map(Work, trees)])[0]


def test_each_weight_keeps_three_bits_of_mantissa_whatever_its_rows_size():
    weight = torch.tensor([[448.0, -17.0, 1.06], [0.448, -0.019, 0.00107], [0, 0, 0]])
    expected = torch.tensor([[448.0, -16.0, 1.0], [0.448, -0.02, 0.001125], [0, 0, 0]])
    weight[:2, 1] += torch.tensor([0.01, -0.00001])  # Clear of the ties.
    torch.testing.assert_close(dequantise(*quantise(weight, "fp8"), torch.float32), expected)


def test_a_cpu_expands_an_export_and_gives_its_plain_pass(export, family, tmp_path):
    backend = export(family)("fp32")  # Loading compares it with the plain pass, to 0.2%.
    assert backend.rounding == "fp32"
    assert FP8 in {each.dtype for each in load_file(tmp_path / QUANTISED).values()}


@pytest.mark.parametrize("family", ["qwen2", "qwen3_5_text"])
def test_fp8_products_stay_near_the_expanded_weights(card, export, family):
    serve = export(family)
    backend = serve("bf16")
    assert "fp8 products" in backend.description
    assert distance(hidden(backend), hidden(serve("fp32"))) < 0.3


def test_a_huge_token_changes_no_other_tokens_product(card):
    x, weight = samples("cpu", torch.bfloat16, (4, 64), (32, 64))
    product = fp8.fp8_product(*quantise(weight, "fp8"), None, x.dtype)
    assert torch.equal(product(torch.cat([x, 1e4 * x]))[:4], product(x))


def test_a_wrong_product_is_announced_and_not_used(card, export, monkeypatch, capsys):
    right = torch._scaled_mm
    monkeypatch.setattr(torch, "_scaled_mm", lambda *args, **named: 1.1 * right(*args, **named))
    assert export("qwen3")("bf16").rounding == "bf16"
    assert "The check of the FP8 product failed" in capsys.readouterr().err


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU test runs this kernel for real")
def test_the_fused_rounding_equals_torchs_in_tritons_interpreter():
    pytest.importorskip("triton", reason="Triton is published for Linux only")
    from rlcd.backbones.causal.serving.fused.rounding import round_tokens

    [x] = samples("cpu", torch.float32, (5, 48))
    x *= torch.tensor([[0], [1e-3], [1], [1], [1e4]])
    (values, scales), expected = round_tokens(x), quantise(x, "fp8")
    torch.testing.assert_close(scales, expected[1])
    assert (values.float() == expected[0].float()).float().mean() > 0.9


@pytest.mark.gpu
def test_gpu_fp8_products_are_fused_and_replayed_from_graphs(export, family):
    if not fp8._has_fp8(torch.device("cuda"), torch.bfloat16):
        pytest.skip("needs an NVIDIA card with FP8")
    serve = export(family)
    backend, expected = serve("bf16", "cuda"), hidden(serve("fp32"))
    assert fp8._checked_rounding(backend.decoder.device).__name__ == "round_tokens"
    backend.warm_up()
    assert backend.rounding == "fp8" and backend.fused
    assert bool(backend.static) == backend.recordable
    errors = np.linalg.norm(hidden(backend) - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert np.median(errors) < 0.3


def test_the_command_writes_a_checked_export_for_cuda_alone(trained, tmp_path, capsys):
    words = [
        "export",
        str(trained),
        "--bits",
        "fp8",
        "--accept-drift",
        "--out",
        str(tmp_path / "e"),
    ]
    assert main([*words, "--target", "mlx"]) == 2 and "--target cuda" in capsys.readouterr().err
    assert main([*words, "--target", "cuda"]) == 0
    assert FP8 in {each.dtype for each in load_file(tmp_path / "e" / QUANTISED).values()}
    assert open_model(tmp_path / "e").manifest.bits == 8
