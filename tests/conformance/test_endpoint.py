"""`draftsmith regenerate --endpoint` against llama.cpp's server."""

import json
import subprocess
import time

import pytest
from chat_target import read_conversations
from programs import command_line
from servers import LlamaServer

ROWS = 64


@pytest.fixture
def server(llama_server, memorised, tmp_path):
    with LlamaServer(llama_server, ["-m", memorised / "target.gguf", "--parallel", "4"], tmp_path / "log") as running:
        yield running


def whole_lines(file):
    return file.read_bytes().count(b"\n") if file.exists() else 0


@pytest.mark.parametrize("restarted", [False, True], ids=["steady", "restarted"])
def test_each_row_is_answered_once(restarted, server, memorised, tmp_path, report):
    known = read_conversations(memorised / "chat.jsonl")
    expected = {row: known[row % len(known)] for row in range(ROWS)}
    data, out = tmp_path / "prompts.jsonl", tmp_path / "answers.jsonl"
    data.write_text("".join(json.dumps({"id": row, "messages": expected[row][:1]}) + "\n" for row in expected))

    options = {"endpoint": server.url + "/v1", "concurrency": 4, "retry_for": 120, "temperature": 0}
    command = command_line("draftsmith", "regenerate", data=data, out=out, max_new_tokens=200, **options)
    with subprocess.Popen(command) as regenerating:
        if restarted:
            while regenerating.poll() is None and whole_lines(out) < ROWS // 2:
                time.sleep(0.005)
            server.kill()
            time.sleep(1)
            report(f"the server was killed with {whole_lines(out)} of {ROWS} rows written")
            assert regenerating.poll() is None and whole_lines(out) < ROWS
            server.start()
    assert regenerating.returncode == 0

    rows = [json.loads(line) for line in out.read_text().splitlines()]
    assert sorted(row["id"] for row in rows) == list(expected)
    for row in rows:
        assert [turn["content"] for turn in row["messages"]] == [turn["content"] for turn in expected[row["id"]]]
