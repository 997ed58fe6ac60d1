# Builds and packages ttft. The rules for tests, linters and benchmarks are in tests/tests.mk.

PREFIX ?= /usr/local
BUILD ?= build
CLANG ?= clang
CFLAGS ?= -O2 -g -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2
OBJCOPY ?= objcopy

VERSION := $(shell sed -n 's/.*define TTFT_VERSION "\(.*\)"/\1/p' user/base/version.h)
MACHINE := $(subst -unknown-,-,$(subst -pc-,-,$(shell $(CC) -dumpmachine 2>/dev/null)))
# For a cross build: the folder with the other architecture's headers and libraries.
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

# The GPU agent needs CUPTI's headers, but not its library. Without them, ttft has no --gpu.
CUPTI := .tools/cupti
CUPTI_INCLUDE ?= $(patsubst %/cupti_activity.h,%,$(firstword $(wildcard $(addsuffix /cupti_activity.h, \
	$(CUPTI)/13.5/include $(addprefix $(or $(CUDA_HOME),/usr/local/cuda)/,include extras/CUPTI/include) \
	/usr/include))))
AGENT := $(if $(CUPTI_INCLUDE),$(BUILD)/agent.so)

WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wno-missing-field-initializers \
	-Wno-format-nonliteral $(if $(WERROR),-Werror)
# Each event is cleared or copied a dozen times, and GCC's default `rep stos` is slow for that size.
SMALL_COPIES := -mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign \
	-mmemcpy-strategy=vector_loop:256:noalign,libcall:-1:noalign
IS_GCC := $(findstring Free Software,$(shell $(CC) --version 2>/dev/null))
TUNING := $(if $(and $(IS_GCC),$(filter x86,$(BPF_ARCH))),$(SMALL_COPIES))
# -fwrapv: a damaged capture can hold any number, and arithmetic on it must stay defined.
USER_FLAGS := -std=gnu11 -D_GNU_SOURCE -fwrapv -fstack-protector-strong -I. -Iuser \
	-isystem $(BUILD) $(LLHTTP_FLAGS) $(TUNING) \
	$(if $(filter x86,$(BPF_ARCH)),-fstack-clash-protection) -DBUILD_PATH='"$(BUILD)"' $(WARNINGS)
# Code that is loaded into a server takes no CFLAGS, since a sanitizer could not run there.
LOADED_FLAGS := -std=gnu11 -D_GNU_SOURCE -O2 -g -fPIC -fstack-protector-strong -I. $(WARNINGS)
BPF_FLAGS := -target bpf -mcpu=v2 -std=gnu11 -O2 -g -Wall -Werror -I. \
	$(SYSROOT:%=--sysroot=%) -I$(SYSROOT)/usr/include/$(MACHINE) \
	-D__TARGET_ARCH_$(BPF_ARCH) -fdebug-prefix-map=$(CURDIR)=.
LIBRARIES := -lbpf -lelf -lz -lmpack -lyaml -liberty -ljson-c -lnghttp2 -lseccomp -lsodium \
	$(LLHTTP_LIBRARY)
# For the portable build. glibc stays shared, so that dlopen() works. -no-pie is needed because
# Debian's libmpack.a is not position-independent.
STATIC_LIBRARIES := -no-pie -Wl,-Bstatic $(LIBRARIES) \
	$(if $(wildcard $(SYSROOT)/usr/lib/$(MACHINE)/libzstd.a),-lzstd) -Wl,-Bdynamic
GLIBC := -lm -pthread -Wl,-z,relro,-z,now,-z,noexecstack

SOURCES := $(wildcard user/*/*.c user/*/*/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/obj/%.o) $(LLHTTP_OBJECTS)
BPF_OBJECTS := $(patsubst bpf/%.c,$(BUILD)/%.o,$(wildcard bpf/*.bpf.c))
SKELETONS := $(BPF_OBJECTS:.bpf.o=.skel.h)

.PHONY: all packages skeletons install dist deb portable arm64 clean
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

$(BUILD)/obj/%.o: %.c Makefile | packages
	@mkdir -p $(@D)
	@echo "  CC $<"
	@$(CC) $(USER_FLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/obj/llhttp/%.o: | packages
	@mkdir -p $(@D)
	@echo "  CC llhttp/$*.c"
	@$(CC) $(LLHTTP_FLAGS) $(CPPFLAGS) $(CFLAGS) -c -o $@ $(LLHTTP)/llhttp/$*.c

$(BPF_OBJECTS): $(BUILD)/%.bpf.o: bpf/%.bpf.c $(wildcard bpf/*.h) | packages
	@mkdir -p $(@D)
	@echo " BPF $<"
	@$(CLANG) $(BPF_FLAGS) -c -o $@ $<

# A skeleton is a header that embeds a BPF object and has a field for each program and map.
# clang-tidy must skip it: the analyzer cannot see that libbpf frees the skeleton's memory.
$(SKELETONS): $(BUILD)/%.skel.h: $(BUILD)/%.bpf.o Makefile
	@{ echo '/* NOLINTBEGIN */' && "$$(scripts/setup.sh bpftool)" gen skeleton $< name $*_bpf && \
		echo '/* NOLINTEND */'; } >$@

skeletons: $(SKELETONS)

# -MMD lists neither system headers, which the skeletons count as, nor files embedded by .incbin.
$(BUILD)/obj/user/probe/attach/tracer.o: $(BUILD)/sockets.skel.h
$(BUILD)/obj/user/probe/profile/sampler.o: $(BUILD)/profile.skel.h
$(BUILD)/obj/user/output/html/html.o: $(wildcard user/output/html/page/*)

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

$(BUILD)/obj/user/probe/inject/agent_image.o: $(BUILD)/agent.bin

-include $(patsubst %.c,$(BUILD)/obj/%.d,$(SOURCES))

# The container image is built without tests/.
-include tests/tests.mk

install: $(BUILD)/ttft $(BUILD)/ttft.1
	install -D -m 755 $< $(DESTDIR)$(PREFIX)/bin/ttft
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/man/man1 $(BUILD)/ttft.1
	install -D -m 644 packaging/completion/ttft.bash $(DESTDIR)$(PREFIX)/share/bash-completion/completions/ttft
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/zsh/site-functions packaging/completion/_ttft
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/doc/ttft README.md LICENSE
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/doc/ttft/docs docs/*.md docs/*.png docs/*.ttft
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/doc/ttft/docs/how-to docs/how-to/*
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/doc/ttft/docs/reference docs/reference/*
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

# The sysroot has only static versions of most libraries, so this is a portable build.
# Without -fno-pie, clang and GNU ld give all of a file's .incbin labels the same address.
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
