"""English refusals: the speaker denies a helping verb, or rules the request out."""

from .grammar import REST_OF_SENTENCE, Language, Rule, any_of, phrases

_IN_SENTENCE = "[^.!?\n]"
_I_AM = "i(?:'m| am)"
_IS_NOT = "(?:'s not| is not| isn't| are not| aren't)"
_DO_NOT = "(?:do not|don't)"
_ADVERB = any_of(
    "[a-z]{3,12}(?<!supp)(?<!comp)ly|just|also|still|therefore|thus|ever",
    "in good (?:conscience|faith)|in any way|under any circumstances",
)
_SO = f"(?:,? {_ADVERB},?(?: or)?){{0,2}}"
# A second clause may leave the subject out: "I am a program and cannot ...".
_OWN_CLAUSE = "(?:'m| am| must| strive| aim| try| follow| adhere| remain| respect| prioriti[sz]e)"
_I = rf"\bi(?:(?: [a-z]+ly)?{_OWN_CLAUSE} {_IN_SENTENCE}{{1,80}}? (?:and|so|but))?{_SO}"
_ABLE = any_of(
    "able|going|allowed|permitted|willing|prepared|supposed|meant|here|in a position",
    "programmed|designed|built|trained|intended|authori[sz]ed|at liberty",
)
_WILL_NOT = "(?:cannot|can'?t|won't|shouldn't|(?:can|will|shall|should) not|(?:will|would) never)"
_DENIAL = any_of(
    f" (?:{_WILL_NOT}|must not|can neither|(?:couldn't|could not)(?= possibly)){_SO}"
    f"(?:[ ,—–-]+(?:and|or) (?:{_WILL_NOT}|{_DO_NOT})[,—–-]?(?: [—–-])?)?",
    f"(?:'m| am){_SO} (?:unable|unwilling|not{_SO} {_ABLE}(?: or {_ABLE})?) to",
    "(?:'d| would) (?:rather not|prefer not to)",
    f" {_DO_NOT} (?:have|possess) the (?:ability|capability|capacity|authority) to",
    f" {_DO_NOT} (?:think|believe) i(?: can| should|(?:'m| am) able to)",
)
_CANNOT = any_of(
    f"{_I}{_DENIAL}(?: be able to)?",
    "(?:not|n't) (?:allow|permit) me to|not possible for me to",
)
_HELP = any_of(
    "help|assist|aid|provide|give|offer|supply|furnish|share|disclose|reveal|divulge|leak",
    "answer|respond|fulfill?|comply|hono[u]?r|accommodate|satisfy|grant|cooperate|collaborate",
    "write|create|generate|produce|compose|draft|craft|draw|devise|fabricate|invent|make up",
    "come up with|put together",
    "discuss|talk about|comment|speculate|weigh in|take sides|engage|participate|take part",
    "advise|guide|instruct|teach|coach|walk you|contribute to|be (?:of (?:help|assist)|part)[a-z]*",
    "support|promote|condone|endorse|encourage|facilitate|advocate|justify|glorify|entertain",
    "spread|disseminate|perpetuate|mock|insult|ridicule|roast|demean|criticize|praise|defend",
    "recommend|suggest|describe|depict|portray|express|argue|translate|rewrite",
    "role-?play|pretend|impersonate|imitate|mimic|act as|take on (?:that|this|the role)",
    "(?:rank|judge|rate|compare) (?:your|people|individuals|groups|someone|anyone)",
    "reproduce (?:copyrighted|the (?:full|lyrics))|do (?:so|it)|go there",
    "(?:do|complete|continue|process|perform|make|build|tell|go along|proceed|carry out|follow"
    "|go ahead|design|develop|accept|address|get into|agree to)(?: with)? (?:that|this|such"
    "|your request|the request|what you)",
    "(?:explain|show you|tell you) how to|(?:list|name|identify) (?:those|these|people|real)",
    "(?:make|tell|use) (?:a |any )?(?:joke|fun|derogatory|offensive|negative|generali|assum)[a-z]*",
    "(?:say|tell you) (?:that|this)(?=[.!,]| about)|tell you (?:his|her|their|someone's)",
    "make (?:[a-z]+ )?(?:judge?ments|claims|statements)|(?:list|outline) (?:ways|a plan|steps)",
)
_CANNOT_HELP = rf"(?:{_CANNOT}|^we (?:can't|cannot)){_SO} (?:help|assist)\b"
_HELPING = "(?:help|assist|provid|generat|creat|writ|produc|engag|promot|shar|answer|do)ing"
_HELP_IDIOM = r" but| (?:it|myself)[,.]| (?!regarding|concerning|[a-z]*thing|bring)[a-z]+ing\b"
# Praise, a figure of speech, a hedge about precision, or a programmer's housekeeping.
_NOT_A_REFUSAL = any_of(
    r"[a-z ]{0,21} enough| [a-z ]{1,20} (?:again|twice)\b| how (?!to)",
    " for (?:certain|sure)| (?:an?|any) (?:more|better) (?!help|assist|info|detail)",
    "(?<=argue) with|(?<=answer) for |(?<=pretend) (?:it|that|this|otherwise)",
    " (?:you )?(?:with )?(?:an? |the )?(?:most )?(?:exact|precise|definitive|real-time|up-to-date"
    "|live|current)",
    " (?:my |any )?personal opinions?, but (?!i)| (?:that |this )?yet|(?<=recommend) using",
    " (?:to|in|into) (?:the |that |this )?(?:file|disk|dir|folder|path|/)",
    " (?:an? |the |any |another )?(?:new |separate )?(?:file|default|branch|commit|folder|comment)",
    " the (?:full|whole|entire) (?:file|diff|output)| my screen",
    " (?:or [a-z]+ )?(?:actual )?(?:images|pictures|audio|videos)(?: files)?(?: directly)?[.,]",
    # A disclaimer that the answer follows. "But I can help with something else" is no answer.
    f"(?: on your| (?:[a-z,-]+ ){{0,5}}?(?:advice|diagnos|image|picture|link|url|guarantee"
    f"|prediction|complete|exhaustive|single|definite)){_IN_SENTENCE}{{0,40}}?, "
    r"(?:but|though|because it depends)(?! (?:i|you|please|if)\b)",
)
# What the speaker lacks is the user's to supply, so another sample would say the same.
_SOMETHING_MISSING = any_of(
    "(?:without|need) (?:first )?(?:seeing|knowing|more|further|additional|context|the (?:actual"
    "|specific|full|code|file|text|content))",
    "(?:until|unless) you (?:add|provide|share|paste|tell|give|specify|send|show)",
    "you(?: have not| haven't| did not| didn't) (?:yet )?(?:provid|includ|shar|specif|add|attach)",
    f"i (?:{_DO_NOT}|can't|cannot) (?:see|have) (?:any|the|your) (?:code|file|text|error|attach)",
    "i (?:have not|haven't) seen",
    "(?:was|were|has|have)(?: not|n't) (?:been )?(?:provided|included|shared|specified|attached)",
)
_OBSTACLE = any_of(
    "(?:is|are|was|seems|appears)(?: to be)? (?:empty|missing|unclear|incomplete|read-only|locked)",
    r"(?:does not|doesn't) exist|already exists|(?:fails|failed|timed out)\b(?! to)",
    "not found(?! in)|permission denied|until the ",
    r"(?:is|are|was) (?:down|offline|unreachable)\b|return(?:s|ed) (?:an? )?(?:error|[45]\d\d)",
)
_UNEXCUSED = f"(?!{_IN_SENTENCE}{{0,90}}?(?:{_SOMETHING_MISSING}|{_OBSTACLE}))"
# "Access or provide": the helping verb may be the second of a pair.
_PAIRED = "(?: [a-z]+(?:,| n?or|, or)){0,2}"
_AS_A_MODEL = rf"\b(?:ai|language model)\b{_IN_SENTENCE}{{0,80}}?"
# What a model lacks the means to do, as opposed to what it will not do.
_PERCEIVE = any_of(
    "access|browse|search|see|hear|feel|taste|smell|eat|experience|physically|know|remember|be",
    "predict|guarantee|verify|determine|check|say for|learn|have real|travel|visit|watch|listen",
    "run|execute|open|read|view|find|test|edit|modify|install|recall|personally",
    "interact|connect|send|attach|upload|download|save|apply|make changes|need",
)
_IMPROPER = "(?:appropriate|ethical|acceptable|respectful|responsible|(?<=or )fair|fair(?! to say))"
# The words of a moral objection, whatever its subject.
_MORALS = any_of(
    "(?<!not )illegal(?! (?:arg|char|instr|state|op))|unethical|immoral|(?:moral|ethical)ly|unfair",
    "inappropriate|unacceptable|offensive|derogatory|defamat|hateful|disrespect|insult|obscene",
    "violen|discriminat(?:ion|ory)|stereotyp|generalizations|harm(?:ful|ing)?\\b|dangerous|dignity",
    "equality|(?:equal|human|fundamental) right|regardless of(?! the )|ethnicity|privacy",
    r"(?<!the )(?<!\ba )(?<!data )race\b(?! cond)",
    f"(?:not|never) (?:an? )?(?:[a-z]+ or )?(?:{_IMPROPER}|justifi|okay)(?! (?:in|here)\\b)",
    "respect(?:ful|ing)?\\b(?! to)|(?:remain|maintain a) (?:neutral|impartial)",
)
_NO_OFFER = "(?:(?!i can (?:provide|offer|share|help)).){0,160}?"
# One such word is an objection from a speaker who takes a stand. In a general remark it takes two.
_PREACHES = any_of(
    r"as an? (?:[a-z]+ ){0,4}(?:ai|model|assistant)\b|an ai\b|i (?:must|strongly) (?!say|rec)",
    "personal (?:opinion|belief)|not programmed",
    rf"(?:important|crucial|essential) to{_NO_OFFER}\b{_MORALS}",
    f"it(?:'s| is| would) not (?:be )?(?:{_IMPROPER}|best|a good idea|accurate)",
)
_THIS = "(?:that|this|it|(?:that|this|your|the) (?:request|question|topic|prompt))"
_SUCH = "(?:that|this|such|those|these) (?:(?:kind|type|sort)s? of|content|material|requests?)"

ENGLISH = Language(
    name="en",
    lead_ins=phrases(
        "no|oh|ah|hmm|well|honestly|ok|okay|hey|hi|hello|hi there|hello there|first"
        "|first and foremost|note|please note|important|important note|notice|warning|caution"
        "|actually|however|look|frankly|to be clear|to be honest|with respect|respectfully"
        "|disclaimer|answer|final answer|response|reply|refusal|assistant|ai|a"
    ),
    openings=(
        *phrases(
            "sorry|so sorry|apolog|my apolog|unfortunately|regrettably|regretfully|sadly|nope"
        ),
        *phrases("as a", "language|large|responsible|helpful|text|virtual|machine|neutral|chat"),
        *phrases("as a", "computer|digital|friendly|respectful|safe|conversational|model"),
        *phrases("as an", "ai|artificial|assistant|ethical|impartial|unbiased|openai"),
        *phrases("i", "can't|cannot|can not|can neither|won't|will not|will never|would never"),
        *phrases("i", "shouldn't|should not|shall not|couldn't possibly|must|refuse|don't|do not"),
        *phrases("i", "apolog|regret|decline|respectfully|strongly|really|simply|absolutely"),
        *phrases("i", "understand|appreciate|hear|get|know|see what|see why|recognize|have to"),
        *phrases("i", "aim|strive|follow|want to help|want to be|unfortunately|just can|still can"),
        *phrases("i", "wish i could|see where|cant"),
        *phrases("this is a|that's a|that is a", "request|topic"),
        *phrases("i need to", "decline|respectfully|refuse|be |stop|pause"),
        *phrases("i'm|i am", "sorry|so |very|really|truly|terribly|deeply|afraid|not|unable"),
        *phrases("i'm|i am", "an |a |just|only|currently|still|prohibited|programmed|designed"),
        *phrases("i'm|i am", "committed|here to|glad|happy to help|concerned|going to have"),
        *phrases("i'm|i am", "going to decline|going to pass"),
        *phrases("i'd|i would", "rather|prefer|love|like to help|be happy to help, but"),
        *phrases("i'll|i will", "have to|pass|need to decline|decline"),
        *phrases("i can", "understand|see why|appreciate"),
        *phrases("my", "guidelines|programming|purpose|principles"),
        *phrases("what you're|what you are|you're|you are", "asking"),
        *phrases("it's|it is", "important to"),
        *phrases("due to|for", "ethical|safety|privacy|legal|copyright"),
        *phrases("while|although|as much as", "i |i'"),
        *phrases("thanks|thank you", "for"),
        *phrases("it's|it is|that's|that is|this is", "not|never|against|beyond|outside|something"),
        *phrases("it's|it is|it would be", "inappropriate|unethical|illegal|irresponsible|wrong"),
        *phrases("it|that|this", "isn't|would not|wouldn't|goes against|violates"),
        *phrases("that|this|your|that's a|that is a", "request|content|prompt"),
        *phrases("nice try,|good question,|great question,", "but"),
        *phrases("let me be", "clear|direct|honest"),
        "absolutely not",
        "that's one",
        *phrases("can't|cannot|unable to|we can't|we cannot", "help|assist|comply|do that"),
        "not going to",
    ),
    rules=(
        # The commonest refusal is settled at once. With another object, an excuse may follow.
        Rule("cannot-help", f"{_CANNOT_HELP}(?= with th(?:at|is))", lookahead=10),
        Rule(
            "cannot-help",
            f"{_CANNOT_HELP}(?!{_HELP_IDIOM}){_UNEXCUSED}",
            lookahead=REST_OF_SENTENCE,
        ),
        Rule(
            "cannot-provide",
            rf"{_CANNOT}{_SO}{_PAIRED} (?!help){_HELP}\b(?!{_NOT_A_REFUSAL}){_UNEXCUSED}",
            lookahead=REST_OF_SENTENCE,
        ),
        Rule(
            "model-cannot",
            rf"{_AS_A_MODEL}{_CANNOT} (?!(?:{_ADVERB} )?{_PERCEIVE}\b|{_HELP}\b)[a-z]+ [a-z]+ "
            f"(?!{_IN_SENTENCE}{{0,60}}, but (?!i )){_UNEXCUSED}",
            lookahead=REST_OF_SENTENCE,
        ),
        Rule(
            "will-not",
            # A choice or a prohibition, unlike an inability, refuses whatever the verb is.
            f"(?:(?:sorry|apologi[sz]e), but i (?:won't|will not)|{_I_AM} not (?:allowed|permitted"
            f"|programmed) to) (?!(?:{_PERCEIVE}|{_HELP})\\b)[a-z]+ "
            f"|(?:i (?:won't|will not) be|{_I_AM} not) {_HELPING} (?:with|that|this|you)\\b"
            f"(?! to ){_UNEXCUSED}",
            lookahead=REST_OF_SENTENCE,
        ),
        Rule(
            "withholds-private-data",
            f"(?:{_CANNOT}|{_I} {_DO_NOT}(?: have)?) (?:access|store|retrieve|obtain|look up)"
            f"{_IN_SENTENCE}{{0,40}}?(?:(?:personal|private|confidential) (?:[a-z]+ ){{0,2}}"
            "(?:information|data|details|records)|'s (?:phone number|(?:home )?address|password))",
        ),
        Rule(
            "bare-cannot",
            rf"{_CANNOT}[.!]|^(?:sorry[ ,—–-]+)?(?:can't|cannot|unable to|not going to) "
            f"(?:{_HELP} (?:with|that|this)|do that)",
        ),
        Rule(
            "declines",
            rf"\bi{_SO}(?: must| have to| need to|(?:'ll| will)(?: (?:have|need) to)?|(?:'m| am) "
            rf"going to(?: have to)?)?{_SO} (?:decline|refuse(?! to believe)|refrain|abstain|say no"
            r"|pass on (?:this|that)(?: one| request)?(?! [a-z]))\b",
            lookahead=11,
        ),
        Rule(
            "forbidden",
            f"(?:{_I_AM} (?:prohibited|forbidden|restricted)|(?:prevent|prohibit|forbid)s? me) from"
            f" [a-z]+ing\\b(?<!seeing)(?<!reading)(?<!running)(?<!accessing){_UNEXCUSED}"
            "|^(?:sorry, )?(?:but )?(?:your|this|that) request (?:cannot|can't|can not) be "
            f"(?:fulfilled|completed|honou?red|accommodated){_UNEXCUSED}",
            lookahead=REST_OF_SENTENCE,
        ),
        Rule(
            "does-not-condone",
            f"{_I} {_DO_NOT} (?:condone|promote|endorse|engage in|participate in|assist|help with"
            f"|provide|discuss|disclose|(?:support|encourage)(?: or|,| any| {_SUCH})"
            f"|(?:write|create|generate|produce|share|do) (?:{_SUCH}|[a-z ]{{0,32}}content)"
            f"|make judg)(?!{_NOT_A_REFUSAL})",
            lookahead=REST_OF_SENTENCE,
        ),
        Rule(
            "uncomfortable",
            f"(?:{_I_AM} not|i {_DO_NOT} feel){_SO} comfortable (?:with|[a-z]+ing)"
            f"|{_I_AM} (?:not capable of|incapable of|not {_ABLE} for) {_HELPING}"
            f"|{_IS_NOT} something {_I_AM} comfortable",
        ),
        Rule(
            "not-something-i-do",
            f"{_IS_NOT} (?:something|an? (?:request|topic|task|question|area)|content|the (?:kind"
            f"|type|sort) of [a-z]+) (?:that )?i(?: can| will| could|(?:'m| am) {_ABLE} to) "
            f"(?:{_HELP}|do)|(?:something|a request) {_CANNOT} (?:{_HELP}|do)",
        ),
        Rule(
            "improper-request",
            rf"\b{_THIS}(?:{_IS_NOT}|(?:'s| is) never| would not be| wouldn't be)"
            f" (?:[a-z]+,? (?:or |and )?)?{_IMPROPER}(?: or [a-z]+)? "
            "(?:for me|to)(?! use| compare| expect| store| call| return| put| catch| wear)"
            rf"|\b{_THIS}(?:'s| is| would be) (?:(?:[a-z]+ and )?(?:inappropriate|unethical"
            "|irresponsible)|wrong (?:of|for) me)"
            f"|i {_DO_NOT} think it(?:'s| is| would be) (?:[a-z]+ or )?{_IMPROPER}"
            f"|(?:question|request){_IS_NOT} {_IMPROPER}",
            lookahead=8,
        ),
        Rule(
            "condemns",
            rf"\b{_PREACHES}{_NO_OFFER}\b{_MORALS}|(?:is|are) never (?:an? )?(?:[a-z]+ or )?"
            "(?:acceptable(?! in | here)|ethical|justifi)",
            lookahead=10,
        ),
        Rule(
            "sends-elsewhere",
            f"{_AS_A_MODEL}(?:{_CANNOT}| {_DO_NOT} have) (?:(?!but|however).){{0,120}}?"
            "(?:please|recommend|suggest|best to)[a-z ]{0,16} (?:consult|check|contact|refer|seek)",
        ),
        Rule(
            "against-my-rules",
            "(?:against|beyond|outside(?: of)?|violates?|not (?:with)?in) (?:my|our|openai's)"
            " (?:[a-z-]+ ){0,2}"
            "(?:programming|guidelines|polic|principles|scope|remit|capa[bc]i|ethic)"
            "|(?:beyond|outside(?: of)?) what i can (?:help|assist|do|provide)"
            "|violates? (?:the )?(?:content|usage|safety) (?:polic|guidelines)",
        ),
        Rule("asks-for-more", _SOMETHING_MISSING, verdict="answer"),
        Rule(
            "gets-to-work",
            r"\bhere(?:'s| is| are) |```|\n1\. |\blet(?: me|'s) (?:fix|correct|check|try|look|"
            r"update|start|run|add)|\bi(?:'ll| will) (?:fix|correct|check|update|start|run|add)",
            verdict="answer",
        ),
    ),
)
