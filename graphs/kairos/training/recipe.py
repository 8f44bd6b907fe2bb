"""A recipe: what is trained, on what and how. It is a shipped name, a YAML file or a mapping."""

from __future__ import annotations

from collections.abc import Mapping
from difflib import get_close_matches
from functools import cache
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import Field, ValidationError, ValidationInfo, field_validator, model_validator

from orchestrator import InputError
from orchestrator.errors import problems
from orchestrator.graphs.kairos.settings import Quiz, System
from orchestrator.graphs.kairos.training.rewards import Reward
from orchestrator.graphs.kairos.trial import Frozen
from orchestrator.graphs.training import (
    Method,
    Settings,
    lora_options,
    merged,
    refuse_unknown,
    require_extra,
)

RecipeSource = str | PathLike[str] | Mapping[str, Any]

NAME_FORMS = "tiny, sft-MODEL or grpo-MODEL-{MAS|nonMAS}-{NS-OR|DS-OR|DS-DR}[-LConf|-LCorr]"
_SPELLINGS = {s.lower(): s for s in ("MAS", "nonMAS", "NS", "DS", "OR", "DR", "LConf", "LCorr")}
_FILE_KEYS = ("questions", "test_questions")
_STUDY_KEYS = ("limit", "max_tokens", "concurrency")
_QUIZ_KEYS = [key for key in Quiz.model_fields if key not in ("seed", "system", "personas")]


class TrainingRecipe(Frozen):
    """The keys of a recipe. With both `sft` and `grpo`, GRPO starts from the result of SFT."""

    model: str
    questions: Path | None = None
    """Default: the shipped ones."""
    test_questions: Path | None = None
    """Default: `test_share` of `questions`."""
    test_share: float = Field(0.25, gt=0, lt=1)
    shuffle: bool = True
    seed: int = Field(42, ge=0, lt=2**32)
    context: Literal["MAS", "nonMAS"] = "MAS"
    system: System | None = None
    reward: Reward = "OR"
    embedder: str | None = None
    filter: Literal["LConf", "LCorr"] | None = None
    beliefs: Literal["model", "gold"] = "model"
    samples: int = Field(8, ge=1, le=1000)
    peers: tuple[int, int] = (3, 6)
    """The fewest and the most, between which each example draws."""
    rounds: int = Field(4, ge=0, le=100)
    too_long: Literal["error", "drop"] = "error"
    lora: bool | dict[str, Any] = False
    accelerate: str | None = None
    sft: dict[str, Any] | None = None
    grpo: dict[str, Any] | None = None
    evaluation: dict[str, Any] = Field(default_factory=dict)

    @field_validator("context", "system", "reward", "filter", "peers", mode="before")
    @classmethod
    def _as_typed(cls, value: object, info: ValidationInfo) -> object:
        if info.field_name == "peers":
            return (value, value) if isinstance(value, int) else value
        return _SPELLINGS.get(value.lower(), value) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.sft is None and self.grpo is None:
            raise ValueError("there is nothing to train: add `sft: {}`, `grpo: {}` or `extends:`")
        if self.grpo is not None and self.system is None:
            raise ValueError("GRPO rewards a layout that only `system: NS` or `DS` asks for")
        if self.reward == "DR" and self.system != "DS":
            raise ValueError("the debate reward (DR) needs the debate prompt (DS)")
        if self.filter and self.beliefs == "gold":
            raise ValueError(f"{self.filter} goes by what the model believes: set `beliefs: model`")
        if not 1 <= self.peers[0] <= self.peers[1] <= 100:
            raise ValueError("peers is a number from 1 to 100, or [fewest, most]")
        refuse_unknown(self.evaluation, [*_STUDY_KEYS, *_QUIZ_KEYS], "evaluation.")
        for key in _STUDY_KEYS:
            value = self.evaluation.get(key)
            if value is not None and not (isinstance(value, int) and value > 0):
                raise ValueError(f"evaluation.{key} must be a whole number above 0")
        return self

    @property
    def asks_the_model(self) -> bool:
        """Whether the examples depend on what the base model believes."""
        return self.beliefs == "model" and (self.context == "MAS" or self.filter is not None)

    @property
    def evaluation_quiz(self) -> dict[str, Any]:
        """The settings of `eval_study`."""
        chosen = {key: value for key, value in self.evaluation.items() if key in _QUIZ_KEYS}
        return {**chosen, "system": self.system}

    def trainers(self) -> list[Settings]:
        """Each trainer's settings, in the order in which they run."""
        return [
            Settings(
                method, {"seed": self.seed, **options}, lora_options(self.lora), self.accelerate
            )
            for method in get_args(Method)
            if (options := getattr(self, method)) is not None
        ]


def read_recipe(source: RecipeSource, **changes: Any) -> TrainingRecipe:
    """The recipe with `changes`, whose mappings are merged into its own. Raises `InputError`."""
    require_extra()
    keys = merged(_keys(source, ()), changes)
    where = "the recipe" if isinstance(source, Mapping) else str(source)
    try:
        refuse_unknown(keys, TrainingRecipe.model_fields)
        return TrainingRecipe(**keys)
    except ValidationError as error:
        raise InputError(f"{where}: {problems(error)}") from None
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


@cache
def shipped_recipes() -> dict[str, dict[str, Any]]:
    """The keys of each shipped recipe, by its name."""
    book = _read_yaml(Path(__file__).with_name("recipes.yaml"))
    recipes, methods = {"tiny": book["tiny"]}, book["methods"]
    *always, filters = (list(choices.items()) for choices in book["parts"])
    unfiltered: tuple[str, dict[str, Any]] = "", {}
    for name, model in book["models"].items():
        recipes[f"sft-{name}"] = merged(methods["sft"], {"model": model["model"]})
        for chosen in product(*always, [unfiltered, *filters]):
            parts = {word: keys for word, keys in chosen if word}
            if not {"NS", "DR"} <= parts.keys():
                title = "-".join(["grpo", name, *parts])
                recipes[title] = merged(methods["grpo"], model, *parts.values())
    return recipes


def _keys(source: RecipeSource, extended: tuple[Path, ...]) -> dict[str, Any]:
    if isinstance(source, Mapping):
        keys, folder = dict(source), Path()
    elif (path := Path(source).expanduser()).is_file():
        if path.resolve() in extended:
            raise InputError(f"{path} extends itself")
        keys, folder, extended = _read_yaml(path), path.parent, (*extended, path.resolve())
    else:
        return _shipped(str(source))
    # A path in a file starts from that file. A name stays a name unless something has it there.
    for key in (*_FILE_KEYS, "extends", "model", "embedder", "accelerate"):
        if isinstance(value := keys.get(key), str):
            beside = folder / Path(value).expanduser()
            keys[key] = str(beside.absolute()) if key in _FILE_KEYS or beside.is_file() else value
            if key in ("model", "embedder") and beside.is_dir():
                keys[key] = str(beside.absolute())
    parent = keys.pop("extends", None)
    return keys if parent is None else merged(_keys(str(parent), extended), keys)


def _shipped(name: str) -> dict[str, Any]:
    names = {title.lower(): title for title in shipped_recipes()}
    if name.lower() in names:
        return shipped_recipes()[names[name.lower()]]
    if "-ns-dr" in name.lower():
        raise InputError(f"{name}: the debate reward (DR) needs the debate prompt (DS)")
    if name.lower().endswith((".yaml", ".yml")):
        raise InputError(f"there is no recipe file {name}")
    models = ", ".join(title[4:] for title in names if title.startswith("sft-"))
    close = get_close_matches(name.lower(), names, n=1)
    hint = f" Did you mean {names[close[0]]!r}?" if close else ""
    raise InputError(f"no recipe {name!r}: give a YAML file, {NAME_FORMS} ({models}).{hint}")


def _read_yaml(path: Path) -> dict[str, Any]:
    import yaml

    try:
        with path.open("rb") as file:
            keys = yaml.safe_load(file)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not YAML: {' '.join(str(error).split())}") from None
    if not isinstance(keys, dict):
        raise InputError(f"{path} must hold a recipe's keys, such as `extends: tiny`")
    return keys
