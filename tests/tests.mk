# The rules for tests, mocks, fuzzers, linters and benchmarks. The Makefile includes this file.

PYTHON ?= /usr/bin/python3
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

UNIT_SOURCES := $(wildcard tests/unit/*.c)
UNIT_OBJECTS := $(UNIT_SOURCES:%.c=$(BUILD)/obj/%.o)

.PHONY: mocks mock-gpu mock-trtllm demo test test-full check-releases fuzz lint bench \
	gpu-check gpu-kit

$(BUILD)/units: $(UNIT_OBJECTS) $(filter-out %/cli/main.o,$(OBJECTS))
	@echo "  LD $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBRARIES) $(GLIBC) -lcmocka

FUZZERS := $(addprefix build/fuzz/,captures files messages servers sockets)
$(FUZZERS): build/fuzz/%: $(addprefix $(BUILD)/obj/tests/fuzz/,%.o fuzz.o) \
		$(filter-out %/cli/main.o,$(OBJECTS))
	@echo "  LD $@"
	@$(CC) $(CFLAGS) -fsanitize=fuzzer -o $@ $^ $(LIBRARIES) $(GLIBC)

MOCKS := build/mocks
mocks: mock-gpu mock-trtllm
mock-gpu: $(addprefix $(MOCKS)/,libcupti.so.12 libcupti.so.13 layout.checked victim bench)

TRTLLM_new :=
TRTLLM_old := -DFIRST_MANAGER_ONLY
TRTLLM_moved := -DMOVED_FIELDS
TRTLLM_stripped := -fvisibility=hidden -s
mock-trtllm: $(patsubst %,$(MOCKS)/trtllm-%/libtensorrt_llm.so,new old moved stripped)

$(MOCKS)/trtllm-%/libtensorrt_llm.so: tests/fakes/trtllm/library.cpp
	@mkdir -p $(@D)
	@g++ -std=c++17 -O2 -Wall -Wextra -fPIC -shared $(TRTLLM_$*) -o $@ $<

$(MOCKS)/libcuda.so.1: tests/fakes/gpu/driver.c tests/fakes/gpu/mock.h
	@mkdir -p $(@D)
	@$(CC) $(LOADED_FLAGS) -isystem $(CUPTI)/12.1/include -shared -Wl,-soname,$(@F) -o $@ $<

$(MOCKS)/libcupti.so.%: tests/fakes/gpu/cupti.c $(wildcard tests/fakes/gpu/*.h) $(MOCKS)/libcuda.so.1
	@$(CC) $(LOADED_FLAGS) -isystem $(CUPTI)/$*.1/include -shared -Wl,-soname,$(@F),-Bsymbolic \
		-DREAL_CUPTI_PATH='"$(CURDIR)/$(CUPTI)/$*.1/libcupti.so"' -o $@ $< $(@D)/libcuda.so.1

$(MOCKS)/%: tests/fakes/gpu/%.c $(MOCKS)/libcupti.so.13
	@$(CC) $(LOADED_FLAGS) -isystem $(CUPTI)/13.1/include -o $@ $< -Wl,-rpath,'$$ORIGIN',--no-as-needed \
		$(@D)/libcuda.so.1 $(@D)/libcupti.so.13

$(MOCKS)/layout.checked: tests/fakes/gpu/layout.c tests/fakes/gpu/records.h cupti/layout.h
	@mkdir -p $(@D)
	@for headers in $(CUPTI)/*/include; do \
		$(CC) $(LOADED_FLAGS) -isystem $$headers -fsyntax-only $< || exit; done
	@touch $@

build/bench/%: tests/bench/%.c tests/bench/load.h
	@mkdir -p $(@D)
	@$(CC) $(LOADED_FLAGS) -o $@ $< -lbpf

-include $(patsubst %.c,$(BUILD)/obj/%.d,$(UNIT_SOURCES) $(wildcard tests/fuzz/*.c))

demo:
	@scripts/setup.sh install demo
	@scripts/install-cupti.sh || echo "Going on without the mock GPU." >&2
	@$(MAKE) --no-print-directory -s -j$$(nproc) all $$([ -e $(CUPTI)/installed ] && echo mock-gpu)
	@PYTHON=$(PYTHON) scripts/demo.sh $(ENGINE)

test-full: ENGINES ?= vllm vllm-0.31.0 vllm-0.19.1 vllm-0.10.2 sglang sglang-0.5.10 llama.cpp \
	aiperf guidellm
test test-full:
	@scripts/setup.sh install test $(if $(filter test-full,$@),full)
	@scripts/install-cupti.sh
	@scripts/install-checkers.sh
	@scripts/install-triton-client.sh
	@for engine in $(ENGINES); do scripts/install-engine.sh $$engine || exit; done
	@$(MAKE) --no-print-directory -s -j$$(nproc) all mocks build/units
	@$(MAKE) --no-print-directory -s -j$$(nproc) BUILD=build/sanitized CFLAGS="$(SANITIZE)" \
		build/sanitized/ttft build/sanitized/units
	build/units
	build/sanitized/units
	$(PYTHON) -m pytest --engines "$(ENGINES)" $(if $(filter test-full,$@),--full) $(PYTEST_FLAGS)

# ENGINES picks some of vllm, sglang and llama.cpp. Each server's log and trace are left in the folder.
check-releases:
	@scripts/setup.sh install test venv
	@$(MAKE) --no-print-directory -s -j$$(nproc) all
	@PYTHONPATH=tests TTFT_BINARY=$(abspath $(BUILD))/ttft \
		$(PYTHON) -m support.releases $(BUILD)/check-releases $(ENGINES)

fuzz:
	@scripts/setup.sh install test fuzz
	@$(MAKE) --no-print-directory -s -j$$(nproc) build/units
	@$(MAKE) --no-print-directory -s -j$$(nproc) BUILD=build/fuzz CC=$(CLANG) \
		CFLAGS="$(SANITIZE) -fsanitize=fuzzer-no-link" $(FUZZERS)
	$(PYTHON) scripts/fuzz.py $(FUZZ_SECONDS)

lint:
	@scripts/setup.sh install lint
	@scripts/install-cupti.sh
	@USER_FLAGS='$(subst ',,$(filter-out $(TUNING),$(USER_FLAGS))) -isystem $(CUPTI)/13.1/include -DREAL_CUPTI_PATH=""' \
		BPF_FLAGS='$(BPF_FLAGS)' scripts/lint.sh

BENCHES ?= sends collector vllm calls tls profile agent report joins client
bench:
	@scripts/setup.sh install test bench
	@scripts/install-cupti.sh
	@$(if $(filter vllm,$(BENCHES)),scripts/install-engine.sh vllm)
	@$(MAKE) --no-print-directory -s -j$$(nproc) all mocks build/bench/sends \
		build/bench/streams
	@for name in $(BENCHES); do \
		PYTHONPATH=tests TTFT_BINARY=$(abspath $(BUILD))/ttft $(PYTHON) -m bench.$$name || exit; done

# It installs nothing, so that it runs with no network. Where ttft cannot be built, it uses the kit.
GPU_PYTHON ?= python3
GPU_RESULTS ?= build/gpu-check
KIT := build/gpu-kit
gpu-check:
	@if [ -x $(KIT)/ttft ] && ! scripts/setup.sh check 2>/dev/null; then ttft=$(KIT)/ttft; \
	else ttft=$(BUILD)/ttft; \
		$(MAKE) --no-print-directory -s -j$$(nproc) all $(if $(TWIN),mock-gpu) || exit; fi; \
	export PYTHONPATH=tests; \
	$(GPU_PYTHON) -c 'import zmq, fakes.simulator.packing' 2>/dev/null || \
		PYTHONPATH=tests:$(CURDIR)/$(KIT)/python; \
	TTFT_BINARY=$$(realpath $$ttft) \
		$(GPU_PYTHON) -m support.gpu_check $(GPU_RESULTS) $(if $(TWIN),--twin)

KIT_PYTHON ?= 3.12
gpu-kit:
	@scripts/setup.sh install venv
	@scripts/install-cupti.sh
	@$(MAKE) --no-print-directory -s -j$$(nproc) $(BUILD)/portable/ttft
	@rm -rf $(KIT) && $(PYTHON) -m venv $(KIT)/venv
	@$(KIT)/venv/bin/pip install -q --target $(KIT)/python --python-version $(KIT_PYTHON) \
		--only-binary :all: --no-compile pyzmq msgpack && rm -r $(KIT)/venv
	@install -s $(BUILD)/portable/ttft $(KIT)
	@echo "Copy this tree with $(KIT) to the GPU's machine, and run 'make gpu-check' there."
