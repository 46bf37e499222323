"""A loopback stand-in for the Hub, which answers what `huggingface_hub` asks to upload and download."""

import base64
import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "hf_of_me"  # may write under the owner "me"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.revisions, self.private, self.storage, self.requests = {}, set(), {}, []
        self.drop = None  # a request whose path holds this gets no answer

    def commit(self, repo, files):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        for name in (commit, "main"):
            self.revisions.setdefault(repo, {})[name] = (commit, files)
        return commit


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.requests.append(path)
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if hub.drop and hub.drop in path:
            return None
        if path.startswith("/storage/"):
            hub.storage[hashlib.sha256(body).hexdigest()] = body
            return self.reply_json({})
        if not self.logged_in():
            return self.reply_json({"error": f"Invalid credentials: {self.headers['Authorization']}"}, 401)
        if "/commit/" in path:
            return self.commit(path.removeprefix("/api/models/").partition("/commit/")[0], body)
        request = json.loads(body)
        if path == "/api/repos/create":
            return self.create(request)
        if "/preupload/" in path:
            modes = {
                file["path"]: "lfs" if file["path"].endswith(".safetensors") else "regular" for file in request["files"]
            }
            return self.reply_json(
                {"files": [{"path": k, "uploadMode": v, "shouldIgnore": False} for k, v in modes.items()]}
            )
        if path.endswith("/objects/batch"):
            actions = {"upload": {"href": f"{hub.url}/storage/"}}
            return self.reply_json({"objects": [item | {"actions": actions} for item in request["objects"]]})
        return self.reply_json({}, 200 if path == "/api/validate-yaml" else 404)

    do_PUT = do_POST

    def create(self, request):
        hub, repo = self.server, f"{request['organization']}/{request['name']}"
        if request["organization"] != "me":
            return self.reply_json({"error": "You don't have the rights to create a model under this namespace"}, 403)
        status = 409 if repo in hub.revisions else 200
        if status == 200 and (request.get("private") or request.get("visibility") == "private"):
            hub.private.add(repo)
        hub.revisions.setdefault(repo, {})
        return self.reply_json({"url": f"{hub.url}/{repo}"}, status)

    def commit(self, repo, body):
        hub = self.server
        files = dict(hub.revisions[repo].get("main", (None, {}))[1])
        for line in map(json.loads, body.splitlines()[1:]):
            file = line["value"]
            files[file["path"]] = (
                hub.storage[file["oid"]] if line["key"] == "lfsFile" else base64.b64decode(file["content"])
            )
        commit = hub.commit(repo, files)
        self.reply_json({"commitUrl": f"{hub.url}/{repo}/commit/{commit}", "commitOid": commit})

    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        repo, _, rest = self.path.removeprefix("/api/models")[1:].partition("/resolve/")
        revision, _, name = rest.partition("/")
        if repo not in hub.revisions or (repo in hub.private and not self.logged_in()):
            return self.reply(401, {"X-Error-Code": "RepoNotFound"})
        if not rest:
            return self.reply_json({"id": repo, "private": repo in hub.private})
        if revision not in hub.revisions[repo]:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        commit, files = hub.revisions[repo][revision]
        if name not in files:
            return self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        self.reply(200, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(files[name]).hexdigest()}"'}, files[name])

    do_HEAD = do_GET

    def logged_in(self):
        return self.headers["Authorization"] == f"Bearer {TOKEN}"

    def reply_json(self, value, status=200):
        self.reply(status, {"Content-Type": "application/json"}, json.dumps(value).encode())

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command != "HEAD":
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
