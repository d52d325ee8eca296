"""The shapes of the reference workload: one training step of a DFlash drafter for Qwen3.6-27B, and others."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    documents: int = 2
    document_length: int = 4096
    vocabulary: int = 248320
    hidden: int = 5120
    intermediate: int = 17408  # The drafter's, and a dense target's.
    rope_theta: float = 1e7

    family: str = "qwen3_5"  # A key of peer_target.py's CONFIGS.
    target_layers: int = 64
    target_heads: tuple[int, int, int] = (24, 4, 256)  # Query heads, KV heads, head dimension.
    linear_heads: tuple[int, int, int] = (16, 48, 128)  # Key heads, value heads, head dimension.
    experts: tuple[int, int, int] | None = None  # Their number, the number for each token, and their size.
    taps: tuple[int, ...] = (1, 16, 31, 46, 61)

    drafter_layers: tuple[str, ...] = ("sliding_attention",) * 4 + ("full_attention",)
    drafter_heads: tuple[int, int, int] = (32, 8, 128)
    window: int = 2048
    block_size: int = 16
    decay: float = 7.0
    mask_token: int = 248070

    @property
    def anchors_per_document(self) -> int:
        return self.document_length // 16

    @property
    def tokens(self) -> int:
        return self.documents * self.document_length


PRESETS = {
    "qwen3.6-27b": Workload(),
    "qwen3.6-35b-a3b": Workload(
        hidden=2048,
        intermediate=6144,
        target_layers=40,
        target_heads=(16, 2, 256),
        linear_heads=(16, 32, 128),
        experts=(256, 8, 512),
        taps=(1, 10, 19, 28, 37),
        drafter_heads=(32, 4, 128),
    ),
    "gemma-4-31b": Workload(
        vocabulary=262144,
        hidden=5376,
        intermediate=21504,
        rope_theta=1e6,
        family="gemma4",
        target_layers=60,
        target_heads=(32, 16, 256),
        taps=(1, 15, 29, 43, 57),
        mask_token=4,
    ),
    "gpt-oss-20b": Workload(
        vocabulary=201088,
        hidden=2880,
        intermediate=8640,
        rope_theta=1.5e5,
        family="gpt_oss",
        target_layers=24,
        target_heads=(64, 8, 64),
        experts=(32, 4, 2880),
        taps=(1, 6, 11, 16, 21),
        drafter_heads=(20, 5, 128),
        mask_token=200000,
    ),
    "smollm2-135m": Workload(
        vocabulary=49152,
        hidden=576,
        intermediate=1536,
        rope_theta=1e5,
        family="llama",
        target_layers=30,
        target_heads=(9, 3, 64),
        taps=(1, 8, 14, 20, 27),
        drafter_heads=(9, 3, 64),
        mask_token=16,
    ),
}
