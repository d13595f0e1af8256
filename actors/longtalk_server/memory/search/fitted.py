"""The weights that `python -m longtalk_server.training` fits. Like code, they are read on import."""

import json
from collections.abc import Mapping
from pathlib import Path

REQUESTS_FILE = Path(__file__).with_name("requests.json")
RANKING_FILE = Path(__file__).with_name("ranking.json")

_RANKING = json.loads(RANKING_FILE.read_bytes())

CUE_WEIGHTS: Mapping[str, float] = json.loads(REQUESTS_FILE.read_bytes())
WEIGHTS: Mapping[str, float] = _RANKING["ranker"]
WEIGHTS_WITHOUT_VECTORS: Mapping[str, float] = _RANKING["ranker without vectors"]
GATE_WEIGHTS: Mapping[str, list[float]] = _RANKING["gate"]
