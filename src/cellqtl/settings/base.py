"""One settings model serves flags, the TOML file and Python keywords."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from cellqtl.errors import InputError, missing_name
from cellqtl.settings.limits import available_cores
from cellqtl.settings.presets import PRESETS

if TYPE_CHECKING:
    from anndata import AnnData

CellsInput: TypeAlias = "Path | str | Sequence[Path | str] | AnnData | None"
PhenotypesInput: TypeAlias = "Path | str | AnnData | None"


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike) else value


def as_paths(value: Any) -> Any:
    """Anything but names of files is data in memory."""
    value = as_list(value)
    return [Path(path) for path in value] if isinstance(value, list | tuple) else value


PathOrData = Annotated[
    Any, BeforeValidator(lambda value: Path(value) if isinstance(value, str | os.PathLike) else value)
]


class Group(StrEnum):
    """The headings of `--help` that follow the required and the common options, in order."""

    FILES = "files"
    CELLS = "cells and pseudobulk"
    MODEL = "model"
    FACTORS = "factors"
    VARIANTS = "variants"
    SIGNIFICANCE = "significance"
    MOVED = "the run's inputs"
    RUNNING = "running"


def option(
    group: Group,
    description: str,
    default: Any = ...,
    *,
    metavar: str | None = None,
    several: bool = False,
    positional: bool = False,
    **rules: Any,
) -> Any:
    metavar = metavar or ("FILE" if group in (Group.FILES, Group.MOVED) else "N")
    shown: dict[str, Any] = {"group": group, "metavar": metavar, "several": several, "positional": positional}
    return Field(default, description=description, json_schema_extra=shown, **rules)


class Settings(BaseModel):
    """What every command takes."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)
    _first_format: bool = False

    @property
    def first_format(self) -> bool:
        """True only while a run in the first folder format is reopened, whose model must be made as it was then."""
        return self._first_format

    def in_first_format(self) -> Self:
        copy = self.model_copy()
        copy._first_format = True
        return copy

    @classmethod
    def resolve(cls, **options: object) -> Self:
        """Settings from a preset, the TOML file `config` and keywords; each overrides those before it."""
        options = {name: value for name, value in options.items() if value is not None}
        if (config := options.pop("config", None)) is not None:
            try:
                written = tomllib.loads(Path(str(config)).read_text(encoding="utf-8-sig"))
            except (OSError, ValueError) as error:
                raise InputError(f"Cannot read the settings in {config}: {error}") from error
            names = {flag_of(name): name for name in cls.model_fields}
            options = {
                names.get(flag_of(key), key.replace("-", "_")): value for key, value in written.items()
            } | options
        if "preset" in cls.model_fields:
            preset = PRESETS.get(str(options.get("preset")), {})
            options = {name: value for name, value in preset.items() if name in cls.model_fields} | options
        for name in options.keys() - cls.model_fields.keys():
            raise missing_name(name, "setting", "this command", cls.model_fields)
        try:
            settings = cls(**options)
        except ValidationError as error:
            raise InputError(_explain(error)) from None
        settings.refuse_conflicts()
        return settings

    @classmethod
    def as_recorded(cls, recorded: Mapping[str, object]) -> Self:
        """The settings in a finished command's record, unchecked. Files are only names there, and stay text.

        A setting that was added since has its default, and is not in `model_fields_set`.
        """
        return cls.model_construct(None, **recorded)

    def refuse_conflicts(self) -> None:
        """Raises if settings that are each valid cannot go together."""


def flag_of(setting: str) -> str:
    return "--" + setting.rstrip("_").replace("_", "-")


def _explain(error: ValidationError) -> str:
    """The first wrong setting, by its flag."""
    first = next(problem for problem in error.errors() if problem["type"] != "default_factory_not_called")
    if first["type"] == "missing":
        missing = [flag_of(str(problem["loc"][0])) for problem in error.errors() if problem["type"] == "missing"]
        return f"{', '.join(missing)} {'is' if len(missing) == 1 else 'are'} required."
    rules = [
        problem["msg"].removeprefix("Input should be ").removeprefix("Value error, ")
        for problem in error.errors()
        if problem["loc"][0] == first["loc"][0]
    ]
    return f"{flag_of(str(first['loc'][0]))} is {first['input']!r}; expected: {', or '.join(rules)}."


class WorkSettings(Settings):
    """What every command with an output folder takes."""

    out: Path = option(Group.FILES, "the output folder", metavar="DIR")
    overwrite: bool = option(Group.RUNNING, "replace a different run's result in the output folder", False)
    threads: int = option(
        Group.RUNNING, "threads (default: the cores that this process may use)", default_factory=available_cores, ge=1
    )


class FollowUpSettings(WorkSettings):
    """What every analysis of a finished run takes."""

    folder: Path = option(Group.FILES, "the output folder of a finished run or map", metavar="DIR", positional=True)
    out: Path = option(Group.FILES, "where to write (default: the run's folder)", None, metavar="DIR")

    @model_validator(mode="before")
    @classmethod
    def _write_beside_the_run(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"out": given["folder"]} | given if "folder" in given else given


class ReadingSettings(WorkSettings):
    as_given: bool = option(
        Group.FILES, "take values as they are: -9 is a number, NA a name, numbered batches slopes, counts raw", False
    )

    @property
    def keeps_values(self) -> bool:
        """Runs in the first folder format took all values as given."""
        return self.as_given or self.first_format


class PresetSettings(ReadingSettings):
    preset: Literal["cuomo2021", "cuomo2021-baseline", "xue2023"] | None = option(
        Group.MODEL, "a paper's whole workflow; other flags override it", None, metavar="|".join(PRESETS)
    )
