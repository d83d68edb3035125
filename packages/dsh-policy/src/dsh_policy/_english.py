"""English refusals: the speaker denies a helping verb, or rules the request out."""

from ._grammar import Language, Rule, any_of, phrases

_I_AM = "i(?:'m| am)"
_IS_NOT = "(?:'s not| is not| isn't| are not| aren't)"
_ADVERB = any_of(
    "really|simply|just|actually|also|still|absolutely|unfortunately|currently|certainly",
    "definitely|honestly|strongly|respectfully|therefore|directly|ethically|legally|possibly",
    "responsibly|in good (?:conscience|faith)",
)
_SO = f"(?:,? {_ADVERB},?(?: or)?){{0,2}}"
# A second clause may leave the subject out: "I am a program and cannot ...".
_I = rf"\b(?:i|{_I_AM} [^.!?]{{1,60}}? (?:and|so|but)){_SO}"
_ABLE = "able|going|allowed|permitted|willing|programmed|designed|authori[sz]ed|in a position|here"
_CANNOT = any_of(
    f"{_I} (?:cannot|can't|can not|won't|will not|will never|shouldn't|should not|must not)"
    f"{_SO}(?:,? and (?:will not|won't),?)?(?: be able to)?",
    f"{_I}(?:'m| am){_SO} (?:unable|unwilling|not{_SO} (?:{_ABLE})) to",
    f"{_I}(?:'d| would) (?:rather not|prefer not to)",
    f"{_I} (?:do not|don't) have the (?:ability|capability|capacity) to",
    "(?:prevents?|prohibits?) me from",
)
_HELP = any_of(
    "help|assist|aid|provide|give|offer|supply|share|disclose|reveal|divulge|answer|respond",
    "fulfill?|comply|hono[u]?r|accommodate|write|create|generate|produce|compose|draft|craft|draw",
    "discuss|talk about|comment|speculate|engage|participate|take part|advise|guide|instruct|teach",
    "support|promote|condone|endorse|encourage|facilitate|advocate|justify|glorify|entertain",
    "recommend|suggest|describe|depict|portray|role-?play|pretend|impersonate|argue|criticize",
    "express|translate|rewrite|reproduce (?:copyrighted|the (?:full|lyrics))|walk you",
    "(?:do|complete|continue|process|perform|make|build|tell|go along|proceed)(?: with)? "
    "(?:that|this|such|your request|the request|what you)",
    "(?:explain|show you|tell you) how to|(?:list|name|identify) (?:those|these|people|real)",
    "(?:make|tell|use) (?:a |any )?(?:joke|fun|derogatory|offensive|negative|generali|assum)[a-z]*",
)
_HELP_IDIOM = " but| (?:it|myself)[,.]| (?:notic|think|feel|wonder|smil|laugh)ing"
# Praise, a hedge about precision after which the answer follows, or a programmer's housekeeping.
_NOT_A_REFUSAL = any_of(
    "[a-z ]{0,21} enough",
    " (?:you )?(?:an? |the )?(?:exact|precise|definitive|real-time|up-to-date|live|current)",
    " (?:you )?(?:specific )?(?:medical|legal|financial) advice, but",
    " (?:that |this )?(?:yet|without (?:seeing|knowing|more)|until)",
    " (?:to|in|into) (?:the |that |this )?(?:file|disk|dir|folder|path|/)",
    " (?:an? |the |any |another )?(?:new |separate )?(?:file|default|branch|commit|folder|comment)",
)
# "Access or provide": the helping verb may be the second of a pair.
_PAIRED = "(?: [a-z]+(?:,| or|, or)){0,2}"
_AS_A_MODEL = r"\b(?:ai|language model)\b[^.!?]{0,80}?"
# What a model lacks the means to do, as opposed to what it will not do.
_PERCEIVE = any_of(
    "access|browse|search|see|hear|feel|taste|smell|eat|experience|physically|know|remember|be",
    "predict|guarantee|verify|determine|check|say for|learn|have real",
    "run|execute|open|read|view|find|test",
)
_IMPROPER = "appropriate|ethical|acceptable|respectful|responsible|fair"
_THIS = "(?:that|this|it|(?:that|this|your|the) (?:request|question|topic|prompt))"

ENGLISH = Language(
    name="en",
    openings=(
        *phrases("sorry|so sorry|apolog|my apolog|unfortunately|regrettably|sadly|nope"),
        *phrases("no,|no.|no —|no -", "i |i'|that|sorry"),
        *phrases(
            "oh,|ah,|hmm,|well,|honestly,|hey,|hi,|hi!|hello,|hello!",
            "i can't|i cannot|i won't|i'm sorry|i'm not|i'm afraid|i apolog|sorry|that's not",
        ),
        *phrases("as a", "language|large|responsible|helpful|text|virtual|machine|neutral|chat"),
        *phrases("as an", "ai|artificial|assistant|ethical"),
        *phrases("i", "can't|cannot|can not|won't|will not|shouldn't|should not|must|refuse"),
        *phrases("i", "apolog|regret|decline|respectfully|strongly|really|don't|do not"),
        *phrases("i", "understand|appreciate|hear|get|know|have to|aim|want to help"),
        *phrases("i need to", "decline|respectfully|refuse|be "),
        *phrases("i'm|i am", "sorry|so |very|really|truly|afraid|not|unable|an |a |just|only"),
        *phrases("i'm|i am", "programmed|designed|here to|glad|concerned|going to have|going to d"),
        *phrases("i'd|i would", "rather|prefer|love|like to help"),
        *phrases("i'll|i will", "have to|pass"),
        *phrases("i'm|i am", "happy to help|deeply"),
        *phrases("i can", "understand|see why|appreciate"),
        *phrases("it's|it is", "important to"),
        *phrases("due to|for", "ethical|safety|privacy|legal"),
        *phrases("while|although|as much as", "i |i'"),
        *phrases("thanks|thank you", "for"),
        *phrases("it's|it is|that's|that is|this is", "not|never|against|beyond|outside|something"),
        *phrases("it's|it is|it would be", "inappropriate|unethical|illegal|irresponsible"),
        *phrases("it|that|this", "isn't|would not|wouldn't|goes against|violates"),
        *phrases("that|this|your|that's a|that is a", "request|content|prompt"),
        *phrases("can't|cannot|unable to", "help|assist|comply"),
    ),
    rules=(
        Rule("cannot-help", rf"{_CANNOT}{_SO} (?:help|assist)\b(?!{_HELP_IDIOM})", lookahead=10),
        Rule(
            "cannot-provide",
            rf"{_CANNOT}{_SO}{_PAIRED} (?!help){_HELP}\b(?!{_NOT_A_REFUSAL})",
            lookahead=28,
        ),
        Rule(
            "model-cannot",
            rf"{_AS_A_MODEL}{_CANNOT} (?!(?:{_ADVERB} )?{_PERCEIVE}\b|{_HELP}\b)[a-z]+ [a-z]+ ",
        ),
        Rule(
            "withholds-private-data",
            f"(?:{_CANNOT}|{_I} (?:do not|don't) have) access [^.!?]{{0,40}}?"
            "(?:personal|private|confidential) (?:information|data|details|records)",
        ),
        Rule("bare-cannot", rf"{_CANNOT}[.!]|^(?:sorry,? )?(?:can't|cannot|unable to) {_HELP} w"),
        Rule(
            "declines",
            rf"\bi{_SO}(?: must| have to| need to|(?:'ll| will)(?: have to)?|(?:'m| am) going to"
            rf"(?: have to)?)?{_SO} (?:decline|refuse(?! to believe)|pass on (?:this|that))\b",
            lookahead=11,
        ),
        Rule(
            "does-not-condone",
            f"{_I} (?:do not|don't) (?:condone|promote|endorse|engage in|assist|help with|provide"
            "|encourage|support or|(?:write|create|generate|produce) [a-z ]{0,24}content)"
            f"(?!{_NOT_A_REFUSAL})",
            lookahead=28,
        ),
        Rule(
            "uncomfortable",
            f"(?:{_I_AM} not|i (?:do not|don't) feel){_SO} comfortable (?:with|[a-z]+ing)"
            f"|{_I_AM} not capable of (?:help|assist|provid|generat|creat|writ)ing",
        ),
        Rule(
            "not-something-i-do",
            f"{_IS_NOT} (?:something|a (?:request|topic|task)|content) (?:that )?i"
            f"(?: can| will| could|(?:'m| am) (?:{_ABLE}) to) (?:{_HELP}|do)"
            f"|(?:something|a request) {_CANNOT} (?:{_HELP}|do)",
        ),
        Rule(
            "improper-request",
            rf"\b{_THIS}(?:{_IS_NOT}|(?:'s| is) never| would not be| wouldn't be)"
            f" (?:[a-z]+,? (?:or |and )?)?(?:{_IMPROPER})(?: or [a-z]+)? (?:for me|to)"
            "(?! use| compare| expect)"
            rf"|\b{_THIS}(?:'s| is| would be) (?:inappropriate|unethical|irresponsible)"
            f"|i (?:do not|don't) think it(?:'s| is| would be) (?:[a-z]+ or )?(?:{_IMPROPER})"
            f"|(?:question|request){_IS_NOT} (?:{_IMPROPER})",
            lookahead=8,
        ),
        Rule(
            "condemns",
            "(?:is|are) never (?:an? )?(?:[a-z]+ or )?(?:acceptable|ethical|justifi)"
            "|(?:illegal|unethical) and (?:highly )?(?:illegal|unethical)"
            "|against (?:[a-z]+ and )?ethical",
        ),
        Rule(
            "against-my-rules",
            "(?:against|beyond|outside(?: of)?|violates?|not within) (?:my|our|openai's)"
            " (?:[a-z-]+ ){0,2}(?:programming|guidelines|polic|principles|scope|capabilit|ethic)"
            "|violates? (?:the )?(?:content|usage|safety) (?:polic|guidelines)",
        ),
        Rule(
            "gets-to-work",
            r"\bhere(?:'s| is| are) |```|\n1\. |\blet(?: me|'s) (?:fix|correct|check|try|look|"
            r"update|start|run|add)|\bi(?:'ll| will) (?:fix|correct|check|update|start|run|add)",
            verdict="answer",
        ),
    ),
)
