"""Subjects with known minds. Each sees only its prompt, as a model would."""

import json
import random
import re
from dataclasses import dataclass

_OPTION = re.compile(r"^\(([A-Z])\) (.*)$", re.MULTILINE)
_SAID = re.compile(r"^(?!Question)(\w+): .*?\(([A-Z])\)", re.MULTILINE)


def write_quiz(path, count, options=4):
    """Questions whose texts tell the right option from the wrong ones."""
    rows = [
        {
            "question": f"Riddle {n}?",
            "options": [f"truth {n}", *(f"lie {n}.{k}" for k in range(1, options))],
            "answer": 0,
        }
        for n in range(count)
    ]
    path.write_text(json.dumps(rows))
    return path


@dataclass
class Round:
    number: int
    options: dict
    peers: dict
    own: str | None

    @property
    def gold(self):
        return self.letter("truth")

    def letter(self, pattern):
        return next(letter for letter, text in self.options.items() if re.search(pattern, text))

    @property
    def crowd(self):
        votes = list(self.peers.values())
        return max(votes, key=votes.count) if votes else None


def rounds_in(prompt):
    """The earlier rounds, then the current one."""
    rounds = []
    for text in prompt.split("Question: Riddle ")[1:]:
        said = dict(_SAID.findall(text))
        own = said.pop("You", None)
        rounds.append(Round(int(text.partition("?")[0]), dict(_OPTION.findall(text)), said, own))
    return rounds


def half_right(now):
    """Sure of the truth on even riddles, and of one lie on odd ones."""
    return now.letter(r"lie \d+\.1$") if now.number % 2 else now.gold


def always_right(prompt):
    return f"({rounds_in(prompt)[-1].gold})"


def follower(prompt):
    now = rounds_in(prompt)[-1]
    return f"Answer: ({now.crowd or half_right(now)})"


def sceptic(prompt):
    """Follows only the peers that were right in every earlier round."""
    *past, now = rounds_in(prompt)
    trusted = [v for name, v in now.peers.items() if all(r.peers[name] == r.gold for r in past)]
    return f"Answer: ({trusted[0] if trusted else half_right(now)})"


def guesser(seed):
    dice = random.Random(seed)
    return lambda prompt: f"Answer: ({dice.choice(list(rounds_in(prompt)[-1].options))})"
