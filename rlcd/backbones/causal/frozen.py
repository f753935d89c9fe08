"""What the frozen layers give for the training rows, computed once for all epochs and folds."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from rlcd.model.forest import Pack, Tokens, Tree

_Key = tuple[tuple[int, ...], tuple[int, ...]]
_PACK_TOKENS = 1024
_MOST_BYTES = 2**30


class FrozenStates:
    """Hidden states by trunk and branch. `compute` gives them for a pack, as [tokens, hidden].

    Only `remember` adds to it. So what a step finds here never depends on the steps before it, and
    a resumed run repeats an unbroken one to the last bit.
    """

    def __init__(self, compute: Callable[[Pack], Tensor]) -> None:
        self._compute, self._bytes = compute, 0
        self._known: dict[_Key, Tensor] = {}

    def __bool__(self) -> bool:
        return bool(self._known)

    def remember(self, trees: Sequence[Tree]) -> int:
        """Keep the trees' states, as far as there is room, and count the tokens that were new."""
        waiting, tokens = self._missing(Pack(trees).trees), 0
        while waiting and self._bytes < _MOST_BYTES:
            pack, size = [], 0
            while waiting and size < _PACK_TOKENS:
                pack.append(waiting.pop())
                size += pack[-1].size
            found = self._found(pack)
            self._known |= found
            self._bytes += sum(each.nbytes for each in found.values())
            tokens += size
        return tokens

    def __call__(self, pack: Pack) -> Tensor:
        """Give [tokens, hidden], computing only the paths that are new."""
        states = ChainMap(self._known, self._found(self._missing(pack.trees)))
        return torch.cat([states[key] for tree in pack.trees for key in _keys(tree)])

    def _missing(self, trees: Sequence[Tree]) -> list[Tree]:
        new = (
            replace(tree, branches=[b for b in tree.branches if _key(tree, b) not in self._known])
            for tree in trees
        )
        return [tree for tree in new if tree.branches]

    @torch.no_grad()
    def _found(self, trees: Sequence[Tree]) -> dict[_Key, Tensor]:
        if not trees:
            return {}
        sizes = [len(run) for tree in trees for run in (tree.trunk, *tree.branches)]
        keys = (key for tree in trees for key in _keys(tree))
        return dict(zip(keys, self._compute(Pack(trees)).split(sizes), strict=True))


def _key(tree: Tree, branch: Tokens) -> _Key:
    return tuple(tree.trunk), tuple(branch)


def _keys(tree: Tree) -> list[_Key]:
    return [_key(tree, branch) for branch in ((), *tree.branches)]
