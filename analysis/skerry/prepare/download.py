"""Downloads, with a progress bar. A file has its name only once it is whole."""

import json
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import Any

from tqdm import tqdm


class PrepareError(Exception):
    """Something that the user can mend."""


def download(url: str, target: Path) -> Path:
    if target.exists():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.partial")
    try:
        with urllib.request.urlopen(url, timeout=60) as response, partial.open("wb") as file:
            size = int(response.headers.get("Content-Length", 0))
            with tqdm(desc=target.name, total=size or None, unit="B", unit_scale=True, disable=None) as bar:
                while piece := response.read(1 << 20):
                    bar.update(file.write(piece))
        if size not in (0, partial.stat().st_size):
            raise PrepareError(f"{url} did not arrive whole; run this again")
        return partial.rename(target)
    except (OSError, HTTPException, ValueError) as error:
        raise PrepareError(
            f"cannot download {url}: {error}; run this again, or name a mirror with --url"
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def read_json(url: str) -> Any:
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            return json.load(response)
    except (OSError, HTTPException, ValueError) as error:
        raise PrepareError(
            f"cannot read {url}: {error}; run this again, or name a mirror with --url"
        ) from error
