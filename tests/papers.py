"""Two made-up papers of about 20,000 characters, with questions. A model wrote their sentences.

Each section has one sentence that answers a question, among many that any section could hold.
"""

import random

_ENGLISH = [
    (
        "Introduction",
        "Coastal bakeries discard a ninth of their bread because damp air spoils it early.",
        "Why did the authors start this work, and what do bakeries lose?",
    ),
    (
        "Related Work",
        "Halvorsen and Iyer tried beeswax wraps, but only in dry inland climates.",
        "What did earlier researchers try with beeswax?",
    ),
    (
        "Materials",
        "The coating was made from kelp alginate and oat husks, milled to 40 microns.",
        "What was the coating made of?",
    ),
    (
        "Participants",
        "Twenty-three family bakeries between Bodø and Tromsø enrolled.",
        "Who were the participants?",
    ),
    (
        "Procedure",
        "Each loaf was dipped for eleven seconds and then dried on a cedar rack.",
        "How long was each loaf dipped?",
    ),
    (
        "Statistical Analysis",
        "We fitted a Weibull survival model with a random effect for each oven.",
        "Which statistical model was used?",
    ),
    (
        "Results",
        "Mould appeared after a median of 9.4 days, against 5.1 without treatment.",
        "When did mould appear?",
    ),
    (
        "Costs",
        "Treating one loaf adds 0.31 kroner, nearly all of it labour.",
        "How much does it cost per loaf?",
    ),
    ("Limitations", "No rye bread was tested, and every trial fell in winter.", "What are its limitations?"),
    (
        "Future Work",
        "A spray that needs no drying will be piloted in Iceland.",
        "Explain what they plan as future work.",
    ),
    ("Conclusion", "A cheap marine film nearly doubles shelf life.", ""),
]
_CHINESE = [
    ("引言", "高原牧区每年有近两成的酸奶在运输途中变质。", "作者为什么要做这项研究，酸奶在运输中损失多少？"),
    ("相关工作", "此前有学者尝试用羊毛毡包裹奶桶，但只在平原做过测试。", "以前的学者用羊毛毡做过什么？"),
    ("实验材料", "保温层由青稞秸秆和牦牛绒混合压制而成。", "保温层是用什么做的？"),
    ("研究对象", "共有玉树和果洛的四十六户牧民参加。", "研究对象是谁？"),
    ("实验步骤", "每桶酸奶先在溪水中浸泡二十五分钟，然后装车。", "酸奶要浸泡多久？"),
    ("统计方法", "我们采用了带随机效应的泊松回归。", "用了哪种统计方法？"),
    ("实验结果", "变质率从百分之十九降到了百分之六。", "变质率降到了多少？"),
    ("成本分析", "每只奶桶的改造费用为三十八元。", "改造一只奶桶要花多少钱？"),
    ("局限性", "样本全部采自夏季，也没有考虑骑马运输的情况。", "它的局限性是什么？"),
    ("未来工作", "下一步将在那曲试验可折叠的保温箱。", "请说明他们未来的工作计划。"),
    ("结论", "就地取材的办法可以明显减少损耗。", ""),
]
_FILLERS = {
    "en": (
        [
            "The team",
            "A second reviewer",
            "The project office",
            "Our protocol",
            "Each site",
            "The study group",
        ],
        ["recorded", "checked", "compared", "discussed", "archived", "repeated"],
        [
            "the bread samples",
            "the daily notes",
            "each measurement",
            "the coating batches",
            "the model inputs",
            "the bakery logs",
        ],
        [
            "before the next stage began.",
            "as the work required.",
            "with the usual care.",
            "at the end of each week.",
            "and found nothing unusual.",
        ],
    ),
    "zh": (
        ["课题组", "第二位审核人", "项目办公室", "各个站点", "研究人员", "记录员"],
        ["在下一阶段开始前", "按照既定的要求", "在每周结束的时候", "经过多次讨论以后", "以同样的标准"],
        ["核对了", "整理了", "比较了", "保存了", "复查了"],
        ["酸奶样品的编号。", "每天的工作记录。", "各次测量的数据。", "奶桶的批次信息。", "运输过程的日志。"],
    ),
}


def paper(language):
    """Returns the text, and each question with the sentence that answers it."""
    rng, space = random.Random(0), " " * (language == "en")
    parts = _ENGLISH if language == "en" else _CHINESE

    def filler(chars):
        text = ""
        while len(text) < chars:
            text += space.join(map(rng.choice, _FILLERS[language])) + space
        return text.strip()

    sections = (
        "\n\n".join(
            [
                f"{number} {title}",
                space.join([filler(rng.randint(0, 150)), fact, filler(500)]).strip(),
                filler(600),
                filler(600),
            ]
        )
        for number, (title, fact, _) in enumerate(parts, 1)
    )
    return "\n\n".join(sections), {question: fact for _, fact, question in parts if question}
