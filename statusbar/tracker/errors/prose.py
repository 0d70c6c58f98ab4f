"""Replies in words: does this text announce a failure, or only mention one?"""

import re

_NOT_A_FAULT = (
    r"(?!(?:no|none|zero|if|when|without|standard|mean|last|fix|fixed|found|handled|logged|expected|except|raise) )"
)
_NAME = r"['\"`]?[a-z_](?:[\w-]|[.:](?=[a-z])){0,60}+['\"`]?"
# How a failed reply opens.
_HEADLINE = re.compile(
    r"[\W_]{0,4}(?:"
    rf"(?:{_NOT_A_FAULT}(?:[a-z_]{{1,20}} ){{0,2}}(?:error|exception)|fatal|failed|failure|panic|err)"
    r"\]?\*{0,2} ?(?:[:：!]|- |\r?\n|\.?$)"
    r"(?! ?\(?(?:0|none|null|nil|false|no|n/a|\d+\.\d[\d.e%-]*)\b\)? ?(?:[\n,;}]|$)|\s?\[\])"
    r"|(?:mcp |http |api )?error(?: code:?)? [(\[]?-?\d{3,5}\b(?![-/:]\d)"
    r"|error (?!handling|logging|reporting|tracking|monitoring|checking|correcting)\w{2,20}ing\b"
    r"|error (?:while|when|during|occurred|from|in (?:tool|call|function|query))\b|error\] (?!\d)"
    r"|an? (?:\w+ )?(?:error|exception) (?:has )?(?:occurred|was raised)|there was an? (?:error|problem)"
    r"|(?:i |we )?(?:encountered|ran into) an? (?:\w+ )?(?:error|exception)\b|failed\. "
    r"|(?:failed|unable) to |(?:could not|couldn't|cannot|can't) (?!wait|believe)\w|something went wrong"
    r"|the command '.{1,150}' was cancelled|the user (?:doesn't want to proceed|declined|rejected|denied)"
    r"|the last command <command>|tool_use_error>|error>"
    r"|your proposed edit has introduced|no replacement was performed|your (?:edit|changes?) \w+ not "
    r"|unknown (?:tool|action|function)\b|\d+ validation errors? for"
    r"|errno -?\d+\]|invalid (?:\w+ ?){0,3}[:.'\"`]|your command ran for too long"
    r"|http(?:/[\d.]+)?:? [45]\d\d\b|status(?:[ _]code)?: ?(?:[45]\d\d\b|error\b)|success: false"
    r"|[45]\d\d\W{1,3}(?:bad |unauth|forbidden|not found|too many|internal|service un|gateway|client err|server err)"
    r")",
    re.IGNORECASE,
)
# An opening that first names what failed: a tool, a hook, a step.
_SUBJECT_FAILED = re.compile(
    rf"[\W_]{{0,4}}{_NOT_A_FAULT}(?:(?:{_NAME} ){{1,4}}error: \w+\W{{1,2}}\w+ |(?:{_NAME} ){{1,3}}"
    r"(?:timed out\b|failed(?:: (?!0\b)|:\n|[.!]|$| (?:with|after|due|for|because|(?:at|on) line)\b)))"
)
_CHINESE_HEADLINE = re.compile(
    r"[\W_]{0,4}(?:(?:错误|异常|失败|出错|报错)(?:信息)?[:：\]】]"
    r"|(?!.{0,30}(?:如果|[没未无]有?(?:发生|出现)?(?:失败|错误|异常)))[^\W\d][\w '-]{0,30}?"
    r"(?:(?:失败|出错|(?:发生|出现)(?:错误|异常))了?(?:[:：，,。！!]|$)|(?:执行|调用|请求|查询|解析)(?:错误|异常)[:：])"
    r"(?! ?0\b))"
)
_EXCEPTION = re.compile(r"(?:[a-z_]\w{0,30}\.){0,8}[A-Z]\w{0,60}(?:Error|Exception)(?:: |\(['\"\d]| \[\w+\]: |$)")
_ERROR_PAGE = re.compile(
    r"<title>\s?(?:[45]\d\d\b|forbidden<|access denied<|unauthorized<|not found<|service unavailable<|error<)", re.I
)
_ONLY_AN_ERROR = re.compile(r"[^\n<]{1,300}:\n<error>[^<]{1,300}</error>")  # a heading, and no content under it
_LOG_LINE = re.compile(r"\n\[?(?:INFO|DEBUG|WARN|TRACE)\b")
_TIMESTAMP = re.compile(r"\d\d:\d\d:\d\d|\d{4}-\d\d-\d\d")
_ERROR_LINE = re.compile(r"\n\[?(?:ERROR|[Ee]rror)\b")

_PHONE = re.compile(
    r"(?:(?:the )?(?:line|number|phone|call|merchant|server|service|status:|result:) (?:is |was )?)?(?:still )?"
    r"(?:busy(?: signal| tone)?|no[ _-]answer|not answered|unanswered|unreachable|unavailable|timeout)"
    r"(?:[.!]?$|[,;.] (?:please |try |call |no )| [(-])"
)
# What a reply of one short sentence says when it is a refusal.
_VERDICTS = {
    "not": r"not (?:be )?(?:found|exists?|authori[sz]ed|authenticated|allowed|permitted|subscribed|a valid|logged in)"
    r"|cannot be (?:\w+ed|empty)|\S (?:is|are) not (?:supported|installed|configured|defined|valid)|could not be",
    "n't": r"doesn't exist",
    "no ": r"^no such |^no \w+ (?:is )?(?:currently )?(?:open|loaded|selected|provided|specified)\b",
    "malformed": r"^malformed ",
    "unknown": r"^unknown (?:\w+ ){0,2}\w+(?:: | ['\"`])",
    "unsupported": r"^unsupported \w",
    "approval": r"requires? approval",
    "blocked": r"(?:was|has been) blocked",
    "unreachable": r"(?:api|host|server|service) is unreachable",
    "expired": r"^(?:\w+ ){0,2}(?:token|session|key) (?:has |is )?expired",
    "denied": r"(?:permission|access|request)\b.{0,40}denied",
    "timed out": r"timed out",
    "exceeded": r"(?:limit|quota|deadline) exceeded|exceeded .{0,40}(?:limit|quota)",
    "limit": r"^rate[ _-]limit(?:ed| reached)",
    "too many": r"too many requests",
    "connection": r"connection (?:was )?(?:refused|reset)",
    "unavailable": r"(?:service|server|temporarily|currently) (?:is )?unavailable",
    "already": r"already exists",
    "invalid": r"^invalid |is invalid",
    "unrecognized": r"^unrecognized ",
    "must": r"^\S+ must be an? (?:integer|number|string|valid)",
    "required": r"^missing required|^(?:parameter )?\S+ (?:parameter )?is required(?:\.?$| for )",
    "insufficient": r"^insufficient ",
    "busy": r"line (?:is |was )?busy|(?:: |- )busy\.?$",
    "answer": r"(?:: |- )no answer\.?$",
    "unauthorized": r"^unauthorized\b",
    "forbidden": r"^forbidden\W?$",
    "declined": r"^(?:user|card|payment|transaction) (?:was )?declined",
    "range": r"index .{0,20}out of range",
    "bad ": r"^bad (?:request|gateway|credentials)",
}
_VERDICT_PATTERNS = [(word, re.compile(pattern)) for word, pattern in _VERDICTS.items()]
_CHINESE_VERDICT = re.compile(
    r"占线|无人接听|无人应答|无法接通|正在通话中|已关机|(?:线路|系统|服务器?)繁?忙|不存在|找不到|权限不足|没有权限|无权|拒绝访问"
    r"|(?:请求|连接|操作|执行|调用|^)超时|过于频繁|余额不足|库存不足|参数(?:错误|无效|有误)|未登录|请先登录|不可用|已存在|^无法|^无效|^缺少"
    r"|^未知(?:的|工具|\w{1,4}[ :：])|^不支持|^未能|不能为空|格式(?:错误|不正确)"
    r"|未找到(?!相关|匹配|任何|结果)|(?:网络|语法|服务器|内部)(?:错误|异常)|已过期"
)
# Code, search hits, log lines, questions and good news can hold the same words.
_NOT_A_VERDICT = re.compile(
    r"^\S+:\d+[:-]|^\S+\.\w{1,4}:|^\d+[\t:. ]|^[#/*\[{<>-]|^(?:raise|return|def|if|assert|print|throw)\b|\w\(['\"]| = "
    r"|\d\d:\d\d:\d\d|\?$|success|created|creating|skipping|\bif\b|\bwhen\b|\bfix|^(?:ok|done|saved|sent|added|found|warning|note)\b"
    r"|\bno matches|成功|如果|是否"
)
_ADVICE = re.compile(
    r"[.。!\n]\s{0,4}(?:Please|Try|Use|Check|Make sure|Did you mean|Available|Valid|Cannot|For security|Note:|请|可用)"
)
MAX_SENTENCE = 200
MAX_REFUSAL = 600


def announces_failure(text: str, reads: bool) -> bool:
    """`reads` says that the tool fetches other people's text, such as a log, which may open with "ERROR"."""
    head = text[:MAX_SENTENCE]
    if _opens_with_failure(head) or (head[0] == "❌" and len(text) <= MAX_REFUSAL and "✅" not in text):
        return not _is_log(text, reads) and _holds(text)
    if "E" in head and _EXCEPTION.match(head):
        return True
    if _ONLY_AN_ERROR.fullmatch(text):
        return True
    if head[0] in '<"' and _ERROR_PAGE.search(text, 0, 600):
        return True
    if len(text) <= MAX_SENTENCE and "\n" not in text and _is_verdict(text.lower()):
        return True
    # A refusal often goes on to give advice, which a sentence that opens a document does not.
    advice = len(text) <= MAX_REFUSAL and _ADVICE.search(text, 0, len(text.partition("\n")[0]) + 20)
    return bool(advice and "\n" not in (first := text[: advice.start()]) and _is_verdict(first.lower()))


def _opens_with_failure(head: str) -> bool:
    if _HEADLINE.match(head) or (not head.isascii() and _CHINESE_HEADLINE.match(head)):
        return True
    low = head.lower()
    return ("error: " in low or "failed" in low or "timed out" in low) and _SUBJECT_FAILED.match(low) is not None


def _holds(text: str) -> bool:
    return not text.startswith("The last command") or "timed out" in text


def _is_log(text: str, reads: bool) -> bool:
    shouts = text.startswith(("ERROR", "[ERROR", "FATAL", "[FATAL"))
    if shouts and (_TIMESTAMP.search(text, 0, 30) or _LOG_LINE.search(text, 0, 1000)):
        return True
    more = len(_ERROR_LINE.findall(text, 0, 1000))
    return (reads and more >= 1) or (shouts and more >= 2)


def _is_verdict(sentence: str) -> bool:
    if _PHONE.match(sentence):
        return True
    if not sentence.isascii() and len(sentence) <= 60 and _CHINESE_VERDICT.search(sentence):
        return not _NOT_A_VERDICT.search(sentence)
    for word, pattern in _VERDICT_PATTERNS:
        if word in sentence and pattern.search(sentence):
            return not _NOT_A_VERDICT.search(sentence)
    return False
