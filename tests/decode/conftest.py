import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from longtalk_server.decode.local import LocalDecoder
from longtalk_server.decode.model.language_model import Model
from longtalk_server.llm.hub import fetch_weights
from longtalk_server.settings.sections import DecodeSettings

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXACT = DecodeSettings(device="cpu", precision="float32", threads=1)
torch.set_num_threads(1)


@pytest.fixture(scope="package")
def real_model():
    return Model(fetch_weights(MODEL), EXACT)


@pytest.fixture(scope="session")
def save_random_model(tmp_path_factory):
    """Writes a small model of any architecture with random weights, and returns its folder."""

    def save(kind, **changes):
        sizes = {
            "vocab_size": 96,
            "hidden_size": 32,
            "intermediate_size": 48,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 8,
            "max_position_embeddings": 4096,
            "initializer_range": 0.3,
            "pad_token_id": 0,
            "bos_token_id": 1,
            "eos_token_id": 2,
        }
        config = AutoConfig.for_model(kind, **{k: v for k, v in (sizes | changes).items() if v is not None})
        torch.manual_seed(0)
        folder = tmp_path_factory.mktemp(kind)
        network = AutoModelForCausalLM.from_config(config)
        for weight in network.parameters():
            # Norms and biases start out uniform, and published weights have only 16 bits.
            weight.data = (weight.data + 0.1 * torch.randn_like(weight)).bfloat16().float()
        network.save_pretrained(folder)
        return folder

    return save


@pytest.fixture(scope="package")
def quick_model(save_random_model):
    """Babbles in SmolLM2's tokens and never ends a reply. 1 MiB holds the KV of 512 tokens."""
    folder = save_random_model("llama", vocab_size=49152, head_dim=64)
    return Model(folder, EXACT)


@pytest.fixture(scope="package")
def fused_model():
    model = Model(fetch_weights(MODEL), EXACT.model_copy(update={"precision": "int8"}))
    if not model.is_batch_invariant:
        pytest.skip("the fused step needs an x86 CPU with AVX2")
    return model


@pytest.fixture
def open_decoder(quick_model, smol_template):
    opened = []

    def open_decoder(kv_folder=None, model=quick_model, **settings):
        opened.append(LocalDecoder(model, smol_template, EXACT.model_copy(update=settings), kv_folder))
        return opened[-1]

    yield open_decoder
    for decoder in opened:
        decoder.close()
