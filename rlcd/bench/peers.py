"""The ways of answering that benchmarks time beside ours, on transformers' own model."""

import copy
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from scipy.special import softmax

from rlcd.backbones.files import load_tokenizer
from rlcd.model.pages import join_pages
from rlcd.model.prompt import Renderer
from rlcd.model.published import READOUT
from rlcd.schema.questions import parse_questions

Answerer = Callable[[dict[str, Any]], object]
_BRANCHES_AT_ONCE = 64


def decision_pipeline(model: Any, tokenizer: Any) -> Answerer | None:
    """Give `pipeline("decision")`, which makes one pass per question, if transformers has it."""
    from transformers import pipelines

    if "decision" not in pipelines.SUPPORTED_TASKS:
        return None
    from transformers.decision import DecisionConfig

    if model.name_or_path and Path(model.name_or_path, READOUT).exists():
        return published_pipeline(Path(model.name_or_path), model.device, model.dtype)
    return pipelines.pipeline(
        "decision", model=model, tokenizer=tokenizer, decision_config=DecisionConfig()
    )


def published_pipeline(folder: Path, device: torch.device, dtype: torch.dtype) -> Any:
    """Give the pipeline on a published model, with its prompt and its read-out.

    Given only the folder, it would take some families for chat models.
    """
    from transformers import JevForDecision, pipeline

    model = JevForDecision.from_pretrained(folder, dtype=dtype)
    return pipeline("decision", model=model, tokenizer=load_tokenizer(folder), device=device)


def prefix_cache(model: Any, renderer: Renderer) -> Answerer:
    """Compute the state once, then all questions as a padded batch over copies of its cache.

    It gets our prompt and computes only the answer codes' logits, so it differs in method alone.
    For a published model it does as much work, but with no read-out and causally: only its time
    means anything.
    """
    text, device, marked = model.model, model.device, renderer.frame.bidirectional
    codes = model.get_output_embeddings().weight[renderer.frame.code_tokens].float()

    @torch.no_grad()
    def answer(body: dict[str, Any]) -> list[list[float]]:
        asked = [renderer.branches(each) for each in parse_questions(body["questions"]).values()]
        branches = [branch for pages in asked for branch in pages]
        rendered = renderer.trunk(body["state"])
        trunk = torch.tensor([rendered[:-1] if marked else rendered], device=device)
        # The cache goes by position, since releases of transformers name it differently.
        shared, shown = text(trunk, use_cache=True)[1], []
        for first in range(0, len(branches), _BRANCHES_AT_ONCE):
            batch = branches[first : first + _BRANCHES_AT_ONCE]
            cache = shared if batch[-1] is branches[-1] else copy.deepcopy(shared)
            cache.reorder_cache(torch.zeros(len(batch), dtype=torch.long, device=device))
            width = max(len(branch.tokens) for branch in batch)
            padded = [[*branch.tokens, *[0] * (width - len(branch.tokens))] for branch in batch]
            tokens = torch.tensor(padded, device=device)
            hidden = text(tokens, None, None, cache, use_cache=True).last_hidden_state
            last = [len(branch.tokens) - 1 for branch in batch]
            logits = (hidden[range(len(batch)), last].float() @ codes.T).cpu()
            shown += [z[b.codes].numpy() for z, b in zip(logits, batch, strict=True)]
        rest = iter(shown)
        joined = (join_pages([b.order for b in each], [*islice(rest, len(each))]) for each in asked)
        return [softmax(each).tolist() for each in joined]

    return answer
