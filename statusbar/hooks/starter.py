"""The `statusbar.toml` that the installer writes where there is none."""

STARTER = """\
## Rules for coding agents. They mean the same in Claude Code, Codex and Gemini CLI, so commit this file.
## Each holds for one conversation, with its subagents, compactions and resumes.
## To switch one on, delete the "# " at the start of each of its lines. A change applies from the next call.
## Where they say pytest, put your own test command, such as "go test" or "npm test".

## At most two pushes, and then you are asked.
# [[quotas]]
# tool = "(shell)"
# command = "git push"
# limit = 2
# on_limit = "ask"

## At most eight edits to one file.
# [[quotas]]
# tool = "(edit)"
# per = "(file)"
# limit = 8

## No rerun of failing tests until something was edited.
# [[rules]]
# kind = "prerequisite"
# tool = "(shell)"
# command = "pytest"
# after = "(edit)"
# since = { tool = "(shell)", command = "pytest", failed = true }

## No commit until the tests have passed since the last edit.
# [[rules]]
# kind = "prerequisite"
# tool = "(shell)"
# command = "git commit"
# after = { tool = "(shell)", command = "pytest" }
# since = "(edit)"

## No finishing while the tests fail or the TODO list is open.
# [[rules]]
# kind = "prerequisite"
# tool = "(finish)"
# after = { tool = "(shell)", command = "pytest" }
# since = { tool = "(shell)", command = "pytest", failed = true }

## At most $5. For a number of tokens, write a line such as tokens = 2_000_000.
# [budget]
# usd = 5
"""
