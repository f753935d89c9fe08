"""`rlcd evaluate`: the figures of a model or a server on labelled rows."""

import json
from argparse import Namespace

from rlcd.cli.subject import Subject
from rlcd.quality.baselines import constant_answers
from rlcd.quality.figures import measure
from rlcd.quality.summary import summary
from rlcd.schema.examples import state_hash


def run(args: Namespace) -> None:
    subject = Subject(args.model, args)
    rows, trained = subject.labelled_rows(), subject.trained_rows()
    known = subject.folder.manifest.questions if subject.folder else {}
    figures = measure(
        rows, subject.answers(rows), {"constant guess": constant_answers(rows, known)}
    )
    figures["trained_rows"] = sum(state_hash(row.state) in trained for row in rows)
    if args.json:
        print(json.dumps(figures, indent=1))
        return
    print(summary(figures))
    if figures["trained_rows"]:
        print(
            f"\nThe model trained on {figures['trained_rows']:,} of these rows, which flatters it."
        )
