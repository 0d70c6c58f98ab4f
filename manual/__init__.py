"""Generates the manual's reference pages, and builds the manual into a site. It is not part of the wheel."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
