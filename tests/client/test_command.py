import json
import subprocess
import sys

import pytest

from launch import MODEL, free_ports, longtalk


def test_the_client_imports_neither_ray_nor_torch():
    check = "import sys, longtalk.cli; assert not {'ray', 'torch', 'longtalk_server'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        (["--host", "0.0.0.0"], {}, "--allow-anonymous"),
        (["--budget", "7"], {}, "The setting budget is bad"),
        ([], {"LONGTALK_BUGDET": "900"}, "Did you mean LONGTALK_BUDGET?"),
        (["--model", "no such/model!"], {}, "no such/model!"),
        (["--model", MODEL, "--budget", "9000"], {}, "8192 positions"),
        (["--model", MODEL, "--store", "nonsense"], {}, "store's URL"),
    ],
)
def test_a_bad_start_is_told_before_ray(tmp_path, flags, env, cause):
    grpc_port, http_port = free_ports(2)
    result = longtalk(
        "serve", "--data", tmp_path, "--grpc-port", grpc_port, "--http-port", http_port, *flags, env=env
    )
    assert result.returncode == 1
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
    assert "Starting Ray" not in result.stderr


def test_an_address_where_nothing_listens_is_named():
    address = f"127.0.0.1:{free_ports(1)[0]}"
    result = longtalk("chat", "--address", address, "Hello")
    assert (result.returncode, result.stdout) == (1, "")
    assert f"No server answers at {address}" in result.stderr


def test_replay_prints_a_line_for_each_question(tmp_path):
    file = tmp_path / "log.jsonl"
    said = [
        {"role": "user", "content": "The sample rate is 48 kHz."},
        {"role": "assistant", "content": "Noted."},
    ]
    file.write_text(json.dumps({"id": "c", "messages": said, "questions": [{"text": "Which rate?"}]}))
    row = json.loads(longtalk("replay", file, "--budget", 512, "--model", MODEL, "--json").stdout)
    assert (row["conversation"], row["question"], row["ranked"][0]) == ("c", 0, 0)
    assert row["prompt"] == [*said, {"role": "user", "content": "Which rate?"}]
