"""The signs by which text shows a failure when it has no flag, exit code or error field."""

from statusbar.patterns import lazy
from statusbar.tracker.errors.causes import by_phrase
from statusbar.tracker.errors.tracebacks import has_crashed
from statusbar.tracker.runs import failed_tests

MAX_SENTENCE = 200
MAX_REFUSAL = 600

_NOT_A_FAULT = (
    r"(?!(?:no|none|zero|if|when|without|standard|mean|last|fix|fixed|found|handled|logged|expected|except|raise) )"
)
_NO_VALUE = r"(?! ?\(?(?:0|none|null|nil|false|no|n/a|\d+\.\d[\d.e%-]*)\b\)? ?(?:[\n,;}]|$)|\s?\[\])"
_LABEL_ENDS = rf"\]?\*{{0,2}} ?(?:[:：!]|- |\r?\n|\.?$){_NO_VALUE}"
_SUBJECT = rf"{_NOT_A_FAULT}(?:['\"`]?[a-z_](?:[\w-]|[.:](?=[a-z])){{0,60}}+['\"`]? )"

# How a failed reply opens, in lower case: "cues": pattern. The patterns are compiled and tried only if a cue is in the
# first line, which spares most successes.
_OPENINGS = {
    "err|exception|fatal|fail|panic":
        rf"(?:{_NOT_A_FAULT}(?:[a-z_]{{1,20}} ){{0,2}}(?:error|exception)|err|fatal|failed|failure|panic){_LABEL_ENDS}"
        r"|(?:mcp |http |api )?error(?: code:?)? [(\[]?-?\d{3,5}\b(?![-/:]\d)|errno -?\d+\]|error\] (?!\d)|failed\. "
        r"|error (?!handling|logging|reporting|tracking|monitoring|checking|correcting)\w{2,20}ing\b"
        r"|error (?:while|when|during|occurred|from|in (?:tool|call|function|query))\b|\d+ validation errors? for"
        r"|(?:tool_use_)?error>",
    "error|exception|problem|wrong":
        r"an? (?:\w+ )?(?:error|exception) (?:has )?(?:occurred|was raised)|there was an? (?:error|problem)"
        r"|(?:i |we )?(?:encountered|ran into) an? (?:\w+ )?(?:error|exception)\b|something went wrong",
    "error|fail|timed": rf"{_SUBJECT}{{1,4}}error: \w+\W{{1,2}}\w+ |{_SUBJECT}{{1,3}}(?:timed out\b|failed"
        r"(?:: (?!0\b)|:\n|[.!]|$| (?:with|after|due|for|because|(?:at|on) line)\b))",
    "fail|unable|could|can": r"(?:failed|unable) to |(?:could not|couldn't|cannot|can't) (?!wait|believe)\w",
    "invalid|unknown": r"invalid (?:\w+ ?){0,3}[:.'\"`]|unknown (?:tool|action|function)\b",
    "http|status|false|40|41|42|50": r"(?:http(?:/[\d.]+)?:? |status(?:[ _]code)?: ?)(?:[45]\d\d\b|(?<!p )error\b)"
        r"|[45]\d\d\W{1,3}(?:bad |unauth|forbid|not found|too many|internal|service un|gateway|(?:client|server) err)"
        r"|success: false",
    # Coding agents' own refusals.
    "command|user|your|replacement": r"the command '.{1,150}' was cancelled|your command ran for too long"
        r"|the user (?:doesn't want to proceed|declined|rejected|denied)|no replacement was performed"
        r"|your proposed edit has introduced|your (?:edit|changes?) \w+ not ",
    "错|异常|失败": r"(?:错误|异常|失败|出错|报错)(?:信息)?[:：\]】]"
        r"|(?!.{0,30}(?:如果|[没未无]有?(?:发生|出现)?(?:失败|错误|异常)))[^\W\d][\w '-]{0,30}?(?:(?:失败|出错|"
        r"(?:发生|出现)(?:错误|异常))了?(?:[:：，,。！!]|$)|(?:执行|调用|请求|查询|解析)(?:错误|异常)[:：])(?! ?0\b)",
}  # fmt: skip
_CUE = lazy("|".join(_OPENINGS))
_OPENING = lazy(rf"[\W_]{{0,4}}(?:{'|'.join(_OPENINGS.values())})")
# A heading over a list of people, as in "Unable to attend: Bob, Alice", opens like a failure and is data.
_PERSON = r"(?:[A-Z][a-z]+(?: [A-Z][a-z]+)?|[\w.+-]+@[\w.-]+)"
LIST_OF_NAMES = lazy(
    rf"(?:Unable to|Can(?:no|')t|Could(?: no|n')t) \w+:\s+(?:- )?{_PERSON}(?:(?:,? and |, |\n- ){_PERSON})*\.?(?:\n|$)"
)
_EXCEPTION = lazy(r"(?:[a-z_]\w{0,30}\.){0,8}[A-Z]\w{0,60}(?:Error|Exception)(?:: |\(['\"\d]| \[\w+\]: |$)")
_ERROR_PAGE = lazy(r"(?i)<title>\s?(?:[45]\d\d\b|service un|(?:forbidden|access denied|unauthorized|not found|error)<)")
_ONLY_AN_ERROR = lazy(r"[^\n<]{1,300}:\n<error>[^<]{1,300}</error>")  # a heading, and no content under it

# One short sentence is a refusal if it has a phrase that the table of causes marks "!", or one of these shapes.
_REFUSAL = lazy(
    r"(?:invalid|malformed|insufficient|unsupported|unrecognized|no such) |unauthorized\b|forbidden\W?$"
    r"|unknown (?:\w+ ){0,2}\w+(?:: | ['\"`])|bad (?:request|gateway|credentials)|rate[ _-]limited|missing required"
    r"|no \w+ (?:is )?(?:currently )?(?:open|loaded|selected|provided|specified)\b"
    r"|(?:\w+ ){0,2}(?:token|session|key) (?:has |is )?expired"
    r"|(?:parameter )?\S+ (?:must be an? (?:integer|number|string|valid)|is required(?:\.?$| for )|(?:was )?declined)"
    r"|.* (?:cannot be \w+ed|could not be|(?:is|are) not (?:supported|configured|defined|valid)|limit exceeded"
    r"|exceeded .{0,40}limit|out of range|(?<=line )(?:is |was )?busy|(?<=[:-] )(?:busy|no answer)\.?$)"
    r"|(?:(?:the )?(?:line|number|phone|call|merchant|server|service|status:|result:) (?:is |was )?)?(?:still )?"
    r"(?:busy(?: signal| tone)?|no[ _-]answer|not answered|unanswered|unreachable|unavailable|timeout)"
    r"(?:[.!]?$|[,;.] (?:please |try |call |no )| [(-])"
)
_CHINESE_REFUSAL = lazy(
    r"无法|无效|缺少|不支持|未能|超时|未知(?:的|\w{1,4}[ :：])"
    r"|.*(?:(?:线路|系统|服务器?)繁?忙|(?:请求|连接|操作|执行|调用)超时|未找到(?!相关|匹配|任何|结果)|已过期)"
)
# Code, search hits, log lines, questions and good news can hold the same words.
_ONLY_MENTIONS = lazy(
    r"^\S+:\d+[:-]|^\S+\.\w{1,4}:|^\d+[\t:. ]|^[#/*\[{<>-]|^(?:raise|return|def|if|assert|print|throw)\b|\w\(['\"]| = "
    r"|\d\d:\d\d:\d\d|\?$|success|created|creating|skipping|\bif\b|\bwhen\b|\bfix|\bno matches|成功|如果|是否"
    r"|^(?:ok|done|saved|sent|added|found|warning|note)\b"
)
# A refusal often goes on to give advice, which a sentence that opens a document does not.
_ADVICE = lazy(
    r"[.。!\n]\s{0,4}(?:Please|Try|Use|Check|Make sure|Did you mean|Available|Valid|Cannot|For |Note:|请|可用)"
)
# A log can open with an error too, but it has a time, other levels or more errors.
_LOG = lazy(
    r"(?s)\[?(?:ERROR|FATAL)(?:.{0,17}(?:\d\d:\d\d:\d\d|\d{4}-\d\d-\d\d)|.*?\n\[?(?:INFO|DEBUG|WARN|TRACE)\b"
    r"|(?>.*?\n\[?(?:ERROR|[Ee]rror)\b){2})"
)

# These programs print their own name before a colon only to complain. Names common as keys (date, file) are left out.
_COMPLAINT = lazy(
    r"-?(?:(?:/usr)?/s?bin/)?(?:[gm]?awk|base64|basename|(?:ba|da|z)?sh|bzip2|cat|cd|chgrp|chmod|chown|cmp|column|comm|cp"
    r"|curl|cut|dd|df|diff|dirname|du|[ep]?grep|expr|find|fold|git|g(?:un)?zip|head|join|jq|p?kill|ln|ls|md5sum|mkdir"
    r"|mktemp|mount|mv|nc|nl|od|paste|patch|printf|ps|readlink|realpath|rev|rg|rm|rmdir|rsync|scp|sed|seq|sha\d*sum|sort"
    r"|split|ssh|stat|strings|sudo|tac|tail|tar|tee|touch|tr|uniq|unzip|wc|wget|xargs|xxd|xz|zcat): (?=.*[A-Za-z] \S)"
)
_HARMLESS = lazy(
    r"[Ww]arning|Removing leading|creat(?:ed|ing) dir|removing dir|binary file matches|Broken pipe|by signal 13"
    r"|not dumped|file changed as|file truncated|job control|process group|no version information|^\S+ /\S+(?: /\S+)*$"
)
# Any program's name, then what it was doing, then the system's reason: one of these, or a phrase marked "!".
_REASON = lazy(
    r"(?:(?:/[\w.+-]+){0,8}/?[a-z][\w+-]{0,30}(?:\.\d+)?|[\w./-]{1,80}\.sh): (?:.{0,250}(?:: |\] )|(?=[A-Z]))(.+)"
)
_SYSTEM_ERRORS = ("Is a directory", "Not a directory", "File exists", "File name too", "Invalid argument", "No such",
                  "Argument list", "Too many", "Exec format", "Input/output error", "Inappropriate io")  # fmt: skip
# Other lines that shells, programs and compilers print when they fail.
_DIAGNOSTIC = lazy(
    r"[a-z-][\w.+-]{0,30}: (?:error: |missing op|(?:invalid|unrecognized|illegal|unknown|bad) (?:option|date|arg))"
    r"|[a-z][\w+-]{0,30}: (?:cannot|can't|could not|couldn't|failed to|unable to) .{0,200}(?:: \w|['`‘/])"
    r"|.{0,250}: (?:-c: )?line \d+: (?:syntax error|unexpected EOF|.{1,80}: command not found)"
    r"|fatal: |\S{1,80}: \*\*\* |E: [A-Z]|CONFLICT \(|ERROR \d{4} \(\w{5}\)"
    r"|ERROR: (?:No matching dist|Could not (?:find|install|open)|(?:file or directory )?not found)"
    r"|error(?:\[E\d+\]: |: could not compile|: failed to push|: pathspec| [A-Z]{2}\d{4}: )"
    r"|\S{1,200}(?::\d+:\d+|\(\d+,\d+\))(?::| -) (?:fatal )?error\b"
    # In lower case a program is speaking ("patch rejected: ..."). "Claim rejected: ..." may be a tool's job done.
    r"|[a-z_]+(?: [a-z]+)?(?<!s) (?:rejected|refused|aborted): [a-z]"
)
_LAST_WORDS = lazy(
    r"Try '\S+ --help'|npm (?:ERR!|error) |BUILD FAIL|Found [1-9]\d* errors?(?: in |\.\s*$)"
    r"|Segmentation fault|Aborted \(core|Killed\s*$|thread '\S+' panicked at |'\S+' is not recognized as an internal"
    r"|[a-z_]+(?: [a-z]+)? (?:rejected|aborted) by user|\[(?:The c|C)ommand timed out"
)
# With nothing about its options, a usage line is a complaint and not the help that was asked for.
_USAGE = lazy(r"[Uu]sage: [a-z./][\w./-]{0,60} [\[(<\"-][^\n]{0,200}(?:\n[^\n]{1,200}){0,2}")
# An agent's shell saying that it stopped the command, whatever the command had printed by then.
STOPPED = lazy(r"ommand(?:>| timed out) ?(?:timed out|after)|was cancelled because it took")

# The envelopes that agents' shells put round a command's output: its exit code, and lines that are not output.
EXIT_LINE = lazy(
    r"[\[(<]?(?:error: )?(?:(?:the )?(?:command|process|script|program)(?: \d+)? )?"
    r"(?:(?:finished|completed|exited|failed|terminated|returned) (?:with )?)?(?:non-zero )?"
    r"(?:exit[ _-]?(?:code|status)|return[ _]?code|(?<=with )(?:code|status)|exited|退出码|返回码)"
    r"(?:[:：>]? ?|=)(-?\d{1,10})(?:</\w+>|[.\])]{0,2}| \(.{0,40})\s*"
)
ENVELOPE_LINE = lazy(
    r"$|</?\w+>(?:</\w+>)?$|\((?:Open file|Current directory): |bash-\$$|\S+@\S+:\S* ?[#$]$"
    r"|\[(?:Python [Ii]nterpreter|Current working dir|The command completed|Command finished|Jupyter )"
    r"|(?i:\[?(?:std(?:out|err)|output)\]?:?(?: \(empty\))?|[(<\[]no output[)>\]])$"
    r"|Wall time:? \d|Chunk ID: |Original token count: |Process Group PGID: "
)
SPEAKER = lazy(r"(?:OBSERVATION|Observation|EXECUTION RESULT of \[\w+\]):\s*|### Result\n")
SCRIPT_STATUS = lazy(r"Script (\w+).*\nWall time.*(?:\nOutput:)?\s*")
# All that is printed when grep finds nothing. Some shells echo the command.
NO_MATCH = lazy(r"0?|No (?:matches|files) found.{0,200}|(?:.{0,300}[|&;] ?)?(?:git )?(?:[ef]?grep|rg) .{0,400}")


def announces_failure(text: str, reads: bool) -> bool:
    """Whether a reply announces a failure, rather than mentioning one. A tool that `reads` may be showing a log."""
    head = text[:MAX_SENTENCE].lower()
    first_line = end if (end := text.find("\n")) >= 0 else len(text)
    is_short = len(text) <= MAX_REFUSAL
    cued = _CUE.search(head, 0, min(first_line, 100) if first_line > 4 else 40)
    if (cued and _OPENING.match(head)) or (text[0] == "❌" and is_short and "✅" not in text):
        return not _LOG.match(text, 0, 1000) and not (reads and "\nerror" in text[:1000].lower().replace("[", ""))
    if cued and (_EXCEPTION.match(text, 0, MAX_SENTENCE) or (head.startswith("the last c") and STOPPED.search(text))):
        return True
    if "<" in head and (_ONLY_AN_ERROR.fullmatch(text) or (head[0] in '<"' and _ERROR_PAGE.search(text, 0, 600))):
        return True
    if first_line == len(text) <= MAX_SENTENCE and _is_refusal(head):
        return True
    advice = is_short and _ADVICE.search(text, 0, first_line + 20)
    return bool(advice and advice.start() <= first_line and _is_refusal(text[: advice.start()].lower()))


def _is_refusal(sentence: str) -> bool:
    is_chinese = not sentence.isascii()
    if is_chinese and len(sentence) - len(sentence.encode("ascii", "ignore")) > 60:
        return False  # a paragraph
    shaped = _REFUSAL.match(sentence) or (is_chinese and _CHINESE_REFUSAL.match(sentence))
    return bool(shaped or by_phrase(sentence, bad_news=True)) and not _ONLY_MENTIONS.search(sentence)


def output_shows_failure(text: str) -> bool:
    """Output with no exit code has failed if it ends in a crash or failed tests, or has a diagnostic at either end."""
    ends = text.split("\n", 4)
    if len(ends) > 4:
        ends[2:] = text[-1000:].rsplit("\n", 2)[-2:]
    for line in ends:
        if _LAST_WORDS.match(line) or (": " in line and _is_diagnostic(line[:400].rstrip())):
            return True
    if text.startswith(("Usage:", "usage:")) and _USAGE.fullmatch(text):
        return True
    return bool(failed_tests(text)) or (len(ends) > 1 and has_crashed(text))


def _is_diagnostic(line: str) -> bool:
    if _COMPLAINT.match(line):
        return is_complaint(line)
    if _DIAGNOSTIC.match(line):
        return True
    reason = _REASON.match(line)
    return bool(reason and (reason[1].startswith(_SYSTEM_ERRORS) or by_phrase(reason[1][:30], bad_news=True)))


def is_complaint(line: str) -> bool:
    return _COMPLAINT.match(line) is not None and not _HARMLESS.search(line)
