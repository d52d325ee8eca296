"""Eight layers at the true widths of published models."""

import tempfile
from functools import partial
from pathlib import Path

import pytest
import torch
from batches import ragged_batch
from gpu_sizes import (
    DEVICE,
    DRY_RUN,
    OTHER_FAMILIES,
    gpu_or_dry_run,
    like_another_family,
    like_the_27b,
    like_the_35b_a3b,
)
from hub_layout import save_random_hub_target
from probe import TapsCase
from targets import save_random_target

DOCUMENT_LENGTHS = [131, 1, 65, 3] if DRY_RUN else [2311, 1, 4099, 63, 1024, 3, 129, 562]  # 8,192 in all.


def check_eight_layers(make_config, save, report):
    config = make_config(layers=9, vocabulary=4096)  # The last layer cannot be tapped.
    with tempfile.TemporaryDirectory() as name:  # Unlike tmp_path, this does not keep the gigabytes.
        scratch = Path(name)
        save(scratch / "target", config)
        case = TapsCase(scratch / "target", ragged_batch(DOCUMENT_LENGTHS, config.vocab_size), [0, 2, 3, 7], DEVICE)
        torch.cuda.empty_cache()
        case.check(scratch, DEVICE, "bf16", report)


@gpu_or_dry_run
@pytest.mark.parametrize("like", [like_the_27b, like_the_35b_a3b])
def test_eight_true_layers_match_transformers(like, report):
    check_eight_layers(like, partial(save_random_hub_target, shards=8, device=DEVICE), report)


@gpu_or_dry_run
@pytest.mark.parametrize("name", OTHER_FAMILIES)
def test_eight_true_layers_of_another_family_match_transformers(name, report):
    check_eight_layers(partial(like_another_family, name), partial(save_random_target, device=DEVICE), report)
