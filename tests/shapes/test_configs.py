"""Hugging Face configs, read through transformers."""

import json
import re
import subprocess
import sys

import pytest

from crossgemm.errors import InputError
from crossgemm.suite.shapes.models.load import load_model
from tests.shapes.test_models import LLAMA, by_layer, weights

ROUTED = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
HYBRID = {"layer_types": ["linear_attention", "full_attention"] * 3, "num_key_value_heads": 2}


@pytest.fixture
def load(write, in_process):
    return lambda config: load_model(str(write(json.dumps(config), "net/config.json")))


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (LLAMA, {"qkv": (64, 192, 6)}),
        (LLAMA | {"hidden_size": "64", "head_dim": 32.0}, {"o": (256, 64, 6)}),
        (LLAMA | {"model_type": "gemma2"}, {"qkv": (64, (8 + 2 * 4) * 256, 6)}),
        (LLAMA | {"model_type": "mistral", "num_attention_heads": 16}, {"qkv": (64, 128, 6)}),
        (LLAMA | {"model_type": "qwen3", "num_key_value_heads": None}, {"qkv": (64, 3072, 6)}),
        (LLAMA | {"hidden_act": "SiLU ", "attention_dropout": "n/a"}, {"o": (64, 64, 6)}),
        (LLAMA | {"model_type": "step3p7", "head_dim": 4}, {"o": (32, 64, 6)}),
        (LLAMA | {"model_type": "llama4"}, {"head": (64, 1001, 1), "lm_head": None}),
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
        (LLAMA | {"model_type": "novel", "architectures": ["PhiForCausalLM"]}, "read as phi"),
        (LLAMA | {"model_type": "bert"}, "no head is listed"),
        ({"text_config": LLAMA}, "only the text model"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_nothing_is_assumed_silently(load, config, remark):
    with pytest.warns(match=remark):
        load(config)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (LLAMA | {"model_type": "novel"}, "does not know model_type 'novel'. Upgrade it"),
        (LLAMA | {"model_type": "novel", "architectures": ["LlamaForCausalLM"]}, "YAML spec"),
        ({"model_type": "novel", "text_config": LLAMA | {"auto_map": {}}}, "does not know"),
        ({"hidden_size": 8}, "model_type is missing"),
        (LLAMA | {"model_type": "albert"}, "reuses blocks"),
        (LLAMA | {"is_encoder_decoder": True}, "cross-attention"),
        (LLAMA | {"hidden_size": None}, "hidden_size"),
        (LLAMA | {"hidden_size": True}, "hidden_size must be a whole number"),
        (LLAMA | {"hidden_size": 0}, "hidden_size must be from 1"),
        (LLAMA | {"intermediate_size": [1, 2]}, "intermediate_size"),
        (LLAMA | {"num_key_value_heads": 3}, "does not divide num_attention_heads"),
        (LLAMA | {"num_attention_heads": 7}, "attention heads"),
        (LLAMA | {"num_hidden_layers": 10**9}, "above the limit"),
        (LLAMA | {"num_local_experts": 8}, "num_local_experts"),
        ({"model_type": "mixtral", "num_experts_per_tok": 9}, "above the 8 experts"),
        ([1], "not a model"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_what_cannot_be_worked_out_is_named(load, config, message):
    with pytest.raises(InputError, match=f"config.json: .*{re.escape(message)}"):
        load(config)


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "arcee"},
        {"model_type": "minimax_m2", "num_local_experts": 6, "num_experts_per_tok": 2},
        {"model_type": "gpt_oss", "num_local_experts": 6},
        {"model_type": "deepseek_v32", "n_routed_experts": 16, "num_key_value_heads": 8},
        {"model_type": "qwen3_5_moe_text", **ROUTED, **HYBRID},
    ],
    ids=lambda config: config["model_type"],
)
@pytest.mark.filterwarnings("ignore")
def test_the_weights_add_up_to_the_models_own(load, config):
    layers = load(LLAMA | config).layers
    import torch
    import transformers

    with torch.device("meta"):
        built = transformers.AutoConfig.for_model(**LLAMA | config)
        model = transformers.AutoModelForCausalLM.from_config(built)
    own = sum(
        parameter.numel()
        for name, parameter in model.named_parameters(remove_duplicate=False)
        if parameter.dim() > 1 and not re.search("embed|conv|bias", name)
    )
    assert sum(one.k * one.n * one.count * (one.experts or 1) for one in layers) == own
    assert len({layer.name for layer in layers}) == len(layers)


@pytest.mark.filterwarnings("ignore")
def test_a_built_in_model_is_what_transformers_builds(load):
    config = {"model_type": "gpt_oss", "num_hidden_layers": 24, "num_local_experts": 32}
    assert load(config).layers == load_model("gpt-oss-20b").layers


@pytest.mark.filterwarnings("ignore:.*defaults")
def test_other_layers_split_as_the_models_plan_says(load):
    model = load(LLAMA | HYBRID | {"model_type": "qwen3_5_text", "head_dim": 16})
    whole, split = (by_layer(model.shapes([1], tp)) for tp in (1, 4))
    assert split["linear_attn_in_z"][2] * 4 == whole["linear_attn_in_z"][2]
    assert split["qkv"][2] == (2 * 2 + 1 + 1) * 16  # two gated query heads, and a KV head
    with pytest.warns(match="no tensor-parallel plan for mixer_in, mixer_out"):
        load({"model_type": "mamba2", "num_hidden_layers": 1}).shapes([1], tp=2)


def test_a_repositorys_code_never_runs_and_the_parent_needs_no_torch(write, tmp_path):
    for name in ("modeling", "transformers", "torch"):
        write("open('ran', 'w')", f"{name}.py")
    own_code = {"AutoConfig": "modeling.Config", "AutoModelForCausalLM": "modeling.Model"}
    config = LLAMA | {"auto_map": own_code, "attn_implementation": "someone/kernel"}
    write(json.dumps(config), "config.json")
    script = (
        "import sys; sys.modules['torch'] = sys.modules['transformers'] = None\n"
        "from crossgemm.suite.shapes.models.load import load_model\n"
        "print(*(layer.name for layer in load_model('config.json').layers))"
    )
    result = subprocess.run(
        [sys.executable, "-P", "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout == "qkv o gate_up down head\n", result.stderr
    assert not (tmp_path / "ran").exists()
