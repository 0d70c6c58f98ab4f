r"""What the bar costs in tokens and money, computed from recorded runs. docs/measurements/cost.md has the figures.

The suite needs no model, but does need tiktoken's vocabulary (see docs/reference/replay.md). It reads Chat
Completions runs of up to 500 steps, in any form that replay reads. The published figures use the default settings.

Method and limits:

- Each turn of the model is one request. The arms (arms.py) keep the recorded turns, so the figures hold the bar's cost
  and none of its savings. Our arm sends every bar so far; the other two send one full bar.
- A bar's size hardly depends on the result's, so it weighs most where prompts and results are short.
- Tokens are o200k_base counts of the text, calls, results and tool definitions, for every provider. Message framing,
  media and hidden reasoning are left out. They would raise the bill, and so lower the bar's share of it.
- The optional `system_note` and the `write_todos` schema are not counted.
- caches.py has each provider's rules. A bar can lift a short prompt over the smallest hit, and so lower a run's bill.
- Prices are the list prices in the installed `genai-prices`, with their tiers. Nothing is fetched.
- Break-even is the arm's added cost, divided by the steps and by the price of an output token.

The check against a real server tests the prefix rule and the way the arms are built. This rewrites its table too:

    python -m benchmarks local --model SmolLM2-135M-Instruct --threads 1 -- sh -c \
      'python -m benchmarks cost --data RUNS --page docs/measurements/cost.md \
        --base-url $OPENAI_BASE_URL --model $STATUSBAR_MODEL'
"""
