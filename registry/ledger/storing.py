"""Convert between the engine's classes and the frozen models of a format."""

from typing import Any, TypeVar, get_args

from pydantic import BaseModel

from optstop_engine.design import Design
from optstop_engine.outcome import Outcome, Result, blank_outcome
from optstop_engine.state import State
from registry.formats.looks import Look, LookInputs, Seal
from registry.formats.stored import Stored

Frozen = TypeVar("Frozen", bound=Stored)


def freeze(model: type[Frozen], live: BaseModel) -> Frozen:
    """Keep the fields that the format defines, and leave out the rest."""
    kept = model.model_validate(_fields(live), extra="ignore")
    return model.model_validate(kept.model_dump())  # drops what is read but never stored


def freeze_look(model: type[Look], inputs: LookInputs, outcome: Outcome, state: State) -> Look:
    state_model: Any = model.model_fields["state"].annotation
    parts = state.to_json()
    for name, field in state_model.model_fields.items():
        if part_model := next((each for each in get_args(field.annotation) if _is_stored(each)), None):
            parts[name] = _renamed(parts[name], dict.fromkeys(part_model.model_fields))
    return model.model_validate(
        {"terms": inputs, "outcome": _fields(outcome), "state": parts}, extra="ignore"
    )


def outcome_of(design: Design, look: Look) -> Outcome:
    """Return the stored figures. What the format does not store keeps the value that it has before any look."""
    return Outcome.model_validate(_over(_fields(blank_outcome(design)), _fields(look.outcome)))


def result_of(design: Design, seal: Seal) -> Result:
    return Result.model_validate(_over(_fields(blank_outcome(design)), _fields(seal.result)))


def state_of(design: Design, look: Look) -> State:
    parts = State.start(design).to_json()
    for name, stored in look.state.model_dump().items():
        blank = parts[name]
        if isinstance(blank, list) and blank and isinstance(blank[0], dict):
            parts[name] = [_renamed(*pair) for pair in zip(stored, blank, strict=True)]
        else:
            parts[name] = _renamed(stored, blank) if isinstance(blank, dict) else stored
    return State.from_json(design, parts)


def _fields(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", round_trip=True, by_alias=True)


def _is_stored(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Stored)


def _renamed(part: Any, names: dict[str, Any]) -> Any:
    """Give a state's arrays these names, by position. A name past the last array keeps its own value."""
    if isinstance(part, list):
        return [_renamed(each, names) for each in part]
    return part and names | dict(zip(names, part.values(), strict=False))


def _over(blank: Any, stored: Any) -> Any:
    if isinstance(blank, dict) and isinstance(stored, dict):
        return blank | {name: _over(blank.get(name), value) for name, value in stored.items()}
    if isinstance(blank, list) and isinstance(stored, list) and len(blank) == len(stored):
        return list(map(_over, blank, stored))
    return stored
