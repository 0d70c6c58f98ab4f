"""Counting a command in a shell line, with real Bash as the judge wherever it can be."""

import random
import shlex
import shutil
import subprocess
import sys

import pytest

from statusbar.tracker.commands import check_command, times_run
from statusbar.tracker.shell import commands_in, read_line

# Notes a push, after passing over git's own options.
STUB = """#!/bin/sh
while :; do case $1 in -C|-c|--git-dir) shift 2;; -*) shift;; *) break;; esac; done
if [ "$1" = push ]; then echo >> "$PUSHES"; fi
"""

# Every branch of these runs, so Bash gives the answer.
ONCE = [
    *r"""git push
git add . && git commit -m x && git push origin main
false || git push
git status; git push;
git push & wait
git push 2>&1 | tail -1
true | git push |& cat
(cd . && git push)
{ git push; } >log
! git push
x=$(git push)
export x="$(git push)"
echo "done: $(git push)"
echo `git push`
echo "`git push`"
echo `true` `git push`
echo `echo \`git push\``
echo ${x:-$(git push)}
echo ${x:-`git push`}
x=a; echo ${x#$(git push)}
echo $((1 + $(git push; echo 1)))
echo "$(echo ")"; git push)"
cat <(git push)
x=(a $(git push))
[[ -z $(git push) ]]
[ -d . ] && git push && [ -d . ]
A=1 B="two words" git push
>log git push
git >log push
true && git 2>/dev/null push
./bin/git push
"$PWD"/bin/git push
\git push
"git" 'push'
g"i"t pu\sh
git $'pu\x73h'
git $"push"
git -C repo push
git -C stash push
git -c user.name=x -c k=v push
git --no-pager push
git --git-dir .git push
git --git-dir=.git push
bash -c 'git push'
sh -ec "cd . && git push"
bash -e -o pipefail +x -c 'git push'
bash -euo pipefail -c 'git push'
bash -c -- 'git push'
bash -c "sh -c 'git push'"
bash -c '"$@"' name git push
bash <<< 'git push'
echo 'git push' | sh
printf '%s\n' 'git push' | bash -s
eval git push
eval "true; git push"
trap 'git push' EXIT
env git push
env -u HOME A=1 git push
env -S 'git push'
timeout 5 git push
timeout -s KILL -k 1 5s git push
timeout --signal=KILL 5 nice -n 5 nohup git push
nice -5 git push
command git push
exec git push
time git push
time -p git push
time { git push; }
time (git push)
stdbuf -oL git push
flock lock git push
flock lock -c 'git push'
echo origin | xargs git push
echo origin | xargs -n 1 -I {} git push {}
echo origin | xargs -I{} sh -c 'git push {}'
find . -maxdepth 0 -exec git push {} \;
find . -maxdepth 0 -exec true {} + -execdir git push ';'
if git push; then true; fi
if false; then true; else git push; fi
case a in b) true;; a|c) git push;; esac
until git push; do true; done
echo a | while read x; do git push; done
for ((i = 0; i < 1; i++)); do git push; done
for verb in pull push; do git $verb; done
ship() { git push; }; ship
function retry { "$@"; }; retry git push
line="git push"; $line
line="git push"; eval "$line"
GIT=git; "${GIT}" push
$SUDO git $OPTIONS push
git push # git push
echo a#b; git push
echo 商家 "é $(git push) é"
git commit -m "git push" && git push""".splitlines(),
    "git status\ngit push\n",
    "git \\\n  push",
    "gi\\\nt pu\\\nsh",
    "true\n\\git push",
    "true # it's done\ngit push",
    "echo a | cat | cat\ngit push > log",
    "echo git push |\n  sh",
    "cat <<END\n$(git push)\nEND",
    'cat <<END\n  it\'s "$(git push)" (really\nEND',
    "cat <<END\n`git push`\nEND",
    "cat <<END | git push\ntext\nEND",
    "cat <<END && git push\ngit push\nEND",
    "cat <<END; git push\ntext\nEND",
    "cat <<'END' >notes\ngit push\nEND\ngit push",
    '(cat <<END; true\ntext\nEND\n) | (cat\necho "$(git push)"\n)',
    "bash <<'END'\ngit push\nEND",
    "cat <<END | sh\ngit push\nEND",
    "git commit -m \"$(cat <<'END'\nDon't git push (yet)\nEND\n)\" && git push",
]
NEVER = [
    *r"""git status
git stash push
git --no-pager stash push
git -C push status
git log --grep push
git pushy
git "push origin"
git; push
echo git push
echo "a; git push"
echo 'a && git push $(git push)'
echo "\$(git push) \`git push\`"
echo a\; git push
echo >git push
grep -r "git push" .
git commit -m "git push"
# git push
true # && git push
command -v git push
type git push
x="git push"
x=(git push)
for word in git push; do true; done
env echo git push
timeout 5 echo git push
bash -c 'echo git push'
bash -c true git push
echo git push | cat
echo 'git push' | sh -c cat
find . -name git -o -name push
legit push""".splitlines(),
    "git\npush",
    "echo 'a\ngit push\n'",
    "cat <<END\ngit push\nEND",
    "cat <<-END\n\tgit push\n\tEND",
    "cat <<'END'\n$(git push) `git push`\nEND",
    "cat <<\\END\n$(git push)\nEND",
    "cat <<END\nRun \\$(git push)\nEND",
]
SEVERAL = [
    ("git push && git push --tags", 2),
    ("git push $(git push)", 2),
    ('for remote in a "b c" d; do git push $remote; done', 3),
    ("for a in {1..4}; do for b in 1 2; do git push; done; done", 8),
    ("ship() { git push; }; twice() { ship; ship; }; twice; ship", 3),
    ('remotes="a b"; for remote in $remotes; do git push; done', 2),
]


@pytest.fixture
def bash(tmp_path):
    """Runs a line, and returns how many pushes a stub of git saw."""
    if not all(map(shutil.which, ("bash", "flock", "timeout", "stdbuf"))):
        pytest.skip("Bash and the GNU tools are needed as the judge")
    stub, pushes = tmp_path / "bin" / "git", tmp_path / "pushes"
    stub.parent.mkdir()
    stub.write_text(STUB)
    stub.chmod(0o755)

    def run(line):
        pushes.write_text("")
        environment = {"PATH": f"{stub.parent}:/usr/bin:/bin", "PUSHES": str(pushes)}
        command = ["bash", "-c", line]
        subprocess.run(
            command, cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
        return len(pushes.read_text())

    return run


@pytest.mark.parametrize(("line", "times"), [(line, 1) for line in ONCE] + [(line, 0) for line in NEVER] + SEVERAL)
def test_counts_what_bash_runs(bash, line, times):
    assert (times_run("git push", line), bash(line)) == (times, times)


def composed(rng, depth):
    if not depth:
        line = rng.choice(ONCE + NEVER)
        # These would end the shell or act on its other commands.
        return composed(rng, 0) if line.startswith(("exec", "trap", "#", "x=")) else line.strip()
    first, second = composed(rng, depth - 1), composed(rng, rng.randrange(depth))
    return rng.choice(
        [
            f"{first}\n{second}",
            f"({first}\n) | (cat\n{second}\n)",
            f"{{ {first}\ntrue; }} && {{ {second}\n}}",
            f'echo "$( {first}\n)"',
            f"if true; then {first}\nfi",
            f"for n in 1 2; do {first}\ndone",
            f"env A=1 bash -c {shlex.quote(first)}",
            f"eval {shlex.quote(first)}",
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_random_lines_agree_with_bash_or_err_on_the_safe_side(bash, seed):
    rng, read = random.Random(seed), 0
    for line in [composed(rng, rng.randint(1, 3)) for _ in range(40)]:
        counted, ran = times_run("git push", line), bash(line)
        complete = commands_in(line)[1]
        assert counted == ran if complete else counted >= min(ran, 1), line
        read += complete
    assert read >= 30


@pytest.mark.parametrize(
    ("command", "line", "times"),
    [
        ("git push", ["git", "push", "origin"], 1),
        ("git push", ["bash", "-lc", "git push; git push"], 2),
        ("git push", ["echo", "a", "&&", "git", "push"], 0),
        ("git push", ["git", "commit", "-m", "$(git push)"], 0),
        ("git push", ["git push"], 1),
        ("git push", [], 0),
        ("git push", [r"C:\Program Files\Git\cmd\Git.EXE", "push"], 1),
        ("git push", ["powershell.exe", "-NoProfile", "-Command", "git status; git push"], 1),
        ("git push", "cmd /c git.exe push", 1),
        ("git push", "git status\r\ngit push\r\n", 1),
        ("git push", "git push '\ud83d\0'", 1),
        ("git push", "sudo -Eu deploy -- A=1 /usr/bin/git push", 1),
        ("git push", "sudo -u git push", 0),
        ("git push", "sudo -l git push", 0),
        ("git push", "su - deploy -c 'git push'", 1),
        ("git push", "ssh -p 22 host 'cd app && git push'", 1),
        ("git push", "if test -f a; then git push a; else git push b; fi", 2),
        ("git push", "while true; do git push; done", 1),
        ("git push", "for n in {1..1000000}; do git push; done", 1_000_000),
        ("git push", "ship() { git push; }", 1),
        ("git push", "ship() { git push || ship; }; ship", 1),
        ("git stash push", "git stash push -m x", 1),
        ("git", "git status | grep git", 1),
        ("git", "case $1 in a) true;; git) true;; esac", 0),
        ("sudo", "env sudo ls", 1),
        ("npm publish", "npm --prefix x publish", 1),
        ("npm publish", "npm.cmd --silent publish", 1),
        ("npm publish", "npm run publish", 0),
        ("npm publish", "npm --prefix=x run publish", 0),
        ("cargo publish", "cargo +nightly publish", 1),
        ("kubectl delete", "kubectl -n x delete pod y", 1),
        ("kubectl delete", "kubectl -n x get delete", 0),
        ("kubectl delete pod", "kubectl delete -n x pod y", 1),
        ("kubectl delete --namespace prod", "kubectl --namespace=prod delete pod y", 1),
        ("kubectl delete --namespace=prod", "kubectl --namespace prod delete pod y", 1),
        ("kubectl delete --namespace prod", "kubectl --namespace test delete pod y", 0),
        ("pip install", "uv run python3.12 -m pip install x", 1),
        ("./deploy.sh", "bash scripts/deploy.sh; cat deploy.sh", 1),
        ("git push --force", "git push origin main --force", 1),
        ("git push --force", "git push -uf origin", 1),
        ("git push --force", "git push origin; git fetch --force", 0),
        ("git push --force", "git push --force-with-lease", 0),
        ("rm -rf", "rm -fr a; rm -r -f b; rm c -Rfv; rm --recursive --force d", 4),
        ("rm -rf", "rm -r a; rm -f b; rm -- -rf", 0),
        ("rm -rf /", "rm -rf a /; rm -rf /tmp", 1),
        ("find -delete", "find . -delete; find . -depth -ls", 1),
    ],
)
def test_patterns_wrappers_and_argument_lists(command, line, times):
    assert times_run(command, line) == times


@pytest.mark.parametrize(
    ("line", "times"),
    [
        ("git push 'unclosed", 1),
        ("git -C a push; git 2>&1 push; fi (", 2),
        ("echo 'git push' )", 1),
        ("git status; push )", 0),
        ("$(" * 5000 + "git push" + ")" * 5000, 1),
        ("eval " * 5000 + "git push", 1),
        ("nice " * 5000 + "git push", 1),
        ("git push;" * 100_000, 100_000),
        ("cat <<END\n" + "$a " * 50_000 + "\nEND\ngit push", 1),
        ("a=12345678;" + "a=$a$a;" * 100 + "git push", 1),
        ("for a in 1 2 3 4 5 6; do " * 20 + "true" + "; done" * 20 + "; git push", 1),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_line_that_is_broken_or_too_much_work_counts_every_mention(line, times):
    assert (times_run("git push", line), commands_in(line)[1]) == (times, False)


def test_long_ordinary_lines_are_still_read_exactly():
    assert times_run("git push", "cat >notes <<'END'\n" + "Then run git push.\n" * 10_000 + "END") == 0
    assert times_run("git push", "echo git push && " * 2000 + "git push") == 1


def test_any_text_gets_an_answer():
    rng = random.Random(0)
    pieces = [
        *"\"'`\\(){}[]<>|&;$#=\n ",
        "$(",
        "${",
        "<<E",
        "\nE\n",
        "é",
        "for a in ",
        "do ",
        "done",
        "{1..2}",
        " sh -c ",
    ]
    for _ in range(1500):
        assert times_run("git push", "git push\n" + "".join(rng.choices(pieces, k=rng.randint(1, 12)))) >= 1


def test_a_line_is_parsed_once_for_all_quotas():
    read_line.cache_clear()
    assert [times_run(command, "git push && rm -rf a") for command in ("git push", "rm -rf", "git")] == [1, 1, 1]
    assert read_line.cache_info().misses == 1


def test_the_parser_is_not_loaded_for_a_line_without_the_commands_words():
    program = """import sys
from statusbar.tracker.commands import check_command, times_run
check_command("git push")
assert times_run("git push", "git status") == 0 and "tree_sitter" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (" ", "program's name"),
        ("--force", "program's name"),
        ("A=1 git push", "program's name"),
        ("git add && git push", "one plain command"),
        ("git add\ngit push", "one plain command"),
        ("git $verb", "one plain command"),
        ("git 'push", "unclosed quote"),
        ("git push*", "no wildcards"),
        (["git", "push"], "must be text"),
    ],
)
def test_a_pattern_that_cannot_work_is_refused_in_one_line(command, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        check_command(command)
    assert "\n" not in str(caught.value)
