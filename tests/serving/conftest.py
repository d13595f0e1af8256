import pytest

from stack import Stack


@pytest.fixture
async def make_stack(tmp_path):
    stacks = []

    def make(**settings):
        stacks.append(Stack(tmp_path, **settings))
        return stacks[-1]

    yield make
    for stack in stacks:
        await stack.close()


@pytest.fixture
def stack(make_stack):
    return make_stack()
