"""TensorBoard and Weights & Biases. Each is an optional dependency."""

import time
import zlib
from pathlib import Path

from skerry.comparing.grouping import arms
from skerry.errors import InputError, require_package
from skerry.export.following import Folders, changes, roots_of
from skerry.export.rows import send_all
from skerry.reading.run import Run
from skerry.reading.stored import Folder


class TensorBoardSink:
    def __init__(self, run: Run, folder: Path) -> None:
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        folder.mkdir(parents=True, exist_ok=True)
        suffix = f".{zlib.crc32(bytes(run.folder.resolve())):08x}.skerry"
        # TensorBoard would draw an earlier export and this one as a single line.
        for earlier in folder.glob("events.out.tfevents.*.skerry"):
            if not earlier.name.endswith(suffix):
                raise InputError(
                    f"{folder} holds the export of another run than {run.folder}; choose another"
                )
            earlier.unlink()
        self._writer = EventFileWriter(str(folder), filename_suffix=suffix)
        self._start_s = time.time() - run.arrays["time/wall"].max(initial=0)

    def write(self, step: int, values: dict[str, float], wall_s: float) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        summary = {"value": [{"tag": tag, "simple_value": value} for tag, value in values.items()]}
        self._writer.add_event(Event(wall_time=self._start_s + wall_s, step=step, summary=summary))

    def flush(self, status: str) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


class WandbSink:
    def __init__(self, run: Run, project: str, name: str, *, offline: bool) -> None:
        import wandb

        try:
            self._run = wandb.init(
                project=project,
                name=name,
                group=arms(run)[0].name,
                config=run.config,
                mode="offline" if offline else None,
                reinit="create_new",
                # These would describe the exporting process, and not the training.
                settings=wandb.Settings(
                    x_disable_stats=True, x_disable_meta=True, disable_git=True, console="off"
                ),
            )
        except wandb.Error as error:
            raise InputError(f"Weights & Biases refused the run: {error}") from error
        # W&B's own step may never go back, but a step's evaluation can arrive after its loss.
        self._run.define_metric("*", step_metric="step")

    def write(self, step: int, values: dict[str, float], wall_s: float) -> None:
        self._run.log({"step": step} | values)

    def flush(self, status: str) -> None:
        self._run.summary["status"] = status

    def close(self) -> None:
        self._run.finish()


def tensorboard(folders: Folders, out: Folder, *, follow: float = 0) -> list[str]:
    """Writes each run to `out`/NAME, and returns the names. Waits `follow` seconds at a time for more."""
    require_package("tensorboard", "this export")
    return send_all(
        changes(roots_of(folders), follow),
        lambda run: TensorBoardSink(run, Path(out).expanduser() / run.name),
    )


def wandb(
    folders: Folders, project: str, *, name: str | None = None, offline: bool = False, follow: float = 0
) -> list[str]:
    """Makes a new W&B run of each. `name` names a lone run, and goes before the names of several."""
    require_package("wandb", "this export")
    roots = roots_of(folders)

    def open_sink(run: Run) -> WandbSink:
        shown = run.name if name is None else name if roots == [run.folder] else f"{name}/{run.name}"
        return WandbSink(run, project, shown, offline=offline)

    return send_all(changes(roots, follow), open_sink)
