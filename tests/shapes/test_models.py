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


pytestmark = pytest.mark.usefixtures("in_process")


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


def test_tensor_parallelism_copies_kv_heads_and_pads_the_vocabulary(write):
    config = json.dumps(LLAMA | {"num_key_value_heads": 2, "head_dim": 16})
    model = load_model(str(write(config, "a.json")))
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
        ("a.yaml", SPEC.replace("k: 96", "k: 28,672"), "layer 3: '672' stands alone"),
        ("a.yaml", SPEC.replace("k: 96", "k: 1:36"), "k must be a whole number"),
        ("a.yaml", "&all {model_type: llama, text_config: *all}", "nested too deeply"),
        ("a.json", '{"hidden_size": 8, "hidden_size": 16}', "'hidden_size' is given twice"),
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


def test_a_specs_scalars_are_read_as_written(write):
    spec = "```yaml\nname:\n"
    spec += "layers:\n- {name: off, k: 0100, n: 1_024}\n- name: 1.10\n  k: 14,336\n  n: 8.0\n```"
    model = load_model(str(write(spec, "a.yaml")))
    assert weights(model) == {"off": (100, 1024, 1), "1.10": (14336, 8, 1)}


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
