"""What can be set about a role-play, and the prompts that it uses."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from orchestrator import InputError
from orchestrator.nodes import Prompts

_PROMPTS_FOLDER = Path(__file__).with_name("prompts")
PROMPTS = Prompts(_PROMPTS_FOLDER)

TEMPERATURE = 0.2
DATASET_SPECIFIER_TEMPERATURE = 1.4
MAX_PROPOSALS = 100
# Near-identical proposals would leave a critic nothing to choose from.
_PROPOSAL_TEMPERATURES = {"model": 0.8, "human": 1.4}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The defaults are the paper's. A combination that cannot work raises `InputError`."""

    specify: bool = True
    words: int = 50
    """The length that the specifier is asked for. It is not enforced."""
    specifier_temperature: float = 1.0
    plan: bool = False
    critic: Literal["model", "human"] | None = None
    proposals: int | None = None
    """Drafts a turn: by default 3 with a critic, and else 1."""
    critic_role: str = "Critic"
    criteria: str = "which proposal does most to get the task done well"
    extract: bool = False
    max_messages: int = 40
    context_tokens: int | None = None
    """End when a prompt has this many tokens. By default, when the model refuses it."""
    temperature: float | None = None
    """Of the two agents: by default 0.2, or 0.8 for a model critic and 1.4 for a person."""
    seed: int | None = None
    """Seeds sampling and the critic's random fallback."""
    prompts_folder: str | None = None
    """Templates that replace ours of the same name."""

    def __post_init__(self) -> None:
        if self.critic not in (None, *_PROPOSAL_TEMPERATURES):
            raise InputError(f'the critic is "model" or "human", not {self.critic!r}')
        if not 1 <= self.drafts <= MAX_PROPOSALS:
            raise InputError(f"proposals must be from 1 to {MAX_PROPOSALS}, not {self.drafts}")
        if self.drafts > 1 and self.critic is None:
            raise InputError(
                f"{self.drafts} proposals need a critic to choose among them; "
                'set the critic to "model" or "human"'
            )
        for name in ("words", "max_messages", "context_tokens"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"{name} must be at least 1, not {value}")

    @property
    def drafts(self) -> int:
        """Proposals a turn: as given, else three with a critic and one without."""
        return (3 if self.critic else 1) if self.proposals is None else self.proposals

    @property
    def reviewed(self) -> bool:
        """Whether a critic sees each turn. A person may replace even a lone proposal."""
        return self.critic == "human" or self.drafts > 1

    @property
    def agent_temperature(self) -> float:
        """As given, else the default for this kind of critic."""
        if self.temperature is not None:
            return self.temperature
        if self.critic is not None and self.drafts > 1:
            return _PROPOSAL_TEMPERATURES[self.critic]
        return TEMPERATURE

    @cached_property
    def prompts(self) -> Prompts:
        """The templates, with those of `prompts_folder` first."""
        return Prompts(self.prompts_folder, _PROMPTS_FOLDER) if self.prompts_folder else PROMPTS

    def wording(self) -> str | None:
        """What a study stores of the templates in `prompts_folder`, to notice an edit."""
        return Prompts(self.prompts_folder).digest() if self.prompts_folder else None
