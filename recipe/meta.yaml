# Built by `rune-py package`. The version comes from rune_py/__init__.py, and the supported range
# of Modular's packages from rune_py/toolchain/pins.json.
{% set found = load_file_regex(load_file="../rune_py/__init__.py", regex_pattern='__version__ = "(.+)"', from_recipe_dir=True) %}
{% set version = found.group(1) %}
{% set pins = load_file_data("../rune_py/toolchain/pins.json", from_recipe_dir=True) %}
{% macro supported(release) -%}
  {%- set parts = release.version.split(".") -%}
  >={{ release.minimum }},<{{ parts.0 }}.{{ parts.1 | int + 1 }}.0dev0
{%- endmacro %}

package:
  name: rune-split
  version: {{ version }}

source:
  path: ..

build:
  number: 0

outputs:
  - name: rune-mojo
    build:
      noarch: generic
      string: "0"
      script: mkdir -p "$PREFIX/share/rune" && cp -R rune "$PREFIX/share/rune"
    requirements:
      run_constrained:
        - mojo {{ supported(pins.mojo) }}
        - max-core {{ supported(pins.max_core) }}
        # rune-gpu 0.1.0 installs the same paths.
        - rune-gpu =={{ version }}
    about:
      summary: A thin GPU layer for Mojo, as source
      license: Apache-2.0 WITH LLVM-exception
      license_file:
        - LICENSE
        - NOTICE

  - name: rune-gpu
    build:
      noarch: python
      string: py_0
      # The wheel has two copies of the Mojo source. Here it belongs to rune-mojo.
      script: python -m pip install . --no-deps --no-build-isolation && rm -r "$PREFIX/share/rune" "$SP_DIR/rune_py/_mojo/rune"
      entry_points:
        - rune-py = rune_py.cli:main
    requirements:
      host:
        - python 3.11.*
        - hatchling >=1.27
        - pip
      run:
        - rune-mojo =={{ version }}
        - python >=3.11.4
        - capstone >=5,<6
        - cloudpickle >=3
        - cuda-bindings >=12.9.4,<14
        - filelock >=3.13
        # One conda environment has one CUDA, where pip can hold CUDA 13's beside CUDA 12's.
        - libnvjitlink >=12.9,<14
        - ml_dtypes >=0.5
        - msgspec >=0.20
        - numpy >=1.26
        - packaging >=23
        - patchelf >=0.17
        - pip >=24.1
        - platformdirs >=4
        - pyelftools >=0.31
        - python-isal >=1.6
        - rich >=13
        - strace
        - zstandard >=0.22
      run_constrained:
        - mojo {{ supported(pins.mojo) }}
        - max-core {{ supported(pins.max_core) }}
    test:
      imports:
        - rune_py.audit
        - rune_py.bundle
        - rune_py.testing
      commands:
        - test "$(rune-py --version)" = "rune-py $PKG_VERSION"
        - test -f "$PREFIX/share/rune/rune/gpu/__init__.mojo"
        - rune-py toolchain show
        - rune-py audit "$PREFIX/bin/patchelf" --portable --json | grep '"glibc_floor"'
    about:
      summary: A thin GPU layer for Mojo, and the tool that builds, audits and ships programs on it
      license: Apache-2.0 WITH LLVM-exception
      license_file:
        - LICENSE
        - NOTICE
