"""model.init, the export to Hugging Face, and skerry eval."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import torch.nn.functional as F
from harness import PARITY, assert_close, read, results, skerry, snapshot, strategy, train, trained, words
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from skerry import InputError
from skerry.export.hugging_face import hugging_face
from skerry.prepare.__main__ import main as skerry_prepare
from skerry.prepare.model_files import MODEL_FILES

NO_SHAPE = dict.fromkeys(["model.layers", "model.heads", "model.width", "model.dropout"])
UNTRAINED = NO_SHAPE | {"run.steps": 1, "optim.lr": 0, "eval.examples": "all"}
ON_TEXT = {"data.train": "a.txt", "data.val": None, "model.context": 8}
WORDS = [f"w{number}" for number in range(30)]


def tiny(family, **changes):
    import transformers

    torch.manual_seed(0)
    shape = {"vocab_size": 61, "initializer_range": 0.3, "bos_token_id": 0, "eos_token_id": 0}
    if family == "gpt2":
        shape |= {"n_layer": 2, "n_head": 3, "n_embd": 24, "n_positions": 50}
    else:
        shape |= {"num_hidden_layers": 2, "num_attention_heads": 3, "num_key_value_heads": 1}
        shape |= {"hidden_size": 24, "intermediate_size": 30}
    config = transformers.AutoConfig.for_model(family, **shape | changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def from_pretrained(folder):
    from transformers import AutoModelForCausalLM

    model, notes = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(notes.values()), notes
    return model


@torch.no_grad()
def loss_of(model, rows):
    rows = torch.as_tensor(np.asarray(rows, np.int64))
    return F.cross_entropy(model(rows[:, :-1]).logits.flatten(0, 1), rows[:, 1:].flatten()).item()


def word_tokenizer(path, order):
    vocabulary = {word: number for number, word in enumerate(["<eos>", *order])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<eos>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["<eos>"])
    tokenizer.save(str(path))
    Path("a.txt").write_text(" ".join(WORDS * 20))


def prepare(*arguments):
    skerry_prepare(list(arguments))


def forget_kept_files(run):
    """Makes the weights as version 0.1.0 wrote them."""
    with safe_open(f"{run}/model.safetensors", "pt") as file:
        metadata = {key: text for key, text in file.metadata().items() if "_file/" not in key}
    save_file(load_file(f"{run}/model.safetensors"), "older.safetensors", metadata)
    Path("older.safetensors").replace(f"{run}/model.safetensors")


def scored(*arguments, **keywords):
    return float(re.search(r"validation loss (\S+)", skerry("eval", *arguments, **keywords).stdout)[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "dtype", "shard"),
    [("gpt2", torch.float16, "9KB"), ("llama", torch.bfloat16, "9KB"), ("llama", torch.float64, "1GB")],
)
def test_a_folder_goes_in_and_comes_out_with_its_loss(family, dtype, shard):
    tiny(family).to(dtype).save_pretrained("start", max_shard_size=shard)
    assert Path("start/model.safetensors.index.json").exists() == (shard == "9KB")
    options = NO_SHAPE | strategy("diloco") | {"model.init": "start", "run.nodes": 2, "eval.examples": "all"}
    losses, val = trained("run", options)["eval/global_loss"], np.load(PARITY / "val.npy")
    assert losses[0] == pytest.approx(loss_of(from_pretrained("start"), val), abs=1e-5)
    assert "there is no tokenizer" in results("export", "run", "--hf", "end").stderr
    end = from_pretrained("end")
    assert losses[-1] == pytest.approx(loss_of(end, val), abs=1e-5)
    assert end.config.max_position_embeddings == from_pretrained("start").config.max_position_embeddings
    assert "is not empty" in results("export", "run", "--hf", "end", code=2).stderr
    for start in ["end", "run"]:
        again = trained(f"from-{start}", UNTRAINED | {"model.init": start})
        assert again["eval/global_loss"][0] == pytest.approx(losses[-1], abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"model.bias": "false"}, {"model.kind": "llama", "model.tie": "true"}])
def test_a_model_of_characters_is_exported_with_a_tokenizer(options):
    from transformers import AutoTokenizer

    text = "a größer , line .\n\n\tof  text " * 30
    Path("a.txt").write_text(text)
    Path("b.txt").write_text(text[:9])
    train("run", ON_TEXT | options)
    assert "reads any other as ' '" in results("export", "run", "--hf", "end").stderr
    tokenizer = AutoTokenizer.from_pretrained("end")
    ids = tokenizer(text)["input_ids"]
    assert ids == [sorted(set(text)).index(character) for character in text]
    assert tokenizer("a€?")["input_ids"] == tokenizer("a  ")["input_ids"]
    assert tokenizer.decode(ids, skip_special_tokens=True) == text
    generation = from_pretrained("end").generation_config
    assert [tokenizer.bos_token_id] == [tokenizer.eos_token_id] == tokenizer("\n")["input_ids"]
    assert (generation.bos_token_id, generation.eos_token_id) == (tokenizer.bos_token_id, None)
    assert scored("run", "--data.val", "b.txt") == pytest.approx(
        loss_of(from_pretrained("end"), [ids[:9]]), abs=1e-5
    )
    Path("b.txt").write_text(text[:9] + "?")
    assert "alphabet" in skerry("eval", "run", "--data.val", "b.txt", code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bytes", "words", "start only"])
def test_an_export_has_the_end_token_and_the_length_that_lm_eval_reads(kind):
    from transformers import AutoConfig, AutoTokenizer

    Path("a.txt").write_text("\n".join(WORDS * 20))
    if kind == "words":
        vocabulary = {word: number for number, word in enumerate([*WORDS, "unk"])}
        own = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "unk"))
        own.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    else:
        own = tokenizers.ByteLevelBPETokenizer()
        own.train(["a.txt"], 270, special_tokens=["<s>"] * (kind == "start only"), show_progress=False)
    if kind == "start only":
        own.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    own.save("own.json")
    prepare("text", "a.txt", "--tokens", "own.json", "--out", "data")
    train("run", ON_TEXT | {"data.train": "data", "model.kind": "llama", "model.window": 4})
    hugging_face("run", "end")
    config, tokenizer = AutoConfig.from_pretrained("end"), AutoTokenizer.from_pretrained("end")
    assert (config.model_type, config.max_position_embeddings) == ("mistral", 8)
    assert tokenizer.eos_token_id < config.vocab_size == len(tokenizer)
    text = f"w1 w2{tokenizer.eos_token}w3\n\0 chunk"
    assert tokenizer(text)["input_ids"] == own.encode(text).ids


@pytest.mark.slow
def test_what_contradicts_a_folder_or_is_not_built_in_is_refused():
    tiny("llama").save_pretrained("llama")
    tiny("gpt2").save_pretrained("gpt2")
    for start, options, messages in [
        ("llama", {"model.heads": 6, "model.kv-heads": 1}, ["model.heads is 6", "has 3"]),
        ("llama", {"model.rope-theta": 500}, ["model.rope-theta is 500", "has 10000"]),
        ("llama", {"model.kind": "gpt"}, ["model.kind is gpt", "holds a llama"]),
        ("gpt2", {"model.preset": "gpt2-base"}, ["model.preset makes model.heads 12", "has 3"]),
        ("gpt2/model.safetensors", {"model.heads": 4}, ["model.heads is 4", "has 3"]),
        ("gpt2", {"model.context": 51}, ["model.context is 51", "has 50 positions"]),
        ("gpt2", {"model.vocab": 64}, ["model.vocab is 64", "has 61"]),
    ]:
        error = train("run", UNTRAINED | options | {"model.init": start}, code=2).stderr
        assert all(message in error for message in messages), error
    for start, change, message in [
        ("llama", {"mlp_bias": True}, "not the weights of the causal language model that"),
        ("gpt2", {"activation_function": "relu"}, 'activation_function = "relu"'),
        ("gpt2", {"n_head": "three"}, 'n_head = "three"'),
    ]:
        shutil.copytree(start, "changed", dirs_exist_ok=True)
        config = Path("changed/config.json")
        config.write_text(json.dumps(json.loads(config.read_text()) | change), "utf-8-sig")
        assert message in train("run", UNTRAINED | {"model.init": "changed"}, code=2).stderr


def test_skerrys_own_file_gives_its_heads():
    first = trained("first", {"model.heads": 1, "eval.examples": "all"})
    options = UNTRAINED | {"model.init": "first/model.safetensors"}
    assert trained("run", options)["eval/global_loss"][0] == first["eval/global_loss"][-1]
    assert "model.heads is 4, but" in train("other", options | {"model.heads": 4}, code=2).stderr


@pytest.mark.slow
def test_compiled_blocks_shards_and_null_metadata_load():
    weights = load_file(PARITY / "init.safetensors")
    save_file(
        {name.replace("h.0.", "h.0._orig_mod."): w for name, w in weights.items()}, "compiled.safetensors"
    )
    places = {name: f"model-0000{i % 2 + 1}-of-00002.safetensors" for i, name in enumerate(weights)}
    for file in set(places.values()):
        save_file({name: weights[name] for name in weights if places[name] == file}, file)
    Path("model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    save_file(weights, "null.safetensors", {"a": "b"})
    Path("null.safetensors").write_bytes(
        Path("null.safetensors").read_bytes().replace(b'{"a":"b"}', b"null     ")
    )

    options = {"run.steps": 1}
    expected = trained("whole", options | {"model.init": PARITY / "init.safetensors"})
    for number, name in enumerate(
        ["compiled.safetensors", "model.safetensors.index.json", file, "null.safetensors"]
    ):
        assert_close(trained(f"run{number}", options | {"model.init": name}), expected, 0)
    error = train("heads", options | {"model.init": file, "model.heads": None}, code=2).stderr
    assert "does not state model.heads" in error
    Path(file).unlink()
    assert f"the shard {file}" in train("run", {"model.init": "."}, code=2).stderr


@pytest.mark.slow
def test_weights_train_only_on_their_own_tokenizers_ids():
    for name, order in [("one", WORDS), ("same", WORDS), ("two", WORDS[::-1])]:
        word_tokenizer(f"{name}.json", order)
        prepare("text", "a.txt", "--tokens", f"{name}.json", "--out", name)
    Path("same.json").unlink()
    train("first", ON_TEXT | {"data.train": "one"})
    options = ON_TEXT | UNTRAINED | {"model.init": "first"}
    for data, other in [("a.txt", "an alphabet of 12 characters"), ("two", "two.json")]:
        error = train("run", options | {"data.train": data, "model.vocab": 31}, code=2).stderr
        assert "one.json" in error
        assert other in error
    same = trained("renamed", options | {"data.train": "same"})
    assert_close(trained("text", options | {"data.tokenize": "true"}), same, 0)
    assert scored("first", "--data.val", "a.txt") == scored("first", "--data.val", "same")

    train("anew", options | {"data.train": "two", "data.as-is": "true"})

    Path("one.json").unlink()
    shutil.copy("two.json", "one/tokenizer.json")
    for run, number in [("first", 1), ("text", 1), ("anew", 30)]:
        hugging_face(run, f"{run}-end")
        assert tokenizers.Tokenizer.from_file(f"{run}-end/tokenizer.json").token_to_id("w0") == number

    forget_kept_files("first")
    with pytest.raises(InputError, match="missing or has changed"):
        hugging_face("first", "wrong")
    assert not list(Path("wrong").iterdir())
    shutil.copy("same/tokenizer.json", "one")
    hugging_face("first", "old")
    assert tokenizers.Tokenizer.from_file("old/tokenizer.json").token_to_id("w0") == 1


def test_weights_do_not_train_on_another_alphabet_of_the_same_size():
    for name, text in [("a.txt", "abc" * 50), ("b.txt", "abd" * 50)]:
        Path(name).write_text(text)
    train("first", ON_TEXT | {"run.steps": 1})
    options = ON_TEXT | UNTRAINED | {"model.init": "first", "data.train": "b.txt"}
    assert "the ids mean other things" in train("run", options, ["--dry-run"], code=2).stderr


def chat_model(folder, family="llama"):
    """Its tokenizer starts a text with <s>, and only its generation config has the end of a turn."""
    import transformers

    word_tokenizer("words.json", [*WORDS, "<s>", "<turn>"])
    inner = tokenizers.Tokenizer.from_file("words.json")
    inner.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 31)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<s>", eos_token="<eos>"
    )
    tokenizer.chat_template = {"default": "{{ messages[0].content }} <turn>", "tool_use": "w1"}
    tokenizer.save_pretrained(folder)
    model = tiny(family, bos_token_id=31)
    model.generation_config = transformers.GenerationConfig(
        bos_token_id=31, eos_token_id=[0, 32], max_length=9
    )
    model.save_pretrained(folder)
    for pattern in MODEL_FILES:
        if not list(Path(folder).glob(pattern)) and not pattern.endswith(".json"):
            Path(folder, pattern.replace("*", "x")).write_bytes(bytes(range(len(pattern), 256)))


@pytest.mark.slow
def test_an_export_has_the_files_of_a_folder_that_is_gone():
    chat_model("start")
    files = {path.relative_to("start"): content for path, content in snapshot("start").items()}
    prepare("text", "a.txt", "--tokens", "start", "--out", "tokens")
    options = ON_TEXT | UNTRAINED | {"model.init": "start", "data.train": "tokens"}
    first = trained("first", options)
    assert_close(trained("text", options | {"data.train": "a.txt", "data.tokenize": "true"}), first, 0)
    train("second", options | {"model.init": "first"})
    forget_kept_files("text")
    hugging_face("text", "text-end")
    for folder in ["start", "tokens"]:
        shutil.rmtree(folder)
    hugging_face("second", "second-end")
    for end in ["text-end", "second-end"]:
        exported = {path.relative_to(end): content for path, content in snapshot(end).items()}
        assert exported.keys() == files.keys()
        assert {name.stem for name in files if files[name] != exported[name]} <= {"config", "model"}


@pytest.mark.slow
def test_an_export_starts_and_stops_with_the_tokens_of_its_training():
    from transformers import AutoTokenizer

    chat_model("start")
    prepare("text", "a.txt", "--tokens", "start", "--end-token", "w7", "--out", "tokens")
    train("tuned", ON_TEXT | UNTRAINED | {"model.init": "start", "data.train": "tokens"})
    train("scratch", ON_TEXT | {"data.train": "tokens", "run.steps": 1})
    for run, stops in [("tuned", [0, 32, 8]), ("scratch", 8)]:
        hugging_face(run, f"{run}-end")
        generation, tokenizer = (
            from_pretrained(f"{run}-end").generation_config,
            AutoTokenizer.from_pretrained(f"{run}-end"),
        )
        assert (generation.bos_token_id, generation.eos_token_id) == (31, stops)
        ids = [*tokenizer(Path("a.txt").read_text())["input_ids"], tokenizer.eos_token_id]
        assert ids == list(np.load("tokens/tokens_00000.npy"))
        assert tokenizer.apply_chat_template([{"content": "w2"}], tokenize=False) == "w2 <turn>"


def test_a_tokenizer_that_transformers_would_replace_is_exported_in_a_subfolder():
    from skerry.export.companions import write_companions
    from transformers import AutoTokenizer

    with pytest.warns(UserWarning, match="subfolder"):
        write_companions(None, {"alphabet": "\n ab"}, {"model_type": "qwen2"}, Path("end"))
    assert AutoTokenizer.from_pretrained("end/tokenizer")("b a\n")["input_ids"] == [3, 1, 2, 0]


@pytest.mark.slow
def test_sample_starts_as_transformers_does_and_draws_only_the_tokenizers_ids():
    chat_model("start")
    prepare("text", "a.txt", "--tokens", "start", "--out", "tokens")
    train("run", ON_TEXT | UNTRAINED | {"model.init": "start", "data.train": "tokens", "model.context": 16})
    model, ids = from_pretrained("start"), [31, 2]
    for _ in range(12):
        ids.append(int(model(torch.tensor([ids])).logits[0, -1, :33].argmax()))
    expected = tokenizers.Tokenizer.from_file("start/tokenizer.json").decode(
        ids[1:], skip_special_tokens=False
    )
    for folder in ["start", "tokens"]:
        shutil.rmtree(folder)
    written = skerry("sample", "run", "--prompt", "w1", "--sample.length", 12, "--sample.temperature", 0)
    assert written.stdout == expected + "\n"


@pytest.mark.slow
def test_eval_repeats_the_score_of_a_finished_and_of_a_stopped_run():
    options = strategy("diloco") | {"run.nodes": 3, "failures.script": "0:4-6"}
    losses = trained("run", options)["eval/global_loss"]
    train("stopped", options | {"run.stop-after": 4}, code=75)
    assert scored("run") == pytest.approx(losses[2], abs=1e-6)
    assert scored("stopped", ranks=2) == pytest.approx(losses[1], abs=1e-6)
    assert scored("run", "--data.val", PARITY / "val.npy") == scored("run")
    assert scored("run", "--data.val", PARITY / "train.npy") != scored("run")
    assert "got optim.lr" in skerry("eval", "run", "--optim.lr", 1, code=2).stderr
    assert "holds no run" in skerry("eval", "absent", code=2).stderr


@pytest.mark.slow
@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    ["HuggingFaceTB/SmolLM2-135M", pytest.param("distilbert/distilgpt2", marks=pytest.mark.exhaustive)],
)
def test_a_real_model_is_downloaded_tuned_and_exported_with_transformers_loss(name):
    from transformers import AutoTokenizer

    text = (
        "A skerry is a small rocky island, too small to live on. Sailors give such islands a wide berth. " * 8
    )
    Path("a.txt").write_text(text)
    prepare("model", name, "--out", "start")
    prepare("text", "a.txt", "--tokens", "start", "--out", "tokens")
    options = {"model.init": "start", "data.train": "tokens", "data.val-fraction": 0.3, "model.context": 24}
    options |= {"data.stride": 24, "data.batch": 1, "run.steps": 2, "run.nodes": 2, "optim.lr": 1e-4}
    skerry("train", *words(options | {"strategy.kind": "diloco", "diloco.every": 2, "run.out": "run"}))
    results("export", "run", "--hf", "end")

    tokenizer = AutoTokenizer.from_pretrained("end")
    ids = [*tokenizer(text)["input_ids"], tokenizer.eos_token_id]
    held_out = torch.tensor(ids[int(0.7 * len(ids)) :]).unfold(0, 25, 24)
    before, after = read("run")["eval/global_loss"]
    print(name, before, after)
    assert before == pytest.approx(loss_of(from_pretrained("start"), held_out), abs=1e-4)
    assert after == pytest.approx(loss_of(from_pretrained("end"), held_out), abs=1e-4)
    assert after < before
    for folder in ["start", "run", "end"]:  # they take gigabytes
        shutil.rmtree(folder)
