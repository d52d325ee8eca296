"""llama.cpp's converter: llama_cpp_converter.py LLAMA_CPP_FOLDER ARGUMENTS...

It knows a pre-tokeniser by the ids that a published vocabulary gives, so it stops at one that a test has trained.
Those here split text as GPT-2 does.
"""

import runpy
import sys

folder = sys.argv.pop(1)
sys.path[:0] = [folder, f"{folder}/gguf-py"]

from conversion.base import TextModel  # noqa: E402

recognise = TextModel.get_vocab_base_pre
TextModel.get_vocab_base_pre = lambda self, tokenizer: "gpt-2" if len(tokenizer) < 2000 else recognise(self, tokenizer)
runpy.run_path(f"{folder}/convert_hf_to_gguf.py", run_name="__main__")
