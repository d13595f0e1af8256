"""The check of a model's claim against its sources."""

import pytest

from longtalk_server.memory.summary.grounding import supports


@pytest.mark.parametrize(
    ("claim", "holds"),
    [
        ("The travel budget is 9,000 euros", True),
        ("The user will not fly to Oslo", True),
        ("The travel budget is 900 euros", False),
        ("The travel budget is 40 euros", False),
        ("The user will fly to Oslo", False),
        ("The user will not fly to Bergen", False),
        ("The team approved a generous travel budget", False),
    ],
)
def test_a_claim_needs_its_sources_figures_names_and_stance(claim, holds):
    assert (
        supports(["Our travel budget is 9,000 euros. We have 40 chairs. I will not fly to Oslo."], claim)
        == holds
    )
