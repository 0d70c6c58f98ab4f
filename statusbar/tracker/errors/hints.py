"""All the wording of hints, by cause. Hints state facts and options, and hold no outside text."""

from collections.abc import Sequence

LANGUAGES = ("en", "zh")

# Causes after which the very same call can succeed.
_RETRYABLE = frozenset(
    {
        "timeout",
        "rate_limit",
        "network",
        "unavailable",
        "unavailable.busy",
        "unavailable.no_answer",
        "conflict.locked",
        "other.passing",
    }
)

# The third and later failures in a row, by whether a retry can help.
_LAST = {
    True: ("retries keep failing; another route or a report remains", "重试一直失败；可换途径或如实汇报"),
    False: ("retrying won't help; another approach may", "重试无效；可换一种方法"),
}

# cause: ((first failure, second failure) in English, the same in Chinese)
_HINTS: dict[str, tuple[tuple[str, str], tuple[str, str]]] = {
    "not_found": (
        ("the name or id may be wrong; a retry won't help", "a search or listing would show valid ids; retries won't"),
        ("名称或编号可能有误；重试无效", "搜索或列表可查到有效编号；重试无效"),
    ),
    "not_found.file": (
        (
            "the path may be wrong; a listing of its folder can check it, a retry can't",
            "listing the folder would show what exists; retries won't",
        ),
        ("路径可能有误；可列出所在目录核对，重试无效", "列出目录可看到现有文件；重试无效"),
    ),
    "not_found.url": (
        ("the URL or id may be wrong; a retry won't help", "a search may find the right address; retries won't"),
        ("网址或编号可能有误；重试无效", "搜索可能找到正确地址；重试无效"),
    ),
    "not_found.schema": (
        ("no such table or column; a retry won't help", "the schema lists the real names; retries won't help"),
        ("表或列不存在；重试无效", "表结构里有正确名称；重试无效"),
    ),
    "not_found.text": (
        (
            "the old text must match exactly; a retry won't help",
            "re-reading the file gives its exact text; retries won't",
        ),
        ("原文须完全一致；重试无效", "重读文件可得准确原文；重试无效"),
    ),
    "permission": (
        (
            "access is denied here; another location may work, a retry won't",
            "another location or the user's approval may work; retries won't",
        ),
        ("此处没有权限；可换位置，重试无效", "可换位置或请用户授权；重试无效"),
    ),
    "permission.outside": (
        ("the path is outside the allowed folder; a retry won't help", "only paths inside it work; retries won't"),
        ("路径超出允许的目录；重试无效", "只能用允许目录内的路径；重试无效"),
    ),
    "invalid_arguments": (
        (
            "an argument is wrong; a corrected one may work, a retry won't",
            "the tool's schema or help shows valid forms; retries won't",
        ),
        ("参数有误；可改正参数，重试无效", "工具说明里有正确格式；重试无效"),
    ),
    "invalid_arguments.missing": (
        (
            "a required argument is missing; a retry won't help",
            "the schema lists required arguments; retries won't help",
        ),
        ("缺少必填参数；重试无效", "工具说明列有必填参数；重试无效"),
    ),
    "invalid_arguments.date": (
        (
            "ISO dates are YYYY-MM-DD; that form may work, a retry won't",
            "the year comes first, as in 2025-01-31 or 2025-01-31T09:30:00Z; retries won't help",
        ),
        ("ISO 日期格式为 YYYY-MM-DD；重试无效", "年份在前，如 2025-01-31 或 2025-01-31T09:30:00Z；重试无效"),
    ),
    "invalid_arguments.json": (
        ("the input is not valid JSON; a retry won't help", "shorter, simpler JSON may parse; retries won't"),
        ("输入不是合法 JSON；重试无效", "更简短的 JSON 或可解析；重试无效"),
    ),
    "invalid_arguments.ambiguous": (
        ("more than one match; a retry won't help", "more context would make it unique; retries won't"),
        ("匹配不唯一；重试无效", "多给上下文可唯一匹配；重试无效"),
    ),
    "invalid_arguments.path": (
        ("a file and a folder are mixed up; a retry won't help", "a listing shows which is which; retries won't"),
        ("混淆了文件和目录；重试无效", "列出目录可分清类型；重试无效"),
    ),
    "invalid_arguments.size": (
        ("too large; a smaller request may work, a retry won't", "it may fit in several parts; retries won't help"),
        ("内容过大；可缩小，重试无效", "可分成几部分；重试无效"),
    ),
    "unknown_tool": (
        ("no tool has that name; a retry won't help", "only the listed tools exist; retries won't help"),
        ("没有这个工具；重试无效", "只有已列出的工具可用；重试无效"),
    ),
    "timeout": (
        ("it may have partly run; a retry may work", "a smaller request may finish sooner than a retry"),
        ("可能已部分执行；重试或可成功", "缩小请求比重试更可能完成"),
    ),
    "timeout.command": (
        (
            "it may hang or await input; a retry rarely helps",
            "a smaller or background run may finish; retries rarely do",
        ),
        ("可能卡住或在等输入；重试多半无效", "可缩小范围或后台运行；重试多半无效"),
    ),
    "rate_limit": (
        ("too many requests; a retry can work after a wait", "still limited; a retry needs a longer wait"),
        ("请求过多；稍等后可重试", "仍被限流；需等更久再重试"),
    ),
    "rate_limit.quota": (
        ("the allowance is used up; a retry won't help", "another source may work; retries won't"),
        ("额度已用完；重试无效", "可换其他来源；重试无效"),
    ),
    "auth": (
        (
            "credentials are missing or invalid; a retry won't help",
            "the user may have valid credentials; retries won't help",
        ),
        ("凭据缺失或无效；重试无效", "可请用户提供凭据；重试无效"),
    ),
    "network": (
        ("the connection failed; a retry may work", "the address may be wrong or down; retries may fail"),
        ("连接失败；重试或可成功", "地址可能有误或已停机；重试未必有效"),
    ),
    "network.tls": (
        ("the certificate was not accepted; a retry won't help", "another source may work; retries won't"),
        ("证书未通过验证；重试无效", "可换其他来源；重试无效"),
    ),
    "unavailable": (
        ("the service is down for now; a later retry may work", "still down; another source may beat a retry"),
        ("服务暂不可用；稍后可重试", "仍不可用；换来源可能好过重试"),
    ),
    "unavailable.busy": (
        ("busy for now; a later retry may work", "still busy; another channel may beat a retry"),
        ("对方正忙；稍后可重试", "仍然忙；换渠道可能好过重试"),
    ),
    "unavailable.no_answer": (
        ("nobody answered; a later retry may work", "still no answer; another channel may beat a retry"),
        ("无人接听；稍后可重试", "仍无人接听；换渠道可能好过重试"),
    ),
    "conflict": (
        (
            "it clashes with the current state; a retry won't help",
            "a fresh read would show what changed; retries won't",
        ),
        ("与当前状态冲突；重试无效", "重新读取可看到变化；重试无效"),
    ),
    "conflict.exists": (
        ("it already exists; a retry won't help", "the existing one or a new name may do; retries won't"),
        ("已经存在；重试无效", "可用现有的或换个名称；重试无效"),
    ),
    "conflict.not_empty": (
        ("the folder is not empty; a retry won't help", "a listing would show what is left; retries won't"),
        ("目录非空；重试无效", "列出目录可看到剩余内容；重试无效"),
    ),
    "conflict.locked": (
        ("something else holds it; a later retry may work", "still held; a retry works only once it is free"),
        ("正被占用；稍后可重试", "仍被占用；释放后重试才有效"),
    ),
    "syntax": (
        ("the code does not parse; a retry won't help", "the lines around it may show why; retries won't"),
        ("语法有误；重试无效", "附近几行可能有原因；重试无效"),
    ),
    "syntax.indent": (
        ("the indentation is off; a retry won't help", "the lines around it show the right indent; retries won't"),
        ("缩进有误；重试无效", "附近几行可看出正确缩进；重试无效"),
    ),
    "syntax.sql": (
        ("the SQL does not parse; a retry won't help", "a simpler query may isolate the fault; retries won't"),
        ("SQL 语法有误；重试无效", "简化查询可定位问题；重试无效"),
    ),
    "syntax.shell": (
        (
            "quotes or brackets may be unbalanced; a retry won't help",
            "a script file avoids shell quoting; retries won't help",
        ),
        ("引号或括号可能不配对；重试无效", "写成脚本可避开转义；重试无效"),
    ),
    "dependency": (
        (
            "something it needs is not installed; a retry won't help",
            "an install or a substitute may work; retries won't",
        ),
        ("缺少依赖；重试无效", "可安装或改用替代品；重试无效"),
    ),
    "dependency.module": (
        (
            "module not installed or not on the path; a retry won't help",
            "another environment may have it; retries won't help",
        ),
        ("模块未安装或不在路径中；重试无效", "其他环境可能有该模块；重试无效"),
    ),
    "dependency.command": (
        (
            "command not installed or not on PATH; a retry won't help",
            "an install or another command may work; retries won't",
        ),
        ("命令未安装或不在 PATH；重试无效", "可安装或换个命令；重试无效"),
    ),
    "test_failure": (
        ("the first failure may show why; a rerun rarely helps", "one test run alone may show more than a rerun"),
        ("首个失败或有原因；重跑多半无效", "单独跑一个测试比重跑更有用"),
    ),
    "rejected": (
        (
            "a rule forbids this request; a retry won't help",
            "the current details may allow another option; retries won't",
        ),
        ("规则不允许此请求；重试无效", "核对现状或有其他选项；重试无效"),
    ),
    "rejected.funds": (
        ("the balance is too low; a retry won't help", "another payment method may work; retries won't"),
        ("余额不足；重试无效", "可换支付方式；重试无效"),
    ),
    "rejected.stock": (
        ("that option is not available; a retry won't help", "a search would show what is available; retries won't"),
        ("该选项不可用；重试无效", "搜索可查到可用选项；重试无效"),
    ),
    "other": (
        ("an unchanged retry is unlikely to help", "a smaller step may show the cause; retries rarely do"),
        ("原样重试多半无效", "拆小步骤或可找到原因；重试多半无效"),
    ),
    "other.code": (
        ("the code raised an exception; a retry won't help", "the values at that line may show why; retries won't"),
        ("代码抛出异常；重试无效", "该行的变量值或有原因；重试无效"),
    ),
    "other.resources": (
        ("memory or disk ran out; a retry won't help", "a smaller job may fit; retries won't help"),
        ("内存或磁盘不足；重试无效", "可缩小任务；重试无效"),
    ),
    "other.passing": (
        ("a retry may work", "it failed again; a later retry may work"),
        ("重试或可成功", "再次失败；稍后可重试"),
    ),
    "other.lasting": (
        ("a retry won't help", "a different request may work; retries won't"),
        ("重试无效", "可换个请求；重试无效"),
    ),
}


def retryable(cause: str) -> bool:
    return cause in _RETRYABLE


def hint(cause: str, repeats: int, language: str) -> str:
    """A user's own kind gets the hints of "other"."""
    column = LANGUAGES.index(language)
    return rung((*_HINTS.get(cause, _HINTS["other"])[column], _LAST[retryable(cause)][column]), repeats)


def rung(ladder: Sequence[str], repeats: int) -> str:
    return ladder[max(1, min(repeats, len(ladder))) - 1]
