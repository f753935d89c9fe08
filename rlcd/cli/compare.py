"""`rlcd compare`: status 0 if the new model is shown to be better, and else 1."""

import json
from argparse import Namespace

from rlcd.cli.subject import Subject
from rlcd.errors import InputError
from rlcd.progress import say
from rlcd.quality.comparison import compare, describe
from rlcd.quality.fitting import only_evidence
from rlcd.schema.examples import state_hash


def run(args: Namespace) -> int:
    old, new = Subject(args.old, args), Subject(args.new, args)
    labelled = (old if old.folder and not new.folder else new).labelled_rows()
    rows = only_evidence(labelled)
    if len(rows) < len(labelled):
        say(f"Left out: {len(labelled) - len(rows):,} rows of feedback that people chose to send.")
    for subject in (old, new):
        if subject.folder is None or subject.folder.manifest.target:
            say(f"{subject.name} does not list its training rows. Make sure that DATA holds none.")
        trained = subject.trained_rows()
        seen = [row for row in rows if state_hash(row.state) in trained]
        if seen and not args.skip_trained:
            raise InputError(
                f"{subject.name} trained on {len(seen):,} of these rows, such as {seen[0].place}. "
                "Use other rows, or add --skip-trained."
            )
        if seen:
            say(f"Left out: {len(seen):,} rows that {subject.name} trained on.")
            rows = [row for row in rows if state_hash(row.state) not in trained]
    if not rows:
        raise InputError(f"{args.data}: no row is left to compare on.")
    result = compare(rows, old.answers(rows), new.answers(rows))
    print(json.dumps(result, indent=1) if args.json else describe(result))
    return 0 if result["passed"] else 1
