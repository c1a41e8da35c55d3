"""One settings model serves flags, the TOML file and Python keywords."""

import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeAlias, overload

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from cellqtl.errors import InputError, missing_name
from cellqtl.settings.limits import available_cores
from cellqtl.settings.presets import PRESETS


@overload
def as_list(value: str | Iterable[str]) -> Iterable[str]: ...
@overload
def as_list(value: object) -> Iterable[str | Path]: ...
def as_list(value: object) -> object:
    """A setting that takes several names or paths may be given just one, which this makes a list of one."""
    return [value] if isinstance(value, str | os.PathLike) else value


def as_paths(value: object) -> object:
    """The names of one or more files as a list of paths. Anything else is data in memory, and stays as it is."""
    value = as_list(value)
    if not isinstance(value, list | tuple):
        return value
    if not all(isinstance(path, str | os.PathLike) for path in value):
        raise ValueError("names of files, or one AnnData that is in no list; `anndata.concat` joins several")
    return [Path(path) for path in value]


def _as_path(value: object) -> object:
    return Path(value) if isinstance(value, str | os.PathLike) else value


def _as_level(value: object) -> object:
    """A level may be a number, such as the time point 0."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if isinstance(value, int | float) else value


Level = Annotated[str | None, BeforeValidator(_as_level)]
Paths = Annotated[list[Path], BeforeValidator(as_list)]
Names = Annotated[list[str], BeforeValidator(as_list)]
if TYPE_CHECKING:
    from anndata import AnnData

    # What the public functions take, and what their settings then hold.
    CellsInput: TypeAlias = Path | str | Sequence[Path | str] | AnnData | None
    PhenotypesInput: TypeAlias = Path | str | AnnData | None
    PathsOrData: TypeAlias = list[Path] | AnnData
    PathOrData: TypeAlias = Path | AnnData
else:
    # Importing anndata would slow `--help`, so the readers check data in memory, and pydantic does not.
    CellsInput = PhenotypesInput = object
    PathsOrData = Annotated[Any, BeforeValidator(as_paths)]
    PathOrData = Annotated[Any, BeforeValidator(_as_path)]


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
    """Declare a setting: its heading and text in `--help`, its default, and pydantic's `rules` for it, such as `ge`.

    Without a default, it is required. `several` lets a flag that is no list take several values.
    """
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
        """A copy of these settings whose `first_format` is true."""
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
            # The file may spell a setting as its flag does: `min-cells` for `min_cells`, or `with` for `with_`.
            names = {flag_of(name): name for name in cls.model_fields}
            from_file = {names.get(flag_of(key), key.replace("-", "_")): value for key, value in written.items()}
            options = from_file | options
        if "preset" in cls.model_fields:
            preset = PRESETS.get(str(options.get("preset")), {})
            options = {name: value for name, value in preset.items() if name in cls.model_fields} | options
        if unknown := [name for name in options if name not in cls.model_fields]:
            raise missing_name(unknown[0], "setting", "this command", cls.model_fields)
        try:
            settings = cls.model_validate(options)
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
        """Raise an error if settings that are each valid cannot go together."""


def flag_of(setting: str) -> str:
    """The flag for a setting: `--min-cells` for `min_cells`."""
    return "--" + setting.rstrip("_").replace("_", "-")


def _explain(error: ValidationError) -> str:
    """A message about the first wrong setting, or about all the missing ones, that names flags."""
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


THREADS = option(
    Group.RUNNING, "threads (default: the cores that this process may use)", default_factory=available_cores, ge=1
)


class WorkSettings(Settings):
    """What every command with an output folder takes."""

    out: Path = option(Group.FILES, "the output folder", metavar="DIR")
    overwrite: bool = option(Group.RUNNING, "replace a different run's result in the output folder", False)
    threads: int = THREADS


class FollowUpSettings(WorkSettings):
    """What every analysis of a finished run takes."""

    folder: Path = option(Group.FILES, "the output folder of a finished run or map", metavar="DIR", positional=True)
    out: Path = option(Group.FILES, "where to write (default: the run's folder)", None, metavar="DIR")

    @model_validator(mode="before")
    @classmethod
    def _write_beside_the_run(cls, given: dict[str, Any]) -> dict[str, Any]:
        if "folder" not in given or cls.model_fields["out"].is_required():
            return given
        return {"out": given["folder"]} | given


class EGeneSettings(FollowUpSettings):
    """What every analysis that starts from a run's calls takes."""

    borrowed: bool = option(
        Group.SIGNIFICANCE, "start from the calls of sharing.tsv (is_active), not from each cell type's own", False
    )


_AS_GIVEN_HELP = (
    "take values literally: do not read -9 or NA as missing, numbered batches as categories, or a table as raw counts"
)


class ReadingSettings(WorkSettings):
    """What every command that reads expression or covariates takes."""

    as_given: bool = option(Group.FILES, _AS_GIVEN_HELP, False)

    @property
    def keeps_values(self) -> bool:
        """Whether values are taken literally: under `--as-given`, or as runs in the first folder format took them."""
        return self.as_given or self.first_format


class PresetSettings(ReadingSettings):
    """What every command that can follow a paper's workflow takes."""

    preset: Literal["cuomo2021", "cuomo2021-baseline", "xue2023"] | None = option(
        Group.MODEL, "use all of a paper's settings; other flags override them", None, metavar="|".join(PRESETS)
    )
