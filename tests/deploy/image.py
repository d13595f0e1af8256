"""Follows deploy/Dockerfile without Docker: `python tests/deploy/image.py FOLDER TORCH_INDEX=URL`, as root.

The image is a folder, which bubblewrap makes a container's root. This machine's /usr and Python stand in for
the base image. Every other instruction is read from the Dockerfile, and `RUN` runs as it is written.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from string import Template

ROOT = Path(__file__).parents[2]
_SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl"]
_FOR_PIP = ["/etc/resolv.conf", "/etc/hosts", "/etc/pip.conf", "/etc/xdg", "/opt"]
_PATH = "/venv/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Image:
    root: Path

    @property
    def config(self):
        return json.loads((self.root / "image.json").read_text())

    def home(self, uid):
        accounts = [line.split(":") for line in (self.root / "etc/passwd").read_text().splitlines()]
        return {int(account[2]): account[5] for account in accounts}[uid]

    def command(self, arguments, uid=0, mounts=(), host_paths=()):
        """The command that runs `arguments` as process 1 of a container. `mounts` are bubblewrap's flags."""
        shared = [flag for path in (*_SYSTEM, *host_paths) for flag in ("--ro-bind-try", path, path)]
        Path(self.root, sys.base_prefix.lstrip("/")).mkdir(parents=True, exist_ok=True)
        return [
            # bubblewrap cannot signal another user's process, so an outer namespace ends it with the caller.
            *("setpriv", "--pdeathsig=KILL", "unshare", "--pid", "--mount-proc", "--fork", "--kill-child"),
            *(shutil.which("bwrap"), "--unshare-pid", "--as-pid-1", "--chdir", "/"),
            *("--bind", self.root, "/", *shared, "--ro-bind", sys.base_prefix, sys.base_prefix),
            *("--dev", "/dev", "--perms", "1777", "--tmpfs", "/dev/shm", "--proc", "/proc"),
            *("--ro-bind", "/sys", "/sys", *mounts),
            *("setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"),
            *arguments,
        ]


def instructions(arguments):
    """Returns the steps of the last stage and of those that it builds on, from the base image's FROM on."""
    text = re.sub(r"\\\n|^#.*", "", (ROOT / "deploy/Dockerfile").read_text(), flags=re.MULTILINE)
    stages, steps, defaults = {}, None, {}
    for verb, rest in (line.split(maxsplit=1) for line in text.splitlines() if line.strip()):
        if verb == "FROM":
            base, _, name = Template(rest).substitute(defaults | arguments).partition(" AS ")
            stages[name] = steps = list(stages.get(base, [(verb, base)]))
        elif steps is None:
            defaults |= dict([rest.split("=")])
        else:
            steps.append((verb, rest))
    return steps


def build(root, arguments):
    image, config = Image(root), {"env": {"PATH": _PATH}, "user": 0}
    context = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), flags=re.MULTILINE)
    # pip finds its index as it does on this machine.
    variables = {name: value for name, value in os.environ.items() if name.startswith(("PIP_", "SSL_"))}

    def run(*command):
        container = image.command(command, config["user"], host_paths=_FOR_PIP)
        subprocess.run(container, env=variables | config["env"], check=True)

    for verb, rest in instructions(arguments):
        print(verb, rest, flush=True)
        words = shlex.split(rest)
        match verb:
            case "FROM":
                assert rest == "python:{}.{}-slim".format(*sys.version_info), (
                    "Run this on the image's Python."
                )
                _lay_base(root)
                run(Path(sys.base_prefix, "bin/python3"), "-m", "venv", "/venv")
            case "ARG":
                variables |= {rest: arguments[rest]} if rest in arguments else {}
            case "ENV":
                config["env"] |= dict(word.split("=", 1) for word in words)
            case "COPY":
                for source in words[:-1]:
                    assert source in context, f".dockerignore leaves out {source}."
                    _copy(ROOT / source, root / words[-1].lstrip("/"), into=words[-1].endswith("/"))
            case "RUN":
                run("sh", "-c", rest)
            case "USER":
                config["user"] = int(rest)
            case _:
                assert verb in ("EXPOSE", "CMD"), f"{verb} is not understood."
    (root / "image.json").write_text(json.dumps(config))


def _lay_base(root):
    for folder in "etc", "home", "tmp":
        (root / folder).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")


def _copy(source, target, *, into):
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        (target if into else target.parent).mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)


if __name__ == "__main__":
    build(Path(sys.argv[1]).absolute(), dict(argument.split("=", 1) for argument in sys.argv[2:]))
