"""Trains DFlash drafters for speculative decoding.

Each function runs the command of the same name in the native program. Its keywords are the command's flags with
underscores, and its result's attributes are the keys that the command prints with `--json`.
"""

from draftsmith._commands import bench, distill, doctor, eval, export, extract, prepare, regenerate, train
from draftsmith._program import Error, Progress, Result, UserError

__all__ = [
    "Error",
    "Progress",
    "Result",
    "UserError",
    "bench",
    "distill",
    "doctor",
    "eval",
    "export",
    "extract",
    "prepare",
    "regenerate",
    "train",
]
