"""What an export holds beside its weights: the tokenizer, the generation settings and the special ids."""

import json
import warnings
from pathlib import Path

from skerry.errors import InputError
from skerry.export.tokenizing import by_character, with_end_token
from skerry.prepare.kept import MODEL_PREFIX, kept_files, starting_tokenizer, tokenizer_in, tokenizer_of
from skerry.prepare.model_files import (
    GENERATION_CONFIG,
    MODEL_CONFIG,
    MODEL_FILES,
    TOKENIZER,
    Files,
    Json,
    is_tokenizers,
    json_in,
    read_files,
    tokenizers_part,
    with_json,
    write_files,
)
from skerry.reading.run import Run


def _folder_of(run: Run, key: str) -> Path | None:
    path = Path(str(run.config[key])) if run.config.get(key) else None
    return path if path is None or path.is_dir() else path.parent


def _starting_files(run: Run, metadata: dict[str, str]) -> Files:
    """Those of the folder that the model came from. Version 0.1.0 kept only its config."""
    if (files := kept_files(metadata, MODEL_PREFIX)) or "hugging_face_config" not in metadata:
        return files
    folder = _folder_of(run, "model.init")
    files = read_files(folder, MODEL_FILES) if folder else {}
    if json_in(files, MODEL_CONFIG) == json.loads(metadata["hugging_face_config"]):
        return files
    warnings.warn(
        f"the weights of {run.name} go back to Skerry 0.1.0, and the Hugging Face folder that they came from "
        f"is not found unchanged; copy its {GENERATION_CONFIG} and chat template into the export",
        stacklevel=4,
    )
    return {}


def _also_stopping_at(end: int, settings: Json) -> Json:
    stops = settings.get("eos_token_id")
    stops = stops if isinstance(stops, list) else [] if stops is None else [stops]
    return {} if end in stops else {"eos_token_id": [*stops, end] if stops else end}


def _placed_for_auto_tokenizer(files: Files, config: Json) -> Files:
    """transformers ignores the stated tokenizer of some families, such as Qwen2, and builds their own."""
    from transformers.models.auto import tokenization_auto

    if config["model_type"] not in getattr(
        tokenization_auto, "MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS", ()
    ):
        return files
    beside_model = tokenizer_in(files | {MODEL_CONFIG: json.dumps(config).encode()}, "of the export")
    if beside_model.identity() == tokenizer_in(files, "of the export").identity():
        return files
    warnings.warn(
        f"AutoTokenizer would misread this tokenizer beside a {config['model_type']} model, so it is in the "
        "export's subfolder 'tokenizer'; load it from there, in lm-eval with tokenizer=FOLDER/tokenizer",
        stacklevel=4,
    )
    return {f"tokenizer/{name}": content for name, content in files.items()}


def _companions(run: Run, metadata: dict[str, str], config: Json) -> Files:
    source = _starting_files(run, metadata)
    files = {name: content for name, content in source.items() if not is_tokenizers(name)}
    files[MODEL_CONFIG] = (json.dumps(config, indent=2) + "\n").encode()
    new_ids: Json = {}
    new_end = None

    if "tokenizer" in metadata:
        tokenizer = tokenizer_of(metadata, source, _folder_of(run, "data.train"))
        starting, own = starting_tokenizer(metadata, source), tokenizer.files
        if tokenizer.eos is None:
            own = with_end_token(own, tokenizer.bos)
        # The starting model's ids hold as long as its tokenizer does, and training may have added an end.
        if starting is None and (TOKENIZER in source or "eos_token_id" not in config):
            start = tokenizer.eos if tokenizer.bos is None else tokenizer.bos
            new_ids = {"bos_token_id": start, "eos_token_id": tokenizer.eos}
        elif starting is None or starting.eos != tokenizer.eos or config.get("eos_token_id") is None:
            new_end = tokenizer.eos
    elif "alphabet" in metadata:
        own, new_ids = by_character(metadata["alphabet"])
    elif not (own := tokenizers_part(source)):
        warnings.warn(
            f"the data of {run.name} did not say what its tokens mean, so there is no tokenizer; "
            "give lm-eval the one that made them, as in pretrained=FOLDER,tokenizer=gpt2",
            stacklevel=4,
        )
        # Left out, they would get the family's usual ids.
        new_ids = {} if "hugging_face_config" in metadata else {"bos_token_id": None, "eos_token_id": None}

    for name in files.keys() & {MODEL_CONFIG, GENERATION_CONFIG}:
        more = {} if new_end is None else _also_stopping_at(new_end, json_in(files, name))
        files = with_json(files, name, new_ids | more)
    return files | (_placed_for_auto_tokenizer(own, config) if TOKENIZER in own else own)


def write_companions(run: Run, metadata: dict[str, str], config: Json, out: Path) -> None:
    """Writes all but the weights. `config` is the model's, to which this adds the special ids."""
    try:
        write_files(_companions(run, metadata, config), out)
    except ImportError as error:
        raise InputError(
            f"a tokenizer needs {error.name}; install it with: pip install huggingface_hub transformers"
        ) from error
