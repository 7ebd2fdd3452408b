"""A loopback server with the part of the Hub's HTTP API that the real client uses for models."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_test"
REPO = r"(?P<name>[^/]+/[^/]+)"


@dataclass
class Repo:
    private: bool
    commits: dict = field(default_factory=dict)
    head: str = ""

    def commit(self, files):
        files = self.commits.get(self.head, {}) | files
        self.head = hashlib.sha1(repr((self.head, files)).encode()).hexdigest()
        self.commits[self.head] = files
        return self.head


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.large_files, self.requests = {}, {}, []
        self.after_info = lambda: None
        self.forbidden = "^$"  # paths that get a 403


class Handler(BaseHTTPRequestHandler):
    def route(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append((self.command, path))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if re.search(self.server.forbidden, path):
            return self.reply({"error": "You don't have the rights."}, 403)
        routes = {
            "/api/repos/create": self.create,
            "/api/validate-yaml": lambda: self.reply({}),
            "/large/(?P<oid>.+)": self.store,
            f"/api/models/{REPO}(/revision/(?P<revision>.+))?": self.info,
            f"/api/models/{REPO}/tree/(?P<revision>[^/]+)": self.tree,
            f"/api/models/{REPO}/preupload/(?P<revision>.+)": self.preupload,
            f"/api/models/{REPO}/commit/(?P<revision>.+)": self.commit,
            f"/{REPO}.git/info/lfs/objects/batch": self.batch,
            f"/{REPO}/resolve/(?P<revision>[^/]+)/(?P<file>.+)": self.resolve,
        }
        for pattern, action in routes.items():
            if match := re.fullmatch(pattern, path):
                return self.dispatch(action, **match.groupdict())
        return self.reply({"error": "no such route"}, 404)

    do_GET = do_HEAD = do_POST = do_PUT = route

    def dispatch(self, action, name=None, revision=None, **rest):
        signed_in = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if self.command == "POST" and not signed_in:
            return self.reply({"error": "Invalid username or password."}, 401)
        if name:
            self.name, self.repo = name, self.server.repos.get(name)
            if self.repo is None or (self.repo.private and not signed_in):
                return self.reply({}, 404 if signed_in else 401, {"X-Error-Code": "RepoNotFound"})
            self.sha = self.repo.head if revision in (None, "main") else revision
            if self.sha not in self.repo.commits:
                return self.reply({}, 404, {"X-Error-Code": "RevisionNotFound"})
            self.files = self.repo.commits[self.sha]
        return action(**rest)

    def create(self):
        request = json.loads(self.body)
        name = f"{request['organization']}/{request['name']}"
        exists = name in self.server.repos
        if not exists:
            private = request.get("private") or request.get("visibility") == "private"
            self.server.repos[name] = Repo(private)
            self.server.repos[name].commit({".gitattributes": b"*.safetensors filter=lfs"})
        self.reply({"url": f"{self.server.url}/{name}"}, 409 if exists else 200)

    def info(self):
        siblings = [{"rfilename": file} for file in self.files]
        self.server.after_info()
        self.reply(
            {"id": self.name, "sha": self.sha, "private": self.repo.private, "siblings": siblings}
        )

    def tree(self):
        self.reply(
            [
                {"type": "file", "path": k, "size": len(v), "oid": hashlib.sha1(v).hexdigest()}
                for k, v in self.files.items()
            ]
        )

    def resolve(self, file):
        content = self.files[file]
        headers = {"X-Repo-Commit": self.sha, "ETag": f'"{hashlib.sha1(content).hexdigest()}"'}
        self.reply(content, headers=headers)

    def preupload(self):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
        files = [{"path": k, "uploadMode": v, "shouldIgnore": False} for k, v in modes.items()]
        self.reply({"files": files})

    def batch(self):
        objects = json.loads(self.body)["objects"]
        for item in objects:
            item["actions"] = {"upload": {"href": f"{self.server.url}/large/{item['oid']}"}}
        self.reply({"transfer": "basic", "objects": objects})

    def store(self, oid):
        self.server.large_files[oid] = self.body
        self.reply({}, 200 if hashlib.sha256(self.body).hexdigest() == oid else 400)

    def commit(self):
        files = {}
        for line in map(json.loads, self.body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                files[value["path"]] = self.server.large_files[value["oid"]]
        sha = self.repo.commit(files)
        self.reply({"commitOid": sha, "commitUrl": f"{self.server.url}/{self.name}/commit/{sha}"})

    def reply(self, content, status=200, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for key, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_):
        pass
