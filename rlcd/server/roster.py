"""The models in service, and which of them a request's `model` means."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from rlcd.errors import InputError, UnsupportedError
from rlcd.schema.content import describe
from rlcd.server.served import Served

# What clients of the hosted services send.
_ALIAS = re.compile(r"(jev|gpt)-[^@]*|~?typesafe(-ai)?/jev(-[^@]*)?")


class Roster:
    """Models by name, of which the first is the default. A name outlasts each reload.

    A lone model that the user gave no name is `anonymous`, and a log records no name for it.
    """

    def __init__(
        self, names: Iterable[str], load: Callable[[str], Served], anonymous: bool = False
    ) -> None:
        self.load, self.anonymous = load, anonymous
        self.served = {name: load(name) for name in names}

    def replace(self, name: str, served: Served) -> None:
        """Give a name another model. Requests under way keep the one that they have found."""
        self.served = self.served | {name: served}

    def find(self, asked: Any) -> tuple[str, Served]:
        """Give the model that a request asks for, and its name. Any thread may call this."""
        if not isinstance(asked, str | None):
            raise InputError(f"expected a model's name, not {describe(asked)}", ("model",))
        models = self.served
        if asked in models:
            return asked, models[asked]
        for name, served in models.items():
            # Among several, a folder's name could pass from one to another with a promotion.
            folder = (served.model.name, served.model.folder.origin.name) * (len(models) == 1)
            if asked in (served.pinned_name, *folder):
                return name, served
        if asked is None or _ALIAS.fullmatch(asked):
            return next(iter(models.items()))
        listed = ", ".join(f"{name} ({each.pinned_name})" for name, each in models.items())
        raise UnsupportedError(f"this server has {listed}, not {describe(asked)}", ("model",))

    def listing(self) -> list[dict[str, str]]:
        """Give the names that a request may ask for, as /v1/models lists them."""
        found: dict[str, dict[str, str]] = {}

        def add(name: str, served: Served, description: str) -> None:
            about = {"description": description, "release_date": served.model.manifest.created}
            found.setdefault(name, {"name": name} | about)

        for name, served in self.served.items():
            add(served.pinned_name, served, "Exactly these weights and this calibration")
            add(name, served, f"Whichever version is loaded: now {served.pinned_name}")
        name, default = self.find("jev-latest")
        add("jev-latest", default, f"The default model, {name}: now {default.pinned_name}")
        return list(found.values())

    def close(self) -> None:
        """Finish what was accepted, and take no more."""
        for served in self.served.values():
            served.close()
