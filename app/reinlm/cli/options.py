"""Flags made from the settings, so that each is declared once."""

import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, Any, TypeVar

import typer

from reinlm.errors import UserError
from reinlm.settings import SETTINGS, checked, flag

Command = TypeVar("Command", bound=Callable[..., None])

Gpu = Annotated[bool, typer.Option("--gpu", help="The same as --device cuda.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]

_METAVARS = {int: "N", float: "X", str: "TEXT"}


def with_settings(
    names: Iterable[str], shown_defaults: bool = True
) -> Callable[[Command], Command]:
    """Give a command's `**flags` an option for each setting. One left out arrives as None."""

    def decorate(command: Command) -> Command:
        own = inspect.signature(command).parameters.values()
        parameters = [p for p in own if p.kind is not p.VAR_KEYWORD]
        parameters += [_parameter(name, shown_defaults) for name in names]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return decorate


def _parameter(name: str, shown_default: bool) -> inspect.Parameter:
    setting = SETTINGS[name]
    kind = type(setting.default)
    spellings = list(dict.fromkeys([flag(name), f"--{name}"]))
    if kind is bool:
        spellings = [f"{spelling}/--no-{spelling[2:]}" for spelling in spellings]
    default = f" [default: {setting.default}]" if shown_default and setting.default != "" else ""
    option = typer.Option(
        *spellings,
        help=setting.metadata["help"] + default,
        metavar="|".join(setting.metadata.get("choices", ())) or _METAVARS.get(kind),
        show_default=False,
    )
    annotation: Any = Annotated[kind | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def given(flags: dict[str, Any], gpu: bool) -> dict[str, Any]:
    chosen = {name: checked(name, value) for name, value in flags.items() if value is not None}
    if gpu and chosen.get("device", "auto") not in ("auto", "cuda"):
        raise UserError(f"--gpu and --device {chosen['device']} disagree. Use one of them.")
    return {**chosen, "device": "cuda"} if gpu else chosen
