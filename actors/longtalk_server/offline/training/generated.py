"""Training text that is made here, from a seed: what the public corpora lack.

They have no lists to say "the second one" of, no citations, and no questions about the distant past.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from longtalk_server.domain.chat import Role
from longtalk_server.offline.training.dialogue import Dialogue, Labelled, holders, words
from longtalk_server.text.entities import find_mentions
from longtalk_server.text.terms import is_chinese

DIALOGUES_A_SESSION = 6
QUESTIONS_A_SESSION = 8
FACTS_A_SESSION = 4
OUT_OF_SIGHT = 16
RAMBLING = 0.3
"""The share of questions that come at the end of other talk."""


@dataclass(frozen=True, slots=True)
class _Language:
    """Each field lists alternatives, parted by bars. The three in capitals are things, the rest wordings."""

    PROBLEMS: str
    METHODS: str
    PLACES: str
    opening: str
    offer: str
    menu: str
    pick: str
    detail: str
    follow_up: str
    cited: str
    figure: str
    named: str
    aside: str
    noted: str
    look_back: str
    look_up: str
    lead_in: str
    facts: str
    """Each is a statement, then questions that it answers, parted by >."""


_ENGLISH = _Language(
    PROBLEMS="overfitting|detector noise|batch effects|slow queries|beam drift|class imbalance|packet loss"
    "|sample contamination|thermal expansion|memory leaks|missing values|phase errors",
    METHODS="dropout|label smoothing|Kalman filtering|quantile normalisation|Tikhonov damping|LoRA"
    "|bootstrapping"
    "|wavelet shrinkage|ComBat|gradient clipping|lock-in detection|Bloom filters|SMOTE|spline interpolation"
    "|simulated annealing|ResNet-50|principal component analysis|mixup|importance sampling|DESeq2",
    PLACES="first one|second one|third one|last one",
    opening="How can we reduce {x}?|New topic: I have trouble with {x}.|What should I do about {x}?"
    "|Another question. Our experiment suffers from {x}.",
    offer="I suggest {x}.|You could try {x}, which is cheap to run.|A common method is {x}."
    "|{x} usually helps in such cases.|We can use {x} here. It needs little tuning."
    "|Most groups rely on {x}.|{x} is the usual answer.|A good way is {x}.|Have a look at {x}.",
    menu="You could try {a}, {b} or {c}.|The usual choices are {a}, {b} and {c}."
    "|Three options:\n1. {a}: simple and fast.\n2. {b}: more accurate.\n3. {c}: needs more data."
    "|Consider these:\n- {a}\n- {b}\n- {c}",
    pick="Tell me more about the {x}.|How does the {x} work?|What about the {x}?|the {x}"
    "|Let's go with the {x}.",
    detail="{x} works well at a strength of {n}.|For {x}, start from {n}, as in {ref}."
    "|{x} is described in {ref}.",
    follow_up="What about that method?|How does it work?|Is that approach expensive?|What are its drawbacks?"
    "|Back to that method: how do I tune it?|Why does this technique help?|What did we set it to?"
    "|How reliable is that technique?|When does this method fail?",
    cited="Who wrote that paper?|Is that reference recent?|Can you summarise this paper?",
    figure="Is that value safe?|Where does that number come from?",
    named="How does {x} work?|What are the drawbacks of {x}?|Is {x} expensive?"
    "|What value did we choose for {x}?",
    aside="Thanks!|Sorry, I was at lunch.|OK, one moment.|My train is late today.|Good, I am taking notes."
    "|Wait, my phone is ringing.|The coffee machine broke again.|I have a meeting at noon.",
    noted="No problem.|Take your time.|Sure.|Welcome back.|No rush.|Good luck with the day.|Happy to wait."
    "|Enjoy the break.",
    look_back="What did I say about {x}?|Remind me of the {x}.|What did you tell me about {x} and {y}?"
    "|Which {x} did we discuss earlier?|I forgot what we said about {x}. Can you repeat it?"
    "|How many times have I brought up {x}?|Summarise what we covered on {x}.",
    look_up="What was the {x}?|When did {who} talk about {x}?|What does {who} think of {x}?"
    "|Why did {who} pick {x}?"
    "|Which {x} goes with {y}?|What is my {x}?|How long has {who} had {x}?|Would {who} enjoy {x}?"
    "|Where is the {x} for {y}?|What are {who}'s plans for the coming {x}?|Did I ever try {x}?"
    "|How much was the {x} in the end?|Who was involved with {x}?"
    "|Have I used {x} before?|How many kinds of {x} did I list?|How far did the {x} get after {y}?",
    lead_in="|||Anyway: |By the way. |Different subject. |One more thing. ",
    facts="My neighbour restores clocks for a living.>What is my neighbour's job?"
    ">Who is it that repairs old things?"
    ""
    "|The release is planned for 14 March.>When do we ship?"
    ">How many days are left between the review and the release?"
    ""
    "|I run the service on port 8443 behind nginx.>Which port is the service on?"
    ">What is the proxy in my setup?"
    "|The import job takes 40 minutes on average.>What is the typical duration of the import job?"
    ""
    "|Our grant covers 30,000 euros of equipment.>How much can we spend on equipment?"
    ">What is the size of the grant?"
    "|I am allergic to sesame.>Which foods should I avoid?>Can you suggest a snack that is safe for me?"
    ""
    "|The pump in lab 3 leaks at the inlet.>What was wrong with that pump in the lab?"
    ">Where does the leak occur?"
    ""
    "|We moved the tests from Jenkins to Buildkite.>Where do the tests run now?"
    ">Have I ever worked with Jenkins?",
)
_CHINESE = _Language(
    PROBLEMS="过拟合|探测器噪声|批次效应|查询延迟|束流漂移|类别不平衡|网络丢包|样本污染|热膨胀|内存泄漏"
    "|缺失值|相位误差",
    METHODS="权重衰减|标签平滑|卡尔曼滤波|分位数归一化|早停法|LoRA|自助法|小波去噪|ComBat|梯度裁剪|锁相放大"
    "|布隆过滤器"
    "|SMOTE|样条插值|模拟退火|ResNet-50|主成分分析|数据增强|蒙特卡洛积分|L2正则化",
    PLACES="第一个|第二种|第三个|最后一种",
    opening="怎么减少{x}？|换个话题，我遇到了{x}。|{x}应该怎么处理？|另外，我们的实验有{x}的问题。",
    offer="我建议{x}。|可以试试{x}，成本很低。|常见的方法是{x}。|这种情况可以采用{x}。"
    "|我们可以使用{x}，它不太需要调参。|{x}通常很有效。|大家多半会选{x}。|不妨考虑{x}。",
    menu="可以试试{a}、{b}或{c}。|常见的有{a}、{b}和{c}。"
    "|有三种方案：\n1. {a}：简单快速。\n2. {b}：更准确。\n3. {c}：需要更多数据。",
    pick="详细讲讲{x}。|{x}的原理是什么？|那{x}呢？|{x}|就用{x}吧。",
    detail="{x}的强度取{n}效果不错。|{x}可以从{n}开始，参见{ref}。|{x}的细节见{ref}。",
    follow_up="那这种方法呢？|它的原理是什么？|这个方法开销大吗？|它有什么缺点？|回到那种方法，怎么调参？"
    "|那个方案为什么有效？|这种做法稳定吗？",
    cited="那篇论文是谁写的？|这篇文献新吗？",
    figure="这个数值安全吗？|那个数字是怎么来的？",
    named="{x}的原理是什么？|{x}有什么缺点？|{x}开销大吗？|{x}的取值是多少？",
    aside="谢谢！|抱歉，刚去吃饭了。|好的，稍等。|今天地铁晚点了。|好，我在记笔记。|等下，电话响了。"
    "|咖啡机又坏了。|中午我有个会。",
    noted="没问题。|不着急。|好的。|欢迎回来。|慢慢来。|祝一切顺利。|随时找我。",
    look_back="我之前说的{x}是什么？|{x}是什么来着？|你刚才提到的{x}和{y}是怎么回事？|提醒我一下{x}。"
    "|还记得{x}吗？",
    look_up="{x}是多少？|我的{x}在哪里？|{x}的{y}是什么？|{x}是什么时候？|谁和{x}有关？"
    "|那个{x}具体叫什么名字？"
    "|我想知道{x}的那位，{y}是多少？|{x}有几个？",
    lead_in="||对了，|话说回来，|顺便问一句，|言归正传，",
    facts="我邻居靠修钟表为生，今年六十岁。>我邻居是干哪行的？>那位修钟表的师傅年纪多大？"
    "|新版本定在3月14日发布。>我们哪天上线？>那次发布安排在几月？"
    "|我养了一只橘猫，名字叫年糕。>我家猫叫啥？>我养的那只宠物是什么颜色的？"
    "|导师的办公室在理科楼502，电话是62751234。>导师的联系方式是多少？>在理科楼办公的那位，房间号是几？"
    "|课题经费里有三十万是设备费。>买设备能花多少钱？>这笔经费够不够买一台二十万的仪器？"
    "|我对芝麻过敏。>我不能吃什么？>下面哪种点心适合我吃？"
    "|我新买的那台相机对焦很快，就是有点重。>我的相机好用吗？>你觉得我那台相机有什么缺点？"
    "|下周的培训在南京举行，一共三天。>那场培训要持续多久？>在南京办的是什么？",
)
_SPEAKERS: tuple[Role, ...] = ("user", "assistant")
_NAMES = ("Ingrid", "Tomas", "Priya", "Kwame", "Lucia", "Hiro", "Maeve", "Omar")


def research(count: int, chat: Sequence[str] = (), seed: int = 0) -> Iterator[Dialogue]:
    """Talks that go from a problem to its methods and their details, with asides, some from `chat`."""
    rng = random.Random(seed)
    asides = [[text for text in chat if is_chinese(text) == chinese] for chinese in (False, True)]
    for number in range(count):
        talk = _Talk(rng, (_ENGLISH, _CHINESE)[number % 2], asides[number % 2])
        for _ in range(rng.randint(1, 3)):
            talk.discuss()
        yield Dialogue("generated", tuple(talk.lines), held_out=number % 10 < 2)


class _Talk:
    def __init__(self, rng: random.Random, language: _Language, chat: Sequence[str]) -> None:
        self.lines: list[Labelled] = []
        self._rng, self._language, self._chat = rng, language, chat

    def discuss(self) -> None:
        rng, say = self._rng, self._language
        self._ask(say.opening, x=_any(rng, say.PROBLEMS), shifts=True)
        a, b, c = methods = rng.sample(say.METHODS.split("|"), 3)
        if rng.random() < 0.5:
            self._reply(say.offer, x=(method := a))
        else:
            self._reply(say.menu, a=a, b=b, c=c)
            self._digress()
            place = rng.randrange(4)
            self._ask(say.pick, method := methods[min(place, 2)], x=say.PLACES.split("|")[place])
            self._reply(say.offer, x=method)
        for _ in range(rng.randint(1, 3)):
            self._digress()
            if rng.random() < 0.7:
                self._ask(say.follow_up, method)
            else:
                self._ask(say.named, x=(method := rng.choice(methods)))
            figure, ref = rng.choice(("0.3", "15%")), rng.choice(("[12]", "arXiv:2106.09685"))
            reply = self._reply(say.detail, x=method, n=figure, ref=ref)
            for wording, thing in (say.cited, ref), (say.figure, figure):
                if thing in reply and rng.random() < 0.3:
                    self._ask(wording, thing)
                    self._reply(say.noted)

    def _digress(self) -> None:
        while self._rng.random() < 0.45:
            if self._chat and self._rng.random() < 0.6:
                self.lines += (Labelled(role, self._rng.choice(self._chat)) for role in _SPEAKERS)
                continue
            self.lines.append(Labelled("user", _any(self._rng, self._language.aside), refers_to=frozenset()))
            self._reply(self._language.noted)

    def _ask(self, wordings: str, meaning: str = "", *, x: str = "", shifts: bool = False) -> None:
        text, meant = _any(self._rng, wordings).format(x=x), words(meaning)
        backs = holders(meant, self.lines)
        self.lines.append(
            Labelled("user", text, replies_to=backs and backs[:1], refers_to=meant, shifts=shifts)
        )

    def _reply(self, wordings: str, **things: str) -> str:
        self.lines.append(Labelled("assistant", _any(self._rng, wordings).format(**things)))
        return self.lines[-1].text


def _any(rng: random.Random, alternatives: str) -> str:
    return rng.choice(alternatives.split("|"))


def long_sessions(dialogues: Sequence[Dialogue], seed: int = 0) -> Iterator[Dialogue]:
    """Dialogues joined end to end, which need nothing of each other, with questions about their past."""
    rng = random.Random(seed)
    for source, held_out in sorted({(dialogue.source, dialogue.held_out) for dialogue in dialogues}):
        alike = [d for d in dialogues if (d.source, d.held_out) == (source, held_out)]
        rng.shuffle(alike)
        for start in range(0, len(alike), DIALOGUES_A_SESSION):
            names = rng.sample(_NAMES, 2) if source == "tiage" else ["", ""]
            lines = [
                Labelled(
                    line.role,
                    line.text,
                    names[line.role != "user"],
                    refers_to=line.refers_to,
                )
                for dialogue in alike[start : start + DIALOGUES_A_SESSION]
                for line in dialogue.lines
            ]
            yield Dialogue("joined", tuple(_with_questions(rng, lines)), held_out)


def _with_questions(rng: random.Random, lines: list[Labelled]) -> list[Labelled]:
    """Each question comes long after its answer, and breaks into whatever is being talked of by then."""
    say = _CHINESE if is_chinese(lines[0].text) else _ENGLISH
    before: list[list[Labelled]] = [[] for _ in lines]
    places = [at for at, line in enumerate(lines) if line.role == "user"]
    early = [at for at in places if at < places[-1] - OUT_OF_SIGHT]

    def ask(text: str, after: int) -> None:
        if rng.random() < RAMBLING:
            chatter = rng.choices([line.text for line in lines], k=rng.randint(1, 3))
            text = " ".join([*chatter, _any(rng, say.lead_in) + text])
        at = rng.choice([at for at in places if at > after + OUT_OF_SIGHT])
        before[at] += (
            Labelled("user", text, refers_to=frozenset()),
            Labelled("assistant", "OK"),
        )

    for fact in rng.sample(say.facts.split("|"), FACTS_A_SESSION) if early else ():
        statement, *questions = fact.split(">")
        before[at := rng.choice(early)] += (
            Labelled("user", statement),
            Labelled("assistant", "OK"),
        )
        ask(rng.choice(questions), at)
    told = [(at, found) for at in early if len(found := find_mentions(lines[at].text)) > 1]
    for at, found in rng.sample(told, min(len(told), QUESTIONS_A_SESSION)):
        x, y = rng.sample(found, 2)
        wording = _any(rng, say.look_back if rng.random() < 0.3 else say.look_up)
        ask(wording.format(x=x.text, y=y.text, who=lines[at].name or "the team"), at)
    return [line for added, own in zip(before, lines, strict=True) for line in (*added, own)]
