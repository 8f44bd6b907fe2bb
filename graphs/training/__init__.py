"""Training on what flows produce, with TRL and peft.

`export_chats` and `fine_tune` are for users; the rest is what a system builds its training from.
Each name is imported on first use. Exporting needs no extra; training needs `train`.
"""

from typing import TYPE_CHECKING

from orchestrator.lazy import lazy_exports

if TYPE_CHECKING:
    from orchestrator.graphs.training.chats import read_chats as read_chats
    from orchestrator.graphs.training.export import Exported as Exported
    from orchestrator.graphs.training.export import export_chats as export_chats
    from orchestrator.graphs.training.finished import FinishedRun as FinishedRun
    from orchestrator.graphs.training.folder import fingerprint as fingerprint
    from orchestrator.graphs.training.folder import refuse_foreign as refuse_foreign
    from orchestrator.graphs.training.folder import taking as taking
    from orchestrator.graphs.training.held_out import wording as wording
    from orchestrator.graphs.training.job import Job as Job
    from orchestrator.graphs.training.job import TrainingError as TrainingError
    from orchestrator.graphs.training.job import free_memory as free_memory
    from orchestrator.graphs.training.results import Training as Training
    from orchestrator.graphs.training.results import conduct as conduct
    from orchestrator.graphs.training.results import dropped_note as dropped_note
    from orchestrator.graphs.training.results import grpo_figures as grpo_figures
    from orchestrator.graphs.training.results import publish as publish
    from orchestrator.graphs.training.results import sft_figures as sft_figures
    from orchestrator.graphs.training.results import unfinished as unfinished
    from orchestrator.graphs.training.settings import Method as Method
    from orchestrator.graphs.training.settings import Settings as Settings
    from orchestrator.graphs.training.settings import lora_options as lora_options
    from orchestrator.graphs.training.settings import merged as merged
    from orchestrator.graphs.training.settings import read_assignments as read_assignments
    from orchestrator.graphs.training.settings import refuse_unknown as refuse_unknown
    from orchestrator.graphs.training.settings import require_extra as require_extra
    from orchestrator.graphs.training.tokens import Encoder as Encoder
    from orchestrator.graphs.training.tokens import Fitted as Fitted
    from orchestrator.graphs.training.tokens import Row as Row
    from orchestrator.graphs.training.tokens import TooLong as TooLong
    from orchestrator.graphs.training.tokens import model_source as model_source
    from orchestrator.graphs.training.tuning import fine_tune as fine_tune
else:
    _EXPORTS = {
        "chats": ["read_chats"],
        "export": ["Exported", "export_chats"],
        "finished": ["FinishedRun"],
        "folder": ["fingerprint", "refuse_foreign", "taking"],
        "held_out": ["wording"],
        "job": ["Job", "TrainingError", "free_memory"],
        "results": [
            "Training",
            "conduct",
            "dropped_note",
            "grpo_figures",
            "publish",
            "sft_figures",
            "unfinished",
        ],
        "settings": [
            "Method",
            "Settings",
            "lora_options",
            "merged",
            "read_assignments",
            "refuse_unknown",
            "require_extra",
        ],
        "tokens": ["Encoder", "Fitted", "Row", "TooLong", "model_source"],
        "tuning": ["fine_tune"],
    }
    __getattr__, __dir__, __all__ = lazy_exports(__name__, _EXPORTS)
    __all__ += ["flags"]
