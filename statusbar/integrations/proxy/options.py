from statusbar.proxy.options import Options

__all__ = ["Options"]
