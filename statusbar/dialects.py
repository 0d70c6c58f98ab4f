"""The name by which programs written for the first release find an API's reader."""

from statusbar.apis import api_named as dialect_for

__all__ = ["dialect_for"]
