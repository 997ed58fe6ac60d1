PREFIX ?= /usr/local
BUILD ?= build
CLANG ?= clang
CFLAGS ?= -O2 -g -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2
OBJCOPY ?= objcopy
PYTHON ?= /usr/bin/python3

VERSION := $(shell sed -n 's/.*define TTFT_VERSION "\(.*\)"/\1/p' user/cli/commands.h)
MACHINE := $(subst -unknown-,-,$(subst -pc-,-,$(shell $(CC) -dumpmachine 2>/dev/null)))
# Where the headers and libraries of another architecture are.
SYSROOT :=
BPF_ARCH := $(if $(findstring aarch64,$(MACHINE)),arm64,x86)

# Debian 12 and Ubuntu 24.04 package llhttp only as sources, which scripts/setup.sh unpacks here.
LLHTTP := $(or $(SYSROOT),build/llhttp)/usr/share
ifeq ($(wildcard $(SYSROOT)/usr/include/llhttp.h),)
LLHTTP_OBJECTS := $(addprefix $(BUILD)/obj/llhttp/,api.o http.o llhttp.o)
LLHTTP_FLAGS := -isystem $(LLHTTP)/include/llhttp
else
LLHTTP_LIBRARY := -lllhttp
endif

# The GPU agent needs CUPTI's headers, and no library. Without them ttft is built without it.
CUPTI := .tools/cupti
CUPTI_INCLUDE ?= $(patsubst %/cupti_activity.h,%,$(firstword $(wildcard $(addsuffix /cupti_activity.h, \
	$(CUPTI)/13.5/include $(addprefix $(or $(CUDA_HOME),/usr/local/cuda)/,include extras/CUPTI/include) \
	/usr/include))))
AGENT := $(if $(CUPTI_INCLUDE),$(BUILD)/agent.so)

WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wno-missing-field-initializers \
	-Wno-format-nonliteral $(if $(WERROR),-Werror)
# An event is cleared or copied a dozen times, and GCC's own way to do that is slow to start.
SMALL_COPIES := -mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign \
	-mmemcpy-strategy=vector_loop:256:noalign,libcall:-1:noalign
IS_GCC := $(findstring Free Software,$(shell $(CC) --version 2>/dev/null))
TUNING := $(if $(and $(IS_GCC),$(filter x86,$(BPF_ARCH))),$(SMALL_COPIES))
# -fwrapv: a damaged capture can hold any number, and arithmetic on it must stay defined.
USER_FLAGS := -std=gnu11 -D_GNU_SOURCE -fwrapv -fstack-protector-strong -I. -Iuser $(LLHTTP_FLAGS) \
	$(TUNING) $(if $(filter x86,$(BPF_ARCH)),-fstack-clash-protection) -DBUILD_PATH='"$(BUILD)"' $(WARNINGS)
# Code that is loaded into a server takes no CFLAGS, since a sanitizer could not run there.
LOADED_FLAGS := -std=gnu11 -D_GNU_SOURCE -O2 -g -fPIC -fstack-protector-strong -I. $(WARNINGS)
BPF_FLAGS := -target bpf -mcpu=v2 -std=gnu11 -O2 -g -Wall -Werror -I. \
	$(SYSROOT:%=--sysroot=%) -I$(SYSROOT)/usr/include/$(MACHINE) \
	-D__TARGET_ARCH_$(BPF_ARCH) -fdebug-prefix-map=$(CURDIR)=.
LIBRARIES := -lbpf -lelf -lz -lmpack -lyaml -liberty -ljson-c -lnghttp2 -lseccomp $(LLHTTP_LIBRARY)
# glibc stays shared, so that dlopen() works. Debian's libmpack.a cannot go into a PIE.
STATIC_LIBRARIES := -no-pie -Wl,-Bstatic $(LIBRARIES) \
	$(if $(wildcard $(SYSROOT)/usr/lib/$(MACHINE)/libzstd.a),-lzstd) -Wl,-Bdynamic
GLIBC := -lm -pthread -Wl,-z,relro,-z,now,-z,noexecstack
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

SOURCES := $(wildcard user/*/*.c user/*/*/*.c)
UNIT_SOURCES := $(wildcard tests/unit/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/obj/%.o) $(LLHTTP_OBJECTS)
UNIT_OBJECTS := $(UNIT_SOURCES:%.c=$(BUILD)/obj/%.o)

.PHONY: all packages standin trtllm-standin demo test test-full fuzz lint bench gpu-check gpu-kit \
	check-releases install dist deb portable arm64 clean
.DELETE_ON_ERROR:

all: $(BUILD)/ttft

packages:
	@CC="$(firstword $(CC))" CLANG="$(CLANG)" scripts/setup.sh check

$(BUILD)/ttft: $(OBJECTS)
	@echo "  LD $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBRARIES) $(GLIBC)

$(BUILD)/portable/ttft: $(OBJECTS)
	@mkdir -p $(@D)
	@echo "  LD $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(STATIC_LIBRARIES) $(GLIBC)

$(BUILD)/ttft.1: $(BUILD)/ttft packaging/ttft.1.in scripts/man.sh
	@scripts/man.sh $< >$@

$(BUILD)/units: $(UNIT_OBJECTS) $(filter-out %/cli/main.o,$(OBJECTS))
	@echo "  LD $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBRARIES) $(GLIBC) -lcmocka

FUZZERS := $(addprefix build/fuzz/,captures files messages servers sockets)
$(FUZZERS): build/fuzz/%: $(addprefix $(BUILD)/obj/tests/fuzz/,%.o fuzz.o) \
		$(filter-out %/cli/main.o,$(OBJECTS))
	@echo "  LD $@"
	@$(CC) $(CFLAGS) -fsanitize=fuzzer -o $@ $^ $(LIBRARIES) $(GLIBC)

$(BUILD)/obj/%.o: %.c Makefile | packages
	@mkdir -p $(@D)
	@echo "  CC $<"
	@$(CC) $(USER_FLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/obj/llhttp/%.o: | packages
	@mkdir -p $(@D)
	@echo "  CC llhttp/$*.c"
	@$(CC) $(LLHTTP_FLAGS) $(CPPFLAGS) $(CFLAGS) -c -o $@ $(LLHTTP)/llhttp/$*.c

$(BUILD)/%.bpf.o: bpf/%.bpf.c $(wildcard bpf/*.h) | packages
	@mkdir -p $(@D)
	@echo " BPF $<"
	@$(CLANG) $(BPF_FLAGS) -c -o $@ $<

$(BUILD)/obj/user/probe/tracer.o: $(BUILD)/sockets.bpf.o
$(BUILD)/obj/user/probe/profile/sampler.o: $(BUILD)/profile.bpf.o
$(BUILD)/obj/user/output/html.o: $(wildcard user/output/page/*)

# Before glibc 2.34, dlopen() and threads were in libraries of their own.
$(BUILD)/agent.so: $(wildcard cupti/*) Makefile | packages
	@mkdir -p $(@D)
	@echo "  CC cupti/"
	@$(CC) $(LOADED_FLAGS) -fvisibility=hidden -isystem $(CUPTI_INCLUDE) \
		-idirafter $(or $(CUDA_HOME),/usr/local/cuda)/include -shared -o $@ $(filter %.c,$^) \
		-Wl,-z,now,-z,nodelete,-z,defs,--no-as-needed -l:libdl.so.2 -l:libpthread.so.0

$(BUILD)/agent.bin: $(AGENT)
	@mkdir -p $(@D)
	@$(if $(AGENT),$(OBJCOPY) --strip-debug $< $@,: >$@; echo "No CUPTI headers were found, so --gpu \
	will not work. For it, run scripts/install-cupti.sh and then make." >&2)

$(BUILD)/obj/user/probe/agent_image.o: $(BUILD)/agent.bin

STANDIN := build/standin
standin: $(addprefix $(STANDIN)/,libcupti.so.12 libcupti.so.13 layout.checked victim bench)

TRTLLM_new :=
TRTLLM_old := -DFIRST_MANAGER_ONLY
TRTLLM_moved := -DMOVED_FIELDS
TRTLLM_stripped := -fvisibility=hidden -s
trtllm-standin: $(patsubst %,$(STANDIN)/trtllm-%/libtensorrt_llm.so,new old moved stripped)

$(STANDIN)/trtllm-%/libtensorrt_llm.so: tests/trtllm/library.cpp
	@mkdir -p $(@D)
	@g++ -std=c++17 -O2 -Wall -Wextra -fPIC -shared $(TRTLLM_$*) -o $@ $<

$(STANDIN)/libcuda.so.1: tests/gpu/driver.c tests/gpu/standin.h
	@mkdir -p $(@D)
	@$(CC) $(LOADED_FLAGS) -isystem $(CUPTI)/12.1/include -shared -Wl,-soname,$(@F) -o $@ $<

$(STANDIN)/libcupti.so.%: tests/gpu/cupti.c $(wildcard tests/gpu/*.h) $(STANDIN)/libcuda.so.1
	@$(CC) $(LOADED_FLAGS) -isystem $(CUPTI)/$*.1/include -shared -Wl,-soname,$(@F),-Bsymbolic \
		-DREAL_CUPTI_PATH='"$(CURDIR)/$(CUPTI)/$*.1/libcupti.so"' -o $@ $< $(@D)/libcuda.so.1

$(STANDIN)/%: tests/gpu/%.c $(STANDIN)/libcupti.so.13
	@$(CC) $(LOADED_FLAGS) -isystem $(CUPTI)/13.1/include -o $@ $< -Wl,-rpath,'$$ORIGIN',--no-as-needed \
		$(@D)/libcuda.so.1 $(@D)/libcupti.so.13

$(STANDIN)/layout.checked: tests/gpu/layout.c tests/gpu/records.h cupti/layout.h
	@mkdir -p $(@D)
	@for headers in $(CUPTI)/*/include; do \
		$(CC) $(LOADED_FLAGS) -isystem $$headers -fsyntax-only $< || exit; done
	@touch $@

build/bench/%: tests/bench/%.c tests/bench/load.h
	@mkdir -p $(@D)
	@$(CC) $(LOADED_FLAGS) -o $@ $< -lbpf

-include $(patsubst %.c,$(BUILD)/obj/%.d,$(SOURCES) $(UNIT_SOURCES) $(wildcard tests/fuzz/*.c))

demo:
	@scripts/setup.sh install demo
	@scripts/install-cupti.sh || echo "Going on without the stand-in GPU." >&2
	@$(MAKE) --no-print-directory -s -j$$(nproc) all $$([ -e $(CUPTI)/installed ] && echo standin)
	@PYTHON=$(PYTHON) scripts/demo.sh $(ENGINE)

test-full: ENGINES ?= vllm vllm-0.31.0 vllm-0.19.1 vllm-0.10.2 sglang sglang-0.5.10 llama.cpp \
	aiperf guidellm
test test-full:
	@scripts/setup.sh install test $(if $(filter test-full,$@),full)
	@scripts/install-cupti.sh
	@scripts/install-checkers.sh
	@scripts/install-triton-client.sh
	@for engine in $(ENGINES); do scripts/install-engine.sh $$engine || exit; done
	@$(MAKE) --no-print-directory -s -j$$(nproc) all standin trtllm-standin build/units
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
	@$(MAKE) --no-print-directory -s -j$$(nproc) all standin trtllm-standin build/bench/sends \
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
		$(MAKE) --no-print-directory -s -j$$(nproc) all $(if $(TWIN),standin) || exit; fi; \
	export PYTHONPATH=tests; \
	$(GPU_PYTHON) -c 'import zmq, simulator.packing' 2>/dev/null || \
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

install: $(BUILD)/ttft $(BUILD)/ttft.1
	install -D -m 755 $< $(DESTDIR)$(PREFIX)/bin/ttft
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/man/man1 $(BUILD)/ttft.1
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/doc/ttft README.md LICENSE
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/doc/ttft/docs docs/*.md docs/*.png
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/doc/ttft/deploy deploy/*

dist:
	@mkdir -p $(BUILD)
	@git diff --quiet HEAD || echo "Changes that are not committed are left out." >&2
	git archive --prefix=ttft-$(VERSION)/ -o $(BUILD)/ttft-$(VERSION).tar.gz HEAD

deb: BINARY = $(BUILD)/ttft
deb: PACKAGE = ttft_$(VERSION)_$$(dpkg --print-architecture).deb
portable: BINARY = $(BUILD)/portable/ttft
portable: PACKAGE = ttft-$(VERSION)-linux-$$(uname -m).tar.gz
deb portable:
	@scripts/setup.sh install package
	@scripts/install-cupti.sh || echo "Going on without the GPU agent." >&2
	@$(MAKE) --no-print-directory -s -j$$(nproc) $(BINARY)
	@scripts/package.sh $@ $(BINARY) $(BUILD)/$(PACKAGE)

# The sysroot has only the static halves of most libraries, so this ttft is a portable one.
# -fno-pie: through the GOT, clang and GNU ld give all of a file's .incbin labels one address.
ARM64 := aarch64-linux-gnu
arm64:
	@scripts/setup.sh install arm64
	@scripts/install-sysroot.sh
	@$(MAKE) --no-print-directory -s -j$$(nproc) BUILD=$(BUILD)/arm64 MACHINE=$(ARM64) \
		SYSROOT=.tools/arm64 CC="$(CLANG) --target=$(ARM64) --sysroot=.tools/arm64" \
		OBJCOPY=$(ARM64)-objcopy CPPFLAGS=-fno-pie LDFLAGS=-no-pie \
		$(addprefix $(BUILD)/arm64/,portable/ttft units)

clean:
	rm -rf build
