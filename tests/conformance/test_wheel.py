"""The wheel, in a fresh virtual environment: its files, its command and its Python functions."""

import json
import os
import signal
import subprocess
import textwrap
import time
import zipfile

import pytest
from chat_target import read_conversations
from programs import EXAMPLES, ROOT, read_metrics
from servers import LlamaServer, llama_cpp_arguments
from transformers import AutoTokenizer


def python_in(venv, folder, script):
    """Starts a script with no compiler on its path and no conda in its environment."""
    bare = {"HOME": str(folder), "PATH": str(venv)}
    command = [venv / "python", "-c", textwrap.dedent(script)]
    return subprocess.Popen(command, cwd=folder, env=bare, stdout=subprocess.PIPE, text=True)


def printed_by(process):
    out, _ = process.communicate()
    assert process.returncode == 0
    return json.loads(out)


def test_it_carries_a_licence_for_each_package_and_none_of_nvidias_libraries(wheel, report):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        index = archive.read("draftsmith/share/draftsmith/licenses/INDEX").decode()
    packages = [line.split()[0] for line in index.splitlines()[2:]]
    assert {"onednn", "libcurl", "cli11", "libstdcxx"} <= set(packages)
    assert [package for package in packages if not any(f"/licenses/{package}/" in name for name in names)] == []
    assert [name for name in names if "libcublas" in name or "libnccl" in name] == []
    report(f"{wheel.stat().st_size / 1e6:.1f} MB")
    assert wheel.stat().st_size < 100e6


def test_it_loads_nothing_from_the_checkout(venv, tmp_path):
    bare = {"HOME": str(tmp_path), "LD_DEBUG": "libs"}
    result = subprocess.run(
        [venv / "draftsmith", "doctor", "--device", "cpu"], env=bare, capture_output=True, text=True
    )
    # The environment's Python is the checkout's own, and has become the program by the first line of this kind.
    after_python = result.stderr.partition("draftsmith/bin/")[2]
    assert "no faults" in result.stdout and after_python and str(ROOT) not in after_python


def test_distill_from_prompts_ends_with_a_command_that_serves(
    venv, smollm2, smollm2_gguf, llama_server, tmp_path, report
):
    questions = [messages[:-1] for messages in read_conversations(EXAMPLES)[:80]]
    (tmp_path / "prompts.jsonl").write_text("".join(json.dumps({"messages": one}) + "\n" for one in questions))
    script = f"""
        import json, draftsmith
        seen = []
        result = draftsmith.distill(
            target={str(smollm2)!r}, data=["prompts.jsonl"], out="job", max_new_tokens=64, layers=2, taps=[1, 14, 27],
            server="llama.cpp", device="cpu", precision="fp32", no_answers=True, progress=seen.append,
        )
        assert result.verdict.text == result["verdict"]["text"]
        assert any(0 < (message.share or 0) < 1 and message.seconds_left for message in seen)
        print(json.dumps(result))
    """
    result = printed_by(python_in(venv, tmp_path, script))
    assert list(result["commands"]) == ["llama.cpp"]
    command = result["commands"]["llama.cpp"].replace("job/", f"{tmp_path}/job/")
    tests = read_conversations(tmp_path / "job" / "test.jsonl")
    prompts = AutoTokenizer.from_pretrained(smollm2).apply_chat_template(
        tests, add_generation_prompt=True, return_dict=False
    )
    with LlamaServer(llama_server, llama_cpp_arguments(command, smollm2_gguf), tmp_path / "log") as server:
        served = server.decode(prompts, 64).acceptance_length
    lengths = {trial["draft_tokens"]: trial["acceptance_length"] for trial in result["eval"]["by_draft_tokens"]}
    ours = lengths[int(command.split()[-1])]
    report(f"acceptance length {served:.3f}, ours {ours:.3f}")
    assert ours > 1.1 and served == pytest.approx(ours, rel=0.03)


def test_a_mistake_raises_its_cause_and_remedy(venv, tmp_path):
    script = """
        import json, draftsmith
        try:
            draftsmith.train(target="-t", data=["a b.jsonl"], out="run", steps=0)
        except draftsmith.UserError as error:
            found = [error.cause, error.remedy, error.status]
        try:
            draftsmith.train(step=1)
        except TypeError as error:
            print(json.dumps([*found, str(error)]))
    """
    cause, remedy, status, of_python = printed_by(python_in(venv, tmp_path, script))
    assert (cause, remedy, status) == ("--steps: '0' is out of range", "give a number from 1 to 10000000", 2)
    assert "'step'" in of_python


def test_an_interrupt_saves_and_stops_and_the_same_call_resumes(venv, smollm2, tmp_path):
    script = f"""
        import json, signal, draftsmith
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            print(json.dumps(draftsmith.train(
                target={str(smollm2)!r}, data={str(EXAMPLES)!r}, out="run", steps=12, layers=1, taps=[1],
                batch_tokens=300, held_out=0, eval_prompts=0, device="cpu",
            ).status))
        except KeyboardInterrupt:
            print('"interrupted"')
    """
    process = python_in(venv, tmp_path, script)
    while len(read_metrics(tmp_path / "run")) < 2 and process.poll() is None:
        time.sleep(0.05)
    # A notebook may signal the kernel alone, and not its children.
    os.kill(process.pid, signal.SIGINT)
    assert printed_by(process) == "interrupted"
    (checkpoint,) = (tmp_path / "run" / "checkpoints").iterdir()
    assert 2 <= int(checkpoint.name.removeprefix("step-")) == len(read_metrics(tmp_path / "run")) < 12
    assert printed_by(python_in(venv, tmp_path, script)) == "finished"
