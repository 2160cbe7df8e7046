# The everyday commands, over CMake. Each installs what it lacks: see scripts/install-packages.

BUILD ?= build
VENV ?= .venv
PREFIX ?= /usr/local
PYTHON ?= python3
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
BENCH_FLAGS ?=
FUZZ_SECONDS ?= 600
FUZZERS ?= language npy npz safetensors gguf graph onnx tokenizer llm einsum grid ir
SAMPLE ?= 6

help_text := \
  'make            build/bin/kiln, build/lib/libkiln.so and libkiln.a' \
  'make demo       a fused matmul and a convolution on the best device, checked and timed' \
  'make test       every test that this machine can run' \
  '                 (one case in SAMPLE on PoCL and lavapipe; SAMPLE=1 runs all)' \
  'make test-c     the C tests alone, with no Python' \
  'make sanitize   the C tests under AddressSanitizer and UBSan' \
  'make races      the tests of threads under ThreadSanitizer' \
  'make fuzz       libFuzzer on each reader in FUZZERS, for FUZZ_SECONDS' \
  'make lint       formatting, static checks, types and the order of layers' \
  'make format     reformats the C and Python sources' \
  'make bench      Kiln beside its peers' \
  'make venv       .venv, with the Python package and what its tests need' \
  'make wheel      a manylinux wheel in dist, which needs nothing from the system but libc' \
  'make install    headers, libraries and the command, under PREFIX' \
  'make clean      removes build and .venv'

venv_python := $(VENV)/bin/python
pip_install := $(venv_python) -m pip install --quiet --disable-pip-version-check --no-compile
c_files = $(shell find include src cli python examples tests \
                       -name '*.[ch]' -o -name '*.cu' -o -name '*.cpp')

# Without a CUDA toolkit, NVRTC and its headers come from NVIDIA's wheels.
toolkits := $(CUDA_HOME) $(CUDA_PATH) /usr/local/cuda /opt/cuda /usr
ifeq ($(wildcard $(toolkits:=/include/nvrtc.h)),)
  nvrtc := $(VENV)/cuda
  export CUDA_HOME := $(abspath $(nvrtc))
endif
nvrtc_for_gpu := $(if $(shell command -v nvidia-smi),$(nvrtc))

# Most systems' own shaderc is too old for Vulkan's cooperative matrices. Kiln looks for this one
# beside the folder that its code is in.
shaderc := $(VENV)/kiln-shaderc
link_shaderc = ln -sfn "$(abspath $(shaderc))" $(1)

# $(call configure,FOLDER,OPTIONS)
configure = CMAKE_GENERATOR=Ninja cmake -S . -B $(1) --log-level=WARNING $(2) $(CMAKE_FLAGS) && \
            $(call link_shaderc,$(1)) && $(call link_shaderc,$(1)/python)
with_python := -DKILN_PYTHON=ON -DPython_EXECUTABLE="$(abspath $(venv_python))"
with_tests := -DKILN_TESTS=ON -DKILN_EXAMPLES=ON -DKILN_REQUIRE_ALL=ON
with_sanitizers := -DKILN_SANITIZE=address,undefined -DCMAKE_BUILD_TYPE=Debug \
                   -DCMAKE_C_FLAGS_DEBUG='-Og -g1'
with_fuzzer := -DKILN_SANITIZE=address,undefined,fuzzer-no-link -DCMAKE_BUILD_TYPE=RelWithDebInfo
# The leak checkers of GCC 12 and Clang 14 crash if a driver's thread-local block happens to start 16
# bytes into a page (google/sanitizers#1322). They find those blocks without intercepting them.
asan_options := allocator_may_return_null=1:intercept_tls_get_addr=0
use_build := PYTHONPATH="$(abspath $(BUILD))/python" PATH="$(abspath $(BUILD))/bin:$$PATH" \
             KILN_BUILD="$(abspath $(BUILD))"
# All the tests share one kernel cache, apart from the user's, and ignore the user's settings.
for_tests = env -u KILN_DEVICE -u KILN_TUNE -u KILN_DEBUG -u KILN_DUMP -u KILN_TRACE \
             KILN_CACHE="$(abspath $(BUILD))/cache" POCL_CACHE_DIR="$(abspath $(BUILD))/pocl" \
             KILN_TEST_SAMPLE=$(SAMPLE) VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation \
             VK_LAYER_SETTINGS_PATH="$(abspath tests/drivers/vulkan)"
ctest = $(for_tests) ctest --parallel $(JOBS) --output-on-failure --no-tests=error
ctest_log := Testing/Temporary/LastTest.log
summarize := awk -f scripts/summarize_tests.awk

.PHONY: all demo test test-c sanitize races fuzz lint format bench venv wheel install clean help
.NOTPARALLEL:
.DELETE_ON_ERROR:

all: packages-build $(shaderc)
	$(call configure,$(BUILD))
	cmake --build $(BUILD) --parallel $(JOBS) --target kiln kiln_static kiln_cli

demo: packages-build $(shaderc) $(nvrtc_for_gpu)
	$(call configure,$(BUILD),-DKILN_EXAMPLES=ON)
	cmake --build $(BUILD) --parallel $(JOBS) --target kiln kiln_cli example_demo
	$(BUILD)/examples/demo

test: packages-build packages-test $(shaderc) $(VENV)/test.txt $(VENV)/nvrtc-12 $(nvrtc)
	$(call configure,$(BUILD),$(with_tests) $(with_python))
	cmake --build $(BUILD) --parallel $(JOBS)
	rm -f $(BUILD)/pytest.xml
	@failed=0; \
	(cd $(BUILD) && $(ctest)) || failed=1; \
	$(use_build) $(for_tests) $(venv_python) -m pytest -n $(JOBS) -q -rfE --durations=10 \
	    --junitxml=$(BUILD)/pytest.xml || failed=1; \
	$(summarize) $(BUILD)/$(ctest_log) $(BUILD)/pytest.xml && exit $$failed

# NVRTC would have to come from PyPI, so without one the tests that need it are skipped.
test-c: packages-build packages-test
	$(call configure,$(BUILD),-DKILN_TESTS=ON -DKILN_PYTHON=OFF -DKILN_REQUIRE_ALL=OFF)
	cmake --build $(BUILD) --parallel $(JOBS)
	@failed=0; \
	(cd $(BUILD) && $(ctest)) || failed=1; \
	$(summarize) $(BUILD)/$(ctest_log) && exit $$failed

sanitize: SAMPLE = 16
sanitize: packages-build packages-test $(venv_python) $(nvrtc)
	$(call configure,$(BUILD)/sanitize,$(with_tests) $(with_sanitizers))
	cmake --build $(BUILD)/sanitize --parallel $(JOBS)
	cd $(BUILD)/sanitize && ASAN_OPTIONS=$(asan_options):protect_shadow_gap=0 \
	    UBSAN_OPTIONS=print_stacktrace=1 KILN_TEST_STRIDE=5 $(ctest) --label-exclude dialects
	@$(summarize) $(BUILD)/sanitize/$(ctest_log)

races: packages-build packages-test
	$(call configure,$(BUILD)/races,-DKILN_TESTS=ON -DKILN_SANITIZE=thread -DCMAKE_BUILD_TYPE=RelWithDebInfo)
	cmake --build $(BUILD)/races --parallel $(JOBS) \
	    --target test_execute_threads test_runtime_executables test_drivers_cpu_kernels
	TSAN_OPTIONS=halt_on_error=1 $(BUILD)/races/tests/test_drivers_cpu_kernels
	for test in execute_threads runtime_executables; do for device in interp cpu; do \
	    KILN_CACHE=$$(mktemp -d $(abspath $(BUILD))/races/cache.XXXXXX) TSAN_OPTIONS=halt_on_error=1 \
	    $(BUILD)/races/tests/test_$$test /$$device || exit; done; done

fuzz: packages-build packages-test $(VENV)/test.txt
	$(call configure,$(BUILD),$(with_python))
	cmake --build $(BUILD) --parallel $(JOBS) --target kiln_python
	$(use_build) $(venv_python) tests/fuzz/seeds.py $(BUILD)/fuzz/corpus
	$(call configure,$(BUILD)/fuzz,-DKILN_TESTS=ON -DCMAKE_C_COMPILER=clang $(with_fuzzer))
	cmake --build $(BUILD)/fuzz --parallel $(JOBS) --target fuzzers
	printf '%s\n' $(FUZZERS) | ASAN_OPTIONS=$(asan_options) xargs -P $(JOBS) -I NAME env \
	    $(BUILD)/fuzz/bin/fuzz_NAME -max_total_time=$(FUZZ_SECONDS) -timeout=30 -max_len=4096 -verbosity=0 \
	    -print_funcs=0 -print_final_stats=1 \
	    -dict=tests/fuzz/language.dict -artifact_prefix=$(BUILD)/fuzz/NAME- $(BUILD)/fuzz/corpus/NAME

lint: packages-build packages-test packages-lint $(VENV)/lint.txt $(nvrtc)
	@echo clang-format; clang-format --dry-run --Werror $(c_files)
	shellcheck .ci/run scripts/install-* scripts/repair-wheel
	$(venv_python) -m ruff check
	$(venv_python) -m ruff format --check
	$(venv_python) -m mypy
	$(call configure,$(BUILD)/lint,$(with_tests) $(with_python))
	cmake --build $(BUILD)/lint --parallel $(JOBS) --target kiln_objects
	$(venv_python) scripts/check_layers.py $(BUILD)/lint
	@echo clang-tidy; echo $(filter-out src/codegen/preludes/%,$(filter %.c,$(c_files))) | \
	    xargs -n 8 -P $(JOBS) clang-tidy --quiet -p $(BUILD)/lint --extra-arg=-fno-caret-diagnostics

format: packages-lint $(VENV)/lint.txt
	@echo clang-format; clang-format -i $(c_files)
	$(venv_python) -m ruff format

bench: packages-build packages-test packages-bench $(shaderc) $(VENV)/test.txt $(nvrtc_for_gpu)
	$(call configure,$(BUILD),$(with_python) -DKILN_EXAMPLES=ON)
	cmake --build $(BUILD) --parallel $(JOBS) --target kiln_cli kiln_python example_fashion_mnist
	$(pip_install) tinygrad
	CMAKE_ARGS="$(if $(shell command -v nvidia-smi),$(if $(shell command -v nvcc),-DGGML_CUDA=ON))" \
	    $(pip_install) llama-cpp-python || echo 'Going on without llama.cpp, which builds from source.'
	$(pip_install) kp || echo 'Going on without Kompute, which builds from source and needs the network.'
	$(use_build) $(venv_python) -m bench --tune 3 --json $(BUILD)/bench.json $(BENCH_FLAGS)

venv: packages-build $(shaderc) $(VENV)/test.txt
	$(pip_install) --force-reinstall --no-deps .
	$(call link_shaderc,$(VENV)/lib/python3*/site-packages)

# The library is in the wheel twice, and -O3 would add only size: the hot code is generated.
wheel: packages-build $(VENV)/wheel.txt
	rm -f $(BUILD)/wheel/*.whl
	$(venv_python) -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir $(BUILD)/wheel \
	    -C build-dir=$(BUILD)/wheel/cmake -C cmake.define.KILN_REQUIRE_ALL=ON \
	    -C cmake.define.CMAKE_C_FLAGS_RELEASE='-O2 -DNDEBUG' .
	bash scripts/repair-wheel $(venv_python) $(BUILD)/wheel/*.whl dist

install: all
	cmake --install $(BUILD) --prefix "$(PREFIX)"

clean:
	rm -rf $(BUILD) $(VENV)

help:
	@printf '%s\n' $(help_text)

packages-%:
	@PYTHON="$(PYTHON)" bash scripts/install-packages $*

$(venv_python):
	@PYTHON="$(PYTHON)" bash scripts/install-packages python
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	    { echo 'Python 3.11 or later is needed: name one, as in make PYTHON=python3.11'; exit 1; }
	$(PYTHON) -m venv $(VENV)

# The packages of one extra of pyproject.toml.
$(VENV)/%.txt: pyproject.toml | $(venv_python)
	$(venv_python) scripts/list_requirements.py $* > $@.part
	$(pip_install) --requirement $@.part
	mv $@.part $@

$(VENV)/cuda: | $(venv_python)
	bash scripts/install-nvrtc $(venv_python) $@

$(shaderc):
	@micromamba create --quiet --yes --prefix "$(abspath $@)" --channel conda-forge shaderc || \
	    echo "Going on with this system's shaderc. With micromamba, a recent one would be installed."

# For the tests of old GPUs. It stays out of site-packages, where PyTorch would load it.
$(VENV)/nvrtc-12: | $(venv_python)
	$(pip_install) --no-deps --upgrade --target $@.part nvidia-cuda-nvrtc-cu12
	mv $@.part $@
