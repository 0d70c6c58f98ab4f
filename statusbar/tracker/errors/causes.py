"""The table of causes: how each is recognised, whether a retry can help, and its hints. To add a cause, add a row."""

from functools import cache
from itertools import product
from typing import NamedTuple

from statusbar.patterns import lazy
from statusbar.tracker.errors.text import words

_PLAIN_WORD = lazy(r"(?a)\w+")


class Cause(NamedTuple):
    # A kind, or a finer case of one, such as "not_found.file". A name that comes twice has its hints in one row.
    name: str
    # Structure that names the cause: exception classes (by name, so that no library is imported), errno names,
    # and HTTP statuses, exit codes and JSON-RPC codes. These outrank phrases.
    codes: str = ""
    # The first row with a phrase in the message wins. Phrases are whole words in lower case, with CamelCase split and
    # numbers and punctuation dropped ("can't" is "cant"). "a|b" is either word, and "~" is any words between.
    # "!" marks a phrase that is bad news in itself: it makes a failure of a reply that is one short sentence.
    phrases: str = ""
    # The hints for a first and a second failure. They state facts and options, and the first opens with the fact.
    en: tuple[str, ...] = ()
    zh: tuple[str, ...] = ()
    retryable: bool = False
    # The sort of tool that can help, from `hints.REMEDIES`.
    remedy: str = ""


TABLE = (
    Cause("rejected",
          phrases="!user declined|rejected|denied, tool use was rejected, doesnt want to proceed"),
    Cause("unknown_tool", codes="rpc:-32601",
          phrases="unknown|unrecognized|unsupported|unavailable tool, unknown function|action, no such tool, "
          "!not a valid|known tool, tool not found, no tool named|called, invalid tool|function|api name, "
          "there is no tool, no such function name, tool does not exist, tool ~ is not registered, "
          "!tool is not available|defined|registered, server is not defined, error method not found, !未知工具, "
          "未知的工具, 工具不存在, 没有这个工具, 未找到工具",
          en=("no tool has that name; a retry won't help", "only the listed tools exist; retries won't help"),
          zh=("没有这个工具；重试无效", "只有已列出的工具可用；重试无效")),
    Cause("dependency.module", remedy="install", codes="ModuleNotFoundError ImportError",
          phrases="!no module named, module not found, cannot find module|package, import error, cannot import name, "
          "class not found exception, no class def found, no required module, cannot load such file, "
          "no package called, unresolved import, 找不到模块, 没有名为, 缺少模块",
          en=("module not installed or not on the path; a retry won't help",
              "another environment may have it; retries won't help"),
          zh=("模块未安装或不在路径中；重试无效", "其他环境可能有该模块；重试无效")),
    Cause("dependency.command", remedy="install", codes="exit:127",
          phrases="command|executable not found, not recognized as an|the, executable file not found, "
          "executable doesnt exist, spawn ~ enoent, not found in path, !cannot execute binary, !bad interpreter, "
          "!未找到命令, 找不到命令, 不是内部或外部命令",
          en=("command not installed or not on PATH; a retry won't help",
              "an install or another command may work; retries won't"),
          zh=("命令未安装或不在 PATH；重试无效", "可安装或换个命令；重试无效")),
    Cause("dependency", remedy="install",
          phrases="!is|are not installed, not installed, no matching distribution, could not find a version, "
          "unable to locate package, pip|please install, shared object|libraries, "
          "missing|optional|resolve dependency|dependencies, eresolve, package is required, "
          "requires ~ to be installed, 未安装, 缺少依赖",
          en=("something it needs is not installed; a retry won't help",
              "an install or a substitute may work; retries won't"),
          zh=("缺少依赖；重试无效", "可安装或改用替代品；重试无效")),
    Cause("syntax.sql",
          phrases="sql syntax, syntax error at or near, near syntax error, incorrect syntax near",
          en=("the SQL does not parse; a retry won't help", "a simpler query may isolate the fault; retries won't"),
          zh=("SQL 语法有误；重试无效", "简化查询可定位问题；重试无效")),
    Cause("syntax.indent", codes="IndentationError TabError",
          phrases="indentation|tab error, unexpected indent, unindent, expected an indented, 缩进",
          en=("the indentation is off; a retry won't help", "the lines around it show the right indent; retries won't"),
          zh=("缩进有误；重试无效", "附近几行可看出正确缩进；重试无效")),
    Cause("syntax.shell",
          phrases="near unexpected token, while looking for matching, bad substitution, unterminated quoted",
          en=("quotes or brackets may be unbalanced; a retry won't help",
              "a script file avoids shell quoting; retries won't help"),
          zh=("引号或括号可能不配对；重试无效", "写成脚本可避开转义；重试无效")),
    Cause("invalid_arguments.json", codes="rpc:-32700",
          phrases="invalid|malformed json, not valid json, arguments ~ valid json, parse ~ arguments, json invalid",
          en=("the input is not valid JSON; a retry with valid JSON may work",
              "shorter, simpler JSON may parse; retries won't"),
          zh=("输入不是合法 JSON；改正后重试或可成功", "更简短的 JSON 或可解析；重试无效")),
    Cause("syntax", codes="SyntaxError",
          phrases="syntax error|errors, invalid syntax, parse error, unexpected token|character, "
          "unexpected end of file, unterminated|unmatched|unbalanced, not terminated, never closed, "
          "compilation failed, could not compile, invalid regular expression, error expected before, expecting value, "
          "missing near, unknown option to, expression char, !语法错误, 语法有误, 编译失败",
          en=("the code does not parse; a retry won't help", "the lines around it may show why; retries won't"),
          zh=("语法有误；重试无效", "附近几行可能有原因；重试无效")),
    Cause("rate_limit.quota", remedy="other_source", codes="http:402",
          phrases="insufficient quota, !quota exceeded|exhausted, !exceeded ~ quota, out of credits, "
          "usage|daily|monthly limit, payment required, 配额, 额度已用, 额度不足, 次数已达上限, 次数超限",
          en=("the allowance is used up; a retry won't help", "another source may work; retries won't"),
          zh=("额度已用完；重试无效", "可换其他来源；重试无效")),
    Cause("rate_limit", retryable=True, remedy="wait", codes="http:429",
          phrases="rate limit|limited|limits|exceeded, ratelimit|ratelimited|throttled|throttling, "
          "!too many requests, !rate limit exceeded|reached, too quickly, slow down, resource exhausted, "
          "request limit, !过于频繁, 频繁, 限流, 频率, 请求过多",
          en=("too many requests; a retry can work after a wait", "still limited; a retry needs a longer wait"),
          zh=("请求过多；稍等后可重试", "仍被限流；需等更久再重试")),
    Cause("invalid_arguments.missing",
          phrases="missing ~ required ~ argument|arguments, required property|parameter|argument, field required, "
          "missing required|argument|parameter|operand, arguments are required, !parameter is required, "
          "requires an argument, 缺少参数, 缺少必, 必填, !不能为空",
          en=("a required argument is missing; a retry won't help",
              "the schema lists required arguments; retries won't help"),
          zh=("缺少必填参数；重试无效", "工具说明列有必填参数；重试无效")),
    Cause("invalid_arguments.date",
          phrases="invalid isoformat, invalid iso date, should be a valid date|datetime, "
          "iso|rfc date|datetime|timestamp",
          en=("ISO dates are YYYY-MM-DD; that form may work, a retry won't",
              "the year comes first, as in 2025-01-31 or 2025-01-31T09:30:00Z; retries won't help"),
          zh=("ISO 日期格式为 YYYY-MM-DD；重试无效", "年份在前，如 2025-01-31 或 2025-01-31T09:30:00Z；重试无效")),
    Cause("invalid_arguments", codes="ValidationError InputValidationError rpc:-32602",
          phrases="validation error|errors, unexpected keyword, invalid arguments|params|parameter|parameters|value, "
          "invalid|unrecognized|unknown|bad option, unrecognized arguments",
          en=("an argument is wrong; a corrected one may work, a retry won't",
              "the tool's schema or help shows valid forms; retries won't"),
          zh=("参数有误；可改正参数，重试无效", "工具说明里有正确格式；重试无效")),
    Cause("conflict.locked", retryable=True, remedy="wait", codes="EBUSY http:423",
          phrases="lock wait, is locked, deadlock|ebusy, could not get lock, !resource busy, another process",
          en=("something else holds it; a later retry may work", "still held; a retry works only once it is free"),
          zh=("正被占用；稍后可重试", "仍被占用；释放后重试才有效")),
    Cause("cancelled", codes="CancelledError KeyboardInterrupt",
          en=("the call was cancelled and may have taken effect; a check is safer than a retry",
              "cancelled again, with an unknown outcome; a retry may repeat its effect"),
          zh=("调用被取消，可能已生效；先核实比重试稳妥", "再次被取消，结果未知；重试可能重复执行")),
    Cause("timeout.command", codes="TimeoutExpired exit:124",
          en=("it may hang or await input; a retry rarely helps",
              "a smaller or background run may finish; retries rarely do"),
          zh=("可能卡住或在等输入；重试多半无效", "可缩小范围或后台运行；重试多半无效")),
    Cause("timeout", retryable=True,
          codes="TimeoutError TimeoutException Timeout APITimeoutError http:408 http:504 http:524",
          phrases="!timed out, time out, timeout|timedout|etimedout, !deadline exceeded, time limit, "
          "took|for too long, took more than, 超时",
          en=("it may have partly run; a retry may work", "a smaller request may finish sooner than a retry"),
          zh=("可能已部分执行；重试或可成功", "缩小请求比重试更可能完成")),
    Cause("auth", remedy="sign_in", codes="http:401 http:407",
          phrases="unauthorized|unauthorised|unauthenticated|authentication|apikey|credentials, "
          "api|access|invalid key, !not authenticated|authed|subscribed, invalid|expired|access token, "
          "token ~ expired|invalid, session expired, invalid auth, auth error|failed, !not logged in, "
          "login required|failed, please log in, sign in, incorrect|invalid|wrong password, denied publickey, "
          "denied for user, verify your ~ key, !未登录, !请先登录, 认证失败, 鉴权, 未授权, 密钥, 令牌, !登录已过期, "
          "登录失败, 密码错误, 身份验证",
          en=("credentials are missing or invalid; a retry won't help",
              "the user may have valid credentials; retries won't help"),
          zh=("凭据缺失或无效；重试无效", "可请用户提供凭据；重试无效")),
    Cause("permission.outside", remedy="list_files",
          phrases="outside ~ workspace|allowed|sandbox|root|project, escapes the, not in allowed",
          en=("the path is outside the allowed folder; a retry won't help", "only paths inside it work; retries won't"),
          zh=("路径超出允许的目录；重试无效", "只能用允许目录内的路径；重试无效")),
    Cause("permission", remedy="ask", codes="PermissionError EROFS http:403 exit:126",
          phrases="permission|permissions|forbidden|privileges|eacces|eperm|captcha, "
          "!permission|access|command denied, !access is denied, !operation not permitted, !read only file system, "
          "readonly database, !not authorized|authorised, be|you root, !require|requires approval, !was|been blocked, "
          "robots txt, 权限, !权限不足, !权限不够, !没有权限, !拒绝访问, 禁止访问, !无权, 访问被拒",
          en=("access is denied here; another location may work, a retry won't",
              "another location or the user's approval may work; retries won't"),
          zh=("此处没有权限；可换位置，重试无效", "可换位置或请用户授权；重试无效")),
    Cause("network.tls", remedy="other_source", codes="SSLError",
          phrases="certificate verify, ssl error|certificate, self signed, certificate has expired, x509",
          en=("the certificate was not accepted; a retry won't help", "another source may work; retries won't"),
          zh=("证书未通过验证；重试无效", "可换其他来源；重试无效")),
    Cause("network", retryable=True, remedy="other_source",
          codes="ConnectionError NetworkError APIConnectionError gaierror ENETUNREACH EHOSTUNREACH",
          phrases="!connection refused|reset, !is unreachable, "
          "connection error|aborted|closed|failed|issue|lost|pool, connect|network|proxy error, lost connection, "
          "failed|unable to connect, not|cannot|cant|couldnt connect, "
          "econnrefused|econnreset|enotfound|ehostunreach|getaddrinfo|unreachable|redirects, eai again, "
          "!in name resolution, name resolution, resolve|unknown host, !service not known, !no route to host, "
          "socket hang up, fetch failed, max retries exceeded, broken pipe, remote|server disconnected, net err, "
          "has gone away, 网络, !网络错误, !网络异常, 连接失败, 无法连接, 连接被, 拒绝连接, 连接中断",
          en=("the connection failed; a retry may work", "the address may be wrong or down; retries may fail"),
          zh=("连接失败；重试或可成功", "地址可能有误或已停机；重试未必有效")),
    Cause("unavailable.no_answer", retryable=True, remedy="message",
          phrases="no answer, not answered, unanswered|voicemail, !无人接听, !无人应答, !无法接通, !已关机",
          en=("nobody answered; a later retry may work", "still no answer; another channel may beat a retry"),
          zh=("无人接听；稍后可重试", "仍无人接听；换渠道可能好过重试")),
    Cause("unavailable.busy", retryable=True,
          phrases="busy, line engaged, !占线, 忙, !正在通话",
          en=("busy for now; a later retry may work", "still busy; another channel may beat a retry"),
          zh=("对方正忙；稍后可重试", "仍然忙；换渠道可能好过重试")),
    Cause("unavailable", retryable=True, remedy="other_source",
          phrases="!service|server|temporarily|currently unavailable, !service|server is ~ unavailable, "
          "service|server ~ unavailable, service ~ not available, temporarily|overloaded|maintenance, bad gateway, "
          "server|gateway error, try again later, is down, not working, !不可用, 暂时, 维护, 稍后, !内部错误, "
          "!服务异常, !服务器错误",
          en=("the service is down for now; a later retry may work", "still down; another source may beat a retry"),
          zh=("服务暂不可用；稍后可重试", "仍不可用；换来源可能好过重试")),
    Cause("other.resources", codes="MemoryError ENOSPC ENOMEM exit:137",
          phrases="out of memory, memory error, !no space left, enospc, cannot allocate, 内存不足, 空间不足",
          en=("memory or disk ran out; a retry won't help", "a smaller job may fit; retries won't help"),
          zh=("内存或磁盘不足；重试无效", "可缩小任务；重试无效")),
    Cause("not_found.text", remedy="read_file",
          phrases="did not appear verbatim, to replace not found, old string|str not found, "
          "could not find exact match, search content not found, text not found, no match found for",
          en=("the old text must match exactly; a retry won't help",
              "re-reading the file gives its exact text; retries won't"),
          zh=("原文须完全一致；重试无效", "重读文件可得准确原文；重试无效")),
    Cause("invalid_arguments.ambiguous",
          phrases="multiple occurrences, is ambiguous, ambiguous column, matches of the string, strict mode violation",
          en=("more than one match; a retry won't help", "more context would make it unique; retries won't"),
          zh=("匹配不唯一；重试无效", "多给上下文可唯一匹配；重试无效")),
    Cause("not_found.schema", remedy="schema",
          phrases="no such table|column, unknown column|table|database, table doesnt exist, "
          "relation|column|table does not exist, 表不存在",
          en=("no such table or column; a retry won't help", "the schema lists the real names; retries won't help"),
          zh=("表或列不存在；重试无效", "表结构里有正确名称；重试无效")),
    Cause("not_found.file", remedy="list_files", codes="FileNotFoundError NoSuchFileException",
          phrases="!no such file, enoent, file|directory|path not found, file|path|directory|folder ~ does not exist, "
          "cannot find the path|file, cannot find path, did not match any file|files, 文件不存在, !没有那个文件, "
          "找不到文件, 路径不存在, 目录不存在, 找不到指定的",
          en=("the path may be wrong; a listing of its folder can check it, a retry can't",
              "listing the folder would show what exists; retries won't"),
          zh=("路径可能有误；可列出所在目录核对，重试无效", "列出目录可看到现有文件；重试无效")),
    Cause("not_found.url", remedy="search_web", codes="http:404 http:410",
          phrases="endpoint does not exist, page not found, url ~ not found, 页面不存在",
          en=("the URL or id may be wrong; a retry won't help", "a search may find the right address; retries won't"),
          zh=("网址或编号可能有误；重试无效", "搜索可能找到正确地址；重试无效")),
    Cause("conflict.not_empty", remedy="list_left", codes="ENOTEMPTY",
          phrases="!directory not empty, enotempty, 目录非空",
          en=("the folder is not empty; a retry won't help", "a listing would show what is left; retries won't"),
          zh=("目录非空；重试无效", "列出目录可看到剩余内容；重试无效")),
    Cause("conflict.exists", codes="FileExistsError",
          phrases="!already exists, already taken|registered, file exists, eexist|duplicate, unique constraint, "
          "!已存在, 已经存在, 重复",
          en=("it already exists; a retry won't help", "the existing one or a new name may do; retries won't"),
          zh=("已经存在；重试无效", "可用现有的或换个名称；重试无效")),
    Cause("conflict", remedy="reread", codes="EADDRINUSE http:409 http:412",
          phrases="conflict|conflicts|eaddrinuse, !already in use, non fast forward, fetch first, "
          "would be overwritten, modified since, hash mismatch, does not apply, hunk ~ failed, precondition failed, "
          "are the same file, 冲突, 被占用",
          en=("it clashes with the current state; a retry won't help",
              "a fresh read would show what changed; retries won't"),
          zh=("与当前状态冲突；重试无效", "重新读取可看到变化；重试无效")),
    Cause("not_found", remedy="look_up",
          phrases="!not found|exist|exists, !doesnt exist, not loaded, no such|results|data|record, "
          "no ~ found|result, could not find, couldnt|cannot|cant find, unable to find|locate, !not be found, "
          "not a git repository, unknown revision|id, no ~ loaded|open, !不存在, 未找到, !找不到, 没有找到, 查无",
          en=("the name or id may be wrong; a retry won't help",
              "a search or listing would show valid ids; retries won't"),
          zh=("名称或编号可能有误；重试无效", "搜索或列表可查到有效编号；重试无效")),
    Cause("test_failure",
          phrases="test|tests failed, failing tests, 测试失败, 测试未通过",
          en=("the first failure may show why; a rerun rarely helps", "one test run alone may show more than a rerun"),
          zh=("首个失败或有原因；重跑多半无效", "单独跑一个测试比重跑更有用")),
    Cause("rejected.funds",
          phrases="insufficient funds, insufficient ~ balance, balance ~ not enough, not enough balance, !余额不足",
          en=("the balance is too low; a retry won't help", "another payment method may work; retries won't"),
          zh=("余额不足；重试无效", "可换支付方式；重试无效")),
    Cause("rejected.stock", remedy="look_up",
          phrases="out of stock, sold out, not enough seats, not available on, no longer available, !库存不足, 售罄",
          en=("that option is not available; a retry won't help",
              "a search would show what is available; retries won't"),
          zh=("该选项不可用；重试无效", "搜索可查到可用选项；重试无效")),
    Cause("invalid_arguments.path", remedy="list_files", codes="IsADirectoryError NotADirectoryError",
          phrases="is|not a directory, eisdir|enotdir, not an absolute path, 是一个目录",
          en=("a file and a folder are mixed up; a retry won't help", "a listing shows which is which; retries won't"),
          zh=("混淆了文件和目录；重试无效", "列出目录可分清类型；重试无效")),
    Cause("invalid_arguments.size", codes="http:413",
          phrases="too large|long|big, exceeds ~ maximum, more than ~ characters, larger than, 过大, 过长",
          en=("too large; a smaller request may work, a retry won't",
              "it may fit in several parts; retries won't help"),
          zh=("内容过大；可缩小，重试无效", "可分成几部分；重试无效")),
    # Everyday words, which name a cause only when nothing above does.
    Cause("invalid_arguments",
          phrases="invalid|malformed|unprocessable|unrecognized|unrecognised|unsupported|illegal|incorrect, "
          "missing|validation|usage, parameter|parameters|argument|arguments|operand, not valid|specified|unique, "
          "!not a valid, !is invalid, bad request, wrong type, must be|have|not|specify|provide|precede, "
          "should be|match|contain, is required, !cannot be empty, out of range, expected ~ got|received, "
          "not of type, is not one of, not a git command, incompatible with, does not add up, for more information, "
          "未知的, 参数, !参数错误, !参数无效, !参数有误, 格式, !格式错误, !格式不正确, 无效, 不合法, 非法, 必须"),
    Cause("rejected", codes="http:451",
          phrases="cannot be, can not be, can only, !not allowed|permitted, not eligible|enough, limit reached, "
          "has not been read, ineligible|insufficient|policy|declined|rejected|refused|denied|blocked|already, "
          "不允许, 不能, 不可, 拒绝, 不支持, 不符合, 不足, 无法取消, 无法退",
          en=("a rule forbids this request; a retry won't help",
              "the current details may allow another option; retries won't"),
          zh=("规则不允许此请求；重试无效", "核对现状或有其他选项；重试无效")),
    Cause("unavailable",
          phrases="unavailable|offline, not available"),
    # Bugs, whatever their message says: an AttributeError about `timeout` is no timeout.
    Cause("other.code",
          codes="AssertionError AttributeError IndexError KeyError NameError NullPointerException "
          "RecursionError ReferenceError UnboundLocalError ZeroDivisionError",
          en=("the code raised an exception; a retry won't help",
              "the values at that line may show why; retries won't"),
          zh=("代码抛出异常；重试无效", "该行的变量值或有原因；重试无效")),
    # Raised for a call's own arguments as well as for a service's reply, and the message does not say which.
    Cause("other.json", codes="JSONDecodeError",
          en=("some JSON was broken or cut off; if it was the call's, a retry with valid JSON may work",
              "if the call's JSON is broken, a shorter call may work; unchanged retries won't"),
          zh=("JSON 有误或被截断；若是调用参数，改正后重试或可成功", "若是调用参数有误，可缩短参数；原样重试无效")),
    Cause("other", codes="http:501",
          en=("an unchanged retry is unlikely to help", "a smaller step may show the cause; retries rarely do"),
          zh=("原样重试多半无效", "拆小步骤或可找到原因；重试多半无效")),
    # For a user's rule whose `retryable` contradicts the hints of its kind.
    Cause("other.passing", retryable=True,
          en=("a retry may work", "it failed again; a later retry may work"),
          zh=("重试或可成功", "再次失败；稍后可重试")),
    Cause("other.lasting",
          en=("a retry won't help", "a different request may work; retries won't"),
          zh=("重试无效", "可换个请求；重试无效")),
)  # fmt: skip

CAUSES = {cause.name: cause for cause in TABLE if cause.en}
BY_CODE = {code: cause.name for cause in TABLE for code in cause.codes.split()}

# Services use these HTTP statuses for several things, so the message may choose among these causes.
STATUS_ALSO_MEANS = {
    400: ("auth", "invalid_arguments", "rate_limit", "rejected.funds", "syntax", "conflict", "not_found"),
    403: ("auth", "rate_limit"),
    404: ("not_found.",),
    409: ("conflict",),
    422: ("invalid_arguments", "conflict"),
    429: ("rate_limit",),
}


def by_phrase(message: str, bad_news: bool = False) -> str | None:
    """The first cause with a phrase in the message. With `bad_news`, only phrases marked "!" count."""
    # Bad news is in words, and not in an identifier such as `cache_not_found`.
    found = _PLAIN_WORD.findall(message.lower().replace("'", "")) if bad_news else words(message)
    index = _index(bad_news)
    if message.isascii() and index.keys().isdisjoint(found):
        return None
    spaced = f" {' '.join(found)} "
    met = (phrase for word in index.keys() & found for phrase in index[word])
    rows = [row for row, parts in met if parts[0] in spaced and _in_order(parts, spaced)]
    if not message.isascii():
        rows += [row for row, parts in index[""] if parts[0] in message]
    return TABLE[min(rows)].name if rows else None


@cache
def _index(bad_news: bool) -> dict[str, list[tuple[int, list[str]]]]:
    """Each phrase's row and parts, under its first word so that a message meets few of them. Chinese is under ""."""
    index: dict[str, list[tuple[int, list[str]]]] = {"": []}
    for row, cause in enumerate(TABLE):
        for phrase in [each.lstrip("!") for each in cause.phrases.split(", ") if each[:1] == "!" or not bad_news]:
            if not phrase.isascii():
                index[""].append((row, [phrase]))
            elif phrase:
                for choice in product(*(word.split("|") for word in phrase.split())):
                    index.setdefault(choice[0], []).append((row, f" {' '.join(choice)} ".split("~")))
    return index


def _in_order(parts: list[str], text: str) -> bool:
    position = 0
    for part in parts:
        if (position := text.find(part, position)) < 0:
            return False
        position += len(part) - 1
    return True
