"""The dashboard and the alerts ask for metrics that exist, and promtool sees each alert fire."""

import re
import shutil
import subprocess

import pytest
import yaml

from deploy.image import ROOT
from longtalk_server.gateway.rpc.metrics import Metrics

FOLDER = ROOT / "k8s/components/monitoring"
RULES = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["spec"]

# Each series has a sample a minute, for two hours.
HEALTHY = {
    "longtalk_ready{}": "1x120",
    'longtalk_turns_total{reason="stop"}': "0+600x120",
    'longtalk_errors_total{code="UNAVAILABLE"}': "0+20x120",
    'longtalk_errors_total{code="INVALID_ARGUMENT"}': "0+600x120",
    'longtalk_errors_total{code="RESOURCE_EXHAUSTED"}': "0+40x120",
    'longtalk_degraded_turns_total{part="indexer"}': "0+40x120",
    'longtalk_first_token_seconds_bucket{le="5.0"}': "0+590x120",
    'longtalk_first_token_seconds_bucket{le="10.0"}': "0+600x120",
    'longtalk_first_token_seconds_bucket{le="+Inf"}': "0+600x120",
    'longtalk_jobs{kind="compact",state="waiting"}': "900x120",
    'longtalk_jobs{kind="scrub",state="failing"}': "1x5 0x115",
}
FAULTS = [
    (None, {}),
    ("LongtalkDown", {"longtalk_ready{}": None}),
    ("LongtalkNotReady", {"longtalk_ready{}": "0x120"}),
    ("LongtalkCallsFail", {'longtalk_errors_total{code="INTERNAL"}': "0+20x120"}),
    ("LongtalkCallsFail", {'longtalk_turns_total{reason="stop"}': None}),
    ("LongtalkRefusesLoad", {'longtalk_errors_total{code="RESOURCE_EXHAUSTED"}': "0+90x120"}),
    ("LongtalkSlowFirstToken", {'longtalk_first_token_seconds_bucket{le="5.0"}': "0+500x120"}),
    ("LongtalkTurnsDegraded", {'longtalk_degraded_turns_total{part="indexer"}': "0+90x120"}),
    ("LongtalkErasureFailing", {'longtalk_jobs{kind="scrub",state="failing"}': "1x120"}),
    ("LongtalkErasureFailing", {'longtalk_jobs{kind="reindex",state="failing"}': "1x120"}),
    ("LongtalkErasureFailing", {'longtalk_jobs{kind="purge",state="failing"}': "1x120"}),
    ("LongtalkJobsSetAside", {'longtalk_jobs{kind="index",state="set_aside"}': "2x120"}),
    ("LongtalkBacklog", {'longtalk_jobs{kind="compact",state="waiting"}': "1500x120"}),
]


@pytest.mark.parametrize("file", ["dashboard.json", "alerts.yaml"])
async def test_only_metrics_and_kinds_of_job_that_exist_are_asked_for(stack, file):
    text, scrape = (FOLDER / file).read_text(), Metrics(stack.store).render().decode()
    asked = {name.removesuffix("_bucket") for name in re.findall(r"longtalk_\w+", text)}
    assert asked <= set(re.findall(r"# TYPE (\w+)", scrape))
    for kinds, state in re.findall(r'longtalk_jobs\{(?:kind=~"(.*?)", )?state="(\w+)"', text):
        for kind in kinds.split("|"):
            assert re.search(rf'longtalk_jobs\{{.*kind="{kind}.*state="{state}"', scrape)


def case(alert, series):
    """Two pods show the same gateway."""
    inputs = [
        {"series": name.replace("{", f'{{namespace="chat",pod="{pod}",'), "values": values}
        for name, values in series.items()
        for pod in "ab"
        if values
    ]
    firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
    check = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "90m"}
    return {"interval": "1m", "input_series": inputs, "promql_expr_test": [check | {"exp_samples": firing}]}


def test_each_fault_fires_its_alert_and_no_other(tmp_path):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not installed")
    assert {alert for alert, _ in FAULTS} == {None, *(rule["alert"] for rule in RULES["groups"][0]["rules"])}
    cases = [case(alert, HEALTHY | changes) for alert, changes in FAULTS]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(RULES))
    (tmp_path / "cases.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": cases}))
    for arguments in "check rules --lint-fatal rules.yaml", "test rules cases.yaml":
        assert subprocess.run(["promtool", *arguments.split()], cwd=tmp_path, check=False).returncode == 0
