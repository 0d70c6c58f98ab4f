"""An HTTP proxy that adds the bar and holds back the calls that the bar refuses."""
