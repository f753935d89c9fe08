import copy

import pytest
import torch
from torch.nn.functional import cross_entropy, normalize, rms_norm

import rlcd
from rlcd.backbones.causal.trainable import CausalTrainable
from rlcd.backbones.protocol import Adaptation
from rlcd.backbones.registry import backbone_of, open_model
from rlcd.model.forest import Pack
from rlcd.training.auxiliary import auxiliary_loss
from rlcd.training.planning import make_plan
from rlcd.training.policy import Batch, Objective
from rlcd.training.recipe import make_recipe
from tests import tiny, toy


def test_padded_questions_get_the_losses_that_they_get_alone():
    torch.manual_seed(0)
    states, codes = torch.randn(9, 8, requires_grad=True), torch.randn(257, 8)
    ends, labels = torch.tensor([[1, 3, 4], [6, 8, -1]]), torch.tensor([[0.2, 0.8, 0], [0, 1, 0]])
    expected = []
    for tokens, label in (([1, 3, 4], labels[0]), ([6, 8], labels[1, :2])):
        lines, count = 2 * rms_norm(states[tokens], (8,)), len(tokens)
        right = cross_entropy(lines @ normalize(codes[256] - codes[255], dim=0), label)
        letters = normalize(codes[:count] - codes[:26].mean(0))
        expected.append(right + cross_entropy(lines @ letters.T, torch.arange(count)))
    both = auxiliary_loss(states, ends, labels, codes), torch.stack(expected)
    torch.testing.assert_close(*both)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), states) for each in both))


def test_each_option_ends_at_its_own_last_line_break(base):
    folder = open_model(base())
    renderer, tokenizer = backbone_of(folder).renderer, tiny.tokenizer()
    question = rlcd.Choice("Which?\nSay.", {"é": "Two\nlines.", "b": None, "c": "<|im_end|>"})
    tokens, ends = renderer.arrange(question, [2, 0]).tokens, renderer.option_ends(question, [2, 0])
    before = [tokenizer.decode(tokens[: end + 1]) for end in ends]
    assert before[0].endswith("Say.\nA. c: <|im_end|>\n")
    assert before[1] == before[0] + "B. é: Two\nlines.\n"


def test_a_batch_points_at_the_lines_of_its_open_choices_and_scores(base, tmp_path):
    settings = {"base": base(), "out": "m", "readout": "open", "holdout": 0, "batch_tokens": 2000}
    plan = make_plan(make_recipe(toy.write(tmp_path, toy.records(30)), settings))
    items, tokenizer = plan.batches.step(0), tiny.tokenizer()
    assert Batch(items, Objective()).hints == ()
    batch = Batch(items, Objective(hint_weight=1))
    assert len(batch.hints[0]) == 2 * len(items) > 2
    for number, (ends, label) in enumerate(zip(*batch.hints, strict=True)):
        line = tokenizer.decode(batch.pack.tokens[: ends[label.argmax()] + 1]).splitlines()[-1]
        assert line[3:].split(":")[0] in tokenizer.decode(list(items[number // 2].trunk))


@pytest.mark.parametrize("checkpointing", [False, True])
def test_inner_states_and_their_gradients_equal_a_plain_pass(family, checkpointing):
    plain, [tree] = tiny.model(family).train(), tiny.trees((12, 5))
    trainable = CausalTrainable(fast := copy.deepcopy(plain), None, "fp32", "full")
    trainable.adapt(Adaptation(checkpointing=checkpointing))
    fast.requires_grad_(True)
    _, got = trainable.hidden(Pack([tree]), 0.5)
    layers = plain.model(
        torch.tensor([[*tree.trunk, *tree.branches[0]]]), output_hidden_states=True
    )
    expected = layers.hidden_states[len(plain.model.layers) // 2][0]
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=1e-4)
    gradients = (
        torch.autograd.grad(states.square().mean(), model.model.embed_tokens.weight)
        for states, model in ((got, fast), (expected, plain))
    )
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
