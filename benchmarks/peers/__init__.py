"""Our limits beside other limiters, in their own frameworks, with a scripted model.

docs/measurements/peers.md has the figures.

Hard cases:

- Ours has `Quota("dial", 3, per="merchant")`. For the crash and the rebuilt agent it has a SQLite store, and each
  resumption makes a new `StatusBar`.
- LangChain's is `ToolCallLimitMiddleware(tool_name="dial", thread_limit=3)` with `TodoListMiddleware`, and a
  checkpointer that outlives each rebuilt agent. It claims no limits per target or across threads.
- The budget package is `budgeted(dial, limit=3, on_exhaust=...)` on one agent, as in its README. An agent for each
  user would get "a second user" right and the shared quota wrong. It claims no limits per target, store or TODO list.
- The scripted summary mentions neither the list nor the counts.

For side effects, effect_arms.py and edictum_arms.py have each product's rules, and effect_rig.py has the agent.

For budgets, a scripted server behind the real OpenAI SDK adds up what it bills. Ours is `Budget` on a wrapped
client, and AgentGuard is `BudgetGuard` with `patch_openai`. `UsageLimits` counts ahead on the Responses API. For the
restarts, the application saves Pydantic AI's `RunUsage`; the others have stores.

Each time is the median over 200 steps of the difference from the bare agent, with which the others take turns.
`ChatOpenAI` talks to a mock transport, and the stub only converts the tools' schemas. The checkpointer and our store
are in memory. The command does not run the stub with a checkpointer.

A guarded call is timed over 50 sessions of 100 calls to an async tool that does no work. Ours is `Quota("dial", 100)`
in a named conversation, and Edictum's is `max_calls_per_tool={"dial": 100}` in a named session, through `Edictum.run`.
Both keep their defaults: a store in memory, a check of each result for failure, and a record of each call.

The command fails if ours gets a hard case wrong, adds more time in any set-up, or takes longer over a call.
"""
