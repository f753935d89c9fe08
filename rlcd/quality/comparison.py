"""Two models on the same rows: paired differences, and whether the new one is better."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlcd.quality.figures import Answers, outcomes_by_id, paired_brier
from rlcd.quality.metrics import mean, verdict
from rlcd.schema.examples import Example, option_value

_SHOWN = 20


def compare(rows: Sequence[Example], old_answers: Answers, new_answers: Answers) -> dict[str, Any]:
    """Give differences, new less old. To pass is to be better, with no question clearly worse."""
    before, after = outcomes_by_id(rows, old_answers), outcomes_by_id(rows, new_answers)
    questions, changed = {}, []
    for name, new in after.items():
        old = before[name]
        questions[name] = {
            "rows": len(new.rows),
            "accuracy": mean(new.right - old.right)._asdict(),
            "brier": mean(new.brier - old.brier)._asdict(),
            "log_loss": mean(new.log_loss - old.log_loss)._asdict(),
            "verdict": verdict(new.brier - old.brier),
        }
        options, gains = (
            [each.probabilities.argmax(1) for each in (old, new)],
            new.right - old.right,
        )
        for line in np.flatnonzero(options[0] != options[1]):
            row = rows[new.rows[line]]
            was, now = (option_value(row.questions[name], int(each[line])) for each in options)
            entry = {"place": row.place, "question": name, "old": was, "new": now}
            changed.append(entry | {"gain": float(gains[line])})
    gaps = paired_brier(after, before)
    worse = [name for name, each in questions.items() if each["verdict"] == "worse"]
    return {
        "passed": verdict(gaps) == "better" and not worse,
        "brier": mean(gaps)._asdict(),
        "worse": worse,
        "questions": questions,
        "changed": sorted(changed, key=lambda each: each["gain"]),
    }


def describe(result: Mapping[str, Any]) -> str:
    """Give a comparison as text."""
    form = "{value:+.3f} ({low:+.3f} to {high:+.3f})".format
    lines = ["New less old, with 95% intervals"]
    for name, each in result["questions"].items():
        lines.append(
            f"  {name} ({each['rows']:,} rows): {each['verdict']}. "
            f"Accuracy {form(**each['accuracy'])}, "
            f"Brier {form(**each['brier'])}, log loss {form(**each['log_loss'])}"
        )
    changed = result["changed"]
    lines += [f"  All questions: Brier {form(**result['brier'])}", ""]
    lines.append(f"{len(changed):,} answers changed" + ", losses first:" * bool(changed))
    for each in changed[:_SHOWN]:
        effect = "gained" if each["gain"] > 0 else "lost" if each["gain"] < 0 else "no gain"
        lines.append(
            "  {place}, {question}: {old!r} became {new!r}".format(**each) + f" ({effect})"
        )
    lines += ["  --json lists them all."] * (len(changed) > _SHOWN)
    if result["passed"]:
        return "\n".join(
            [*lines, "", "PASS: the new model is better, and no question is clearly worse."]
        )
    reason = (
        f"clearly worse on {', '.join(result['worse'])}"
        if result["worse"]
        else "not shown to be better"
    )
    return "\n".join([*lines, "", f"FAIL: the new model is {reason}."])
