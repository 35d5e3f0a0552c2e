# REQUIRES: tokenizers
# RUN: %full-python %s %t
"""What is downloaded from a stand-in for the Hub, and what happens when it does not answer."""

import contextlib
import hashlib
import http.server
import io
import json
import os
import threading
from pathlib import Path

import checkpoints as c
import qfuse
from harness import scratch
from references import check_fails

COMMIT, repositories, sent, is_broken = "c" * 40, {}, [], False


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        path = self.path.partition("?")[0].removeprefix("/api/models")
        _, _owner, name, *rest = path.split("/")
        files = repositories[name]
        if rest[:1] == ["resolve"]:
            body = files[file := "/".join(rest[2:])]
            sent.extend([file] * (self.command == "GET"))
        elif rest[:1] == ["tree"]:
            tree = [{"type": "file", "path": f, "size": len(files[f]), "oid": "0"} for f in files]
            body = json.dumps(tree).encode()
        else:
            siblings = [{"rfilename": file} for file in files]
            body = json.dumps({"id": name, "sha": COMMIT, "siblings": siblings}).encode()
        self.send_response(200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", len(body))
        if is_broken:  # The body is not what this says, which only the HTTP library notices.
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
threading.Thread(target=server.serve_forever, daemon=True).start()
os.environ["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
os.environ |= {"HF_HOME": str(scratch / "hub"), "HF_HUB_DISABLE_TELEMETRY": "1"}
os.chdir(scratch)
tensors = c.save(scratch / "model", {}, c.tensors_of({"a": c.dense(8, 64)})) / "model.safetensors"


def publish(name, names, index=None, start=None):
    files = {own: start + own.encode() if start else tensors.read_bytes() for own in names}
    files |= {"config.json": b"{}"}
    if index:
        shards = {"weight_map": {"a.weight": index}}
        files["model.safetensors.index.json"] = json.dumps(shards).encode()
    repositories[name] = files
    sent.clear()
    return f"owner/{name}"


SHARD, WHOLE = "model.safetensors-00001-of-00001.safetensors", "model.safetensors"
for name, taken, others, index in (
    ("mistral", SHARD, ["consolidated.safetensors", "original/model.safetensors"], SHARD),
    ("nested", "parts/a.safetensors", ["old.safetensors"], "parts/a.safetensors"),
    ("stale", WHOLE, ["pytorch_model.bin"], SHARD),
    ("variants", WHOLE, ["model.fp16.safetensors", "consolidated.safetensors"], None),
    ("alone", "consolidated.safetensors", [], None),
):
    assert (qfuse.find_checkpoint(publish(name, [taken, *others], index)) / taken).exists()
    assert [file for file in sent if not file.endswith(".json")] == [taken], (name, sent)
adapted = publish("adapted", [SHARD, "adapter_model.safetensors"], SHARD)
check_fails("this is an adapter", qfuse.plan, adapted)
tuned = publish("tuned", ["adapter_model.safetensors", "checkpoint-5/adapter_model.safetensors"])
for given, name in (tuned, "tuned"), (f"own={tuned}", "own"):
    found, _, path = qfuse.hub.locate_adapter(given).partition("=")
    assert found == name and Path(path, "adapter_model.safetensors").exists()
pooled = publish("pooled", [WHOLE, "modules.json", "1_Pooling/config.json", "onnx/config.json"])
assert (qfuse.find_checkpoint(pooled) / "1_Pooling/config.json").exists()
assert "onnx/config.json" not in sent

# Of many GGUF files, only those of the chosen quantization come.
PARTS = [f"Q8_0/m-Q8_0-0000{part}-of-00002.gguf" for part in (1, 2)]
GGUFS = ["m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "m-BF16.gguf", "mmproj-F16.gguf", *PARTS]
many = publish("many", GGUFS, start=b"GGUF")
check_fails("several GGUF files\nnote: choose one", qfuse.plan, many)
check_fails("no GGUF file 'F16'", qfuse.plan, f"{many}:F16")
assert sent in ([], ["config.json"])
for chosen, files in ((":q4_k_m", GGUFS[:1]), (":Q8_0", PARTS), ("/m-BF16.gguf", GGUFS[2:3])):
    sent.clear()
    assert qfuse.find_checkpoint(many + chosen).match(files[0]) and sorted(sent) == files
only = publish("only", GGUFS[2:4], start=b"GGUF")
assert qfuse.find_checkpoint(only).name == GGUFS[2] and GGUFS[3] not in sent
sent.clear()

with contextlib.redirect_stderr(io.StringIO()) as log:
    snapshot = qfuse.find_checkpoint("owner/mistral")
assert not log.getvalue() and not sent

# A snapshot is whole without the files that only a trainer reads.
publish("trained", [WHOLE, "trainer_state.json"])
trained = qfuse.find_checkpoint("owner/trained")
(trained / "trainer_state.json").unlink()
is_broken = True
check_fails("the Hub does not give it", qfuse.plan, publish("new", [WHOLE]))
assert qfuse.find_checkpoint("owner/mistral") == snapshot
server.shutdown()
server.server_close()
assert qfuse.find_checkpoint("owner/trained") == trained
(snapshot / SHARD).unlink()
check_fails("only the cache was searched", qfuse.plan, "owner/mistral")
