"""What an ordinary reward is on a data set: the one thing that the gate needs from outside."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from orchestrator import InputError, storable

FORMAT_VERSION = 1


@storable
@dataclass(frozen=True, slots=True)
class Calibration:
    """The mean and standard deviation of the rewards of all first-round chains."""

    mean: float
    std: float
    questions: int = 0
    chains: int = 0
    dataset: str = ""

    def z(self, quality: float) -> float | None:
        """Standard deviations above the mean, or None if the rewards did not vary."""
        return (quality - self.mean) / self.std if self.std else None

    def as_file(self, fingerprint: Mapping[str, Any]) -> dict[str, Any]:
        """The JSON to save. `fingerprint` names the settings under which these rewards hold."""
        return {"version": FORMAT_VERSION, **asdict(self), "fingerprint": dict(fingerprint)}


def calibrate(rewards: Iterable[Sequence[float]], dataset: str = "") -> Calibration:
    """Summarise the rewards of each question's chains, in one pass. No gold answer is used."""
    questions = chains = 0
    mean = squares = 0.0
    for of_question in rewards:
        questions += 1
        for reward in of_question:
            chains += 1
            gap = reward - mean
            mean += gap / chains
            squares += gap * (reward - mean)
    if not chains:
        raise InputError("a calibration needs at least one scored chain")
    return Calibration(mean, math.sqrt(squares / chains), questions, chains, dataset)


def read_calibration(path: str | Path, fingerprint: Mapping[str, Any] | None) -> Calibration:
    """A saved calibration. It is refused unless made under `fingerprint`, if one is given."""
    try:
        saved = json.loads(Path(path).read_bytes())
        version, made_under = saved["version"], dict(saved["fingerprint"])
        if version == FORMAT_VERSION:
            calibration = TypeAdapter(Calibration).validate_python(saved)
    except OSError as error:
        raise InputError(f"cannot read the calibration {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is not a calibration.json from `magicore eval`") from error
    if version != FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, which this release cannot read")
    if not (0 <= calibration.mean <= 2 and 0 <= calibration.std <= 2):
        raise InputError(f"{path}: mean and std must be from 0 to 2, as rewards are")
    if changed := [
        key for key, value in (fingerprint or {}).items() if made_under.get(key) != value
    ]:
        raise InputError(
            f"{path} was made with another {', '.join(changed)}, so its rewards are on another "
            "scale; calibrate again, or pass --force-calibration"
        )
    return calibration
