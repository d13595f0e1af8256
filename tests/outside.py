"""Stand-ins for the services outside Longtalk. Each has an address, and listens only once it is started."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from launch import free_ports


class _Late(ExitStack):
    def __init__(self):
        super().__init__()
        (self.port,) = free_ports(1)


class Postgres(_Late):
    @property
    def url(self):
        return f"postgresql+psycopg://postgres@127.0.0.1:{self.port}/postgres"

    def start(self):
        folder = self.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:  # It refuses to run as root.
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        subprocess.run(
            ["initdb", "--no-sync", "-A", "trust", "-U", "postgres", "-E", "UTF8", folder],
            check=True,
            **options,
        )
        command = ["postgres", "-D", folder, "-h", "127.0.0.1", "-p", str(self.port), "-k", folder]
        server = self.enter_context(subprocess.Popen(command, **options))
        self.callback(server.send_signal, signal.SIGQUIT)


class _Request(BaseHTTPRequestHandler):
    def do_GET(self):
        with suppress(ConnectionError):
            self.server.answer(self)

    do_CONNECT = do_HEAD = do_POST = do_GET  # noqa: N815

    def begin(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def reply(self, status, body, **headers):
        self.begin(status, Content_Length=len(text := json.dumps(body).encode()), **headers)
        if self.command != "HEAD":
            self.wfile.write(text)

    def log_message(self, *_):
        pass


class _Http(_Late):
    status = 200
    """Anything else is the answer to every request."""

    def start(self):
        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", self.port), _Request))
        server.socket.listen(256)
        server.answer = lambda call: self.answer(call) if self.status == 200 else call.reply(self.status, {})
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.callback(server.shutdown)
        return self


class Hub(_Http):
    """A model hub that offers the files of a folder under each of the names in `models`."""

    _COMMIT = "c" * 40

    def __init__(self, models):
        super().__init__()
        self.url, self._models = f"http://127.0.0.1:{self.port}", models

    def answer(self, call):
        path = call.path.partition("?")[0]
        owner, name, route, _, file = [
            *path.removeprefix("/api/models").strip("/").split("/", 4),
            "",
            "",
            "",
            "",
        ][:5]
        if (folder := self._models.get(model := f"{owner}/{name}")) is None:
            return call.reply(404, {}, X_Error_Code="RepoNotFound")
        files = {str(each.relative_to(folder)): each for each in Path(folder).rglob("*") if each.is_file()}
        tags = {name: hashlib.sha1(name.encode()).hexdigest() for name in files}
        if route == "tree":
            sizes = {name: each.stat().st_size for name, each in files.items() if not file}
            return call.reply(
                200, [{"type": "file", "path": n, "size": sizes[n], "oid": tags[n]} for n in sizes]
            )
        if route != "resolve":
            return call.reply(
                200, {"id": model, "sha": self._COMMIT, "siblings": [{"rfilename": n} for n in files]}
            )
        if file not in files:
            return call.reply(404, {}, X_Error_Code="EntryNotFound", X_Repo_Commit=self._COMMIT)
        call.begin(
            200, ETag=tags[file], X_Repo_Commit=self._COMMIT, Content_Length=files[file].stat().st_size
        )
        if call.command == "GET":
            with files[file].open("rb") as source:
                shutil.copyfileobj(source, call.wfile)
        return None


class Proxy(_Http):
    """Passes nothing on, and keeps the line of each request in `asked`."""

    def __init__(self):
        super().__init__()
        self.asked = []
        names = "http_proxy", "https_proxy", "all_proxy", "grpc_proxy"
        self.variables = dict.fromkeys([*names, *map(str.upper, names)], f"http://127.0.0.1:{self.port}")
        self.variables |= dict.fromkeys(["no_proxy", "NO_PROXY", "no_grpc_proxy"])
        """The environment of a process behind it. A variable that is None must be unset."""

    def answer(self, call):
        self.asked.append(call.requestline)
        call.reply(502, {})

    def stand_before_this_process(self, monkeypatch):
        for name, value in self.variables.items():
            monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name, raising=False)


class Upstream(_Http):
    """Calls itself vLLM. It says one word, and to "Hold on" one more every five seconds until `release`."""

    def __init__(self, model, context_tokens=32_768):
        super().__init__()
        self.url, self.release = f"http://127.0.0.1:{self.port}/v1", threading.Event()
        self._card = {"id": model, "owned_by": "vllm", "max_model_len": context_tokens}
        self.callback(self.release.set)

    def answer(self, call):
        if call.path == "/v1/models":
            return call.reply(200, {"data": [self._card]})
        if call.path != "/v1/chat/completions":
            return call.reply(404, {})
        asked = json.loads(call.rfile.read(int(call.headers["Content-Length"])))["messages"][-1]["content"]

        def send(**choice):
            call.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())

        call.begin(200, Content_Type="text/event-stream")
        send(delta={"content": "word "})
        while "Hold on" in asked and not self.release.wait(5):
            send(delta={"content": "word "})
        return send(finish_reason="stop")
