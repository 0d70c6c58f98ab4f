"""Quotas under many processes, kills and restarts, and what admission costs."""

import warnings

# These workers guard tools with no model to show a bar to, and each of hundreds of processes would say so.
warnings.filterwarnings("ignore", "Calls to .* are guarded, but no request")
