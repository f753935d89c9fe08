"""Recipes: every setting of a run, from YAML and `key=value` overrides."""

import os
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from rlcd.errors import InputError

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the recipes and the sample inside the package, and a checkout beside it.
RECIPES = (_PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent) / "recipes"

_ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_Names = Annotated[list[str], _ONE_OR_MORE]
_Positive = Annotated[float, Field(gt=0)]
_Share = Annotated[float, Field(ge=0)]
_Count = Annotated[int, Field(ge=1)]
Reward = Literal["log", "brier", "rps", "correct"]
Method = Literal["lora", "qlora", "full"]
Precision = Literal["bf16", "fp16", "fp32"]

DISTURB_SHARE = 0.5


class Recipe(BaseModel):
    """A run's settings. Those left at None follow from the data and the device."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    data: str | list[str] | None = None
    test: str | None = None
    time: str | None = None
    label: _Names = []
    tags: _Names = []
    state: _Names = []
    questions: str | dict[str, Any] | None = None
    group: str | None = None
    complete_feedback: bool = False
    unseen: bool = False
    base: str | None = None
    out: str | None = None
    overwrite: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    mixture: dict[str, _Positive] = {}
    calibration_tasks: _Names = []
    mixture_rows: _Count = 20_000
    context_words: Annotated[int, Field(ge=0)] = 150

    folds: Annotated[int, Field(ge=0, le=20)] | None = None
    fine_tune: bool | None = None
    holdout: Annotated[float, Field(ge=0, le=0.9)] | None = None
    readout: Literal["auto", "learned", "open"] = "auto"
    max_error: Annotated[float, Field(gt=0, lt=1)] | dict[str, Any] | None = None
    costs: dict[str, Any] = {}
    baseline_rows: Annotated[int, Field(ge=0)] = 200

    reward: Reward | None = None
    gradient: Literal["exact", "sampled"] = "exact"
    samples: _Count = 8
    open_share: _Share | None = None
    kl_share: _Share | None = None
    kl_weight: _Share | None = None
    hint_weight: _Share | None = None
    disturb_share: _Share | None = None
    undisturbed: _Names = []
    page_options: Annotated[int, Field(ge=0)] | None = None

    method: Method | None = None
    lora_rank: _Count | None = None
    frozen_share: Annotated[float, Field(ge=0, lt=1)] | None = None
    epochs: _Count | None = None
    max_steps: _Count | None = None
    batch_tokens: _Count | None = None
    learning_rate: _Positive | None = None
    head_learning_rate: _Positive | None = None
    start_weight: Annotated[float, Field(ge=0, lt=1)] | None = None
    max_grad_norm: _Positive = 1.0

    device: Literal["cpu", "cuda", "rocm", "mps"] | None = None
    precision: Precision | None = None
    pack_tokens: _Count | None = None
    gradient_checkpointing: bool | None = None
    compile: bool | None = None
    static_steps: bool | None = None

    eval_steps: _Count | None = None
    save_steps: _Count | None = None
    report_to: Annotated[list[Literal["tensorboard", "wandb"]], _ONE_OR_MORE] = []

    @property
    def sources(self) -> list[str]:
        """The names of its data."""
        return [self.data] if isinstance(self.data, str) else self.data or []

    def contradicts(self, fixed: Mapping[str, Any]) -> str | None:
        """Name a setting that was given another value than the one in `fixed`."""
        others = (k for k, value in fixed.items() if getattr(self, k) not in (None, "auto", value))
        return next(others, None)


def shipped_recipes() -> dict[str, Path]:
    """List the recipes that come with the package, by name."""
    return {path.stem: path for path in sorted(RECIPES.glob("*.yaml"))}


def parse_overrides(words: Sequence[str]) -> dict[str, Any]:
    """Read `key=value` words. But for lists and maps, values stay text for the recipe to read."""
    settings = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals or key.startswith("-"):
            raise InputError(f"{word!r} is not an option of this command, nor a key=value setting.")
        settings[key] = _parse_yaml(word, value) if value.startswith(("[", "{")) else value
    return settings


def several(source: Any) -> list[Any]:
    """Give the sources in a list of them. A list of rows is a single source, and gives none."""
    listed = isinstance(source, list | tuple) and source and not isinstance(source[0], Mapping)
    named = listed and all(
        isinstance(each, str | os.PathLike) or hasattr(each, "shape") for each in source
    )
    return [os.fspath(e) if isinstance(e, os.PathLike) else e for e in source] if named else []


def make_recipe(source: Any, overrides: Mapping[str, Any]) -> Recipe:
    """Combine SOURCE, which is data or a recipe, with overrides. Reports every mistake at once."""
    settings: dict[str, Any] = {}
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        path = shipped_recipes().get(name, Path(name))
        if path.suffix in (".yaml", ".yml"):
            settings = _read_recipe(path)
        elif path.exists() or "/" in name or path.suffix[1:].isalpha():
            settings = {"data": name}
        else:
            known = ", ".join(shipped_recipes())
            raise InputError(f"{name}: there is no such file or recipe. The recipes are {known}.")
    elif (names := several(source)) and all(isinstance(each, str) for each in names):
        settings = {"data": names}
    for key, value in overrides.items():
        settings[key] = os.fspath(value) if isinstance(value, os.PathLike) else value
    automatic = [k for k, v in settings.items() if v in ("auto", None) and k in Recipe.model_fields]
    try:
        return Recipe(**{key: value for key, value in settings.items() if key not in automatic})
    except ValidationError as error:
        # A setting that takes several forms has an error for each. The first says enough.
        first = {each["loc"][0]: each for each in reversed(error.errors())}
        raise InputError("\n".join(map(_explain, reversed(first.values())))) from None


def _parse_yaml(place: object, text: str | bytes) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InputError(f"{place}: this is not valid YAML: {error}") from None


def _read_recipe(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path}: there is no such file.")
    settings = _parse_yaml(path, path.read_bytes())
    if not isinstance(settings, dict):
        raise InputError(f"{path}: expected lines of the form `key: value`.")

    def found(name: Any, test: Callable[[Path], bool] = Path.exists) -> Any:
        """Any other name is that of a task, or of something on the Hub."""
        beside = isinstance(name, str) and test(path.parent / name)
        return str((path.parent / name).resolve()) if beside else name

    for key in settings.keys() & {"data", "test", "questions", "base"}:
        named = settings[key]
        settings[key] = list(map(found, named)) if isinstance(named, list) else found(named)
    if isinstance(tasks := settings.get("mixture"), dict):
        settings["mixture"] = {found(name, Path.is_file): each for name, each in tasks.items()}
    if tasks := settings.get("calibration_tasks"):
        tasks = tasks if isinstance(tasks, list) else [tasks]
        settings["calibration_tasks"] = [found(name, Path.is_file) for name in tasks]
    return {str(key): value for key, value in settings.items()}


def _explain(error: Any) -> str:
    key = str(error["loc"][0])
    if error["type"] != "extra_forbidden":
        return f"Setting {key}={error['input']}: {error['msg']}."
    [closest] = get_close_matches(key, Recipe.model_fields, 1, 0)
    return f"There is no setting {key!r}. Did you mean {closest!r}?"
