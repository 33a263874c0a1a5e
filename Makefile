PRECISION ?= int8
OUT ?= build/$(PRECISION)
VENV ?= .venv
PEER_VENV ?= .venv-peer
PEER_WEIGHTS ?= ../shared/peer/yolov8n-spark.pt
PEER_DATA ?= $(or $(DATA),../shared/data/spark/data.yaml)
PEER_IMGSZ ?= $(or $(IMGSZ),320 640)

# On a Jetson the environment must see JetPack's TensorRT, and match its Python and CUDA.
L4T ?= $(shell sed -n '1s/^. R\([0-9]*\).*/\1/p' /etc/nv_tegra_release 2>/dev/null)
ACCELERATOR ?= $(if $(L4T),$(if $(filter 36,$(L4T)),cuda12,cuda13),openvino)
# Elsewhere it takes the newest Python for which ONNX Runtime and ModelOpt are built.
PYTHON ?= $(if $(L4T),/usr/bin/python3,$(shell command -v python$(file <.python-version) || echo python3))
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# Recipes read paths from the environment, so that spaces and quotes in them stay text.
export SOURCE CONFIG PRUNE MODEL DATA IMGSZ OUT PRECISION PEER_WEIGHTS PEER_DATA
# Faster variants for the governor. These sizes suit the models that ship.
SMALLER ?= $(if $(IMGSZ)$(filter-out default fast,$(MODEL)),,224 160 96)
RETRAIN = $(strip $(if $(filter-out 0,$(PRUNE)),--prune "$$PRUNE") $(if $(filter-out 0,$(QAT)),--qat))

.PHONY: engine bundle bench bench-tid orin-fit serve campaign flight test lint bench-peer bench-all capture bench-capture bench-train gpu-check test-aarch64 constraints

engine: $(VENV)/.has-export
	@$(BIN)/orbitrt $(if $(RETRAIN),compress $(RETRAIN),export) $(addprefix --smaller ,$(SMALLER)) "$${MODEL:-default}" \
		--precision "$$PRECISION" --out "$$OUT" \
		$${DATA:+--data "$$DATA"} $${IMGSZ:+--imgsz "$$IMGSZ"} $(ARGS)

# The default engine is built first, unless OUT holds a bundle already.
bundle: $(VENV)/.has-eval
	@test -e "$$OUT/manifest.json" || $(MAKE) engine ARGS=

bench bench-tid: bundle
	@$(BIN)/orbitrt bench "$$OUT" $(if $(filter bench-tid,$@),--tid) --out build/$@ $${DATA:+--data "$$DATA"} $(ARGS)

orin-fit: $(VENV)/.has-export $(PEER_VENV)/.has-peer
	$(BIN)/python -m orbitrt.benchmarks.orin.published $(PEER_VENV)/bin/python
	$(BIN)/orbitrt fit-orin --out orbitrt/hardware/orin-fit.json

serve campaign: bundle
	@exec $(BIN)/orbitrt $@ "$$OUT" $${SOURCE:+--source "$$SOURCE"} $${CONFIG:+--config "$$CONFIG"} $(ARGS)

flight: $(VENV)/.has-eval
	$(BIN)/orbitrt doctor

test: $(VENV)/.has-dev $(VENV)/.has-bindings
	$(BIN)/pytest $(ARGS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/hadolint Dockerfile.jetson

bench-peer: $(VENV)/.has-export $(PEER_VENV)/.has-peer
	$(BIN)/orbitrt bench-peer "$$PEER_WEIGHTS" --data "$$PEER_DATA" \
		--peer-python $(PEER_VENV)/bin/python $(addprefix --imgsz ,$(PEER_IMGSZ)) $(ARGS)

bench-all: $(VENV)/.has-export $(VENV)/.has-render $(PEER_VENV)/.has-peer
	$(BIN)/orbitrt bench-all "$$PEER_WEIGHTS" --data "$$PEER_DATA" --peer-python $(PEER_VENV)/bin/python $(ARGS)

capture bench-capture: bundle $(VENV)/.has-render
	@$(BIN)/orbitrt $@ "$$OUT" --out build/$@ $(ARGS)

bench-train: $(VENV)/.has-export $(PEER_VENV)/.has-peer
	$(BIN)/orbitrt bench-train --data "$$PEER_DATA" --peer-python $(PEER_VENV)/bin/python $(ARGS)

# Installs nothing where the machine's own Python has what it needs.
gpu-check:
	@python=$(PYTHON); \
	$$python -c 'import torch, cuda.bindings, cv2, onnx, onnxruntime, pytest' 2>/dev/null \
		|| { $(MAKE) $(VENV)/.has-dev && python=$(BIN)/python; }; \
	$$python -m tests.gpu.check

test-aarch64: $(VENV)/.has-dev
	$(BIN)/pytest -m aarch64 tests/aarch64 $(ARGS)

# Left alone, uv would keep Python 3.11's numpy for the later Pythons.
constraints: $(VENV)/.has-dev
	echo "numpy>=2.5; python_version >= '3.12'" \
		| $(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.10 \
			--constraint - --no-header --no-annotate \
		| grep -vE '^(cuda-|nvidia-(cu|n)|triton=)' > constraints.txt

-include weights.mk

$(BIN)/python:
	$(PYTHON) -m venv $(if $(L4T),--system-site-packages) $(VENV)

$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[$*,$(ACCELERATOR)]'
	touch $@

# The real bindings of every supported version, against which the tests check each call.
# TensorRT 10.3's need a Python from 3.10 to 3.12.
TENSORRT_PYTHON ?= /usr/bin/python3
$(VENV)/.has-bindings: tests/bindings.txt | $(BIN)/python
	rm -rf $(VENV)/bindings
	grep -v '^#' $< | while read -r folder packages; do \
		case $$folder in tensorrt-*) python=$(TENSORRT_PYTHON);; *) python=$(BIN)/python;; esac; \
		$(BIN)/python -m pip --python $$python install --quiet --no-deps \
			--target $(VENV)/bindings/$$folder $$packages || exit; \
	done
	ln -s $(TENSORRT_PYTHON) $(VENV)/bindings/python
	touch $@

$(PEER_VENV)/.has-peer: orbitrt/benchmarks/peer-requirements.txt
	$(PYTHON) -m venv $(PEER_VENV)
	$(PEER_VENV)/bin/python -m pip install --quiet --requirement $<
	touch $@
