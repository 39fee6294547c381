"""The Python half of the bridge. Only src/python/*.cpp calls it."""

from skerry._bridge.data import load_batch, open_data
from skerry._bridge.dependencies import files_used_by
from skerry._bridge.generators import save_generators
from skerry._bridge.model import BoundModule
from skerry._bridge.stages import StageTurns, round_trip
from skerry._bridge.user_code import describe, load_file

__all__ = [
    "BoundModule",
    "StageTurns",
    "describe",
    "files_used_by",
    "load_batch",
    "load_file",
    "open_data",
    "round_trip",
    "save_generators",
]
