"""A loopback stand-in for the Hub, which answers what `huggingface_hub` asks when it downloads a file."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.revisions, self.tokens, self.requests = {}, {}, []

    def commit(self, repo, files, *names):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        for name in (commit, "main", *names):
            self.revisions.setdefault(repo, {})[name] = (commit, files)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        repo, _, rest = self.path[1:].partition("/resolve/")
        revision, _, name = rest.partition("/")
        allowed = repo not in hub.tokens or self.headers["Authorization"] == f"Bearer {hub.tokens[repo]}"
        if repo not in hub.revisions or not allowed:
            return self.reply(401, {"X-Error-Code": "RepoNotFound"})
        if revision not in hub.revisions[repo]:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        commit, files = hub.revisions[repo][revision]
        if name not in files:
            return self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        self.reply(200, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(files[name]).hexdigest()}"'}, files[name])

    do_HEAD = do_GET

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serve():
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
