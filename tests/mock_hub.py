"""The part of the Hugging Face Hub's HTTP API that a download uses, on loopback."""

import hashlib
import http.server
import json
import re
import threading
import urllib.parse


def describe(name, data):
    """An entry of a tree listing. As on the Hub, weights are in LFS and the rest is in git."""
    blob = hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
    entry = {"type": "file", "path": name, "size": len(data), "oid": blob}
    if name.endswith(".safetensors"):
        digest = hashlib.sha256(data).hexdigest()
        entry["lfs"] = {"oid": digest, "size": len(data), "pointerSize": 130}
    return entry


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urllib.parse.urlsplit(self.path).path
        hub.requests.append((self.command, path))
        match = re.fullmatch(r"(?:/api/models)?/a/b/(revision|tree|resolve)/([^/]+)/?(.*)", path)
        if match is None:
            return self.reply(404)
        kind, revision, name = match.groups()
        commit = hub.main if revision == "main" else revision
        files = hub.commits[commit]
        if kind == "revision":
            return self.reply(200, json.dumps({"id": "a/b", "sha": commit}).encode())
        if kind == "tree":
            return self.reply(200, json.dumps([describe(*each) for each in files.items()]).encode())
        data = hub.faults.get(name, files[name])
        if data is None:
            return self.reply(404, headers={"X-Error-Code": "EntryNotFound"})
        entry = describe(name, files[name])
        headers = {"X-Repo-Commit": commit, "ETag": f'"{entry.get("lfs", entry)["oid"]}"'}
        return self.reply(200, data, headers, may_pause="lfs" in entry)

    do_HEAD = do_GET

    def reply(self, status, body=b"", headers=None, may_pause=False):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2])
            if may_pause:
                self.server.flowing.wait()
            self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *arguments):
        pass


class MockHub(http.server.ThreadingHTTPServer):
    """Serves the model a/b.

    Attributes:
        commits: by commit, its files by name.
        main: the commit of the main branch.
        faults: by name, what is served in place of a listed file. None is a 404.
        flowing: while it is clear, each download of weights stops halfway.
        requests: the method and path of each request so far.
    """

    def __init__(self, commit, files):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.main, self.faults, self.requests = {commit: files}, commit, {}, []
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def downloads(self):
        """The name of each file that was sent, as often as it was."""
        return [
            path.rpartition("/")[2]
            for method, path in self.requests
            if method == "GET" and "/resolve/" in path
        ]

    def stop(self):
        self.flowing.set()
        self.shutdown()
        self.server_close()
