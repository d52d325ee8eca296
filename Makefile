# Every target does its own set-up. docs/building.md has the details.

JOBS ?= $(shell nproc)
WERROR ?= 0
UNITY ?= 1
PARQUET ?= 1
PREFIX ?= $(HOME)/.local
BUILD := build

# The kernels need compute capability 8.0. Without a working driver nvidia-smi prints prose, which is left out.
GPU_ARCHS := $(sort $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null \
  | awk -F. '/^[0-9]+\.[0-9]$$/ && $$1 >= 8 { print $$1 $$2 }'))
CUDA ?= $(if $(CUDA_ARCHS)$(GPU_ARCHS),1,0)
ARCHS := $(patsubst all,80 89 90 100 120,$(subst ;, ,$(or $(CUDA_ARCHS),$(GPU_ARCHS),all)))
# An sm_103 card runs the sm_100 code, and an sm_121 card the sm_120 code.
ARCHS := $(sort $(patsubst 121,120,$(patsubst 103,100,$(ARCHS))))
ARCH_LIST := $(subst $() ,;,$(ARCHS))

ifeq ($(CUDA),1)
  ENV := cuda
  CUDA_OPTIONS := -DDRAFTSMITH_CUDA=ON -DDRAFTSMITH_CUDA_ARCHITECTURES="$(ARCH_LIST)"
  BANNER := Back ends: CPU and CUDA ($(ARCH_LIST))
else ifeq ($(CUDA),0)
  ENV := cpu
  CUDA_OPTIONS := -DDRAFTSMITH_CUDA=OFF
  BANNER := Back ends: CPU only (CUDA is added with CUDA=1, or when nvidia-smi shows a GPU of sm_80 or newer)
else
  $(error CUDA is "$(CUDA)", expected 0 or 1)
endif

ENV_RECORD := .env/$(ENV)/made-from
IN_ENV := scripts/in-env $(ENV)
IN_LINT := scripts/in-env lint
IN_ORACLE := scripts/in-env oracle
NATIVE_SOURCES = $(shell find src tests -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')

.PHONY: build install package wheel test sanitize fuzz demo lint format conformance clean help configure
.NOTPARALLEL:

build: configure ## Build build/bin/draftsmith
	$(IN_ENV) cmake --build $(BUILD) --parallel $(JOBS) --target draftsmith

install: build ## Install into PREFIX, with the libraries that it needs
	DRAFTSMITH_FOR_WHEEL=$(FOR_WHEEL) $(IN_ENV) cmake --install $(BUILD) --prefix "$(PREFIX)"

package: build ## Make an archive in build/ that runs where it is unpacked
	$(IN_ENV) cpack --config $(BUILD)/CPackConfig.cmake -B $(BUILD)

wheel: ## Make a wheel for pip in dist/
	scripts/in-env wheel hatchling build --target wheel

# Tests share the cores, so their idle OpenMP threads must sleep and not spin.
test: configure ## Build everything and run the tests
	$(IN_ENV) cmake --build $(BUILD) --parallel $(JOBS)
	OMP_WAIT_POLICY=passive $(IN_ENV) ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error

# $(1) is the build's name, $(2) its sanitizers.
configure_sanitized = $(IN_ENV) cmake -S . -B $(BUILD)/$(1) -G Ninja -DCMAKE_BUILD_TYPE=Sanitized -DCMAKE_UNITY_BUILD=$(UNITY) \
  -DCMAKE_CXX_FLAGS_SANITIZED="-O1 -fsanitize=$(2) -fno-sanitize-recover=all" -DDRAFTSMITH_COLD_OPTIMISATION=-O0
comma := ,
# ThreadSanitizer cannot see OpenMP's barriers, nor start under the widest address randomisation.
UNDER_TSAN := OMP_NUM_THREADS=1 TSAN_OPTIONS=suppressions=$(CURDIR)/tests/thread-sanitizer.txt setarch -R

# Open MPI leaks, so the ranks are not checked for that.
sanitize: configure ## Run the tests under AddressSanitizer and UBSan, and those with threads under ThreadSanitizer
	$(call configure_sanitized,address,address$(comma)undefined)
	$(IN_ENV) cmake --build $(BUILD)/address --parallel $(JOBS)
	OMP_WAIT_POLICY=passive $(IN_ENV) ctest --test-dir $(BUILD)/address --parallel $(JOBS) --output-on-failure -E 'Ranks|Doctor'
	OMP_WAIT_POLICY=passive ASAN_OPTIONS=detect_leaks=0 \
	  $(IN_ENV) ctest --test-dir $(BUILD)/address --parallel $(JOBS) --output-on-failure -R 'Ranks|Doctor'
	$(call configure_sanitized,thread,thread)
	$(IN_ENV) cmake --build $(BUILD)/thread --parallel $(JOBS) --target command_tests
	$(UNDER_TSAN) $(BUILD)/thread/bin/command_tests --gtest_filter='Threads.*:Answers.*:Endpoint.*:Regenerate.*'

PARSERS ?= jinja safetensors tokenizer caches rows
FUZZ_SECONDS ?= 600
fuzz: ## Run libFuzzer on each of PARSERS for FUZZ_SECONDS, under AddressSanitizer and UBSan
	scripts/in-env fuzz cmake -S . -B $(BUILD)/fuzz -G Ninja -DCMAKE_BUILD_TYPE=Sanitized -DCMAKE_UNITY_BUILD=$(UNITY) \
	  -DCMAKE_CXX_COMPILER=clang++ -DDRAFTSMITH_FUZZ=ON -DDRAFTSMITH_PARQUET=OFF \
	  -DCMAKE_CXX_FLAGS_SANITIZED="-O1 -g1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all"
	scripts/in-env fuzz cmake --build $(BUILD)/fuzz --parallel $(JOBS) --target $(PARSERS:%=fuzz_%)
	cd $(BUILD)/fuzz && mkdir -p $(PARSERS) && printf '%s\n' $(PARSERS) | \
	  xargs -P $(JOBS) -I @ sh -c 'bin/fuzz_@ -max_total_time=$(FUZZ_SECONDS) -timeout=20 -artifact_prefix=@- @ 2>@.log; \
	    status=$$?; tail -n 1 @.log; exit $$status'

demo: build ## Make a drafter for SmolLM2-135M-Instruct into runs/demo, replacing it
	rm -rf runs/demo
	$(BUILD)/bin/draftsmith distill --config examples/demo.toml --out runs/demo

lint: configure ## Check formatting, the layers and that each file compiles alone, and run ruff, mypy and clang-tidy
	@echo clang-format --dry-run
	@$(IN_LINT) clang-format --dry-run --Werror $(NATIVE_SOURCES)
	$(IN_LINT) ruff format --check .
	$(IN_LINT) ruff check .
	$(IN_LINT) mypy
	$(IN_LINT) python scripts/check_layers.py
	$(IN_LINT) python scripts/check_compiles_alone.py $(BUILD) --jobs $(JOBS)
	$(IN_LINT) run-clang-tidy -quiet -p $(BUILD) -j $(JOBS) '\.(cpp|cxx)$$'

format: ## Format all C++, CUDA and Python code
	@$(IN_LINT) clang-format -i $(NATIVE_SOURCES)
	$(IN_LINT) ruff check --quiet --select I --fix .
	$(IN_LINT) ruff format .

# Only parts of the packages under --no-deps are used, which need few of their dependencies, and no other PyTorch.
conformance: configure ## Check against transformers, dflash, vLLM, llama.cpp and others (downloads them and a model)
	$(IN_ENV) cmake --build $(BUILD) --parallel $(JOBS)
	$(IN_ORACLE) python -m pip install --quiet transformers==5.17.0 tensorboard wandb \
	  accelerate aiohttp datasets==5.1.0 loguru openai pydantic-settings \
	  logbar ninja nvidia-ml-py omegaconf "pulp<4" py-cpuinfo pypcre scipy threadpoolctl
	$(IN_ORACLE) python -m pip install --quiet --no-deps dflash==0.1.0 trl==1.20.0 peft==0.22.0 \
	  speculators==0.9.0 hs-connectors==0.9.0 auto-round==0.16.0 compressed-tensors==0.20.0 nvidia-modelopt==0.47.0
	$(IN_ORACLE) python -m pip install --quiet --no-deps --upgrade --target .env/oracle/decoders \
	  autoawq==0.2.7.post3 gptqmodel==7.7.0
	JOBS=$(JOBS) $(IN_ENV) scripts/install-servers
	DRAFTSMITH_BIN="$(CURDIR)/$(BUILD)/bin" $(IN_ORACLE) python -m pytest tests/conformance $(PYTEST_ARGS)

clean: ## Delete build/, keeping .env/ and runs/
	rm -rf $(BUILD)

help: ## Show this list
	@awk -F':.*## ' '/^[a-z]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' Makefile
	@echo 'Settings: CUDA=0|1  CUDA_ARCHS="90;120"|all  PREFIX=DIR  JOBS=N  PARQUET=0  UNITY=0  WERROR=1  PYTEST_ARGS="-k NAME"'

# CMake's cache and the objects belong to one environment, so a different or remade one starts afresh.
configure:
	@echo '$(BANNER)'
	@$(IN_ENV) true
	@cmp -s $(ENV_RECORD) $(BUILD)/made-from && [ $(BUILD)/made-from -nt $(ENV_RECORD) ] || rm -rf $(BUILD)
	$(IN_ENV) cmake -S . -B $(BUILD) -G Ninja -DCMAKE_BUILD_TYPE=Release -DDRAFTSMITH_TESTS=ON \
	  -DCMAKE_UNITY_BUILD=$(UNITY) -DDRAFTSMITH_WERROR=$(WERROR) -DDRAFTSMITH_PARQUET=$(PARQUET) $(CUDA_OPTIONS)
	@cp $(ENV_RECORD) $(BUILD)/made-from
