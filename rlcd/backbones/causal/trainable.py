"""A causal model as it trains, by LoRA, QLoRA or in full."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlcd.backbones.causal import layers
from rlcd.backbones.causal.delta_rule import Rule, plain_rule, training_rule
from rlcd.backbones.causal.families import head_dim, is_hybrid
from rlcd.backbones.causal.flash import has_flash
from rlcd.backbones.causal.forward import Stack
from rlcd.backbones.causal.frozen import FrozenStates
from rlcd.backbones.causal.layouts import Distinct, EagerLayout, StaticLayout
from rlcd.backbones.causal.selfcheck import affords_crowd, crowd_trees, mismatch, probe_trees
from rlcd.backbones.causal.weights import load_weights, merge
from rlcd.backbones.device import DTYPES, autocast, keep_freed_memory
from rlcd.backbones.fallback import passes, step_error
from rlcd.backbones.files import load_tokenizer, weights_folder
from rlcd.backbones.graphs import StaticPasses, upload
from rlcd.backbones.protocol import Adaptation
from rlcd.backbones.selfcheck import TOLERANCE, require_match
from rlcd.model.folder import ADAPTER, Folder
from rlcd.model.forest import Pack, Tokens, Tree
from rlcd.model.heads import Heads
from rlcd.model.prompt import Renderer

_PROJECTIONS = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down", "out")]
_PROJECTIONS += [f"in_proj_{name}" for name in ("qkv", "z", "a", "b")]


class CausalTrainable:
    """Implements `Trainable`. It computes in `precision`, and what learns is in fp32."""

    def __init__(
        self, model: Any, heads: Heads, precision: str, method: str, tokenizer: Any = None
    ) -> None:
        self.module, self.heads, self._stack = model, heads, Stack(model)
        self._dtype, self._tolerance = DTYPES[precision], TOLERANCE[precision]
        self._method, self._tokenizer, self._adapted = method, tokenizer, False
        self._vocabulary = model.get_output_embeddings().weight.detach().cpu()
        self._frozen = FrozenStates(self._lower)
        self._static: StaticPasses | None = None
        self.fused = True

    def adapt(self, how: Adaptation) -> None:
        if self._adapted:
            return
        model, lora = self.module, self._method == "lora"
        count = len(self._stack.text.layers)
        frozen = min(round(how.frozen_share * count), count - 1)
        if self._method == "full":
            model = merge(model).float().requires_grad_(True)
            # The answer codes are rows of these, and must mean afterwards what they meant before.
            model.get_input_embeddings().requires_grad_(False)
            model.get_output_embeddings().requires_grad_(False)
        else:
            model.set_output_embeddings(torch.nn.Identity())
            if not hasattr(model, "peft_config"):
                model = _add_adapter(model, how.rank, range(frozen, count))
        layers.text_model(model).layers[:frozen].requires_grad_(False)
        self.module, self._adapted = model, True
        self._stack = Stack(model, lora and not how.sharded, how.checkpointing)
        if how.compiled:  # Sharded weights give no gradients to compare.
            self._stack.compile(how.sharded or self._compiles())
        if how.static:
            self._static = StaticPasses(model, self._tolerance)

    def expect(self, trees: Sequence[Tree]) -> int:
        return self._frozen.remember(trees) if self._stack.frozen and not self._static else 0

    def hidden(self, pack: Pack, depth: float | None = None) -> tuple[Tensor, Tensor | None]:
        distinct, count = Distinct.of(pack), len(pack.branches)
        eager = partial(self._eager, pack, distinct, depth)

        static = self._static if torch.is_grad_enabled() else None
        if static and (tables := StaticLayout.tables_of(pack, distinct, self.module.config)):

            def used(out: Tensor) -> Tensor:
                return torch.cat([out[:count], out[len(tables["reads"]) :][: len(distinct.kept)]])

            out = static.run(partial(self._in_lanes, depth), tables, used, eager, depth)
        else:
            out = eager()
        if depth is None:
            return out, None
        return out[:count], out[count:].index_select(0, upload(distinct.stands_for, out.device))

    def word_vectors(self, texts: Sequence[Tokens]) -> np.ndarray:
        return np.stack([self._vocabulary[list(each)].float().mean(0).numpy() for each in texts])

    def save(self, state: dict[str, Tensor], path: Path) -> None:
        model = self.module
        if hasattr(model, "peft_config"):
            # The manifest names the base. peft would record its path on this machine.
            model.peft_config["default"].base_model_name_or_path = ""
            model.save_pretrained(path / ADAPTER, state_dict=state, save_embedding_layers=False)
            (path / ADAPTER / "README.md").unlink(missing_ok=True)
            return
        tied = {"lm_head.weight"} if model.config.tie_word_embeddings else set()
        state = {name: value.to(self._dtype) for name, value in state.items() if name not in tied}
        model.save_pretrained(path, state_dict=state)
        self._tokenizer.save_pretrained(path)

    def _eager(self, pack: Pack, distinct: Distinct, depth: float | None) -> Tensor:
        layout, stack = self._layout(pack, distinct), self._stack
        with autocast(self.module.device, self._dtype):
            x = self._frozen(pack)[layout.tables["kept"]] if self._frozen else stack.lower(layout)
            return stack.upper(x, layout, depth)

    def _in_lanes(self, depth: float | None, tables: dict[str, Tensor]) -> Tensor:
        layout = StaticLayout(tables, self.module.config, self._dtype, self._rule())
        with autocast(self.module.device, self._dtype):
            return self._stack.upper(self._stack.lower(layout), layout, depth)

    def _lower(self, pack: Pack) -> Tensor:
        layout = self._layout(pack, Distinct.of(pack))
        with autocast(self.module.device, self._dtype):
            return self._stack.lower(layout)[layout.tables["stands_for"]]

    def _layout(self, pack: Pack, distinct: Distinct) -> EagerLayout:
        config, device = self.module.config, self.module.device
        flash = self.fused and not pack.bidirectional
        flash = flash and has_flash(device, self._dtype, head_dim(config))
        return EagerLayout(pack, distinct, config, device, flash, self._rule())

    def _rule(self) -> Rule:
        config = self.module.config
        if not (self.fused and is_hybrid(config)):
            return plain_rule
        dims = config.linear_key_head_dim, config.linear_value_head_dim
        return training_rule(self.module.device, self._dtype, config.linear_num_value_heads, *dims)

    def _compiles(self) -> bool:
        """Compare a compiled step with an eager one."""
        pack = Pack([Tree(range(1, 40), [range(40, 45), [45]]), Tree(range(46, 57), [[57, 58]])])

        def step(compiled: bool) -> Tensor:
            self._stack.compile(compiled)
            return self.hidden(pack)[0]

        weights = [each for each in self.module.parameters() if each.requires_grad]
        error = partial(step_error, partial(step, True), partial(step, False), weights)
        return passes("the compiled layers", error, self._tolerance, "Running them uncompiled.")


def load_trainable(
    folder: Folder,
    renderer: Renderer,
    device: torch.device,
    precision: str,
    method: str,
    sharded: bool,
) -> CausalTrainable:
    """Load a starting model. One that is to be sharded may not fit on one device in fp32."""
    dtype, probes = DTYPES[precision], probe_trees(renderer)
    stored = torch.float32 if method == "full" and not sharded else dtype
    model, heads = load_weights(folder, stored, device, quantise=method == "qlora", trainable=True)
    tokenizer = load_tokenizer(weights_folder(folder)) if method == "full" else None
    if device.type == "cpu":
        keep_freed_memory()
    packs: list[Sequence[Tree]] = [probes]
    if accelerated := affords_crowd(device):
        packs += [(crowd := crowd_trees(probes))[:1], crowd]
    with torch.no_grad():
        expected = [layers.plain_hidden(model, trees).float().cpu().numpy() for trees in packs]
    trainable = CausalTrainable(model, heads, precision, method, tokenizer)

    @torch.no_grad()
    def error() -> float:
        got = (trainable.hidden(Pack(trees))[0].float().cpu().numpy() for trees in packs)
        pairs = zip(got, expected, strict=True)
        return max(mismatch(*pair, model.config, precision) for pair in pairs)

    instead = "Using plain torch, which is slower."
    if not (accelerated and passes("the fused pass", error, TOLERANCE[precision], instead)):
        trainable.fused = False
        require_match(folder.name, error(), precision)
    return trainable


def _add_adapter(model: Any, rank: int, numbers: range) -> Any:
    """Adapt the projections of the layers so numbered. The stacked experts stay frozen."""
    from peft import get_peft_model
    from trl import ModelConfig, get_peft_config

    layers.import_bitsandbytes()
    linear = [name for name, each in model.named_modules() if isinstance(each, torch.nn.Linear)]
    present = {name.rpartition(".")[2] for name in linear}
    settings = ModelConfig(
        use_peft=True,
        lora_r=rank,
        lora_alpha=2 * rank,
        lora_dropout=0.0,
        lora_target_modules=[name for name in _PROJECTIONS if name in present],
    )
    config: Any = get_peft_config(settings)
    config.layers_to_transform = list(numbers) if numbers.start else None
    return get_peft_model(model, config)
