"""Which of an open question's options training shows, and in what order."""

from dataclasses import replace

import numpy as np

from rlcd.model.pages import deal_pages
from rlcd.schema.examples import Feedback, Label
from rlcd.schema.questions import Question

PAGES_TAUGHT = 2
"""A long choice trains on the page of its answer, and on one other."""

_SUBSET_OPTIONS = 8


def draw_pages(
    question: Question,
    label: Label,
    feedback: Feedback | None,
    size: int,
    random: np.random.Generator,
) -> list[list[int]]:
    """Shuffle a choice's options. If they take several pages, keep those that teach the most."""
    count = len(question.options)
    if question.type != "choice":
        return [[*range(count)]]
    pages = deal_pages(random.permutation(count).tolist(), size)
    if len(pages) == 1:
        return pages
    # Were "none of these" always last, the last option of any list would become the fallback.
    pages = [random.permutation(page).tolist() for page in pages]
    if feedback and feedback.judged is not None:
        return [page for page in pages if feedback.judged in page]
    if any(label):
        answer = random.choice(count, p=np.divide(label, sum(label)))
        pages.sort(key=lambda page: answer not in page)
    return pages[:PAGES_TAUGHT]


def draw_subset(
    question: Question, label: Label, size: int, affordable: bool, random: np.random.Generator
) -> list[int]:
    """Show a learned question: one of its pages, or often its labelled options and a few others."""
    if question.type != "choice":
        return [*range(len(label))]
    pages = draw_pages(question, label, None, size, random)
    if (affordable or len(pages) > 1) and random.random() < 0.5:
        return pages[random.integers(len(pages))]
    order = random.permutation(len(label)).tolist()
    others = [option for option in random.permutation(order).tolist() if not label[option]]
    dropped = set(others[random.integers(1, _SUBSET_OPTIONS) :])
    return [option for option in order if option not in dropped]


def as_shown(
    order: list[int], label: Label, feedback: Feedback | None
) -> tuple[Label, Feedback | None]:
    """Restate a label and its feedback for the lines in `order`, which may be one page of many."""
    none = len(label)
    options = [option for option in order if option != none]
    if feedback and feedback.judged is not None:
        feedback = replace(feedback, judged=order.index(feedback.judged))
    if feedback and (verify := feedback.verify):

        def check(place: int) -> bool:
            return not any(map(verify, options)) if order[place] == none else verify(order[place])

        feedback = replace(feedback, verify=check)
    elsewhere = sum(share for option, share in enumerate(label) if option not in options)
    return tuple((*label, elsewhere)[option] for option in order), feedback
