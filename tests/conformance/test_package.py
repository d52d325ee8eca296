"""The archive, unpacked elsewhere, trains with nothing from the checkout or its environments."""

import json
import os
import shutil
import subprocess
import tarfile

from programs import ROOT


def test_the_archive_runs_the_demo(smollm2, tmp_path):
    environment = "cuda" if (ROOT / "build/lib/draftsmith/libdraftsmith_cuda.so").exists() else "cpu"
    pack = [ROOT / "scripts/in-env", environment, "cpack", "--config", "build/CPackConfig.cmake", "-B", tmp_path]
    subprocess.run(pack, cwd=ROOT, check=True)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as archive:
        archive.extractall(tmp_path / "moved", filter="data")
    (root,) = (tmp_path / "moved").iterdir()

    def call(*arguments):
        bare = {"HOME": str(tmp_path), "PATH": "/nowhere", "LD_DEBUG": "libs"}
        bare |= {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
        command = [root / "bin/draftsmith", *arguments, "--json"]
        result = subprocess.run(command, cwd=root / "share/draftsmith", env=bare, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout
        assert str(ROOT) not in result.stderr
        return json.loads(result.stdout)

    findings = {finding["subject"]: finding["text"] for finding in call("doctor")["findings"]}
    assert environment == "cpu" or all(str(root) in findings[library] for library in ("cuBLASLt", "NCCL"))
    table = shutil.copy(ROOT / "tests/fixtures/data-cases/nested.parquet", tmp_path)
    assert call("prepare", "--target", smollm2, "--data", table)["kept"] > 0
    demo = ["train", "--config", "examples/demo.toml", "--target", smollm2, "--steps", "2", "--out", tmp_path / "run"]
    assert call(*demo)["status"] == "finished"
    assert (root / "lib/draftsmith/cacert.pem").exists()
    assert any((root / "share/draftsmith/licenses/onednn").iterdir())
