"""What `auto` settles on, with the real model."""

import pytest
from huggingface_hub import constants as hub

from longtalk_server.decode.model import calibration
from longtalk_server.decode.model.weights import can_pack_on_cpu
from longtalk_server.llm.hub import fetch_weights
from longtalk_server.settings.sections import DecodeSettings
from stack import MODEL, template


@pytest.mark.skipif(not can_pack_on_cpu(), reason="int8 needs an x86 CPU")
@pytest.mark.parametrize(
    ("tolerance", "packing"), [(calibration.MAX_PERPLEXITY_RATIO, "int8"), (1.0001, "half")]
)
def test_auto_takes_int8_only_if_it_is_faithful_and_measures_once(monkeypatch, tmp_path, tolerance, packing):
    def load():
        return calibration.load_model(folder, template(), DecodeSettings(device="cpu")).identity

    folder = fetch_weights(MODEL)
    monkeypatch.setattr(hub, "HF_HOME", str(tmp_path))
    monkeypatch.setattr(calibration, "MAX_PERPLEXITY_RATIO", tolerance)
    assert f"pack_{packing}" in load()
    monkeypatch.delattr(calibration, "_log_probabilities")
    assert f"pack_{packing}" in load()
