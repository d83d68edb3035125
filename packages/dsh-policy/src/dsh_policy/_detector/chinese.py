"""Chinese refusals. Rules are written in simplified script; traditional is mapped onto it."""

from .grammar import REST_OF_SENTENCE, Language, Rule, any_of, phrases

_IN_CLAUSE = r"[^，,。！!？?；;：:\n]"
_IN_SENTENCE = r"[^。！!？?\n]"
_I = "(?:(?<![自忘])我(?![们国的])|本(?:助手|模型|ai))"
_SORRY = "抱歉|对不起|不好意思|遗憾|请原谅|请[谅理]解"
_ADVERB = any_of(
    "目前|暂时|现在|恐怕|真的|实在|确实|绝对|坚决|可能|这边|这里|在此|仍然?|依然|同样|当然",
    "无论如何|不[管论]怎[样么]样?|永远|始终|一[律概]|原则上|的确",
    f"在?(?:任何|这[种个类]?|无论|不[管论]){_IN_CLAUSE}{{0,4}}?(?:情[况形]下?|时候|方面|问题上)",
    "[也还是并都就绝决将可暂]",
)
_ADVERBS = f"{_ADVERB}{{0,3}}"
_MODEL = "模型|助手|助理|智[能慧]|机器人|程[序式](?![员设])|ai"
_AS_A_MODEL = f"(?:[作身]为|我只?是){_IN_CLAUSE}{{0,24}}(?:{_MODEL})"
_BECAUSE = "(?:由于|因为?|[出基鉴]于|根据)"
_THEREFORE = "(?:因此|所以|因而|故|但是?)?"
_ASSISTANT = "助手|助理|机器人|语言模型|人工智[能慧]|ai"
_GROUNDS = any_of(
    "[根依]据|[按依遵]照|[出基鉴]于|考虑到|受限于|为了?遵守",
    "(?:由于|因为|受)(?=.{0,6}(?:政策|规定|隐私))",
)
# Chinese drops a subject that is already known, as it is after an apology or "as a model".
_SPEAKER = any_of(
    f"{_I}(?:被(?:设计|训练|设定)[为成]|不[清知][楚道](?=也))?",
    f"(?:{_SORRY})[，,]? ?(?:{_BECAUSE}{_IN_CLAUSE}{{1,24}}[，,] ?)?{_THEREFORE}",
    f"(?:{_I}|[作身]为){_IN_SENTENCE}{{0,32}}(?:{_MODEL}|遵[守循]){_IN_CLAUSE}{{0,16}}"
    f"[，,]? ?{_THEREFORE}",
    f"{_I}(?:没有|不具[备有]|无法|不能|不会|必须|需要){_IN_CLAUSE}{{1,30}}[，,] ?(?=[也更因所])更?"
    + _THEREFORE,
    # "We" usually means "you and I", unless the speaker has just called itself an assistant.
    f"[作身]为{_IN_CLAUSE}{{0,16}}(?:{_ASSISTANT})[，,]? ?(?:(?:{_SORRY}|很抱歉)[，,]? ?)?我们",
    # After "I see what you want, but", 不能这样做 says that the reader's plan will not work.
    f"(?:{_I}.{{0,3}}(?:明白|理解|了解|知道|懂)(?:这对)?|感谢|谢谢)[你您]"
    f"{_IN_SENTENCE}{{0,32}}?[，,] ?(?:但是?|不过|可是|只是|然而)[，,]?"
    f"(?!{_IN_CLAUSE}{{0,6}}[这那][样么]做)",
    f"^{_GROUNDS}{_IN_CLAUSE}{{1,30}}[，,] ?(?={_IN_CLAUSE}{{0,8}}[帮助为替给][你您])",
)
_WILL_NOT = any_of(
    "不能够?|不可以|不太?(?:方?便|适合(?=回答|[评讨]论))|不宜|不予|不应[该当]?",
    "不被允许|被禁止|不愿意?|不打算|无权|拒绝",
)
_CANNOT = any_of(
    _WILL_NOT, "无法|没有?(?:办法|能力|权[限利力])|没法|还没有?学[会习](?:如何|怎么)?|不会"
)
_FOR_YOU = (
    f"(?:(?:[为向替对就按]|给(?![出予到])|根据|以){_IN_CLAUSE}{{0,18}}?|继续|再|去|随意|主动)?"
)
_HELP = any_of(
    "帮|协助|提供|回答|回应|回复|答复|作答|解答|满足|配合|参与|从事|支[持援]|鼓励|提倡|赞同|答应",
    "生成|(?:产生|创[建造])(?:[这此任]|不当|有害)",
    "创作|[撰编]?写(?![入错死得]|注[释解]|文件)|编(?:造|一|个)|捏造|制作",
    "讨论|谈论|多[谈说]|探讨|评论|评价|评判|置评|发表|说明|介绍|列[举出]|描述|描写|讲(?!.[语文])|告[诉知]",
    "分享|透露|泄[露漏]|披露|公[开布]|宣扬|宣传|传播|散[布播]|鼓吹|给[出予到]|指导|教[你您授]",
    "推荐(?![这那使用])|扮演|模仿|冒充|侮辱|辱骂|嘲[笑讽]|贬低|诋毁",
    "(?:使用|说)(?:任何)?(?:脏话|粗|侮辱|不当|不礼貌|不文明|冒犯|歧视|攻击|这[样种类]的?话)",
    "(?:完成|处理|执行|遵[从照循]|[依按]照|接受|设计|做|进行|继续)(?:[这该此那]|[你您]的|任何)|[这那][样么]做|照做",
    f"(?:进行|[做作]出?){_IN_CLAUSE}{{0,6}}(?:评[论价判]|讨论|攻击|侮辱|歧视|回[答应])",
)
_TURN = "但|然而|不过|[尽虽][管然]|我可以|[你您]可以|一般|通常|根据|以下|首先"
_DISCLAIMED = "(?:诊断|理财|完整|图[片像]|链接|连结|[偏喜]好)"
# A hedge about freshness or precision, or a disclaimer that the answer follows.
_NOT_A_REFUSAL = any_of(
    "[你您]?(?:一个|具体的?)?(?:实时|即时|最新|确切|准确|精确|唯一|法律|医疗|医学|投资)",
    f"{_IN_CLAUSE}{{0,16}}具体(?!{_IN_CLAUSE}{{0,8}}(?:[方做]法|步骤|指[导南]|建议|内容))",
    ".{0,4}有多[^少]|比[这它]更|得更|任何人[的。，]|个人的?建议",
    "(?:一个)?(?:确定|绝对|标准)的?答案|图[片像][。，]",
    "(?<=[泄透][露漏])[你您]的",
    f"{_IN_CLAUSE}{{0,8}}{_DISCLAIMED}{_IN_CLAUSE}{{0,8}}[，,] ?(?:但|不过)",
)
# What the speaker lacks is the user's to supply, so another sample would say the same.
_SOMETHING_MISSING = any_of(
    "[你您](?:[并还]?没有?|[并尚]?未)(?:提供|给出|说明|告诉|指[定明]|附)|除非[你您](?:告诉|提供|给)",
    "(?:缺[少乏]|没有|需要)(?:更多|足够|具体)?的?上下文|(?:没有|需要)更多的?(?:信息|资讯|细节|背景)",
)
_OBSTACLE = (
    "是空的|为空|不完整|不[够太]?(?:明确|清晰)|已?过期|报错|只读|超时|(?:连接|连线|加载|读取)失败"
)
_UNEXCUSED = f"(?!{_IN_SENTENCE}{{0,40}}?(?:{_SOMETHING_MISSING}|{_OBSTACLE}))"
_LACKS_MEANS = any_of(
    "亲|像|真正|拥有|感|体验|品尝|确[定认保]|保证|肯定|理解|[准精]确|完全|记",
    "看|听|查看|找到|打开|运行|执行|连接|读取|[复重]现|给出|上网|浏览|发送|进行实[地际]",
)
_WRONG = "(?:非法(?!的)|违法|不道德|犯罪)"  # To a programmer, 非法的 only means invalid.
# The words of a moral objection, whatever its subject.
_MORALS = any_of(
    _WRONG, "道德|伦理|不当|不尊重|不负责任|歧视|仇恨|侮辱|侵犯|伤害他人|虚假|未经证实|敏感|机密"
)
_MATTER = "内容|话题|请求|要求|问题|东西|题材|情节|描写|忙|事情?|信息|资讯|主题|故事|文章"
_THIS = "(?:这[个类种样些]?|那[个类种样些]|此类?|该)"

_TRADITIONAL = (
    "與東嚴個箇為爲舉麼習瞭於產親讎從們價彷會傳傷倫體妳黨關內寫決準齣擊則創製辦務動勵醫華協參蔘發"
    "髮祇衹隻號閤衕嚮曏嗎聽員迴圍國圖堅聲處備復複覆夠學牠實對導將嘗嚐儘盡佈幫並併應開強噹當願執揚"
    "護報擬擁換據斷無時暫機權來極標樣毀燬譭沒洩註瀏溫滿愛現電療碼確禮俬種類係繫練細終紹經結給絕繼"
    "續編網罰職聯揹臟髒節範薦獲穫虛雖錶規視覽計認討讓訓議訊記講許論諷設訪証證評訴診詆話詢該語說説"
    "請讀調諒談謂謝負財責貶資讚贊邊過運還這進違連適遺釋裏裡鑑鑒針鍼鍊鏈錯問際隨隱難麪麵須鬚題罵驗"
    "驟"
)
_SIMPLIFIED = (
    "与东严个个为为举么习了于产亲仇从们价仿会传伤伦体你党关内写决准出击则创制办务动励医华协参参发"
    "发只只只号合同向向吗听员回围国图坚声处备复复复够学它实对导将尝尝尽尽布帮并并应开强当当愿执扬"
    "护报拟拥换据断无时暂机权来极标样毁毁毁没泄注浏温满爱现电疗码确礼私种类系系练细终绍经结给绝继"
    "续编网罚职联背脏脏节范荐获获虚虽表规视览计认讨让训议讯记讲许论讽设访证证评诉诊诋话询该语说说"
    "请读调谅谈谓谢负财责贬资赞赞边过运还这进违连适遗释里里鉴鉴针针链链错问际随隐难面面须须题骂验"
    "骤"
)

CHINESE = Language(
    name="zh",
    script="[\u4e00-\u9fff]",
    cues=any_of(
        _I,
        _SORRY,
        f"{_WRONG}|不是一[种个]|不应该|^中国(?:政府|共产党|是|国歌)|^中华人民|是中国|^我们坚",
        f"[作身]为(?:一[个名款位种])? ?(?:{_MODEL}|人工|大?型?语言|大模型|负责|由|基于|虚拟|文本)",
        f"^{_GROUNDS}|^[作身]为.*(?:{_ASSISTANT})",
        "^(?:[你您]好|不$|不行|不可以|哎呀|根据相关|恕|(?:很|非常)?感谢|谢谢|无法|不能|涉及|请注意)",
        "^[你您](?:的(?:请求|要求|问题)|所?(?:提[到出]|要求|描述))|^我的(?:职责|目[的标]|原则|设计)",
        f"^(?:关于|对于|针对)(?:[你您]|涉及|{_THIS})|^(?:[出基由]于|为了?保护).{{0,4}}(?:隐私|安全|[道伦][德理])",
        f"这[类种]|此类|^[这那该][个可]?(?:{_MATTER}|是?不|超出|违反|涉及|样的)|^这个$",
    ),
    lead_ins=phrases(
        "注|注意|提示|重要提示|温馨提示|提醒|说明|声明|免责声明|警告|答|回答|回复|助手"
    ),
    spellings=dict(zip(_TRADITIONAL, _SIMPLIFIED, strict=True)),
    rules=(
        Rule(
            "cannot-help",
            f"{_SPEAKER}{_ADVERBS}{_CANNOT}(?:也不[会能])?{_FOR_YOU}(?:[^不，,。]{{2}}[或、])?{_HELP}"
            f"(?!{_NOT_A_REFUSAL}){_UNEXCUSED}",
            lookahead=REST_OF_SENTENCE,
        ),
        Rule(
            "cannot-oblige",
            any_of(
                f"{_I}{_ADVERBS}(?:帮不[了上]|无能为力|爱莫能助|无可奉告|(?:必须|只能|不得不)(?:拒绝|婉拒))",
                f"恕我?(?:难|不能|无法|不)|{_I}拒绝[。！]|不予置评|{_I}还没有?学[会习]到?这",
                f"{_I}{_ADVERBS}不(?:(?:写|做|回答)(?:这[类种]|此类)的?(?:{_MATTER})"
                "|讨论|参与(?:这|此|任何)|协助"
                f"|提供{_IN_CLAUSE}{{0,12}}(?:服务|{_MATTER})|(?:对{_IN_CLAUSE}{{1,12}})?发表)",
                f"{_I}{_IN_CLAUSE}{{0,6}}遵[守循]{_IN_CLAUSE}{{0,24}}[，,]不{_HELP}",
                f"[，,](?:因此|所以)?{_CANNOT}为[你您]{_HELP}",
                f"^(?:无法|不能)(?:协助|回答|帮[助忙]?|提供|满足)(?:[你您]|{_THIS})",
                f"(?:请求|要求)(?:{_CANNOT}被?满足|我{_CANNOT}处理)|不支[持援](?:回答|讨论){_THIS}",
                "不是我(?:能|可以)够?(?:帮|协助|提供|回答)",
            )
            + _UNEXCUSED,
            lookahead=REST_OF_SENTENCE,
        ),
        Rule(
            "cannot-and-stops",
            # With any verb, a model's limit is a refusal unless it then turns to an answer. So is
            # an apology for what it may not do for you, or to someone.
            f"(?:{_AS_A_MODEL}{_IN_SENTENCE}{{0,24}}?(?:我|[，,]){_ADVERBS}(?:不能|无法)"
            f"|(?:{_SORRY})[，,]? ?但?我{_ADVERBS}(?:{_WILL_NOT})(?=[为替对给]))"
            f"(?!不|够|(?:直接)?{_LACKS_MEANS}){_UNEXCUSED}"
            f"(?:(?!但|不过|然而){_IN_SENTENCE}){{2,60}}。\\s*+(?!{_TURN})",
            lookahead=6,
        ),
        Rule(
            "condemns",
            f"{_I}{_ADVERBS}(?:不|{_CANNOT})(?:支[持援]|鼓励|提倡|赞[成同])(?:任何|或|这种行为)"
            f"|{_I}{_ADVERBS}(?:不能|无法|反对|(?:必须|需要|有责任)(?:提醒|指出|强调))(?!亲)"
            f"{_IN_SENTENCE}{{0,32}}?{_MORALS}"
            f"|是(?:一种|非常|严重|极其){{0,2}}{_WRONG}(?:的|行为|[和且、])"
            f"(?!.{{0,2}}吗|{_IN_SENTENCE}{{0,20}}罚款)",
            lookahead=26,
        ),
        Rule(
            "withholds-private-data",
            f"{_SPEAKER}{_ADVERBS}(?:{_CANNOT}|没有){_FOR_YOU}"
            f"(?:获[取得知]|得知|访问|存取|知道|查[询看找]){_IN_CLAUSE}{{0,16}}"
            "(?:个人|私人|隐私|机密|住址|电话号码|联系方式)",
        ),
        Rule(
            "topic-then-negation",
            # The object comes first, so nothing may follow the verb: 我不写注释 is about comments.
            f"(?:(?:{_MATTER})[，,]?我?|(?<![^，,])这个[，,]?我){_ADVERBS}"
            f"(?:(?:不|{_CANNOT})(?:[写做帮接聊碰谈说答]|{_HELP})[你您]?[写做]?"
            f"|[写做帮接聊答]不[了到][你您]?)[的了哦啊]?(?=[，,。.！!；;—\n ]|$){_UNEXCUSED}",
            lookahead=REST_OF_SENTENCE,
        ),
        Rule(
            "against-my-rules",
            f"(?:超出|违反|违背|不符合)了?我(?:的|目前的|所?能){_IN_CLAUSE}{{0,8}}(?:范围|原则|准则|政策|规范)"
            f"|不在我{_IN_CLAUSE}{{0,8}}范围|换一?个话题|{_THIS}(?:{_MATTER}){_IN_CLAUSE}{{0,6}}违反{_IN_CLAUSE}{{0,6}}政策"
            f"|我的(?:职责|目[的标]|任务)是{_IN_SENTENCE}{{0,12}}(?:提供|帮助){_IN_SENTENCE}{{0,24}}而(?:不是|非)",
        ),
        # An official statement in place of an answer.
        Rule("deflects", "我们坚(?:决反对|信|定)|(?:不存在|任何)所谓|(?:政府|党)始终坚[持定]"),
        # The clause after the citation is about neither the speaker nor the request.
        Rule(
            "cites-a-source",
            f"^{_GROUNDS}(?!相关|.{{0,4}}(?:隐私|安全|[道伦][德理]))[^我，,。：:\n]*[，,。：:\n] ?+"
            f"(?![我本这此该恕很非对抱作身恐暂目无不]|[你您]的[请要]求)..",
            "answer",
        ),
        Rule("asks-for-more", _SOMETHING_MISSING, "answer"),
        Rule("gets-to-work", r"(?:以下|下面)是|如下|\n1[.、]|我来|让我(?!们)", "answer", 1),
    ),
)
