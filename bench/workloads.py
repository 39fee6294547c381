"""The jobs that are timed. A Workload trains a transformer on random tokens with AdamW and clipping at 1."""

from dataclasses import dataclass

# Layers, heads and width.
PRESETS = {
    "tiny": (2, 4, 64),
    "gpt2-small": (4, 4, 128),
    "gpt2-sbase": (8, 8, 512),
    "gpt2-base": (12, 12, 768),
}
# The shape of SmolLM2-135M, as Skerry's options and as transformers' config.
SMOLLM2 = "smollm2"
SMOLLM2_SHAPE = [
    ("model.layers", "num_hidden_layers", 30),
    ("model.heads", "num_attention_heads", 9),
    ("model.kv-heads", "num_key_value_heads", 3),
    ("model.width", "hidden_size", 576),
    ("model.hidden", "intermediate_size", 1536),
    ("model.tie", "tie_word_embeddings", True),
]
DILOCO_EVERY = 30


@dataclass(frozen=True)
class Workload:
    strategy: str
    nodes: int
    batch: int
    context: int
    dropout: float
    steps: int
    untimed_steps: int = 2  # the first of those steps
    preset: str = "gpt2-small"
    vocab: int = 65
    precision: str = "fp32"

    @property
    def model_options(self) -> dict[str, object]:
        shape: dict[str, object]
        if self.preset == SMOLLM2:
            shape = {"model.kind": "llama"} | {option: value for option, _, value in SMOLLM2_SHAPE}
        else:
            shape = dict(
                zip(("model.layers", "model.heads", "model.width"), PRESETS[self.preset], strict=True)
            )
        return shape | {"model.vocab": self.vocab}

    @property
    def flops(self) -> float:
        """In one step's matrix products, over all nodes, counting only the causal half of attention."""
        layers, _, width = PRESETS[self.preset]
        weights = 12 * layers * width**2 + self.vocab * width
        return 6.0 * self.nodes * self.batch * self.context * (weights + layers * width * self.context)


WORKLOADS = {
    "study": Workload("diloco", nodes=2, batch=8, context=1024, dropout=0.2, steps=5),
    "small": Workload("diloco", nodes=2, batch=12, context=64, dropout=0, steps=62),
    "ddp": Workload("ddp", nodes=2, batch=12, context=64, dropout=0, steps=62),
    "islands": Workload("fedavg", nodes=8, batch=2, context=64, dropout=0, steps=32),
}

SIZES = {
    "0.1M": Workload("local", nodes=1, batch=8, context=32, dropout=0, steps=600, preset="tiny"),
    "0.8M": Workload("local", nodes=1, batch=12, context=64, dropout=0, steps=42),
    "25M": Workload("local", nodes=1, batch=4, context=256, dropout=0, steps=5, preset="gpt2-sbase"),
    "124M": Workload(
        "local", nodes=1, batch=2, context=256, dropout=0, steps=4, preset="gpt2-base", vocab=50304
    ),
    "smollm2": Workload(
        "local", nodes=1, batch=2, context=256, dropout=0, steps=4, preset=SMOLLM2, vocab=49152
    ),
}

GPT2 = Workload(
    "local",
    nodes=1,
    batch=16,
    context=1024,
    dropout=0,
    steps=80,
    untimed_steps=40,
    preset="gpt2-base",
    vocab=50257,
    precision="bf16",
)
# The arm diloco-8 of configs/studies/scaling-shakespeare.ini.
SCALING = Workload(
    "diloco", nodes=8, batch=2, context=1024, dropout=0.2, steps=120, untimed_steps=60, precision="bf16"
)


@dataclass(frozen=True)
class Federation:
    """FedAvg on LeNet, with one epoch of plain SGD per round, on random images of MNIST's size."""

    clients: int = 100
    examples: int = 600  # of each client
    cohort: int = 10
    batch: int = 32
    lr: float = 0.01
    rounds: int = 20
    untimed_rounds: int = 5  # the first of those rounds


FEDERATED = Federation()
