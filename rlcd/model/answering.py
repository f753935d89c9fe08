"""From raw logits to an answer, by what a model's manifest holds for its question."""

import numpy as np

from rlcd.model.folder import Manifest
from rlcd.model.heads import Calibration, Match
from rlcd.schema.answers import Answer, make_answer
from rlcd.schema.questions import Question


def calibrated_answer(
    manifest: Manifest, question: Question, match: Match | None, logits: np.ndarray, familiar: bool
) -> Answer:
    """Calibrate logits, and say how far to trust them. `familiar` is about the state."""
    known = manifest.questions[match.name] if match else None
    readout = known.readout if known else "open"
    # A subset read through the open read-out is another prompt, so nothing fitted holds for it.
    if match and known and (match.whole or readout == "learned"):
        probabilities = known.calibration.apply(logits, match.positions)
    else:
        temperature = manifest.open_temperatures.get(question.type, 1.0)
        probabilities = Calibration(temperature).apply(logits)
    answer = make_answer(question, probabilities.tolist())
    calibrated = bool(match and match.whole and known and known.measured and familiar)
    answer |= {"x_readout": readout, "x_calibrated": calibrated}
    if known and known.thresholds:
        answer["x_act"] = calibrated and bool(known.acts(probabilities))
    return answer
