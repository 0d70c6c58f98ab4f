# Zensical, the successor of Material for MkDocs, reads this file. Build the site with `python -m manual.site`, which
# first copies docs/ and the files that it links to into docs_dir.
site_name: agent-statusbar
site_description: Counts an LLM agent's tool calls, enforces limits on them, and shows both to the model.
docs_dir: build/site-sources
site_dir: build/site
strict: true

validation:
  invalid_links: true
  invalid_link_anchors: true

theme:
  font: false # the site makes no request to any other host
  features:
    - content.code.copy
    - navigation.footer
    - navigation.tabs
    - navigation.sections
    - search.highlight
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: lucide/sun, name: Switch to dark mode }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: lucide/moon, name: Switch to light mode }

extra_css:
  - site.css

# Only what GitHub renders too, so that a page reads the same in both.
markdown_extensions:
  - tables
  - pymdownx.highlight:
      pygments_lang_class: true # for site.css
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

nav:
  - Start:
      - Home: index.md
      - Tutorial: tutorial.md
      - Concepts: concepts.md
      - Choosing: choosing.md
      - Changelog: repository/CHANGELOG.md
  - Guides:
      - guides/limit-calls.md
      - guides/payments.md
      - guides/budgets.md
      - guides/facts.md
      - guides/frameworks.md
      - guides/proxy.md
      - guides/coding-agents.md
      - guides/production.md
      - guides/logs.md
      - guides/measuring.md
  - Reference:
      - Names and settings:
          - Python: reference/python.md
          - Commands: reference/commands.md
          - Settings: reference/settings.md
          - Events: reference/events.md
      - Limits and the bar:
          - Quotas and the guard: reference/quotas.md
          - Rules: reference/rules.md
          - Facts: reference/facts.md
          - Budgets: reference/budgets.md
          - Conversations: reference/conversations.md
          - The bar: reference/bar.md
          - Errors and hints: reference/errors.md
      - Integrations:
          - OpenAI: reference/openai.md
          - Anthropic: reference/anthropic.md
          - Gemini: reference/gemini.md
          - MCP: reference/mcp.md
          - Frameworks: reference/frameworks.md
          - Adapters: reference/adapters.md
          - Coding agents: reference/coding-agents.md
          - Proxy: reference/proxy.md
      - Operations and tools:
          - Stores: reference/stores.md
          - Operating: reference/operating.md
          - Privacy: reference/privacy.md
          - Replay: reference/replay.md
          - Harness: reference/harness.md
          - Benchmarks: reference/benchmarks.md
          - A local model: reference/local-model.md
  - Measurements:
      - Results: measurements/results.md
      - Cost: measurements/cost.md
      - Exactness: measurements/exactness.md
      - Speed: measurements/speed.md
      - Peers: measurements/peers.md
      - Compatibility: measurements/compatibility.md
  - Development:
      - Architecture: development/architecture.md
      - Testing: development/testing.md
