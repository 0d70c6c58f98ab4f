"""What the bar costs in tokens and money, computed from recorded runs."""
