"""Makes the tokenizer of an export one that tools such as lm-eval can use."""

import warnings

from skerry.prepare.model_files import SPECIAL_TOKENS, TOKENIZER, TOKENIZER_CONFIG, Files, Json, with_json


def by_character(alphabet: str) -> tuple[Files, Json]:
    """A tokenizer with a token per character, and its special ids.

    Tools such as lm-eval need a start and an end token, so the newline is named as both. It stays an ordinary
    token, which decoding keeps and at which generation goes on.
    """
    from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers

    stand_in = " " if " " in alphabet else alphabet[0]
    # Otherwise the first character that the training text lacked would end an evaluation.
    warnings.warn(
        f"the tokenizer knows {len(alphabet)} characters and reads any other as {stand_in!r}, "
        "so scores on a text that has others are those of a changed text",
        stacklevel=5,
    )
    tokenizer = Tokenizer(models.WordLevel({character: i for i, character in enumerate(alphabet)}, stand_in))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    tokenizer.decoder = decoders.Fuse()
    number = max(alphabet.find("\n"), 0)
    tokenizer.add_tokens([AddedToken(alphabet[number], normalized=False)])
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "clean_up_tokenization_spaces": False,
        "added_tokens_decoder": {},  # otherwise transformers makes the newline special
        "bos_token": alphabet[number],
        "eos_token": alphabet[number],
    }
    files = with_json({TOKENIZER: tokenizer.to_str().encode()}, TOKENIZER_CONFIG, config)
    return files, {"bos_token_id": number, "eos_token_id": None}


def with_end_token(files: Files, start: int | None) -> Files:
    """For a tokenizer that names no end token. It names one that it has, and encodes every text as before."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_buffer(files[TOKENIZER])
    special = [number for number, token in tokenizer.get_added_tokens_decoder().items() if token.special]
    settings: Json = {}
    if special:
        number = start if start in special else min(special)
    else:
        # Decoding may skip the end token, so it is one that texts do not need: a NUL's, or the unknown one.
        number = (tokenizer.encode("\0", add_special_tokens=False).ids or [0])[-1]
        settings["split_special_tokens"] = True  # keeps its spelling in a text from being read as that token
    files = with_json(files, TOKENIZER_CONFIG, settings)
    for name in [TOKENIZER_CONFIG, *files.keys() & {SPECIAL_TOKENS}]:
        files = with_json(files, name, {"eos_token": tokenizer.id_to_token(number)})
    return files
