"""How often the model answers a newcomer's questions about what they have just said.

    PYTHONPATH=tests python bench/first_chat.py bench/cases/first_chats.jsonl [--baseline CHECKOUT]

Each case is a new session on a server with the default settings. An answer is right if it holds the expected
word. Every reply is printed, since a small model may give that word and still speak as if it were the user.
"""

from pathlib import Path

import typer

from first_token import serving
from longtalk_server.settings import Settings
from samples import read_cases


def main(cases: Path, model: str = Settings().model, baseline: Path | None = None):
    for checkout in [None, *filter(None, [baseline])]:
        verdicts = []
        with serving(model, checkout) as (_, client):
            for number, case in enumerate(read_cases(cases)):
                session = client.session(str(number))
                for text in case["said"]:
                    session.ask(text, max_tokens=48)
                for question, word in case["asked"]:
                    reply = session.ask(question, max_tokens=32).text
                    verdicts.append(word in reply.casefold())
                    print(f"  {'right' if verdicts[-1] else 'wrong'}: {question} {reply!r}")
        print(f"{sum(verdicts)} of {len(verdicts)} right")


if __name__ == "__main__":
    typer.run(main)
