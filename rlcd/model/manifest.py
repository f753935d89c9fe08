"""The manifest: everything about a model but its tensors, and its form in each format."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import date
from typing import Any, Literal

from rlcd.data.cells import cell_text
from rlcd.data.columns import Columns
from rlcd.data.evidence import family_numbers, representatives
from rlcd.data.shape import Shape, conform, infer_shape, table_shape
from rlcd.data.teacher import is_prediction
from rlcd.model.heads import Calibration, KnownQuestion
from rlcd.model.hub import Base
from rlcd.model.prompt import Frame
from rlcd.model.template import Template
from rlcd.schema.content import Content
from rlcd.schema.examples import Example
from rlcd.schema.questions import Question, parse_questions

FORMAT = 4


def today() -> str:
    """Give the date that a model made now records."""
    return date.today().isoformat()


@dataclass(frozen=True)
class Manifest:
    """What a model is, and what it claims.

    `weights` says where the backbone is: in the `base` alone, in the base with an `adapter` (or a
    `qlora` adapter, which needs the base in 4 bits), or in the folder itself: `full` in
    transformers' layout, `quantised` to `bits`, in `mlx`'s layout or as an `onnx` graph.
    Exports have a `target`.
    `open_temperatures` calibrate unknown questions, by type. Where no rows of the user's fitted
    one, `probe_temperatures` has what a few built-in questions showed. `territory` says that there
    is an out-of-distribution check. `shape` describes the states that it may trust. `format` is
    the version that it was read from, and is 1 for an untrained base.
    """

    base: Base
    frame: Frame
    weights: Literal["base", "adapter", "qlora", "full", "quantised", "mlx", "onnx"] = "base"
    questions: dict[str, KnownQuestion] = field(default_factory=dict)
    columns: Columns = field(default_factory=Columns)
    open_temperatures: dict[str, float] = field(default_factory=dict)
    longest_state: int = 0
    territory: bool = False
    max_error: float = 0.05
    target: str | None = None
    bits: int | None = None
    created: str = field(default_factory=today)
    # A pinned name digests the repr, and must outlast an upgrade. So later fields stay out of it.
    backbone: str = field(default="causal", repr=False)
    shape: Shape = field(default_factory=dict, repr=False)
    probe_temperatures: dict[str, float] = field(default_factory=dict, repr=False)
    format: int = field(default=1, repr=False)

    def conform(self, state: Content) -> tuple[Content, bool]:
        """Write a state as training would have, and say whether it has the trained shape."""
        if isinstance(state, dict) and [*state] == self.columns.state and len(state) == 1:
            [cell] = state.values()  # A row of a table whose one column is the whole state.
            if self.columns.state[0] not in self.shape.get("properties", ()):
                state = cell if isinstance(cell, dict | list) else cell_text(cell)
        return conform(state, self.shape)

    def for_rows(self, rows: Sequence[Example], columns: Columns) -> "Manifest":
        """Give a manifest that expects rows like these."""
        table = columns.with_tags_of(self.columns) if columns.state else self.columns
        # A student's later files hold real labels, in the columns that its questions' ids name.
        labels = {k: k if is_prediction(column) else column for k, column in table.labels.items()}
        table = replace(table, labels=labels, group=columns.group or self.columns.group)
        manifest = replace(self, columns=table)
        states = [manifest.conform(rows[n].state)[0] for n in representatives(family_numbers(rows))]
        return replace(manifest, shape=infer_shape(states, self.shape), created=today())

    @property
    def needs_base(self) -> bool:
        """Whether its folder lacks some of the weights."""
        return self.weights in ("base", "adapter", "qlora")

    @property
    def general(self) -> bool:
        """Whether it was calibrated on questions that it does not know, and so has that skill."""
        return bool(self.open_temperatures)

    @property
    def asked(self) -> dict[str, Question]:
        """The model's own questions, by id."""
        return {name: known.question for name, known in self.questions.items()}

    def to_json(self) -> dict[str, Any]:
        """Give it as the current format stores it."""
        fields = asdict(replace(self, questions={}))
        for name, known in self.questions.items():
            fields["questions"][name] = asdict(known) | {"question": known.question.to_json()}
        return {"format": FORMAT} | {k: v for k, v in fields.items() if k != "format"}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Manifest":
        """Read it from any format up to the current one."""
        for name, known in fields["questions"].items():
            known["question"] = parse_questions({name: known["question"]}, strict=False)[name]
            known["calibration"] = Calibration(**known["calibration"])
            fields["questions"][name] = KnownQuestion(**known)
        fields["frame"]["template"] = Template(**fields["frame"].get("template", {}))
        for name, kind in (("base", Base), ("frame", Frame), ("columns", Columns)):
            fields[name] = kind(**fields[name])
        return _from_format_1(cls(**fields)) if fields["format"] == 1 else cls(**fields)


def _from_format_1(manifest: Manifest) -> Manifest:
    """Format 1 stored no shape, and left a noul's "yes" and "no" criteria out of its prompt."""
    questions = dict(manifest.questions)
    for name, known in questions.items():
        renamed = known.question.type == "noul" and {*(known.question.criteria or ())} - {
            "true",
            "false",
        }
        if renamed and known.readout == "open":
            questions[name] = replace(known, measured=False, thresholds=None)
    columns = manifest.columns.state
    return replace(manifest, questions=questions, shape=table_shape(columns) if columns else {})
