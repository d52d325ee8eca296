"""The shapes of the reference workload: one training step of a DFlash drafter for Qwen3.6-27B."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    documents: int = 2
    document_length: int = 4096
    vocabulary: int = 248320
    hidden: int = 5120
    intermediate: int = 17408
    rope_theta: float = 1e7

    target_layers: int = 64
    target_heads: tuple[int, int, int] = (24, 4, 256)  # Query heads, KV heads, width.
    linear_heads: tuple[int, int, int] = (16, 48, 128)  # Key heads, value heads, width.
    taps: tuple[int, ...] = (1, 16, 31, 46, 61)

    drafter_layers: tuple[str, ...] = ("sliding_attention",) * 4 + ("full_attention",)
    drafter_heads: tuple[int, int, int] = (32, 8, 128)
    window: int = 2048
    block_size: int = 16
    decay: float = 7.0
    anchors_per_document: int = 256
    mask_token: int = 248070

    @property
    def tokens(self) -> int:
        return self.documents * self.document_length


PRESETS = {
    "qwen3.6-27b": Workload(),
    # For trying the script on a CPU. Its times mean nothing.
    "tiny": Workload(
        document_length=128,
        vocabulary=512,
        hidden=64,
        intermediate=128,
        target_layers=8,
        target_heads=(2, 1, 32),
        linear_heads=(1, 3, 16),
        taps=(1, 3, 5),
        drafter_heads=(4, 2, 16),
        window=48,
        anchors_per_document=8,
        mask_token=511,
    ),
}
