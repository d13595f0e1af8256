"""The check of a model's claim against its sources."""

import pytest

from longtalk_server.memory.journal.grounding import supports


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


@pytest.mark.parametrize(
    ("before", "said", "changed"),
    [
        ("The nurse set the morning dose of the drug at", "5 mg", "5 g"),
        ("The nurse set the morning dose of the drug at", "5 mg/kg", "5 mg/day"),
        ("The nurse set the morning dose of the drug at", "5 tablets", "5 drops"),
        ("The probe on the left channel reads a steady", "-5 mV", "5 mV"),
        ("The probe on the left channel reads a steady", "5 mV", "5 MV"),
        ("The probe on the left channel reads a steady", "minus four", "four"),
        ("The deposit for the small flat upstairs is", "$700", "€700"),
        ("The number of guests at the wedding dinner is", "thirteen", "nineteen"),
        ("The number of guests at the wedding dinner is", "twenty-one", "twenty"),
        ("The number of guests at the wedding dinner is", "two", "one"),
        ("The lift in the old block stops at the floor called", "third", "fifth"),
        ("护士把早上服用的剂量定为", "五毫克", "三毫克"),
        ("护士把早上服用的剂量定为", "五毫克", "五克"),
        ("冷库里面现在的温度保持在", "零下五度", "五度"),
        ("楼上那套小公寓的押金总共", "七百美元", "七百欧元"),
        ("参加婚礼晚宴的客人数量为", "十三", "三十"),
    ],
)
def test_a_changed_number_sign_or_unit_is_rejected(before, said, changed):
    sources = [f"{before} {said}, 嗯 as I said."]
    assert supports(sources, f"{before} {said}")
    assert not supports(sources, f"{before} {changed}")
    assert not supports([f"{before} {said}"], f"{before} {changed}")


@pytest.mark.parametrize(
    ("source", "claim"),
    [
        ("We invited thirteen guests to the wedding dinner.", "13 guests invited to the wedding dinner"),
        ("Humidity in the cellar stays near 40 percent.", "Cellar humidity stays near 40%"),
        ("We bought 3 large tents for the trip.", "Bought 3 tents for the trip"),
        ("我们这次装修厨房的预算是三万元。", "装修厨房预算30000元"),
    ],
)
def test_the_same_amount_in_other_words_is_accepted(source, claim):
    assert supports([source], claim)
