import itertools

import pytest
import torch

import rlcd
from rlcd.training.rewards import (
    divergence,
    exact_loss,
    sample_actions,
    sampled_loss,
    verdict_loss,
)
from tests import toy

LOGITS = torch.tensor([[0.3, -1.0, 0.8, -torch.inf]], dtype=torch.float64)
SHARES = torch.tensor([[0.2, 0.5, 0.3, 0.0]], dtype=torch.float64)
ORDINAL = torch.tensor([True])


def gradient(loss):
    logits = LOGITS.clone().requires_grad_()
    return torch.autograd.grad(loss(logits).sum(), logits)[0]


def test_exact_losses_match_hand_calculation():
    logits, label = torch.tensor([[0.5, 0.25, 0.25]]).log(), torch.tensor([[0.0, 0.0, 1.0]])
    wanted = {"log": 1.386294, "brier": 0.875 / 2, "rps": 0.8125 / 2, "correct": 0.75}
    for reward, value in wanted.items():
        assert exact_loss(logits, label, ORDINAL, reward).item() == pytest.approx(value)
    assert exact_loss(logits, label, ~ORDINAL, "rps").item() == pytest.approx(wanted["brier"])
    assert divergence(logits, logits.exp()).item() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("samples", [1, 3])
@pytest.mark.parametrize("reward", ["log", "brier", "rps", "correct"])
def test_the_sampled_gradients_mean_is_the_exact_gradient(reward, samples):
    p, mean = LOGITS.softmax(-1)[0], 0
    for draw in itertools.product(range(3), repeat=samples):
        actions = torch.tensor([draw])
        loss = lambda z, actions=actions: sampled_loss(z, SHARES, ORDINAL, reward, actions)  # noqa: E731
        mean += p[actions].prod() * gradient(loss)
    torch.testing.assert_close(mean, gradient(lambda z: exact_loss(z, SHARES, ORDINAL, reward)))


def test_actions_are_drawn_in_proportion_and_never_absent():
    noise = (torch.arange(1000) / 1000)[None]
    actions = sample_actions(torch.tensor([[0.0, 0.25, 0.75, 0.0]]), noise)
    assert actions[0].bincount(minlength=4).tolist() == [0, 250, 750, 0]


def mean_verdict_gradient(reward, truth, logging):
    total = 0
    for action, correct in itertools.product(range(3), (0.0, 1.0)):
        chance = logging[action] * (truth[action] if correct else 1 - truth[action])
        told = torch.tensor([action]), torch.tensor([correct]), torch.tensor([logging[action]])
        total += chance * gradient(lambda z, told=told: verdict_loss(z, *told, reward))
    return total


def test_weighted_verdicts_give_the_brier_gradient_under_any_logging_policy():
    exact = gradient(lambda z: exact_loss(z, SHARES, ORDINAL, "brier"))
    got = mean_verdict_gradient("brier", SHARES[0], [0.7, 0.1, 0.2])
    torch.testing.assert_close(got, exact, atol=1e-6, rtol=0)


def test_the_verdicts_log_score_rests_at_the_true_probabilities():
    truth = LOGITS.softmax(-1)[0]
    assert mean_verdict_gradient("log", truth, [0.7, 0.1, 0.2]).abs().max() < 1e-9
    assert mean_verdict_gradient("correct", truth, [0.7, 0.1, 0.2]).abs().max() > 0.01


TRUTH = {"red": 0.8, "blue": 0.3}


@pytest.mark.parametrize(
    ("reward", "estimator"), [("log", "exact"), ("brier", "sampled"), ("correct", "sampled")]
)
def test_proper_rewards_recover_known_probabilities_and_correctness_does_not(
    reward, estimator, family, base, tmp_path
):
    draws = torch.rand(1600, generator=torch.Generator().manual_seed(0)).tolist()
    rows = [
        {"state": state, "labels": {"loud": draw < TRUTH[state]}}
        for draw, state in zip(draws, itertools.cycle(TRUTH))
    ]
    settings = {"reward": reward, "gradient": estimator, "batch_tokens": 500, "holdout": 0}
    settings |= {
        "head_learning_rate": 4e-3,
        "learning_rate": 2e-3,
        "open_share": 0,
        "kl_share": 0,
        "out": tmp_path / "m",
    }
    model = rlcd.train(rows, questions=toy.QUESTIONS, base=base(family), **toy.QUICK | settings)
    errors = [abs(model.decide(state)["loud"]["noul"] - p) for state, p in TRUTH.items()]
    # 800 draws pin each probability to about 0.03, and 60 steps of Adam add as much noise.
    if reward == "correct":
        assert min(errors) > 0.12
    else:
        assert max(errors) < 0.08
