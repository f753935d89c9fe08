"""A decision log's figures as text: a table for each question, with a column for each period."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rlcd.evaluation.traffic import MOST_IDS

_ANSWERS_SHOWN = 12
_NAME_WIDTH = 36

Column = Mapping[str, Any]


def tables(figures: Mapping[str, Any]) -> str:
    """Describe what `traffic.summarise` gives, with the `model` whose training data is shown."""
    periods, unit = figures["periods"], figures["by"]
    if not periods:
        return "The log holds no decisions."
    count = sum(each["decisions"] for each in periods)
    whose = f"{_plain(figures['served_as'], 80)}: " if figures["served_as"] else ""
    lines = [f"{whose}{count:,} decisions from {periods[0]['start']} on, by {unit} (UTC)"]
    if earlier := figures["earlier_decisions"]:
        lines.append(f"Left out: {earlier:,} earlier decisions. Raise --last to see them.")
    for name in dict.fromkeys(name for each in periods for name in each["models"]):
        counts = {each["start"]: each["models"][name] for each in periods if name in each["models"]}
        span = " to ".join(dict.fromkeys((min(counts), max(counts))))
        lines.append(f"{_plain(name, 80)} gave {sum(counts.values()):,} of them ({span}).")
    if figures["model"]:
        lines.append(
            f'"labels" are the training labels of {_plain(figures["model"], 80)}, '
            'and "held out" its answers on held-out rows.'
        )
    # An hour's date is in the first line, and in a heading would make the table too wide.
    headings = [each["start"][5 if unit == "hour" else 0 :] for each in periods]
    for question in figures["questions"]:
        lines += ["", _title(question, bool(figures["model"])), *_table(question, headings)]
    if further := figures["further_answers"]:
        lines += ["", f"Not shown: {further:,} answers under ids beyond the first {MOST_IDS}."]
    return "\n".join(lines)


def _title(question: Mapping[str, Any], has_model: bool) -> str:
    notes = ["not trained"] * (has_model and not question["training"])
    notes += ["asked in several forms"] * question["reworded"]
    name = _plain(question["id"], _NAME_WIDTH) + (f" ({', '.join(notes)})" if notes else "")
    return f"{name}: {_plain(question['instructions'], 100)}".removesuffix(": ")


def _table(question: Mapping[str, Any], headings: Sequence[str]) -> Iterator[str]:
    columns: list[Column] = question["periods"]
    if training := question["training"]:
        columns = [{"answers": training["labels"]}, training, *columns]
        headings = ["labels", "held out", *headings]
    rows = [
        ["", *headings],
        ["answers", *(f"{each['count']:,}" if "count" in each else "" for each in columns)],
        *_rows(columns, "answers"),
        ["safe to act", *(_percent(each.get("acted")) for each in columns)],
    ]
    if reasons := _rows(columns, "reasons"):
        rows += [["not safe, by reason", *[""] * len(columns)], *reasons]
    first, *widths = (max(map(len, cells)) for cells in zip(*rows, strict=True))
    for title, *cells in rows:
        shown = "".join(cell.rjust(width + 2) for cell, width in zip(cells, widths, strict=True))
        yield f"  {title:<{first}}{shown}".rstrip()


def _rows(columns: Sequence[Column], key: str) -> list[list[str]]:
    """Give a row for each answer or reason. Of many, those whose shares differ most are shown."""
    mixes = [each.get(key) for each in columns]
    known = [each for each in mixes if each is not None]
    names = list(dict.fromkeys(name for each in known for name in each))

    def spread(name: str) -> float:
        shares = [each.get(name, 0.0) for each in known]
        return max(shares) - (min(shares) if len(shares) > 1 else 0.0)

    shown = names if len(names) <= _ANSWERS_SHOWN else sorted(names, key=spread, reverse=True)[:10]
    rows = [
        [f"  {_plain(name, _NAME_WIDTH)}"]
        + [_percent(None if each is None else each.get(name, 0.0)) for each in mixes]
        for name in shown
    ]
    if len(shown) < len(names):
        rest = [each and max(0.0, 1 - sum(each.get(name, 0.0) for name in shown)) for each in mixes]
        rows.append(["  (all others)", *map(_percent, rest)])
    return rows


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _plain(text: str, width: int) -> str:
    """Shorten what a client wrote, and keep its control characters from the terminal."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: width + 1])
    return shown if len(shown) <= width else f"{shown[: width - 3]}..."
