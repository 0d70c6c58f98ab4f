"""The phrases that name each cause of failure. The first cause with a phrase in the message wins.

Phrases are whole words, written as `kinds.words` leaves them: lower case, with CamelCase split and punctuation
dropped ("can't" is "cant"). "~" stands for any words between.
"""

PHRASES: tuple[tuple[str, str], ...] = (
    ("rejected", "tool use was rejected, user declined, user rejected, user denied"),
    (
        "unknown_tool",
        "unknown tool, no such tool, not a valid tool, tool not found, no tool named, no tool called,"
        "invalid tool name, unknown function, unknown action, unrecognized tool, unsupported tool,"
        "tool ~ is not registered, tool does not exist, tool is not available, tool is not defined,"
        "unavailable tool, server is not defined, server not found in, error method not found, there is no tool,"
        "no such function name, invalid api name, invalid function name,"
        "not a known tool, 未知工具, 工具不存在, 没有这个工具, 未知的工具, 未找到工具",
    ),
    (
        "dependency.module",
        "no module named, module not found, cannot find module, cannot find package, import error,"
        "cannot import name, class not found exception, no class def found, no required module,"
        "cannot load such file, no package called, unresolved import, 找不到模块, 没有名为, 缺少模块",
    ),
    (
        "dependency.command",
        "command not found, not recognized as an internal, not recognized as the name of, executable file not found,"
        "executable doesnt exist, executable not found, spawn ~ enoent, not found in path, cannot execute binary,"
        "bad interpreter, 未找到命令, 找不到命令, 不是内部或外部命令",
    ),
    (
        "dependency",
        "not installed, no matching distribution, could not find a version, unable to locate package, pip install,"
        "please install, shared object file, shared libraries, missing dependency, missing dependencies, eresolve,"
        "missing optional dependency, package is required, could not resolve dependency, requires ~ to be installed,"
        "未安装, 缺少依赖",
    ),
    ("syntax.sql", "sql syntax, error syntax error at or near, near syntax error, incorrect syntax near"),
    ("syntax.indent", "indentation error, tab error, unexpected indent, unindent, expected an indented, 缩进"),
    ("syntax.shell", "near unexpected token, while looking for matching, bad substitution, unterminated quoted"),
    (
        "invalid_arguments.json",
        "invalid json, not valid json, malformed json, arguments ~ valid json, parse ~ arguments, json invalid",
    ),
    (
        "syntax",
        "syntax error, syntax errors, invalid syntax, parse error, unexpected token, unterminated,"
        "compilation failed, could not compile, unmatched, unexpected character, unexpected end of file,"
        "not terminated, missing near, runaway, expression char, invalid regular expression, unknown option to,"
        "unbalanced, error expected before, never closed, expecting value, 语法错误, 语法有误, 编译失败",
    ),
    (
        "rate_limit.quota",
        "insufficient quota, quota exceeded, exceeded ~ quota, quota exhausted, out of credits, usage limit,"
        "daily limit, monthly limit, payment required, 配额, 额度已用, 额度不足, 次数已达上限, 次数超限",
    ),
    (
        "rate_limit",
        "rate limit, rate limited, rate limits, ratelimit, ratelimited, too many requests, throttled, throttling,"
        "too quickly, slow down, resource exhausted, request limit, rate exceeded, 频繁, 限流, 频率, 请求过多",
    ),
    (
        "invalid_arguments.missing",
        "missing ~ required ~ argument, missing ~ required ~ arguments, required property, field required,"
        "missing required, required parameter, required argument, arguments are required, missing argument,"
        "missing parameter, parameter is required, missing operand, requires an argument, 缺少参数, 缺少必, 必填,"
        "不能为空",
    ),
    (
        "invalid_arguments.date",
        "invalid isoformat, invalid iso date, should be a valid date, should be a valid datetime, iso 8601 date,"
        "iso 8601 datetime, iso 8601 timestamp, rfc 3339 date, rfc 3339 timestamp",
    ),
    (
        "invalid_arguments",
        "validation error, validation errors, unexpected keyword, invalid arguments, invalid params,"
        "invalid parameter, invalid parameters, invalid value, invalid option, unrecognized option, unknown option,"
        "unrecognized arguments",
    ),
    ("conflict.locked", "lock wait, is locked, deadlock, could not get lock, resource busy, ebusy, another process"),
    (
        "timeout",
        "timed out, timeout, time out, etimedout, deadline exceeded, time limit, took too long, timedout,"
        "took more than, ran for too long, 超时",
    ),
    (
        "auth",
        "unauthorized, unauthorised, unauthenticated, authentication, not authenticated, api key, apikey,"
        "credentials, invalid token, token expired, expired token, token ~ expired, token ~ invalid, access token,"
        "invalid auth, not authed, not logged in, login required, login failed, please log in, session expired,"
        "not subscribed, incorrect password, invalid password, wrong password, denied publickey, denied for user,"
        "verify your ~ key, invalid key, access key, unsubscribed, access key id, auth error, auth failed, sign in,"
        "未登录, 请先登录, 认证失败, 鉴权, 未授权, 密钥, 令牌, 登录已过期, 登录失败, 密码错误, 身份验证",
    ),
    (
        "permission.outside",
        "outside ~ workspace, outside ~ allowed, outside ~ sandbox, outside ~ root, escapes the, not in allowed",
    ),
    (
        "permission",
        "permission, permissions, access denied, access is denied, forbidden, operation not permitted, eacces,"
        "eperm, read only file system, readonly database, not authorized, must be root, are you root, privileges,"
        "require approval, was blocked, requires approval, command denied, robots txt, blocked user, captcha,"
        "权限, 拒绝访问, 禁止访问, 无权, 访问被拒",
    ),
    ("network.tls", "certificate verify, ssl error, ssl certificate, self signed, certificate has expired, x509"),
    (
        "network",
        "connection refused, connection reset, connection error, connect error, connection aborted,"
        "connection closed, connection failed, connection issue, connection lost, lost connection,"
        "failed to connect, could not connect, cannot connect, cant connect, unable to connect, couldnt connect,"
        "econnrefused, econnreset, enotfound, eai again, ehostunreach, getaddrinfo, name resolution, resolve host,"
        "service not known, name not resolved, unreachable, no route to host, network error, socket hang up,"
        "fetch failed, max retries exceeded, broken pipe, remote disconnected, server disconnected, proxy error,"
        "unknown host, net err, has gone away, redirects, httpsconnection pool, httpconnection pool, 网络, 连接失败,"
        "无法连接, 连接被, 拒绝连接, 连接中断",
    ),
    ("unavailable.no_answer", "no answer, not answered, unanswered, voicemail, 无人接听, 无人应答, 无法接通, 已关机"),
    ("unavailable.busy", "busy, line engaged, 占线, 忙, 正在通话"),
    (
        "unavailable",
        "service unavailable, temporarily, overloaded, bad gateway, internal server error, maintenance,"
        "server error, try again later, service ~ unavailable, server ~ unavailable, service ~ not available,"
        "is down, not working, gateway error, error in the gateway, 服务不可用, 暂不可用, 暂时, 维护, 稍后,"
        "内部错误, 服务异常, 服务器错误",
    ),
    ("other.resources", "out of memory, memory error, no space left, enospc, cannot allocate, 内存不足, 空间不足"),
    (
        "not_found.text",
        "did not appear verbatim, string to replace not found, old string not found, old str not found,"
        "could not find exact match, search content not found, text not found, no match found for",
    ),
    (
        "invalid_arguments.ambiguous",
        "multiple occurrences, is ambiguous, ambiguous column, matches of the string, strict mode violation",
    ),
    (
        "not_found.schema",
        "no such table, no such column, unknown column, unknown table, unknown database, table doesnt exist,"
        "relation does not exist, column does not exist, table does not exist, 表不存在",
    ),
    (
        "not_found.file",
        "no such file, enoent, file not found, directory not found, path not found, file ~ does not exist,"
        "path ~ does not exist, directory ~ does not exist, folder ~ does not exist, cannot find the path,"
        "cannot find the file, cannot find path, did not match any file, did not match any files,"
        "文件不存在, 没有那个文件, 找不到文件,"
        "路径不存在, 目录不存在, 找不到指定的",
    ),
    ("not_found.url", "endpoint does not exist, page not found, url ~ not found, 页面不存在"),
    ("conflict.not_empty", "directory not empty, enotempty, 目录非空"),
    (
        "conflict.exists",
        "already exists, file exists, eexist, duplicate, unique constraint, already taken, already registered,"
        "已存在, 已经存在, 重复",
    ),
    (
        "conflict",
        "conflict, conflicts, already in use, eaddrinuse, non fast forward, fetch first, would be overwritten,"
        "modified since, hash mismatch, does not apply, hunk ~ failed, precondition failed, are the same file, 冲突,"
        "被占用",
    ),
    (
        "not_found",
        "not found, does not exist, doesnt exist, not exist, do not exist, no such, could not find, couldnt find,"
        "cannot find, cant find, unable to find, could not be found, no ~ found, not a git repository,"
        "unknown revision, unable to locate, no ~ result, no results, no data, no record, is currently loaded,"
        "no file open,"
        "not loaded, unknown id, not in the archive, 不存在, 未找到, 找不到, 没有找到, 查无",
    ),
    ("test_failure", "tests failed, test failed, failing tests, 测试失败, 测试未通过"),
    (
        "rejected.funds",
        "insufficient funds, insufficient ~ balance, balance ~ not enough, not enough balance, 余额不足",
    ),
    (
        "rejected.stock",
        "out of stock, sold out, not enough seats, not available on, no longer available, 库存不足, 售罄",
    ),
    ("invalid_arguments.path", "is a directory, not a directory, eisdir, enotdir, not an absolute path, 是一个目录"),
    (
        "invalid_arguments.size",
        "too large, too long, too big, exceeds maximum, exceeds the maximum, more than ~ characters, larger than,"
        "过大, 过长",
    ),
    (
        "invalid_arguments",
        "invalid, not valid, not a valid, bad request, unprocessable, malformed, unrecognized, unrecognised, usage,"
        "for more information, must be, should be, must specify, must precede, must provide, should match,"
        "is required, out of range, unsupported, validation, unknown predicate, illegal, positional argument,"
        "positional arguments, expected ~ got, expected ~ received, does not add up, missing, incorrect,"
        "cannot be empty, extra operand, unknown argument, expression expected, not specified, did not contain,"
        "not of type, is not one of, must have, must not, parameter, parameters, argument, arguments, wrong type,"
        "is not a git command, doesnt yet support, incompatible with, should contain, not unique,"
        "more than row, unknown language, 未知的, 参数, 格式, 无效, 不合法, 非法, 必须",
    ),
    (
        "rejected",
        "cannot be, can not be, not allowed, not permitted, not eligible, ineligible, not enough, insufficient,"
        "policy, declined, rejected, refused, denied, blocked, can only, already, has not been read, limit reached,"
        "was not run, doesnt want to proceed, 不允许, 不能, 不可, 拒绝, 不支持, 不符合, 不足, 无法取消, 无法退",
    ),
    ("unavailable", "unavailable, not available, offline"),
)
