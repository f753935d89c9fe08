"""The RLCD objective: losses whose gradient is the policy gradient of a proper score.

The policy `p` is a distribution over a question's options. For a loss `S(p, y)`, give each action
the reward `r(a) = -dS/dp(a)`. Then the mean of `r(a) ∇log p(a)` over `a ~ p` is `-∇S`. Labels tell
every action's reward, so that mean can be had exactly, or estimated from samples.

Logits and labels are [questions, options], and absent options have logits of -inf.
"""

import torch
from torch import Tensor


def exact_loss(logits: Tensor, labels: Tensor, ordinal: Tensor, reward: str) -> Tensor:
    """Give each question's loss. `rps` applies where `ordinal`, and is `brier` elsewhere."""
    log_p = logits.log_softmax(-1)
    if reward == "log":
        return -(labels * log_p.masked_fill(labels == 0, 0)).sum(-1)
    p = log_p.exp()
    if reward == "correct":  # Not proper: certainty in the likeliest answer maximises it.
        return 1 - (p * labels).sum(-1)
    return _errors(p, labels, ordinal, reward).square().sum(-1) / 2


def action_rewards(p: Tensor, labels: Tensor, ordinal: Tensor, reward: str) -> Tensor:
    """Give the reward of every action. For `brier` it is `c - p(a)`."""
    if reward == "log":
        return labels / p.clamp(min=1e-12)
    if reward == "correct":
        return labels
    errors = _errors(p, labels, ordinal, reward)
    ranked = ordinal[:, None] & (reward == "rps")
    return -torch.where(ranked, errors.flip(-1).cumsum(-1).flip(-1), errors)


def sample_actions(p: Tensor, noise: Tensor) -> Tensor:
    """Draw [questions, samples] actions from `p`, given as many uniform numbers in [0, 1)."""
    cumulative = p.cumsum(-1)
    return torch.searchsorted(cumulative / cumulative[:, -1:], noise.contiguous(), right=True)


def sampled_loss(
    logits: Tensor, labels: Tensor, ordinal: Tensor, reward: str, actions: Tensor
) -> Tensor:
    """Give the exact loss's value, with a gradient estimated from actions drawn from the policy.

    But for `rps`, the gradient reads a label only at those actions.
    """
    log_p = logits.log_softmax(-1)
    p = log_p.detach().exp()  # A gradient through the reward would move the optimum.
    rewards = action_rewards(p, labels, ordinal, reward).gather(-1, actions)
    if (others := actions.shape[1] - 1) > 0:
        rewards = rewards - (rewards.sum(-1, keepdim=True) - rewards) / others
    surrogate = -(rewards * log_p.gather(-1, actions)).mean(-1)
    return surrogate - surrogate.detach() + exact_loss(logits.detach(), labels, ordinal, reward)


def verdict_loss(
    logits: Tensor, judged: Tensor, correct: Tensor, propensity: Tensor, reward: str
) -> Tensor:
    """Give the loss for one logged answer that was found `correct` (1) or not (0).

    The verdict's log score is proper however the answer was chosen. The other rewards are weighted
    by `p(a) / propensity`, which makes them unbiased, where a propensity is logged (else it is 0).
    """
    log_p = logits.log_softmax(-1)
    chosen = log_p.gather(-1, judged[:, None])[:, 0]
    if reward == "log":
        rest = log_p.scatter(-1, judged[:, None], -1e9).logsumexp(-1)
        return -torch.where(correct > 0, chosen, rest)
    p = chosen.detach().exp()
    weight = torch.where(propensity > 0, p / propensity, 1.0)
    surrogate = -weight * (correct if reward == "correct" else correct - p) * chosen
    return surrogate - surrogate.detach() + (correct - p).square() / 2


def divergence(logits: Tensor, reference: Tensor) -> Tensor:
    """Give the KL divergence of the policy from reference probabilities."""
    cross_entropy = exact_loss(logits, reference, torch.tensor(False), "log")
    return cross_entropy + torch.xlogy(reference, reference).sum(-1)


def _errors(p: Tensor, labels: Tensor, ordinal: Tensor, reward: str) -> Tensor:
    ranked = ordinal[:, None] & (reward == "rps")
    return torch.where(ranked, (p - labels).cumsum(-1), p - labels)
