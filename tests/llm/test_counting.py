"""The estimate of tokens for an upstream whose tokenizer is unknown."""

import pytest

from longtalk_server.contracts.decode import Context
from longtalk_server.domain.chat import ChatMessage
from longtalk_server.llm.estimate import Estimate
from stack import template


@pytest.mark.parametrize(
    "text",
    [
        "We calibrated the balance before the second run. ",
        "这批样品用低温离心法处理，批号是QX-204。",
        '{"id": "HAT136", "price": 1249.5}\n',
    ],
)
def test_the_estimate_starts_high_and_usage_corrects_it(text):
    message, estimate = ChatMessage("user", text * 40), Estimate()
    true = len(template().encode([message], ()))

    def estimated():
        return estimate.count_frame(()) + estimate.count_message(message)

    assert estimated() >= true
    estimate.correct(Context("tenant", "session", (message,)), true)
    assert true <= estimated() <= 1.15 * true
