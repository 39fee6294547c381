"""Text to shards of token ids."""

import codecs
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from skerry.prepare.download import PrepareError

Ids = NDArray[np.int64]
GPT2 = "openai-community/gpt2"
END_OF_TEXT = ["<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[SEP]"]


def read_text(path: Path) -> str:
    """As `skerry train` reads it: with no byte-order mark, and one kind of line ending."""
    content = path.read_bytes()
    try:
        text = content.decode(
            "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        )
    except UnicodeDecodeError as error:
        raise PrepareError(f"{path} is not UTF-8 text at byte {error.start}; save it as UTF-8") from error
    if not text or "\0" in text:
        raise PrepareError(f"{path} is empty, or is not UTF-8 text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def load_tokenizer(name: str) -> Any:
    from tokenizers import Tokenizer

    try:
        return Tokenizer.from_file(name) if Path(name).is_file() else Tokenizer.from_pretrained(name)
    except Exception as error:  # the library raises plain Exceptions
        raise PrepareError(f"cannot load the tokenizer {name}: {error}") from error


def by_character(documents: list[str]) -> tuple[Iterator[Ids], dict[str, object]]:
    alphabet = "".join(sorted(set().union(*documents)))

    def code_points(text: str) -> NDArray[np.uint32]:
        return np.frombuffer(text.encode("utf-32-le"), "<u4")

    ids = (np.searchsorted(code_points(alphabet), code_points(document)) for document in documents)
    return ids, {"vocab_size": len(alphabet), "alphabet": alphabet}


def by_tokenizer(batches: Iterable[list[str]], name: str) -> tuple[Iterator[Ids], dict[str, object]]:
    """Each document ends in the tokenizer's end-of-text token, if it has one."""
    tokenizer = load_tokenizer(name)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    end = [number for word in END_OF_TEXT if (number := tokenizer.token_to_id(word)) is not None][:1]
    if not end:
        print(f"warning: {name} has no known end-of-text token to part the documents", file=sys.stderr)
    ids = (
        np.array(found.ids + end, np.int64)
        for batch in batches
        for found in tokenizer.encode_batch(batch, add_special_tokens=False)
    )
    return ids, {
        "vocab_size": tokenizer.get_vocab_size(),
        "tokenizer": str(Path(name).resolve()) if Path(name).is_file() else name,
    }


def write_shards(pieces: Iterator[Ids], meta: dict[str, object], out: Path, shard_tokens: int) -> int:
    """Builds them out of sight, so that an interrupted run leaves nothing that could pass for the whole."""
    draft = out / ".partial"
    draft.mkdir(parents=True, exist_ok=True)
    shard = np.empty(shard_tokens, np.uint16 if int(str(meta["vocab_size"])) <= 1 << 16 else np.uint32)
    names: list[str] = []
    filled = total = 0

    def flush() -> None:
        names.append(f"tokens_{len(names):05}.npy")
        np.save(draft / names[-1], shard[:filled])

    with tqdm(desc="tokens", unit="", unit_scale=True, disable=None) as bar:
        for piece in pieces:
            bar.update(len(piece))
            total += len(piece)
            while len(piece):
                count = min(len(piece), shard_tokens - filled)
                shard[filled : filled + count], piece, filled = piece[:count], piece[count:], filled + count
                if filled == shard_tokens:
                    flush()
                    filled = 0
    if filled:
        flush()
    (out / "meta.json").write_text(json.dumps(meta), encoding="utf-8")
    for name in names:
        (draft / name).rename(out / name)
    for leftover in draft.iterdir():
        leftover.unlink()
    draft.rmdir()
    return total
