"""From a string such as "vllm:NAME@URL,format=qwen" to a scorer."""

from collections.abc import Callable
from typing import Any

from orchestrator.nodes.models import model
from orchestrator.nodes.scorers.base import Scorer, ScorerRole, ScorerSetupError
from orchestrator.nodes.scorers.judge import JudgeScorer
from orchestrator.nodes.scorers.local import LocalScorer
from orchestrator.nodes.scorers.vllm import VllmScorer


def _switch(word: str) -> bool:
    return {"": True, "true": True, "false": False}[word.lower()]


_SHARED: dict[str, Callable[[str], Any]] = {"format": str, "scale": float, "offset": float}
_OPTIONS: dict[str, dict[str, Callable[[str], Any]]] = {
    "vllm": {**_SHARED, "output": str, "concurrency": int, "timeout": float},
    "local": {
        **_SHARED,
        "separator": lambda text: text.replace(r"\n", "\n"),
        "batch_size": int,
        "device": str,
        "trust_remote_code": _switch,
    },
}


def scorer(spec: str, role: ScorerRole) -> Scorer:
    """The scorer that `spec` names, to rate outcomes or steps. Nothing is loaded yet.

    A spec is `vllm:NAME[@URL]` or `local:NAME_OR_FOLDER` for a reward model, with any options of
    `VllmScorer` or `LocalScorer` after commas, or `judge:MODEL_SPEC` for a chat model.
    """
    if role not in ("outcome", "process"):
        raise ScorerSetupError(f"a scorer's role is 'outcome' or 'process', not {role!r}")
    kind, _, rest = spec.strip().partition(":")
    kind = kind.lower()
    if kind == "judge" and rest:
        return JudgeScorer(model(rest))
    name, *settings = (part.strip() for part in rest.split(","))
    if kind not in _OPTIONS or not name:
        raise ScorerSetupError(
            f"{spec.partition('@')[0]!r} names no scorer: write vllm:NAME@URL or local:NAME for a "
            "reward model, or judge:MODEL for a chat model"
        )
    options = dict(_option(kind, setting) for setting in settings)
    if kind == "local":
        return LocalScorer(name, role, **options)
    name, *address = name.split("@", 1)
    return VllmScorer(name, role, base_url=next(iter(address), None), **options)


def _option(kind: str, setting: str) -> tuple[str, Any]:
    name, _, value = setting.partition("=")
    name = name.strip().replace("-", "_")
    if name not in _OPTIONS[kind]:
        known = ", ".join(_OPTIONS[kind])
        raise ScorerSetupError(f"a {kind} scorer has no option {name!r}; it has {known}")
    try:
        return name, _OPTIONS[kind][name](value.strip())
    except (ValueError, KeyError):
        raise ScorerSetupError(f"{value!r} is no value for the scorer's option {name}") from None
