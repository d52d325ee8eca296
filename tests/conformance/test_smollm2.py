"""The real SmolLM2-135M-Instruct: its states, and a drafter's gradients."""

import dataclasses

import pytest
import torch
from batches import ragged_batch
from chat_target import read_conversations
from drafters import drafter_config, save_random_drafter
from probe import GradientsCase, TapsCase, each_back_end
from programs import EXAMPLES, SMALL_RUN
from transformers import AutoConfig, AutoTokenizer

TAPS = SMALL_RUN["taps"]


@pytest.fixture(scope="module")
def batch(smollm2):
    tokenizer = AutoTokenizer.from_pretrained(smollm2)
    documents = tokenizer.apply_chat_template(read_conversations(EXAMPLES)[:3], return_dict=False)
    layout = ragged_batch([len(document) for document in documents], len(tokenizer), anchor_rate=0.04)
    return dataclasses.replace(layout, tokens=torch.cat([torch.tensor(document) for document in documents]))


@pytest.fixture(scope="module")
def taps_case(smollm2, batch):
    """From layer 11 on, one value of a document's first token is over 90% of the squared norm. Left as it is, the
    error would be that one value's rounding, and would say nothing of the other tokens."""
    return TapsCase(smollm2, batch, TAPS, tokens_alike=True)


@pytest.fixture(scope="module")
def gradients_case(smollm2, batch, tmp_path_factory):
    settings = {"intermediate": 1536, "heads": (9, 3, 64), "block_size": 8, "layer_types": ["full"] * 2}
    drafter = tmp_path_factory.mktemp("drafter")
    save_random_drafter(drafter, drafter_config(AutoConfig.from_pretrained(smollm2), taps=TAPS, **settings))
    return GradientsCase(smollm2, drafter, batch)


@each_back_end
def test_taps_match_transformers(taps_case, device, precision, tmp_path, report):
    taps_case.check(tmp_path, device, precision, report)


@each_back_end
def test_gradients_match_dflash(gradients_case, device, precision, tmp_path, report):
    gradients_case.check(tmp_path, device, precision, report)
