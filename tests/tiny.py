"""Tiny seeded models of every family, and a tokenizer that needs no download."""

import numpy as np
import torch
from transformers import AddedToken, AutoConfig

from rlcd.backbones.causal.families import is_hybrid, is_mixture
from rlcd.backbones.causal.shapes import random_model
from rlcd.bench.random_checkpoint import write_random_checkpoint
from rlcd.bench.random_weights import letter_tokenizer
from rlcd.model.forest import Tree

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)
SIZES = {
    "vocab_size": 2048,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 32768,
    "initializer_range": 0.1,
}
FAMILIES = {
    "llama": {"tie_word_embeddings": True},
    "qwen2": {},
    "qwen3": {"head_dim": 32, "tie_word_embeddings": True},
    "qwen3_moe": {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 64,
        "norm_topk_prob": True,
    },
    "qwen3_5_text": {
        "num_hidden_layers": 4,
        "head_dim": 32,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
    },
}
FAMILIES["qwen3_5_moe_text"] = FAMILIES["qwen3_5_text"] | {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 128,
}
HYBRIDS = ("qwen3_5_text", "qwen3_5_moe_text")
DENSE = [name for name, sizes in FAMILIES.items() if "num_experts" not in sizes]


def tokenizer():
    """Bytes and pairs of letters, with Qwen's control tokens."""
    made = letter_tokenizer()
    made.add_tokens([AddedToken(t, special=True) for t in ("<|im_start|>", "<|im_end|>")], True)
    made.add_tokens([AddedToken(t, special=False) for t in ("<think>", "</think>")])
    made.chat_template = TEMPLATE
    return made


def config(family, **changes):
    return AutoConfig.for_model(family, **SIZES | FAMILIES[family] | changes)


def model(family, **changes):
    made = random_model(config(family, **changes), torch.float32, torch.device("cpu"))
    with torch.no_grad():
        for name, weight in made.named_parameters():
            if name.endswith("A_log"):
                weight.uniform_(-5, -2)  # Slow decay, or a leak between branches would fade unseen.
            elif weight.ndim == 1:
                weight += 0.2 * torch.randn_like(
                    weight
                )  # Norms and biases start too plain to test.
    return made


def steady(family, **changes):
    """A model whose choice of experts, if it has any, no rounding can change.

    Four dimensions of each token's embedding rank the experts. No layer writes to them, and each
    router reads nothing else.
    """
    made = model(family, **changes)
    if not is_mixture(made.config):
        return made
    with torch.no_grad():
        embedding = made.model.embed_tokens.weight
        embedding[:, :4] = 0.05 * torch.rand(len(embedding), 4).argsort()
        for number, layer in enumerate(made.model.layers):
            for name, weight in layer.named_parameters():
                if any(part in name for part in ("o_proj", "out_proj", "down_proj")):
                    weight[..., :4, :] = 0
            # Qwen3.5 stores its norms' weights less one.
            layer.post_attention_layernorm.weight[:4] = 0 if is_hybrid(made.config) else 1
            layer.mlp.gate.weight.copy_(8 * torch.eye(4, embedding.shape[1]).roll(number, 0))
    return made


def save(family, path, **changes):
    model(family, **changes).save_pretrained(path)
    tokenizer().save_pretrained(path)
    return path


def published(family, path, **settings):
    """A model in the common format of published decision models."""
    settings = {"prompt": "d3", "temperature": 1.7} | settings
    return write_random_checkpoint(path, model(family).model, tokenizer(), **settings)


def trees(*shapes, seed=0, bidirectional=False):
    """Random trees, each given as the length of its trunk and then of each branch."""
    random = np.random.default_rng(seed)
    runs = [[tuple(random.integers(1000, size=n).tolist()) for n in shape] for shape in shapes]
    return [Tree(trunk, branches, bidirectional=bidirectional) for trunk, *branches in runs]
