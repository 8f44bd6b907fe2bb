"""Training on what flows produce, with TRL and peft.

Each name is imported on first use. Exporting needs no extra; training needs `train`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.graphs.training.export import Exported as Exported
    from orchestrator.graphs.training.export import export_chats as export_chats
    from orchestrator.graphs.training.finished import FinishedRun as FinishedRun
    from orchestrator.graphs.training.results import Training as Training
    from orchestrator.graphs.training.tuning import fine_tune as fine_tune
else:
    _EXPORTS = {
        "export": ["Exported", "export_chats"],
        "finished": ["FinishedRun"],
        "results": ["Training"],
        "tuning": ["fine_tune"],
    }
    _MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
    __all__ = sorted(_MODULES)

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
