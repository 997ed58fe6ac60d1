# The rules for tests, mocks, fuzzers, linters and benchmarks. The Makefile includes this file.

PYTHON ?= /usr/bin/python3
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
# The tests start the sanitized ttft thousands of times, and with one static runtime it starts
# sooner. With GCC's two shared runtimes, UBSan would also ignore log_path.
SANITIZE_LINK := $(if $(findstring clang,$(CC)),,-static-libasan -static-libubsan)
BUILD_QUIETLY = $(MAKE) --no-print-directory -s -j$$(nproc)

UNIT_SOURCES := $(wildcard tests/unit/*.c)
UNIT_OBJECTS := $(UNIT_SOURCES:%.c=$(BUILD)/obj/%.o)
FUZZ_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/fuzz/*.c))
BENCH_PROGRAMS := build/bench/sends build/bench/streams build/bench/outbound build/bench/prompts

.PHONY: mocks mock-gpu mock-trtllm demo unit test test-engines test-full test-tools test-programs \
	run-units run-suite coverage compile_commands.json check-releases fuzz lint bench gpu-check gpu-kit \
	gpu-replay

$(BUILD)/units: $(UNIT_OBJECTS) $(filter-out %/cli/main.o,$(OBJECTS))
	@echo "  LD $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBRARIES) $(GLIBC) -lcmocka

FUZZERS := $(addprefix build/fuzz/,calls captures files messages pythons servers sockets stacks)
$(FUZZERS): build/fuzz/%: $(addprefix $(BUILD)/obj/tests/fuzz/,%.o fuzz.o) \
		$(filter-out %/cli/main.o,$(OBJECTS))
	@echo "  LD $@"
	@$(CC) $(CFLAGS) -fsanitize=fuzzer -o $@ $^ $(LIBRARIES) $(GLIBC)

MOCKS := build/mocks
mocks: mock-gpu mock-trtllm
mock-gpu: $(addprefix $(MOCKS)/,libcupti.so.12 libcupti.so.13 layout.checked victim bench)

TRTLLM_new :=
TRTLLM_old := -DFIRST_MANAGER_ONLY
TRTLLM_second := -DSECOND_MANAGER_ONLY
TRTLLM_moved := -DMOVED_FIELDS
TRTLLM_stripped := -fvisibility=hidden -s
mock-trtllm: $(patsubst %,$(MOCKS)/trtllm-%/libtensorrt_llm.so,new old second moved stripped)

$(MOCKS)/trtllm-%/libtensorrt_llm.so: tests/fakes/trtllm/library.cpp
	@mkdir -p $(@D)
	@g++ -std=c++17 -O2 -Wall -Wextra -fPIC -shared $(TRTLLM_$*) \
		$(if $(filter x86,$(BPF_ARCH)),-fcf-protection) -o $@ $<

$(MOCKS)/libcuda.so.1: tests/fakes/gpu/driver.c tests/fakes/gpu/mock.h
	@mkdir -p $(@D)
	@$(CC) $(LOADED_FLAGS) -isystem $(CUPTI)/12.1/include -shared -Wl,-soname,$(@F) -o $@ $<

$(MOCKS)/libcupti.so.%: tests/fakes/gpu/cupti.c tests/fakes/gpu/kineto.c \
		$(wildcard tests/fakes/gpu/*.h) $(MOCKS)/libcuda.so.1
	@$(CC) $(LOADED_FLAGS) -isystem $(CUPTI)/$*.1/include -shared -Wl,-soname,$(@F),-Bsymbolic \
		-DREAL_CUPTI_PATH='"$(CURDIR)/$(CUPTI)/$*.1/libcupti.so"' -o $@ $(filter %.c,$^) $(@D)/libcuda.so.1

$(MOCKS)/%: tests/fakes/gpu/%.c $(MOCKS)/libcupti.so.13
	@$(CC) $(LOADED_FLAGS) -isystem $(CUPTI)/13.1/include -o $@ $< -Wl,-rpath,'$$ORIGIN',--no-as-needed \
		$(@D)/libcuda.so.1 $(@D)/libcupti.so.13

$(MOCKS)/layout.checked: tests/fakes/gpu/layout.c tests/fakes/gpu/records.h cupti/layout.h
	@mkdir -p $(@D)
	@for headers in $(CUPTI)/*/include; do \
		$(CC) $(LOADED_FLAGS) -isystem $$headers -fsyntax-only $< || exit; done
	@touch $@

build/bench/prompts: $(BUILD)/obj/tests/bench/prompts.o $(filter-out %/cli/main.o,$(OBJECTS))
	@mkdir -p $(@D)
	@$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBRARIES) $(GLIBC)

build/bench/%: tests/bench/%.c tests/bench/load.h
	@mkdir -p $(@D)
	@$(CC) $(LOADED_FLAGS) -o $@ $< -lbpf

-include $(UNIT_OBJECTS:.o=.d) $(FUZZ_OBJECTS:.o=.d) $(BUILD)/obj/tests/bench/prompts.d

demo:
	@scripts/setup.sh install demo
	@scripts/install-cupti.sh || echo "Going on without the mock GPU." >&2
	@$(BUILD_QUIETLY) all $$([ -e $(CUPTI)/installed ] && echo mock-gpu)
	@PYTHON=$(PYTHON) scripts/demo.sh $(ENGINE)

unit:
	@scripts/setup.sh check unit
	@$(BUILD_QUIETLY) $(BUILD)/units
	@$(BUILD)/units $(if $(UNITS),'$(UNITS)')

# Most tests wait more than they compute, so several run for each CPU. A real server needs more.
TEST_JOBS ?= $(shell jobs=$$(($$(nproc) * 3)); echo $$((jobs < 16 ? jobs : 16)))
test-engines: TEST_JOBS = 3
test-full: TEST_JOBS = 1
# A job that runs beside the tests holds this lock, shared, and the retry of a timing test waits for it.
BUSY_LOCK := build/busy.lock
# The tests start Python a thousand times, so it must be allowed to cache bytecode.
RUN_SUITE = env -u MAKEFLAGS -u PYTHONDONTWRITEBYTECODE \
	$(PYTHON) tests/support/suite.py $(BUSY_LOCK) $(TEST_JOBS)

ROUTERS := vllm-router litellm envoy smg dynamo
# Each router's tests also need a vLLM, and the client that is installed with vllm-router.
INSTALLS = $(sort $(ENGINES) $(if $(filter $(ROUTERS),$(ENGINES)),vllm vllm-router) \
	$(if $(filter dynamo,$(ENGINES)),vllm-0.31.0))
test-engines: ENGINES ?= vllm llama.cpp python-3.14 vllm-router
test-full: ENGINES ?= vllm vllm-0.31.0 vllm-0.19.1 vllm-0.10.2 sglang sglang-0.5.23 sglang-0.5.10 llama.cpp \
	aiperf guidellm $(ROUTERS) $(addprefix python-,3.9 3.10 3.11 3.12 3.13 3.14 3.14t)

test: test-programs
	@$(MAKE) --no-print-directory -k -j2 run-units run-suite

test-engines: test-programs
	@$(RUN_SUITE) --engines "$(ENGINES)" --only-engines $(PYTEST_FLAGS)

test-full: test-programs
	@scripts/setup.sh install full
	@$(MAKE) --no-print-directory run-units
	@$(RUN_SUITE) --engines "$(ENGINES)" --full $(PYTEST_FLAGS)

test-tools:
	@scripts/setup.sh install test
	@scripts/install-cupti.sh
	@scripts/install-checkers.sh
	@scripts/install-triton-client.sh
	@for name in $(filter-out $(ROUTERS),$(INSTALLS)); do scripts/install-engine.sh $$name || exit; done
	@for name in $(filter $(ROUTERS),$(INSTALLS)); do scripts/install-router.sh $$name || exit; done
	@$(BUILD_QUIETLY) all mocks build/units

test-programs: test-tools
	@$(BUILD_QUIETLY) BUILD=build/sanitized CFLAGS="$(SANITIZE)" LDFLAGS="$(SANITIZE_LINK)" \
		build/sanitized/ttft build/sanitized/units

# Recording each allocation's stack would take a third of the time. To get those stacks in a report,
# run build/sanitized/units by hand.
run-units:
	@flock --shared $(BUSY_LOCK) chrt --idle 0 sh -c \
		'build/units && ASAN_OPTIONS=malloc_context_size=2 build/sanitized/units'

run-suite:
	@$(RUN_SUITE) --engines "$(ENGINES)" $(PYTEST_FLAGS)

# In clang's continuous mode (%c) the counters are a mapped file. That way the parser is counted,
# though it may open no file, and so is a ttft that a test kills.
COVERAGE := build/coverage
COVERAGE_FLAGS := -O1 -g -fprofile-instr-generate=$(CURDIR)/$(COVERAGE)/counts/%c%m.profraw \
	-fcoverage-mapping
coverage: test-tools
	@scripts/setup.sh install coverage
	@$(BUILD_QUIETLY) BUILD=$(COVERAGE) CC=$(CLANG) CFLAGS="$(COVERAGE_FLAGS)" \
		CPPFLAGS="-mllvm -runtime-counter-relocation" $(COVERAGE)/ttft $(COVERAGE)/units
	@scripts/coverage.sh $(COVERAGE) $(RUN_SUITE) --engines "$(ENGINES)" $(PYTEST_FLAGS)

compile_commands.json: skeletons
	@$(MAKE) --no-print-directory --always-make --dry-run all $(UNIT_OBJECTS) $(FUZZ_OBJECTS) mocks \
		$(BENCH_PROGRAMS) | $(PYTHON) scripts/compile_commands.py >$@

# ENGINES picks some of vllm, sglang and llama.cpp. Each server's log and trace are left in the folder.
check-releases:
	@scripts/setup.sh install test venv
	@$(BUILD_QUIETLY) all
	@PYTHONPATH=tests TTFT_BINARY=$(abspath $(BUILD))/ttft \
		$(PYTHON) -m support.releases $(BUILD)/check-releases $(ENGINES)

fuzz:
	@scripts/setup.sh install test fuzz
	@$(BUILD_QUIETLY) build/units
	@$(BUILD_QUIETLY) BUILD=build/fuzz CC=$(CLANG) \
		CFLAGS="$(SANITIZE) -fsanitize=fuzzer-no-link" $(FUZZERS)
	$(PYTHON) scripts/fuzz.py $(FUZZ_SECONDS)

lint:
	@scripts/setup.sh install lint
	@scripts/install-cupti.sh
	@$(BUILD_QUIETLY) skeletons
	@USER_FLAGS='$(subst ',,$(filter-out $(TUNING),$(USER_FLAGS))) -isystem $(CUPTI)/13.1/include -DREAL_CUPTI_PATH=""' \
		BPF_FLAGS='$(BPF_FLAGS)' scripts/lint.sh

BENCHES ?= sends outbound collector prompts vllm frontend calls tls profile agent report whatif hops joins client
bench:
	@scripts/setup.sh install test bench
	@scripts/install-cupti.sh
	@$(if $(filter vllm frontend predictions cache soak,$(BENCHES)),scripts/install-engine.sh vllm)
	@$(if $(filter predictions cache,$(BENCHES)),scripts/install-engine.sh llama.cpp)
	@$(BUILD_QUIETLY) all mocks $(BENCH_PROGRAMS)
	@for name in $(BENCHES); do \
		PYTHONPATH=tests TTFT_BINARY=$(abspath $(BUILD))/ttft $(PYTHON) -m bench.$$name || exit; done

gpu-replay:
	@$(if $(TRACES),,echo "Name a folder of flattened traces: make gpu-replay TRACES=DIR" >&2; exit 2)
	@scripts/setup.sh install test
	@scripts/install-cupti.sh
	@$(BUILD_QUIETLY) all mock-gpu
	@PYTHONPATH=tests TTFT_BINARY=$(abspath $(BUILD))/ttft $(PYTHON) -m support.gpu_replay $(TRACES)

# It installs nothing, so that it runs with no network. Where ttft cannot be built with its GPU
# agent, it uses the kit.
GPU_PYTHON ?= python3
GPU_RESULTS ?= build/gpu-check
KIT := build/gpu-kit
gpu-check:
	@if [ -n "$(AGENT)" ] && scripts/setup.sh check; then ttft=$(BUILD)/ttft; \
		$(BUILD_QUIETLY) all $(if $(TWIN),mock-gpu) || exit; \
	elif [ -x $(KIT)/ttft ]; then ttft=$(KIT)/ttft; echo "Using $$ttft"; \
	else echo "ttft cannot be built with its GPU agent here. Run scripts/setup.sh install and" \
		"scripts/install-cupti.sh, or 'make gpu-kit' on another machine." >&2; exit 2; fi; \
	export PYTHONPATH=tests; \
	$(GPU_PYTHON) -c 'import zmq, fakes.simulator.packing' 2>/dev/null || \
		PYTHONPATH=tests:$(CURDIR)/$(KIT)/python; \
	TTFT_BINARY=$$(realpath $$ttft) \
		$(GPU_PYTHON) -m support.gpu_check $(GPU_RESULTS) $(if $(TWIN),--twin)

KIT_PYTHON ?= 3.12
gpu-kit:
	@scripts/setup.sh install venv
	@scripts/install-cupti.sh
	@$(BUILD_QUIETLY) $(BUILD)/portable/ttft
	@rm -rf $(KIT) && $(PYTHON) -m venv $(KIT)/venv
	@$(KIT)/venv/bin/pip install -q --target $(KIT)/python --python-version $(KIT_PYTHON) \
		--only-binary :all: --no-compile pyzmq msgpack && rm -r $(KIT)/venv
	@install -s $(BUILD)/portable/ttft $(KIT)
	@echo "Copy this tree with $(KIT) to the GPU's machine, and run 'make gpu-check' there."
