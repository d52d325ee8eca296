"""Serves dataset repositories on a loopback port, with the parts of the hub's API that `datasets` needs."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "c" * 40


def entries_of(files):
    folders = {str(parent) for name in files for parent in PurePosixPath(name).parents} - {"."}
    entries = [{"type": "directory", "path": name, "oid": COMMIT, "size": 0} for name in sorted(folders)]
    return entries + [{"type": "file", "path": name, "oid": COMMIT, "size": len(files[name])} for name in sorted(files)]


def api_reply(name, files, rest, query, body):
    if rest[:1] == ["tree"]:
        folder, recursive = PurePosixPath(*rest[2:]), query.get("recursive", [""])[0].lower() == "true"
        depth = None if recursive else 1
        found = [entry for entry in entries_of(files) if folder in list(PurePosixPath(entry["path"]).parents)[:depth]]
        return found or None
    if rest[:1] == ["paths-info"]:
        return [entry for entry in entries_of(files) if entry["path"] in parse_qs(body).get("paths", [])]
    return {"id": name, "sha": COMMIT, "siblings": [{"rfilename": file} for file in files]}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self):
        url = urlsplit(self.path)
        parts = unquote(url.path).strip("/").split("/")
        is_api = parts[0] == "api"
        name, rest = "/".join(parts[1 + is_api : 3 + is_api]), parts[3 + is_api :]
        files = self.server.repositories.get(name, {})
        request = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if is_api:
            reply = api_reply(name, files, rest, parse_qs(url.query), request)
            body = None if reply is None else json.dumps(reply).encode()
        else:
            body = files.get("/".join(rest[2:]))
        self.send_response(404 if body is None else 200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header(
            *(("X-Error-Code", "EntryNotFound") if body is None else ("ETag", hashlib.sha1(body).hexdigest()))
        )
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body or b"")

    do_GET = do_HEAD = do_POST = answer


@contextmanager
def serving(repositories):
    """Yields the address of a hub. `repositories` maps each id to its files' bytes, by name."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repositories = repositories
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
