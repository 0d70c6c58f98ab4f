"""Writing a conversation's state as the text of a bar.

`render` gathers rows from `counts`, `facts`, `verdicts`, `todos` and `budget`, and `layout` drops any that do not fit.
A full bar has every row. A brief bar has only what has changed since the bar before. Fixed words are in `wording`.
"""
