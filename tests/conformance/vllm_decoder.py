"""Decodes greedily with vLLM, in the servers' environment: vllm_decoder.py JOB.json RESULT.json"""

import json
import sys
from pathlib import Path

from vllm import LLM, SamplingParams

SMALL = {"max_model_len": 512, "max_num_seqs": 8, "kv_cache_memory_bytes": 1 << 28, "gpu_memory_utilization": 0.1}


def main():
    job = json.loads(Path(sys.argv[1]).read_text())
    llm = LLM(**SMALL | job["settings"], enforce_eager=True, enable_prefix_caching=False, disable_log_stats=False)
    prompts = [{"prompt_token_ids": prompt} for prompt in job["prompts"]]
    sampling = SamplingParams(temperature=0, max_tokens=job["new_tokens"], **job["penalties"])
    outputs = llm.generate(prompts, sampling, use_tqdm=False)
    passes = sum(metric.value for metric in llm.get_metrics() if metric.name == "vllm:spec_decode_num_drafts")
    answers = [list(output.outputs[0].token_ids) for output in outputs]
    Path(sys.argv[2]).write_text(json.dumps({"answers": answers, "passes": passes}))


if __name__ == "__main__":
    main()
