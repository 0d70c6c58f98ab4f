"""Every fixed word of a bar. Rows state facts, because a model takes an order in a tool result for an attack."""

from typing import NamedTuple


class Wording(NamedTuple):
    system_note: str
    call: str
    calls: str
    in_total: str
    own_calls: str
    failed: str
    all_tools: str
    no_target: str
    quota: str
    unused_quota: str
    unused_amount: str
    amount: str
    left: str
    either: str
    matching: str
    shared: str
    tenant: str
    window: str
    reached: str
    exceeded: str
    asks: str
    forbidden: str
    same_target: str
    overruled: str
    finishing: str
    unknown: str
    fact_total: str
    fact_group: str
    opens: str
    unreadable: str
    store_down: str
    unknown_past: str
    error: str
    in_a_row: str
    at: str
    repeat: str
    cycle: str
    same_error: str
    same_call: str
    loop_advice: str
    loop_blocked: str
    no_retry: str
    todo: str
    cancelled: str
    todo_age: str
    todo_ages: str
    todo_called: str
    called: str
    not_called: str
    more_open: str
    steps: str
    last_step: str
    budget_tokens: str
    budget_usd: str
    budget_seconds: str
    budget_plenty: str
    budget_estimated: str
    budget_low: str
    budget_spent: str
    last_turn: str
    reminder: str
    stale_reminder: str
    uncalled_reminder: str
    called_reminder: str
    omitted: str


WORDINGS = {
    "en": Wording(
        system_note=(
            "The application adds an <agent_status> block to the end of some messages, with exact call counts, "
            "limits, errors and the TODO list; the newest figures replace older ones."
        ),
        call="{name}: 1 call",
        calls="{name}: {calls} calls",
        in_total=" in total",
        own_calls=", {calls} by this agent",
        failed=", {failures} failed",
        all_tools="all tools",
        no_target="(no {per})",
        quota="{name}: {used}/{limit} calls",
        unused_quota="{name}: limit {limit} calls per {per}",
        unused_amount="{name}: limit {limit} {unit} per {per}",
        amount="{name}: {used}/{limit} {unit}",
        left=", {left} more allowed",
        either=" or ",
        matching="{name} (matching)",
        shared=" across conversations",
        tenant=" for this tenant",
        window=" in {time}",
        reached=", limit reached",
        exceeded=", limit exceeded",
        asks=", another needs a person's approval",
        forbidden="{name}: not allowed",
        same_target=" for the same {per}",
        overruled=", but another rule refuses it",
        finishing="finishing",
        unknown="unknown",
        fact_total="{name}: each {per} counted once, {count} in total",
        fact_group="{per} count with {field} {value}: {count}",
        opens=", next in {time}",
        unreadable="{name}: count unknown, the store is unavailable",
        store_down="counts: unknown, the store is unavailable",
        unknown_past="earlier calls: unknown, not in these counts",
        error="error {kind}",
        in_a_row=", {streak} in a row",
        at=" at {frame}",
        repeat="loop: {tools}, same call and result {count} times",
        cycle="loop: {tools}, same cycle {count} times",
        same_error="loop: {tools}, same error {count} times",
        same_call="loop: {tools}, same call {count} times",
        loop_advice="; a different approach may work",
        loop_blocked="; another will not run",
        no_retry="no more retries are allowed",
        todo="todo {completed}/{total} completed",
        cancelled=", {cancelled} cancelled",
        todo_age=", last updated 1 call ago",
        todo_ages=", last updated {calls} calls ago",
        todo_called=", matching calls for {count} more",
        called="matching call made: {item}",
        not_called="no matching call yet: {item}",
        more_open="{count} more open",
        steps="steps left: {left} of {total}",
        last_step=", the last one is for the answer",
        budget_tokens="tokens left: {left} of {total}",
        budget_usd="dollars left: {left} of {total}",
        budget_seconds="time left: {left} of {total}",
        budget_plenty="over {percent}%",
        budget_estimated=", estimated",
        budget_low="budget: nearly spent, it is time to answer",
        budget_spent="budget: spent, it is time to answer",
        last_turn="budget: spent; no tool will run, and this last turn is for the answer",
        reminder=(
            "These TODO items are still open: {items}. "
            "Do the next one, mark it done or cancelled, or say what blocks it."
        ),
        stale_reminder=(
            "The TODO list may be out of date: these are still open: {items}. "
            "Update it: mark as completed what you have done. Then do the rest, or say what blocks it."
        ),
        uncalled_reminder=(
            "Your last reply ran no tool. No call has matched these open items yet: {items}. "
            "Call the tool for {first} now, unless a real result shows it done, or say what blocks it."
        ),
        called_reminder=(
            "Every open TODO item has a matching call. "
            "Check the results for work that is not on the list, and do it. Then mark as completed what is done."
        ),
        omitted="not shown: {count} more",
    ),
    "zh": Wording(
        system_note=(
            "应用程序会在部分消息末尾附加 <agent_status> 块，"
            "给出准确的调用次数、限额、错误和待办清单；以最新的数字为准。"
        ),
        call="{name}: 1 次调用",
        calls="{name}: {calls} 次调用",
        in_total="（合计）",
        own_calls="，其中本代理 {calls} 次",
        failed="，{failures} 次失败",
        all_tools="全部工具",
        no_target="(缺少 {per})",
        quota="{name}: {used}/{limit} 次调用",
        unused_quota="{name}: 每个 {per} 限 {limit} 次",
        unused_amount="{name}: 每个 {per} 限 {limit} {unit}",
        amount="{name}: {used}/{limit} {unit}",
        left="，还可用 {left}",
        either=" 或 ",
        matching="{name}（符合条件）",
        shared="（所有会话合计）",
        tenant="（本租户合计）",
        window="（{time} 内）",
        reached="，已达上限",
        exceeded="，已超上限",
        asks="，再调用须经人工批准",
        forbidden="{name}: 不允许",
        same_target="（同一 {per}）",
        overruled="，但被另一条规则拒绝",
        finishing="结束任务",
        unknown="未知",
        fact_total="{name}: 每个 {per} 计一次，共 {count}",
        fact_group="{field} 为 {value} 的 {per} 数: {count}",
        opens="，{time} 后可再调用",
        unreadable="{name}: 次数未知，存储不可用",
        store_down="计数: 未知，存储不可用",
        unknown_past="更早的调用: 未知，未计入",
        error="错误 {kind}",
        in_a_row="，连续 {streak} 次",
        at="，位于 {frame}",
        repeat="循环: {tools}，相同调用和结果 {count} 次",
        cycle="循环: {tools}，相同序列 {count} 次",
        same_error="循环: {tools}，相同错误 {count} 次",
        same_call="循环: {tools}，相同调用 {count} 次",
        loop_advice="；换一种方法可能有效",
        loop_blocked="；再次调用不会执行",
        no_retry="不允许再重试",
        todo="待办 {completed}/{total} 已完成",
        cancelled="，{cancelled} 项已取消",
        todo_age="，1 次调用前更新",
        todo_ages="，{calls} 次调用前更新",
        todo_called="，另有 {count} 项已有对应调用",
        called="已有对应调用: {item}",
        not_called="未见对应调用: {item}",
        more_open="另有 {count} 项未完成",
        steps="剩余步数: {left}（共 {total}）",
        last_step="，最后一步用于作答",
        budget_tokens="剩余 token: {left}（共 {total}）",
        budget_usd="剩余美元: {left}（共 {total}）",
        budget_seconds="剩余时间: {left}（共 {total}）",
        budget_plenty="{percent}% 以上",
        budget_estimated="，估计值",
        budget_low="预算: 即将用完，该作答了",
        budget_spent="预算: 已用完，该作答了",
        last_turn="预算: 已用完；工具不再执行，最后一步用于作答",
        reminder="以下待办尚未完成：{items}。请继续下一项，将其标为已完成或已取消，或说明受阻的原因。",
        stale_reminder="待办清单可能已过时，仍列着：{items}。请先把做完的标为已完成，再做其余的，或说明受阻的原因。",
        uncalled_reminder=(
            "你的上一条回复没有调用工具。以下待办项尚未见对应调用: {items}。"
            "除非真实结果表明 {first} 已完成，否则请现在为它调用工具，或说明受阻原因。"
        ),
        called_reminder="每项未完成的待办都已有对应调用。请查看结果中是否有清单之外的工作并完成它，再把做完的标为已完成。",
        omitted="未显示: 另有 {count} 项",
    ),
}
