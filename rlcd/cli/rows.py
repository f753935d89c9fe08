"""Reading a data file for a model that already exists."""

from collections.abc import Iterable, Iterator, Sequence

from rlcd.data.columns import Columns
from rlcd.data.examples import questions_beside, to_examples
from rlcd.data.files import read_questions, read_rows
from rlcd.data.tables import Row
from rlcd.model.folder import Manifest
from rlcd.schema.examples import Example


def read_examples(
    data: str,
    manifest: Manifest,
    *,
    state: Sequence[str] = (),
    questions: str | None = None,
    labelled: bool = True,
    rows: Iterable[Row] | None = None,
) -> Iterator[Example]:
    """Stream examples. Questions and columns default to the model's own."""
    asked = read_questions(questions) if questions else manifest.asked or questions_beside(data)
    columns = Columns(list(state) or manifest.columns.state, manifest.columns.labels)
    return to_examples(read_rows(data) if rows is None else rows, asked, columns, labelled)
