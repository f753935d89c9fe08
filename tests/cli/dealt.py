"""`rlcd`, dealing small rounds, and noting in a file which process answers each row."""

import os

from rlcd.cli import sharing
from rlcd.cli.main import main
from rlcd.sampler.model import Model

if __name__ == "__main__":
    answers, sharing._ROWS_EACH = Model.answers, 3

    def noted(*args):
        with open(os.environ["RANKS_FILE"], "a") as file:
            file.write(os.environ["RANK"])
        return answers(*args)

    Model.answers = noted
    raise SystemExit(main())
