"""As much of the Hub's HTTP interface as the real clients need to push and load, served on loopback."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


def _hash(content):
    return hashlib.sha1(content).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def revision(self, repo):
        return _hash(repr(sorted(self.server.repos[repo].items())).encode())

    def at(self, repo, revision):
        """The key in `repos` of a branch or a commit."""
        branches = (key for key in self.server.repos if key.startswith(f"{repo}@"))
        return next(
            (key for key in branches if unquote(revision or "") in (key.partition("@")[2], self.revision(key))), repo
        )

    def listing(self, repo):
        return [
            {"type": "file", "path": name, "size": len(content), "oid": _hash(content)}
            for name, content in self.server.repos[repo].items()
        ]

    def fails(self):
        """Acts out the server's `fault`: a status, `gated`, or `stall`, which answers only when the server stops."""
        fault = self.server.fault
        if fault == "stall":
            self.server.stopped.wait()
        elif fault == "gated":
            self.reply({}, 403, X_Error_Code="GatedRepo")
        elif fault:
            self.reply(b"<html>", fault)
        return fault

    def do_POST(self):
        if self.fails():
            return None
        body = self.rfile.read(int(self.headers["Content-Length"]))
        path = urlsplit(self.path).path
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        self.server.tokens.add(token)
        if token == "hf_read_only":
            reason = "You don't have the rights to create a model here"
            return self.reply({"error": reason}, 403, X_Error_Message=reason, X_Request_Id="Root=1")
        if path == "/api/repos/create":
            return self.create_repo(json.loads(body))
        if path == "/api/validate-yaml":
            return self.validate_card(body)
        repo, action, branch = re.match(r"/api/\w+/([^/]+/[^/]+)/([\w-]+)/([^/]+)", path).groups()
        if action == "branch":
            self.server.repos.setdefault(f"{repo}@{unquote(branch)}", dict(self.server.repos[repo]))
            return self.reply({})
        if action == "preupload":
            files = json.loads(body)["files"]
            return self.reply(
                {"files": [{"path": file["path"], "uploadMode": "regular", "shouldIgnore": False} for file in files]}
            )
        if action == "paths-info":
            listing = self.listing(self.at(repo, branch))
            return self.reply([entry for entry in listing if entry["path"] in unquote(body.decode())])
        return self.commit(repo, branch, body)

    def create_repo(self, request):
        repo = f"{request['organization']}/{request['name']}"
        if repo not in self.server.repos and (request.get("private") or request.get("visibility") == "private"):
            self.server.private.add(repo)
        self.server.repos.setdefault(repo, {})
        return self.reply({"url": f"{self.server.url}/{repo}"})

    def validate_card(self, body):
        if b"license: mine" in body:
            return self.reply({"errors": [{"message": '"license" must be one of the known ones'}]}, 400)
        return self.reply({})

    def commit(self, repo, branch, body):
        key = self.at(repo, branch)
        files = self.server.repos[key]
        for entry in map(json.loads, body.splitlines()):
            if entry["key"] == "file":
                files[entry["value"]["path"]] = base64.b64decode(entry["value"]["content"])
            if entry["key"] == "deletedFile":
                del files[entry["value"]["path"]]
        self.server.commits.append((key, set(files)))
        revision = self.revision(key)
        return self.reply({"commitUrl": f"{self.server.url}/{repo}/commit/{revision}", "commitOid": revision})

    def do_GET(self):
        if self.fails():
            return None
        path = urlsplit(self.path).path
        match = re.match(r"(/api)?(?:/models|/datasets)?/([^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?", path)
        if not match or match[2] not in self.server.repos:
            return self.reply({}, 404, X_Error_Code="RepoNotFound")
        is_api, repo, action, revision, name = match.groups()
        repo, name = self.at(repo, revision), unquote(name or "")
        files = self.server.repos[repo]
        if is_api and action != "tree":
            return self.reply(
                {
                    "id": match[2],
                    "private": match[2] in self.server.private,
                    "tags": [],
                    "sha": self.revision(repo),
                    "siblings": [{"rfilename": file} for file in files],
                }
            )
        if is_api and not name:
            return self.reply(self.listing(repo))
        if name not in files:
            return self.reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=self.revision(repo))
        content = files[name]
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            return self.reply(content[int(wanted[1]) : int(wanted[2] or len(content)) + 1], 206)
        return self.reply(content, ETag=f'"{_hash(content)}"', X_Repo_Commit=self.revision(repo))

    do_HEAD = do_GET


@contextmanager
def local_hub():
    """The server has `url`, `repos` (id or id@branch -> name -> content), `commits` (id, and the files after each),
    the `private` ids and the `tokens` that it was sent.
    """
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.url, server.repos, server.commits = f"http://127.0.0.1:{server.server_port}", {}, []
    server.private, server.tokens = set(), set()
    server.fault, server.stopped = None, threading.Event()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield server
    finally:
        server.stopped.set()
        server.shutdown()
        server.server_close()
