import json
import random
import re

import pytest

from crossgemm.errors import InputError
from crossgemm.suite.shapes.models.builtin import BUILT_IN
from crossgemm.suite.shapes.models.load import load_model
from crossgemm.suite.shapes.models.naming import public_source

LLAMA = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_hidden_layers": 6,
    "num_attention_heads": 8,
    "vocab_size": 1001,
}
SPEC = """
name: my net
layers:
  - &up {name: up, K: 64, N: 256, count: 4, split: n}
  - {<<: *up, name: twin}
  - {name: moe, k: 96, n: 64, split: k, experts: 16, top_k: 2}
"""


@pytest.fixture
def load(write):
    return lambda config: load_model(str(write(json.dumps(config), "net/config.json")))


def weights(model):
    return {layer.name: (layer.k, layer.n, layer.count) for layer in model.layers}


def by_layer(shapes):
    return {re.split("[/ ]", s.name)[1]: (s.batch, s.m, s.n, s.k) for s in shapes}


def test_llama3_8b():
    shapes = load_model("Llama-3.1-8B").shapes([16])
    assert [(s.name, s.m, s.n, s.k, s.count) for s in shapes] == [
        ("llama3-8b/qkv tokens=16", 16, 6144, 4096, 32),
        ("llama3-8b/o tokens=16", 16, 4096, 4096, 32),
        ("llama3-8b/gate_up tokens=16", 16, 28672, 4096, 32),
        ("llama3-8b/down tokens=16", 16, 4096, 14336, 32),
        ("llama3-8b/head tokens=16", 16, 128256, 4096, 1),
    ]
    assert {(s.workload, s.dtype, s.layout) for s in shapes} == {("", "", "kk")}


def test_latent_attention_and_shared_experts():
    assert weights(load_model("deepseek-v3")) == {
        "q_a": (7168, 1536, 61),
        "q_b": (1536, 24576, 61),
        "kv_a": (7168, 576, 61),
        "kv_b": (512, 32768, 61),
        "o": (16384, 7168, 61),
        "gate_up": (7168, 36864, 3),
        "down": (18432, 7168, 3),
        "router": (7168, 256, 58),
        "experts_gate_up": (7168, 4096, 58),
        "experts_down": (2048, 7168, 58),
        "shared_gate_up": (7168, 4096, 58),
        "shared_down": (2048, 7168, 58),
        "head": (7168, 129280, 1),
    }


BILLIONS = {
    "llama3-8b": 8.03,
    "llama3-70b": 70.55,
    "llama3-405b": 405.85,
    "qwen3-8b": 8.19,
    "qwen3-32b": 32.76,
    "qwen3-30b-a3b": 30.53,
    "qwen3-235b-a22b": 235.09,
    "mixtral-8x7b": 46.70,
    "deepseek-v3": 671.0,
    "gpt-oss-20b": 20.91,
    "gpt-oss-120b": 116.83,
}


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.filterwarnings("error")
def test_built_in_models_have_their_published_size(name):
    layers = load_model(name).layers
    embedding = layers[-1].k * layers[-1].n
    total = sum(layer.k * layer.n * layer.count * (layer.experts or 1) for layer in layers)
    assert (total + embedding) / 1e9 == pytest.approx(BILLIONS[name], rel=1e-3)


def test_tensor_parallelism_copies_kv_heads_and_pads_the_vocabulary(load):
    model = load(LLAMA | {"num_key_value_heads": 2, "head_dim": 16})
    assert by_layer(model.shapes([5], tp=4)) == {
        "qkv": (1, 5, (2 + 1 + 1) * 16, 64),
        "o": (1, 5, 64, 32),
        "gate_up": (1, 5, 80, 64),
        "down": (1, 5, 64, 40),
        "head": (1, 5, 251, 64),
    }


@pytest.mark.parametrize(
    ("tokens", "tp", "ep", "expected"),
    [
        (1, 1, 1, (8, 1, 1536, 2048)),
        (17, 1, 1, (128, 2, 1536, 2048)),
        (4096, 2, 1, (128, 256, 768, 2048)),
        (4096, 4, 4, (32, 256, 1536, 2048)),
        (1, 1, 16, (1, 1, 1536, 2048)),
    ],
)
def test_experts_are_batched(tokens, tp, ep, expected):
    shapes = load_model("qwen3-30b-a3b").shapes([tokens], tp, ep)
    assert by_layer(shapes)["experts_gate_up"] == expected


@pytest.mark.parametrize("seed", range(20))
def test_shards_add_up_to_the_whole_layer(seed):
    rng = random.Random(seed)
    model = load_model(rng.choice(list(BUILT_IN)))
    tp, tokens = rng.choice([2, 4]), 32 * rng.randint(1, 100)
    for layer, shape in zip(model.layers, model.shapes([tokens], tp), strict=True):
        gpus = 1 if layer.split == "none" else tp
        whole = tokens * (layer.top_k or 1) * layer.n * layer.k
        assert shape.batch * shape.m * shape.n * shape.k * gpus == whole
        assert shape.name.endswith(f" tokens={tokens} tp={tp}")


@pytest.mark.parametrize(
    ("name", "tp", "ep", "message"),
    [
        ("llama3-8b", 3, 1, "--tp 3 does not divide the 32 heads of llama3-8b/qkv"),
        ("llama3-8b", 0, 1, "at least 1"),
        ("llama3-8b", 1, 2, "has no experts"),
        ("mixtral-8x7b", 1, 3, "--ep 3 does not divide"),
    ],
)
def test_impossible_splits(name, tp, ep, message):
    with pytest.raises(InputError, match=message):
        load_model(name).shapes([1], tp, ep)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (LLAMA, {"qkv": (64, 192, 6)}),
        (LLAMA | {"hidden_size": "64", "head_dim": 32.0}, {"o": (256, 64, 6)}),
        (LLAMA | {"model_type": "gemma2"}, {"qkv": (64, (8 + 2 * 4) * 256, 6)}),
        (LLAMA | {"model_type": "mistral", "num_attention_heads": 16}, {"qkv": (64, 128, 6)}),
        (LLAMA | {"model_type": "qwen3", "num_key_value_heads": None}, {"qkv": (64, 3072, 6)}),
        (LLAMA | {"model_type": "phi"}, {"up": (64, 160, 6), "gate_up": None}),
        (LLAMA | {"model_type": "phi3"}, {"gate_up": (64, 320, 6)}),
        (LLAMA | {"model_type": "bert"}, {"up": (64, 160, 6), "head": None}),
        (LLAMA | {"architectures": ["LlamaForSequenceClassification"]}, {"head": None}),
        (
            {"model_type": "distilbert", "dim": 96, "architectures": ["DistilBertForMaskedLM"]},
            {"up": (96, 3072, 6), "head_transform": (96, 96, 1), "head": (96, 30522, 1)},
        ),
        (
            {"model_type": "gpt2", "n_embd": 48, "n_layer": 3, "n_inner": None},
            {"qkv": (48, 144, 3), "up": (48, 192, 3), "head": (48, 50257, 1)},
        ),
        (
            {"model_type": "gemma3", "hidden_size": 1, "text_config": {"hidden_size": 2560}},
            {"qkv": (2560, 4096, 26), "head": (2560, 262208, 1)},
        ),
        ({"model_type": "llava", "text_config": LLAMA}, {"down": (160, 64, 6)}),
        (
            LLAMA | {"model_type": "deepseek_v3", "q_lora_rank": None, "n_shared_experts": 2},
            {"q": (64, 8 * 192, 6), "q_a": None, "shared_down": (4096, 64, 3)},
        ),
        (
            {"model_type": "qwen2_moe", "decoder_sparse_step": 2, "mlp_only_layers": [0, 1]},
            {"router": (2048, 60, 11), "down": (5632, 2048, 13), "shared_router": (2048, 1, 11)},
        ),
        (
            {"model_type": "llama4_text", "interleave_moe_layer_step": 2},
            {"down": (16384, 5120, 24), "shared_down": (8192, 5120, 24)},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_families(load, config, expected):
    found = weights(load(config))
    assert {name: found.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("config", "remark"),
    [
        (LLAMA | {"model_type": "gemma2"}, "defaults: num_key_value_heads=4, head_dim=256$"),
        (LLAMA | {"model_type": "novel"}, "'novel' is unknown; assuming Llama's layers"),
        (LLAMA | {"model_type": "bert"}, "no head is listed"),
        ({"text_config": LLAMA}, "only the text model"),
    ],
)
def test_nothing_is_assumed_silently(load, config, remark):
    with pytest.warns(match=remark):
        load(config)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (LLAMA | {"model_type": "novel", "num_experts": 8}, "from ['num_experts']"),
        ({"model_type": "novel", "hidden_size": 8}, "there is no intermediate_size"),
        (LLAMA | {"is_encoder_decoder": True}, "cross-attention"),
        (LLAMA | {"hidden_size": None}, "hidden_size is missing"),
        (LLAMA | {"hidden_size": True}, "hidden_size must be a whole number"),
        (LLAMA | {"hidden_size": 0}, "hidden_size must be from 1"),
        (LLAMA | {"intermediate_size": [1, 2]}, "intermediate_size must be a whole number"),
        (LLAMA | {"n_embd": 32}, "hidden_size and n_embd disagree"),
        (LLAMA | {"num_key_value_heads": 3}, "does not divide num_attention_heads"),
        (LLAMA | {"num_attention_heads": 7}, "there is no head_dim"),
        (LLAMA | {"num_hidden_layers": 10**9}, "above the limit"),
        (LLAMA | {"num_local_experts": 8}, "num_local_experts"),
        ({"model_type": "mixtral", "num_experts_per_tok": 9}, "above the 8 experts"),
        ([1], "not a model"),
    ],
)
def test_what_cannot_be_worked_out_is_named(load, config, message):
    with pytest.raises(InputError, match=f"config.json: .*{re.escape(message)}"):
        load(config)


@pytest.mark.parametrize(
    ("file", "source", "name"),
    [
        ("My Net/config.json", "My Net", "My-Net"),
        ("Meta-Llama-3/config.json", "Meta-Llama-3/config.json", "Meta-Llama-3"),
        ("tiny.config.json", "tiny.config.json", "tiny"),
        ("models--o--net/snapshots/1f/config.json", "models--o--net/snapshots/1f", "net"),
    ],
)
def test_a_config_is_named_after_its_file_or_folder(write, tmp_path, file, source, name):
    write(json.dumps(LLAMA).encode("utf-16"), file)
    assert load_model(str(tmp_path / source)).name == name


@pytest.mark.parametrize(
    ("folder", "source"),
    [
        ("grace", "config.json"),
        ("grace", "."),
        ("grace", "../grace"),
        ("grace-llama", "config.json"),
        ("someone", "../someone/config.json"),
    ],
)
def test_a_folder_that_may_name_a_person_names_no_model(write, monkeypatch, folder, source):
    monkeypatch.setenv("LOGNAME", "grace")
    monkeypatch.chdir(write(json.dumps(LLAMA), f"{folder}/config.json").parent)
    assert re.fullmatch("llama-[0-9a-f]{6}", load_model(source).name)
    assert public_source(source) == "config.json"


def test_spec_keeps_layers_of_equal_size_apart(write):
    shapes = load_model(str(write(SPEC, "spec.yaml"))).shapes([32], tp=2)
    assert [(s.name, s.batch, s.m, s.n, s.k, s.count) for s in shapes] == [
        ("my-net/up tokens=32 tp=2", 1, 32, 128, 64, 4),
        ("my-net/twin tokens=32 tp=2", 1, 32, 128, 64, 4),
        ("my-net/moe tokens=32 tp=2", 16, 4, 64, 48, 1),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", SPEC.replace("count", "cuont"), "layer 1: unknown key 'cuont'"),
        ("a.yaml", SPEC.replace(", top_k: 2", ""), "layer 3: top_k missing"),
        ("a.yaml", SPEC.replace("twin", "up"), "also named 'up'"),
        ("a.yaml", SPEC.replace("split: k", "split: m"), "split must be n, k or none"),
        ("a.yaml", SPEC.replace("k: 96", "k: 96, K: 8"), "line 6: the key 'K' is given twice"),
        ("a.yaml", "layers: []", "at least one layer"),
        ("a.yaml", "layers:\n\t- x", "line 2: not valid YAML"),
        ("a.yaml", "layers: !!python/name:os.getcwd", "not valid YAML"),
        ("a.yaml", "#" * 2**19, "larger than the limit"),
        ("a.json", '{\n"a": 1,\n}', "not valid JSON"),
        ("a.json", "[" * 10**5, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_documents(write, name, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_model(str(write(content, name)))


def test_merged_aliases_do_not_multiply(write):
    layers = ["- &a0 {name: a0, k: 1, n: 2}"]
    layers += [f"- &a{i} {{<<: [{f'*a{i - 1}, ' * 10}], name: a{i}}}" for i in range(1, 20)]
    model = load_model(str(write("\n".join(["layers:", *layers]), "a.yaml")))
    assert weights(model)["a19"] == (1, 2, 1)


def test_missing_models(tmp_path):
    for source in ("llama9", "", "x" * 5000):
        with pytest.raises(InputError, match=r"unknown model.*llama3-8b"):
            load_model(source)
    with pytest.raises(InputError, match=r"no config\.json"):
        load_model(str(tmp_path))
