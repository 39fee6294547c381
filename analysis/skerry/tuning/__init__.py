"""Finds each method's best settings, with Optuna."""

from pathlib import Path

from skerry.errors import require_package
from skerry.program.launching import Options, file_word, option_words
from skerry.reading.stored import Folder
from skerry.tuning.results import Tuning
from skerry.tuning.study_file import StudyFile

__all__ = ["Tuning", "tune"]


def open_study(study: Folder, options: Options | None) -> StudyFile:
    option_words(options)  # checks them
    require_package("optuna", "tuning")
    return StudyFile(Path(file_word(study)), options or {})


def tune(
    study: Folder,
    *,
    options: Options | None = None,
    ranks: int = 1,
    overwrite: bool = False,
    quiet: bool = False,
) -> Tuning:
    """Searches the study's ranges, and trains each method's winner on fresh seeds. The same call resumes.

    `options` also takes those of the tuner, such as "tune.target" and "range.optim.lr".
    """
    file = open_study(study, options)
    from skerry.tuning.tuner import Tuner

    tuner = Tuner(file, ranks, overwrite=overwrite, quiet=quiet)
    tuner.search()
    return tuner.confirm()
