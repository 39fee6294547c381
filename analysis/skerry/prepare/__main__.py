"""Downloads a data set, or takes your text files, and writes what `skerry train` reads."""

import argparse
import shlex
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from skerry.prepare.download import PrepareError, download, read_json
from skerry.prepare.tokens import GPT2, by_character, by_tokenizer, read_text, write_shards

HOMES = {
    "shakespeare": "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare",
    "mnist": "https://ossci-datasets.s3.amazonaws.com/mnist",
    "fashion-mnist": "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
    "openwebtext": "https://huggingface.co",
}
IDX_FILES = [
    f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")
]
OPENWEBTEXT = "datasets/Skylion007/openwebtext"


def openwebtext(home: str, out: Path, most_files: int | None) -> Iterator[list[str]]:
    from fastparquet import ParquetFile

    listing = read_json(f"{home}/api/{OPENWEBTEXT}/tree/main?recursive=true")
    paths = sorted(entry["path"] for entry in listing if entry["path"].endswith(".parquet"))
    if not paths:
        raise PrepareError(f"{home}/{OPENWEBTEXT} has no Parquet files; name a mirror with --url")
    for path in paths[:most_files]:
        file = download(f"{home}/{OPENWEBTEXT}/resolve/main/{path}", out / "downloads" / Path(path).name)
        for rows in ParquetFile(str(file)).iter_row_groups(columns=["text"]):
            yield rows["text"].tolist()


def documents(arguments: argparse.Namespace, home: str, out: Path) -> Iterable[list[str]]:
    if arguments.what == "openwebtext":
        return openwebtext(home, out, arguments.files)
    if arguments.what == "shakespeare":
        return [[read_text(download(f"{home}/input.txt", out / "downloads/input.txt"))]]
    return ([read_text(path)] for path in arguments.texts)


def prepare(arguments: argparse.Namespace) -> str:
    """Returns the options that train on the result."""
    out: Path = arguments.out or Path("data") / arguments.what
    home = (arguments.url or HOMES.get(arguments.what, "")).rstrip("/")
    if arguments.what.endswith("mnist"):
        files = [str(download(f"{home}/{name}", out / name)) for name in IDX_FILES]
        return shlex.join(["--data.train", files[0], "--data.val", files[2]])

    if taken := [path for pattern in ("*.npy", "*.bin", "meta.json") for path in out.glob(pattern)]:
        raise PrepareError(f"{out} already holds {taken[0].name}; choose another --out, or empty it")
    tokens = arguments.tokens or ("gpt2" if arguments.what == "openwebtext" else "characters")
    batches = documents(arguments, home, out)
    if tokens == "characters":
        ids, meta = by_character([document for batch in batches for document in batch])
    else:
        ids, meta = by_tokenizer(batches, GPT2 if tokens == "gpt2" else tokens)
    total = write_shards(ids, meta, out, arguments.shard_tokens)
    print(f"Wrote {total:,} tokens, with a vocabulary of {meta['vocab_size']:,}.")
    return shlex.join(["--data.train", str(out)])


def positive(text: str) -> int:
    if float(text) < 1 or not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


def main() -> None:
    parser = argparse.ArgumentParser(prog="skerry-prepare", description=__doc__)
    parser.add_argument("what", choices=[*HOMES, "text"])
    parser.add_argument("texts", nargs="*", type=Path, help="for text: the files, each one document")
    parser.add_argument("--out", type=Path, help="the folder to write; by default data/WHAT")
    parser.add_argument("--tokens", help="characters, gpt2, or a Hugging Face tokenizer's name or file")
    parser.add_argument("--shard-tokens", type=positive, default=100_000_000, help="tokens in a file")
    parser.add_argument("--files", type=positive, help="for openwebtext: take only its first so many files")
    parser.add_argument("--url", help="a mirror to download from")
    arguments = parser.parse_intermixed_args()
    if bool(arguments.texts) != (arguments.what == "text"):
        parser.error("'text' needs files after it, and the others take none")
    try:
        print(f"Train on it with {prepare(arguments)}")
    except (PrepareError, OSError, ImportError) as error:
        print(f"skerry-prepare: error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
