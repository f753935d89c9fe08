"""How far a fast path may be from a plain pass, before a model is refused."""

import numpy as np

from rlcd.errors import ModelError

# Relative error of a hidden state. Rounding in 16 bits reaches a few hundredths in a deep model.
# A branch that sees the wrong tokens moves several times further. FP8 products reach a tenth.
TOLERANCE = {"fp32": 2e-3, "fp16": 0.05, "bf16": 0.12, "fp8": 0.3, "int8": 0.4}


def distance(got: np.ndarray, expected: np.ndarray) -> float:
    """Give the largest relative error among hidden states [n, hidden]; NaN counts as infinite."""
    return float(errors_of(got, expected).max())


def errors_of(got: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Give the relative error of each hidden state."""
    errors = np.linalg.norm(got - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    return np.where(np.isnan(errors), np.inf, errors)


def require_match(name: str, error: float, precision: str) -> None:
    """Refuse a model whose fast path does not give what its plain pass gives."""
    if error > TOLERANCE[precision]:
        raise ModelError(
            f"{name} failed its self-check: the fast path is off a plain pass by {error:.1%}, "
            f"and {precision} allows {TOLERANCE[precision]:.1%}. Its answers cannot be trusted. "
            "Try precision fp32, or another base."
        )
