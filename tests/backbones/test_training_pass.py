"""Joined adapters, frozen layers, static passes and compiled layers all give plain gradients."""

import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rlcd.backbones import graphs
from rlcd.backbones.causal import forward, layouts
from rlcd.backbones.causal.layers import plain_hidden
from rlcd.backbones.causal.trainable import CausalTrainable, _add_adapter
from rlcd.backbones.device import release_memory
from rlcd.backbones.fallback import FALLBACKS, step_error
from rlcd.backbones.protocol import Adaptation
from rlcd.backbones.registry import backbone_of, open_model
from rlcd.model.forest import Pack, Tree
from tests import encoders, tiny

CPU = torch.device("cpu")


class Tape(TorchDispatchMode):
    """Repeats operators as a CUDA graph does: on the same memory, and with none of the Python."""

    WAITS = ("_local_scalar_dense", "nonzero", "masked_select", "lift_fresh", "equal", "unique")

    def __init__(self, action):
        super().__init__()
        self.calls = []
        with self:
            action()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        out = operator(*args, **kwargs or {})
        if any(name in operator.__name__ for name in self.WAITS):
            raise RuntimeError(f"{operator} needs the host")
        if not operator.is_view and torch.Tag.inplace_view not in operator.tags:
            kept = tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}, out))
            self.calls.append((operator, *kept))
        return out

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, out in self.calls:
            for old, new in zip(*map(tree_leaves, (out, operator(*args, **kwargs))), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


@pytest.fixture
def tapes(monkeypatch):
    made = []

    def record(_, *actions):
        for action in actions:
            action()
        made.extend(map(Tape, actions))
        return [tape.replay for tape in made[-len(actions) :]]

    monkeypatch.setattr(graphs._Recorder, "record", record)
    FALLBACKS.clear()
    return made


def adapted(family, how, device="cpu", precision="fp32"):
    """Give a model under peft's own layers, and the same as rlcd trains it."""
    plain = _add_adapter(tiny.model(family), 4, range(0)).to(device)
    for name, weight in plain.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.05)
    fast = CausalTrainable(copy.deepcopy(plain), None, precision, "lora")
    fast.adapt(how)
    return plain, fast


def assert_same_gradients(plain, fast, packs, tolerance=1e-4):
    """The packs' gradients add up, as in a step."""
    for trees in packs:
        expected, got = plain_hidden(plain, trees), fast.hidden(Pack(trees))[0].float()
        assert (got - expected).norm() < tolerance * expected.norm()
        for hidden in (expected, got):
            hidden[:, 0].sum().backward()
    names = [name for name, each in fast.module.named_parameters() if each.requires_grad]
    got, wanted = (
        torch.cat([model.get_parameter(name).grad.flatten() for name in names])
        for model in (fast.module, plain)
    )
    assert (got - wanted).norm() < tolerance * wanted.norm()


def packs(count=3):
    """Packs of one static size, whose trees differ in length and share their first tokens."""
    drawn = (
        tiny.trees((9 + n, 3, 2), (4, 5 - n), (30, 1, 9), (6, 2), seed=n) for n in range(count)
    )
    return [[Tree((5, 6, *tree.trunk), tree.branches) for tree in trees] for trees in drawn]


def test_joined_adapters_give_pefts_gradients(family):
    assert_same_gradients(*adapted(family, Adaptation()), packs(1))


def test_frozen_layers_are_computed_once_and_change_no_gradient_above_them(family):
    plain, fast = adapted(family, Adaptation(frozen_share=0.5))
    first, second = packs(2)
    fast.expect([Tree(tree.trunk, tree.branches[:1]) for tree in first])
    assert_same_gradients(plain, fast, [first, second + first[:1]])
    layers, calls = forward.text_model(fast.module).layers, []
    assert not any(each.requires_grad for each in layers[0].parameters())
    layers[0].register_forward_hook(lambda *_: calls.append(1))
    fast.hidden(Pack([first[1], first[3]]))
    assert not calls


@pytest.mark.parametrize("family", tiny.DENSE)
def test_one_recording_serves_other_packs_and_later_weights(family, tapes):
    plain, fast = adapted(family, Adaptation(static=True))
    assert_same_gradients(plain, fast, packs())
    for model in (plain, fast.module):
        torch.optim.SGD([each for each in model.parameters() if each.requires_grad], 0.01).step()
        model.zero_grad()
    assert_same_gradients(plain, fast, packs(1), 1e-3)
    assert (len(tapes), FALLBACKS) == (2, [])


def test_a_pack_that_no_static_size_holds_runs_eagerly(tapes):
    assert_same_gradients(*adapted("llama", Adaptation(static=True)), [tiny.trees((1030, 3))])
    assert not tapes


@pytest.mark.parametrize("bidirectional", [False, True])
def test_static_passes_give_inner_states_and_keep_the_attention_mode(bidirectional, tapes):
    eager, static = (adapted("qwen3", Adaptation(static=each))[1] for each in (False, True))
    static.module.load_state_dict(eager.module.state_dict())
    for trees in packs(2):
        pack = Pack([Tree(each.trunk, each.branches, 0, bidirectional) for each in trees])
        torch.testing.assert_close(
            static.hidden(pack, 0.5), eager.hidden(pack, 0.5), atol=1e-4, rtol=0
        )
    assert (len(tapes), FALLBACKS) == (2, [])


@pytest.mark.parametrize("kind", encoders.FAMILIES)
def test_an_encoders_recording_serves_other_packs(kind, encoder, tapes):
    backbone = backbone_of(open_model(encoder(kind)))
    trainable = backbone.train(CPU, "fp32", "full", False)
    trainable.adapt(Adaptation(static=True))
    weights = [each for each in trainable.module.parameters() if each.requires_grad]
    for words in (["a red one", "blue " * 9, "so"], ["green " * 7, "no", "yes it is", "x"]):
        texts = [backbone.renderer.trunk(each) for each in words]

        def eager(texts=texts):
            static, trainable._static = trainable._static, None
            out, trainable._static = trainable.embed(texts), static
            return out

        assert step_error(lambda texts=texts: trainable.embed(texts), eager, weights) < 1e-4
    assert (len(tapes), FALLBACKS) == (2, [])


@pytest.mark.parametrize("fault", ["output", "gradient", "host"])
def test_a_wrong_static_pass_gives_way_to_the_eager_one(fault, tapes, monkeypatch, capsys):
    attend = layouts.StaticLayout.attend

    def faulty(*inputs):
        out = attend(*inputs)
        if fault == "host":
            out.sum().item()
        return {"output": 2 * out, "gradient": 2 * out - out.detach(), "host": out}[fault]

    monkeypatch.setattr(layouts.StaticLayout, "attend", faulty)
    assert_same_gradients(*adapted("qwen3", Adaptation(static=True)), packs(2))
    assert capsys.readouterr().err.count("The check of static steps failed") == 1


@pytest.mark.parametrize("wrong", [False, True])
def test_compiled_layers_are_used_only_if_they_are_right(wrong, monkeypatch, capsys):
    def compiled(half, **options):
        traced = original(half, backend="aot_eager", fullgraph=True, **options)
        return (lambda layer, x, *rest: traced(layer, 2 * x, *rest)) if wrong else traced

    original = torch.compile
    monkeypatch.setattr(torch, "compile", compiled)
    monkeypatch.setattr(forward, "_compiled", forward.cache(forward._compiled.__wrapped__))
    both = adapted("qwen3_5_text", Adaptation(compiled=True))
    assert_same_gradients(*both, packs(1))
    with torch.compiler.set_stance("force_eager"):  # As when torch gives up on recompiling.
        assert_same_gradients(*both, packs(1))
    assert ("check of the compiled layers failed" in capsys.readouterr().err) == wrong


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("family", tiny.DENSE)
def test_gpu_graphs_give_plain_gradients(family, precision, compiled):
    FALLBACKS.clear()
    both = adapted(family, Adaptation(static=True, compiled=compiled), "cuda", precision)
    assert_same_gradients(
        *both, [*packs(), tiny.trees((300, 9))], 0.01 if precision == "fp32" else 0.1
    )
    assert not FALLBACKS


@pytest.mark.gpu
def test_gpu_training_goes_on_after_a_recording_breaks(monkeypatch, capsys):
    attend = layouts.StaticLayout.attend
    monkeypatch.setattr(layouts.StaticLayout, "attend", lambda *x: attend(*x).cpu().cuda())
    assert_same_gradients(*adapted("qwen3", Adaptation(static=True), "cuda"), packs(), 0.01)
    release_memory()
    assert "The check of static steps failed" in capsys.readouterr().err
