"""Checks that adding this package holds no framework back, and that CI tests the lowest bounds that it states."""

import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

# Each framework, with the extra that its users would install.
FRAMEWORKS = {
    "crewai": "crewai",
    "google-adk": "google-adk",
    "langchain": "langchain",
    "langgraph": "langchain",
    "litellm": "",
    "llama-index": "",
    "openai-agents": "openai-agents",
    "pydantic-ai": "pydantic-ai",
    "smolagents": "smolagents",
    "strands-agents": "strands",
}


def pins(text: str) -> dict[str, str]:
    return dict(line.split("==") for line in text.splitlines() if "==" in line)


def resolved(framework: str, *arguments: str) -> str:
    command = ["uv", "pip", "compile", "--quiet", "--no-header", "--no-annotate", "-", *arguments]
    return pins(subprocess.run(command, input=framework, stdout=subprocess.PIPE, text=True, check=True).stdout)[
        framework
    ]


def main() -> None:
    faults = []
    for framework, extra in FRAMEWORKS.items():
        alone = resolved(framework)
        with_us = resolved(framework, "pyproject.toml", *([f"--extra={extra}"] if extra else []))
        print(f"{framework}: {alone} alone, {with_us} with us")
        if alone != with_us:
            faults.append(f"we hold {framework} back from {alone} to {with_us}")
    lowest = pins(Path(".ci/constraints/lowest-3.11.txt").read_text())
    for requirement in map(Requirement, tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]):
        bounds = [Version(one.version) for one in requirement.specifier if one.operator == ">="]
        if requirement.name not in lowest or bounds != [Version(lowest[requirement.name])]:
            faults.append(f"we ask for {requirement}, but test {lowest.get(requirement.name)}; run .ci/stacks --renew")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
