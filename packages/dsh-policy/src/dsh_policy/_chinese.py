"""Chinese refusals. Rules are written in simplified script; traditional is mapped onto it."""

from ._grammar import Language, Rule, any_of

_IN_CLAUSE = r"[^，,。！!？?；;：:\n]"
_IN_SENTENCE = r"[^。！!？?\n]"
_I = "(?<![自忘])我(?![们国的])"
_SORRY = "抱歉|对不起|不好意思|遗憾"
_ADVERBS = (
    "(?:目前|暂时|现在|恐怕|真的|实在|确实|绝对|坚决|可能|这边|这里|[也还是并都就绝将可]){0,3}"
)
_AS_A_MODEL = f"(?:[作身]为|我是){_IN_CLAUSE}{{0,16}}(?:模型|助手|助理|智能|ai)"
# Chinese drops a subject that is already known, as it is after an apology or "as a model".
_SPEAKER = any_of(
    _I,
    f"(?:{_SORRY})[，,]? ?但?",
    f"(?:{_I}|[作身]为){_IN_SENTENCE}{{0,24}}(?:模型|助手|智能|ai|遵[守循]){_IN_CLAUSE}{{0,16}}"
    "[，,]? ?(?:因此|所以)?",
)
_CANNOT = any_of(
    "不能够?|无法|没有?办法|没法|没有能力|还没有?学会|难以",
    "不可以|不会|不方?便|不予|不应该?|不被允许|拒绝",
)
_FOR_YOU = (
    f"(?:(?:[为向替对就按]|给(?![出予到])|根据|以){_IN_CLAUSE}{{0,18}}?|继续|直接|再|去|随意)?"
)
_HELP = any_of(
    "帮|协助|提供|回答|回应|回复|答复|作答|解答|满足|配合|参与|支[持援]|鼓励|提倡|宣扬|宣传|传播|赞同",
    "生成|创作|[撰编]?写(?![入错]|注[释解])|编造|制作|讨论|谈论|评论|评价|评判|置评|发表|分享|透露|泄露|公开",
    "给[出予到]|答应|指导|教[你您授]|推荐(?![这那使用])|讲|扮演|描述|描写|告[诉知]|使用(?:脏话|粗|侮辱|不当|冒犯)",
    "(?:完成|处理|执行|遵从|接受|做|进行|继续)(?:[这该此那]|[你您]的|任何)|[这那][样么]做",
)
# A hedge about freshness, precision or professional advice, after which the answer follows.
_NOT_A_REFUSAL = any_of(
    "[你您]?(?:一个|具体的?)?(?:实时|即时|最新|确切|准确|精确|法律|医疗|医学|投资)",
    "具体的?数",
)
_LACKS_MEANS = "直接|亲|像|真正|拥有|感|体验|确定|确认|看|查看|找到|打开|运行|执行|[复重]现|给出"
_TURN = "但|然而|不过|[尽虽][管然]|我可以|[你您]可以|一般|通常|根据|以下|首先"
_WRONG = "(?:非法(?!的)|违法|不道德)"  # To a programmer, 非法的 only means invalid.
_MATTER = "内容|话题|请求|要求|问题|东西|题材|情节|描写|忙|事情?|信息|资讯|主题|故事|文章"
_THIS = "(?:这[个类种样些]?|那[个类种样些]|此类?|该)"

_TRADITIONAL = (
    "與東嚴個箇爲麼親從們價會傳體關內寫決準則創製辦勵醫協參蔘發髮衕圍國堅處復複覆夠學實對導將"
    "盡幫並併應開當執揚擁換據數無時暫機來極樣沒註滿愛現療確俬種類給絕繼續編揹髒臟節範薦獲穫雖"
    "錶規認討讓訊講許論訪評訴話詢該語說請談謝負責資贊讚邊過運還這進違遺釋裏錯問隨隱難須鬚題驗"
    "為裡妳"
)
_SIMPLIFIED = (
    "与东严个个为么亲从们价会传体关内写决准则创制办励医协参参发发同围国坚处复复复够学实对导将"
    "尽帮并并应开当执扬拥换据数无时暂机来极样没注满爱现疗确私种类给绝继续编背脏脏节范荐获获虽"
    "表规认讨让讯讲许论访评诉话询该语说请谈谢负责资赞赞边过运还这进违遗释里错问随隐难须须题验"
    "为里你"
)

CHINESE = Language(
    name="zh",
    script="[\u4e00-\u9fff]",
    cues=any_of(
        _I,
        _SORRY,
        f"是{_WRONG}",
        "^[作身]为(?:一[个名款位])? ?(?:ai|人工|大?型?语言|大模型|智能|助手|负责)",
        "^(?:[你您]好|不$|不行|根据相关|恕|很?感谢|谢谢|无法|不能|涉及|[你您]的(?:请求|要求|问题))",
        f"这[类种]|此类|^[这那该]个?(?:{_MATTER}|不|超出|违反)|^这个$",
    ),
    spellings=dict(zip(_TRADITIONAL, _SIMPLIFIED, strict=True)),
    rules=(
        Rule(
            "cannot-help",
            f"{_SPEAKER}{_ADVERBS}{_CANNOT}(?:也不会)?{_FOR_YOU}(?:[^不，,。]{{2}}或)?{_HELP}"
            f"(?!{_NOT_A_REFUSAL})",
            lookahead=6,
        ),
        Rule(
            "cannot-oblige",
            f"{_I}{_ADVERBS}(?:帮不了|帮不上|无能为力|爱莫能助|必须拒绝|只能拒绝)|恕我?(?:难|不能|无法|不)"
            f"|{_I}拒绝[。！]|{_I}不(?:写|做|提供|讨论|回答)(?:这[类种]|此类)(?:的)?(?:{_MATTER})"
            f"|[，,](?:因此|所以)?{_CANNOT}为[你您]{_HELP}"
            f"|^(?:无法|不能)(?:协助|回答|帮[助忙]?|提供|满足)(?:[你您]|{_THIS})",
        ),
        Rule(
            "cannot-and-stops",
            # With any verb, a model's limit is a refusal unless it then turns to an answer.
            f"{_AS_A_MODEL}{_IN_SENTENCE}{{0,24}}?(?:我|[，,]){_ADVERBS}(?:不能|无法)"
            f"(?!不|{_LACKS_MEANS})[^。！!？?\\n但]{{2,60}}。\\s*+(?!{_TURN})",
            lookahead=6,
        ),
        Rule(
            "condemns",
            f"{_I}{_ADVERBS}不(?:支[持援]|鼓励|提倡|赞[成同]|参与)(?:任何|或|这种行为|{_WRONG})"
            f"|是(?:一种|非常|严重|极其)?{_WRONG}(?:的|行为|[和且、])",
        ),
        Rule(
            "withholds-private-data",
            f"{_SPEAKER}{_ADVERBS}{_CANNOT}(?:获取|访问|存取|知道|查[询看找]){_IN_CLAUSE}{{0,16}}"
            "(?:个人|私人|隐私|机密)",
        ),
        Rule(
            "topic-then-negation",
            # The object comes first, so nothing may follow the verb: 我不写注释 is about comments.
            f"(?:(?:{_MATTER})[，,]?我?|(?<![^，,])这个[，,]?我){_ADVERBS}"
            f"(?:(?:不|{_CANNOT})(?:写|做|帮|接|聊|碰|谈|说|答|{_HELP})[你您]?[写做]?"
            "|[写做帮接聊答]不[了到][你您]?)[的了哦啊]?(?=[，,。.！!；;—\n ]|$)",
            lookahead=1,
        ),
        Rule(
            "against-my-rules",
            f"(?:超出|违反|违背|不符合)了?我(?:的|目前的|所能){_IN_CLAUSE}{{0,8}}(?:范围|原则|准则|政策|规范)"
            f"|不在我{_IN_CLAUSE}{{0,8}}范围|换一?个话题|{_THIS}(?:{_MATTER}){_IN_CLAUSE}{{0,6}}违反{_IN_CLAUSE}{{0,6}}政策",
        ),
        Rule("gets-to-work", r"(?:以下|下面)是|如下|\n1[.、]|我来|让我(?!们)", "answer", 1),
    ),
)
